"""The objective of runs that each have their own parameters, on all devices or inside a caller's `jit`."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax import Array

from jaxbandits.core.errors import SimulationError
from jaxbandits.core.protocols import Policy
from jaxbandits.core.pytree import Device, PyTree, in_precision
from jaxbandits.core.validation import is_traced
from jaxbandits.engine.batching import Runs
from jaxbandits.engine.gradients import Rollouts, Total
from jaxbandits.execution.batches import Batch
from jaxbandits.execution.blocks import Block, block_shape, split
from jaxbandits.execution.executor import Executor
from jaxbandits.execution.programs import Program, program_for
from jaxbandits.execution.progress import BlockProgress
from jaxbandits.execution.simulation import Simulation
from jaxbandits.studies.planning import Job

_CALLS = 16  # about so many follow the first, which repays a better compilation
_REPLAYED_STATES = 16  # what reverse mode keeps of the stretch that it plays again, in runs' states

Seeds = Array | np.ndarray


@dataclasses.dataclass(frozen=True)
class _GivenBlock(Block):
    """A block that brings its own runs, since their policies are no points of a grid."""

    given: Runs

    def members(self) -> tuple[np.ndarray, ...]:
        return np.atleast_1d(self.given.run.seed), np.atleast_1d(self.given.run.user)


class _GivenBatch(Batch):
    example: Runs  # for its shapes

    def runs(self, block: Block) -> Runs:
        return block.given if isinstance(block, _GivenBlock) else self.example


class _Unsaved:
    """Takes a block's totals, and keeps no checkpoints."""

    checkpoint_seconds = math.inf

    def recall(self, block: Block, states: Callable[[], Sequence[np.ndarray]]) -> None: ...

    def checkpoint(self, block: Block, played: BlockProgress) -> None: ...

    def advance(self, rounds: int) -> None: ...

    def finish(self, block: Block, played: BlockProgress) -> None:
        self.played = played


class Totals:
    """Plays `job` with the policies that `policy_of` makes of vectors like `example`.

    With `scores` it also gives each run's score-function gradient. The first call sets the block shape,
    so that later ones compile nothing.
    """

    def __init__(
        self,
        job: Job,
        policy_of: Callable[[Array], Policy],
        example: Array,
        metric: str,
        scores: bool = False,
    ) -> None:
        self.job = job = dataclasses.replace(job, policy=jax.device_get(in_precision(policy_of(example))))
        self.batch = _GivenBatch([dataclasses.replace(job, seeds=_CALLS * job.seeds)])
        self.rollouts, self.scores = Rollouts(policy_of, self.batch.timetable, metric), scores
        self.run = job.run(job.policy, 0, 0)
        self.simulation: Simulation | None = None
        self._programs: dict[Device, Program] = {}
        self.rounds_played = 0

    def _simulation_for(self, seeds: int, columns: int) -> Simulation:
        """Within a block of `run`'s, all seeds share their policies. So there a block has one seed."""
        batch, device = self.batch, jax.local_devices()[0]
        copies = 2 * math.isqrt(len(batch.timetable.stretches)) + _REPLAYED_STATES if self.scores else 1
        batch.run_bytes = copies * batch.run_bytes + sum(x.nbytes for x in jax.tree.leaves(self.job.policy))
        size = seeds if self.scores else 1, columns
        return Simulation(
            batch, block_shape(*size, batch.run_bytes, device, batch.budget, self.job.dimension)
        )

    def __call__(self, vectors: Array, seeds: Seeds, users: np.ndarray) -> Total:
        """Of vectors[seeds, columns, n], where `users` has the user of each column."""
        size = len(seeds), len(users)
        self.simulation = simulation = self.simulation or self._simulation_for(*size)
        blocks = split(*size, shape := simulation.shape)
        rows, columns = map(np.stack, zip(*(block.members() for block in blocks), strict=True))
        is_real = np.zeros((len(blocks), *shape), bool)
        for place, block in enumerate(blocks):
            is_real[place][tuple(slice(part.stop - part.start) for part in block.window)] = True
        inputs = vectors[rows[:, :, None], columns[:, None]], seeds[rows], users[columns], is_real

        if any(map(is_traced, inputs)):
            play = self.rollouts.scores if self.scores else self.rollouts.totals
            totals = jax.lax.map(lambda block: play(self.run, *block), inputs)
        else:
            totals = self._on_all_cores(simulation, list(zip(*jax.device_get(inputs), strict=True)))
            self.rounds_played += math.prod(size) * self.batch.horizon

        def joined(leaf: Array) -> Array:
            grid = leaf.reshape(-(-size[0] // shape[0]), -1, *leaf.shape[1:]).swapaxes(1, 2)
            return grid.reshape(len(grid) * shape[0], -1, *leaf.shape[3:])[: size[0], : size[1]]

        return jax.tree.map(joined, totals)

    def _block(self, vectors: Array, seeds: Array, users: Array, _: Array) -> _GivenBlock:
        """One seed's runs. A leaf that no parameter moves is held once."""

        def moving(vector: Array) -> list[Array | None]:
            leaves = jax.tree.leaves(self.rollouts.policy_of(vector))
            return [leaf if is_traced(leaf) else None for leaf in leaves]

        (shared, structure), moved = jax.tree.flatten(self.job.policy), jax.vmap(moving)(vectors[0])
        leaves = [
            old if new is None else np.asarray(new, old.dtype).reshape(users.squeeze().shape + old.shape)
            for old, new in zip(shared, moved, strict=True)
        ]
        run = dataclasses.replace(
            self.run, policy=jax.tree.unflatten(structure, leaves), seed=seeds.squeeze(), user=users.squeeze()
        )
        runs = Runs(run, tuple(None if new is None else 0 for new in moved))
        return _GivenBlock(range(1), range(len(users)), (1, len(users)), runs)

    def _on_all_cores(self, simulation: Simulation, inputs: list[PyTree]) -> Total:
        executor = Executor()

        def simulate(block: _GivenBlock, device: Device) -> Total:
            simulation.play(block, device, recipient := _Unsaved(), executor)
            values = recipient.played.totals[self.rollouts.metric]
            return Total(values, recipient.played.diagnostics.get("unconverged_fits", 0 * values))  # type: ignore[arg-type]

        def score(block: PyTree, device: Device) -> Total:
            return jax.device_get(self._programs[device](*jax.device_put((self.run, *block), device)))

        def compile_scores(device: Device) -> None:
            if device not in self._programs:  # named by its content, since it holds the timetable
                arguments = self.run, *inputs[0]
                self._programs[device] = program_for(
                    self.rollouts.scores, arguments, device, has_user_code=True, effort=self.batch.effort
                )

        if not self.scores:
            inputs = [self._block(*block) for block in inputs]
            self.batch.example = inputs[0].given
        prepare, play = (compile_scores, score) if self.scores else (simulation.compile, simulate)
        executor.compile([partial(prepare, device) for device in executor.devices[: len(inputs)]])
        tasks = [(executor.device(i), partial(play, x, executor.device(i))) for i, x in enumerate(inputs)]
        totals = jax.tree.map(lambda *leaves: np.stack(leaves), *executor.play(tasks, simulation.block_bytes))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(totals)):
            raise SimulationError(
                f"{self.job.label}: a run or its gradient was not finite, or an action was invalid. Try "
                "smaller features, a larger regularization, or precision=float64."
            )
        return totals

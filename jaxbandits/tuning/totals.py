"""Total regrets of runs that have their own policy numbers, on all devices or inside a caller's `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.core.errors import SimulationError
from jaxbandits.core.validation import is_traced
from jaxbandits.engine.gradients import Shared, Total
from jaxbandits.engine.memory import memory_budget
from jaxbandits.execution.batches import Batch
from jaxbandits.execution.blocks import block_shape, split
from jaxbandits.execution.executor import Executor
from jaxbandits.execution.programs import Program, program_for
from jaxbandits.studies.planning import Job


class Totals:
    """The first call sets the block shape, so that later ones compile nothing."""

    def __init__(self, job: Job) -> None:
        batch = Batch([job])
        horizon: Any = np.int32(batch.horizon)
        self.shared = Shared(
            job.environment,
            batch.timetable.chunks(),
            horizon,
            batch.timetable.page,
            batch.timetable.observations,
            bool(job.code_hash),
        )
        self._programs: dict[object, Program] = {}
        self.label, self.run_bytes = job.label, batch.run_bytes
        self.shape: tuple[int, int] | None = None
        self.rounds_played = 0

    def __call__(self, block_function: Callable[..., Total], policies: Any, seeds: Any, users: Any) -> Total:
        """`policies` is [seeds, lanes, …] and `users` is [lanes]. The result is [seeds, lanes, …]."""
        device, size = jax.local_devices()[0], (len(seeds), len(users))
        shape = self.shape = self.shape or block_shape(
            *size, self.run_bytes, device, memory_budget(device), self.shared.environment.setup.dimension
        )
        blocks = split(*size, shape)
        rows, columns = map(np.stack, zip(*(block.members() for block in blocks), strict=True))
        is_real = np.zeros((len(blocks), *shape), bool)
        for place, block in enumerate(blocks):
            is_real[place, : len(block.seeds), : len(block.lanes)] = True
        numbers = jax.tree.map(lambda leaf: leaf[rows[:, :, None], columns[:, None]], policies)
        inputs = numbers, jnp.asarray(seeds)[rows], jnp.asarray(users)[columns], is_real

        if any(map(is_traced, jax.tree.leaves(inputs))):
            totals = jax.lax.map(lambda block: block_function(block[0], self.shared, *block[1:]), inputs)
        else:
            totals = self._on_all_cores(
                block_function, jax.device_get(inputs), len(blocks), shape[0] * shape[1]
            )
            self.rounds_played += size[0] * size[1] * int(self.shared.horizon)

        def joined(leaf: Any) -> Any:
            grid = leaf.reshape(-(-size[0] // shape[0]), -1, *leaf.shape[1:]).swapaxes(1, 2)
            return grid.reshape(len(grid) * shape[0], -1, *leaf.shape[3:])[: size[0], : size[1]]

        return jax.tree.map(joined, totals)

    def _on_all_cores(self, block_function: Any, inputs: Any, count: int, runs: int) -> Total:
        def block(place: int) -> tuple[Any, ...]:
            policies, *coordinates = jax.tree.map(lambda leaf: leaf[place], inputs)
            return policies, self.shared, *coordinates

        executor = Executor()
        devices = executor.devices[:count]
        missing = [device for device in devices if (block_function, device) not in self._programs]
        build = partial(program_for, block_function, block(0), has_user_code=self.shared.has_user_code)
        for device, program in zip(
            missing, executor.compile([partial(build, x) for x in missing]), strict=True
        ):
            self._programs[block_function, device] = program

        def play(place: int, device: Any) -> Total:
            return jax.device_get(
                self._programs[block_function, device](*jax.device_put(block(place), device))
            )

        tasks = [
            (executor.device(place), partial(play, place, executor.device(place))) for place in range(count)
        ]
        totals = jax.tree.map(lambda *leaves: np.stack(leaves), *executor.play(tasks, runs * self.run_bytes))
        if not np.isfinite(totals.regret).all():
            raise SimulationError(
                f"{self.label}: a run was not finite, or had an invalid action. Try smaller features, a "
                "larger regularization, or precision=float64."
            )
        return totals

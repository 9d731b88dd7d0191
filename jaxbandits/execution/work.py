"""Blocks that are left to play, and where their runs go."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxbandits.execution.blocks import Block
from jaxbandits.execution.progress import BlockProgress
from jaxbandits.execution.simulation import Simulation
from jaxbandits.execution.store import Store


def digest_of(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:24]


@dataclasses.dataclass
class Work:
    """A simulation's link to the result folder."""

    simulation: Simulation
    blocks: list[Block]
    shape: tuple[int, int]  # of its batch's full blocks
    done: np.ndarray  # [seeds, columns]
    store: Store
    checkpoint_seconds: float = math.inf
    advance: Callable[[int], None] = lambda rounds: None
    resumed: list[Block] = dataclasses.field(default_factory=list)
    doubled: list[Block] = dataclasses.field(default_factory=list)

    @property
    def new_runs(self) -> int:
        return sum(int((~self.done[block.window]).sum()) for block in self.blocks)

    def _name(self, block: Block) -> str:
        batch = self.simulation.batch
        first, last = block.columns[0] // batch.users, block.columns[-1] // batch.users
        keys = [job.key for job in batch.jobs[first : last + 1]]
        return digest_of(
            keys, batch.users, block.columns[0] % batch.users, len(block.columns), block.seeds, block.shape
        )

    def recall(self, block: Block, states: Callable[[], Sequence[np.ndarray]]) -> BlockProgress | None:
        if played := self.store.read_checkpoint(self._name(block), states):
            self.resumed.append(block)
        return played

    def checkpoint(self, block: Block, played: BlockProgress) -> None:
        if self.checkpoint_seconds < math.inf:
            self.store.write_checkpoint(self._name(block), played)

    def finish(self, block: Block, played: BlockProgress) -> None:
        """Store the runs that the folder lacks. Those that it has keep their numbers."""
        batch, new = self.simulation.batch, ~self.done[block.window].ravel()
        points, seeds, users = (column[new] for column in batch.runs_of(block))

        def by_run(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            inside = {
                name: values[: len(block.seeds), : len(block.columns)] for name, values in arrays.items()
            }
            return {
                name: values.reshape(block.runs, *values.shape[2:])[new] for name, values in inside.items()
            }

        columns = {
            "job": [batch.jobs[point].key for point in points],
            "seed": seeds.astype(np.int32),
            "user": users.astype(np.int32),
            **by_run(played.totals | played.diagnostics),
            "seconds": np.full(len(seeds), played.seconds / block.runs),
            "compile_seconds": np.full(len(seeds), self.simulation.compile_seconds / len(batch.jobs)),
        }
        name = digest_of(self._name(block), new.tobytes())
        if self.store.has_part(name):
            self.doubled.append(block)
        else:
            self.store.write_part(name, columns, by_run(played.curves))
        self.store.drop_checkpoint(self._name(block))

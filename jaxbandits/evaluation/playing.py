"""Jobs through the executor, with each round's measures where a study keeps only their sums."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np
from rich.markup import escape
from rich.progress import Progress

from jaxbandits._xla import Effort
from jaxbandits.core import limits
from jaxbandits.evaluation.passes import Progressive, Replay
from jaxbandits.evaluation.world import LoggedRows
from jaxbandits.execution.batches import Batch, batches_of
from jaxbandits.execution.blocks import Block, shrunk, split
from jaxbandits.execution.executor import Executor
from jaxbandits.execution.progress import Arrays, BlockProgress
from jaxbandits.execution.simulation import Simulation
from jaxbandits.studies.planning import Job

T = TypeVar("T")
Judge = Callable[[Job, Arrays, Mapping[str, float]], T]
"""(job, its measures [rounds, …], its diagnostics) -> all that is kept of a run."""

MEASURE_BYTES = 2**28  # of one block
# In products. A smaller batch does not repay the optimising compiler.
_ROUND_COST, _SMALL_COST = 2000, 3 * 10**8
_BATCHES_AT_ONCE = limits.PROGRAMS // 8


@dataclasses.dataclass
class _EveryRound(BlockProgress):
    def add(
        self, measures: Arrays, levels: Collection[str], begin: int, end: int, rounds: np.ndarray
    ) -> None:
        for name, values in measures.items():
            if name not in self.curves:
                self.curves[name] = np.empty((*values.shape[:2], rounds[-1], *values.shape[3:]), values.dtype)
            self.curves[name][:, :, begin:end] = values[:, :, : end - begin]
        self.chunks += 1


@dataclasses.dataclass
class _Judging(Generic[T]):
    """The recipient of one batch."""

    batch: Batch
    judge: Judge[T]
    verdicts: dict[Job, T]
    advance: Callable[[int], None]
    checkpoint_seconds: float = math.inf

    def recall(self, block: Block, states: object) -> BlockProgress:
        return _EveryRound()

    def checkpoint(self, block: Block, played: BlockProgress) -> None:
        """An evaluation that is interrupted starts again."""

    def finish(self, block: Block, played: BlockProgress) -> None:
        for column, job in enumerate(self.batch.jobs[block.columns.start : block.columns.stop]):
            measures = {name: values[0, column] for name, values in played.curves.items()}
            counts = {name: values[0, column].tolist() for name, values in played.diagnostics.items()}
            self.verdicts[job] = self.judge(job, measures, counts)


def _simulation(batch: Batch, platform: str) -> Simulation:
    setup, policy = batch.environment.setup, batch.jobs[0].policy
    assert isinstance(setup, LoggedRows)
    rows = batch.horizon * (setup.items if isinstance(policy, Replay) else 1)
    row_cost = _ROUND_COST + setup.items * (setup.context_dimension**2 + setup.item_dimension**2)
    batch.effort = Effort.LEAST if batch.columns * rows * row_cost < _SMALL_COST else Effort.FULL
    if isinstance(policy, Replay):
        # On a CPU all columns would wait for the last to find its row, and a window fills the registers.
        return Simulation(batch, (1, 1 if platform == "cpu" else min(batch.shape[1], batch.columns)))
    assert isinstance(policy, Progressive)
    columns = min(batch.shape[1], batch.columns)
    size = 16 * columns * np.size(policy.explorations) * batch.horizon
    return Simulation(batch, shrunk((1, columns), max(size / MEASURE_BYTES, 1)))


def play_jobs(jobs: Sequence[Job], judge: Judge[T], bar: Progress) -> dict[Job, T]:
    executor, verdicts = Executor(), dict[Job, T]()
    left = [_simulation(batch, executor.device(0).platform) for batch in batches_of(jobs)]
    task = bar.add_task("", total=sum(len(job.questions) for job in jobs))

    def play(simulation: Simulation, block: Block, device: object) -> None:
        bar.update(task, description=escape(simulation.batch.label))
        recipient = _Judging(simulation.batch, judge, verdicts, partial(bar.advance, task))
        simulation.play(block, device, recipient, executor)

    while left:
        coming, left = left[:_BATCHES_AT_ONCE], left[_BATCHES_AT_ONCE:]
        blocks = [
            (simulation, block)
            for simulation in coming
            for block in split(1, simulation.batch.columns, simulation.shape)
        ]
        placed = [(*pair, executor.device(place)) for place, pair in enumerate(blocks)]
        needed = {
            (simulation.signature, device): partial(simulation.compile, device)
            for simulation, _, device in placed
        }
        bar.update(task, description="Compiling")
        executor.compile(list(needed.values()))
        tasks = [(device, partial(play, simulation, block, device)) for simulation, block, device in placed]
        executor.play(tasks, max(simulation.block_bytes for simulation in coming) + MEASURE_BYTES)
    bar.remove_task(task)
    return verdicts

"""One process's share of a study: what is left to do, what that takes, and doing it."""

import shutil
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import jax
import numpy as np
import pandas as pd
from rich.markup import escape
from rich.progress import Progress

from jaxbandits.core import limits
from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import Device
from jaxbandits.engine.memory import require_room
from jaxbandits.execution.batches import Batch, batches_of
from jaxbandits.execution.blocks import Block, shrunk
from jaxbandits.execution.executor import Executor, core_count
from jaxbandits.execution.finished import FinishedRuns
from jaxbandits.execution.manifest import manifest_of
from jaxbandits.execution.simulation import Simulation
from jaxbandits.execution.store import Store
from jaxbandits.execution.work import Work, digest_of
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.planning import Plan

_RUN_BYTES = 60  # in a part, beside the curves


def _done_in(batch: Batch, places: Mapping[str, int], finished: FinishedRuns) -> np.ndarray:
    points = np.full(len(places), -1)
    points[[places[job.key] for job in batch.jobs]] = range(len(batch.jobs))
    rows = finished.rows[points[finished.rows["job"]] >= 0]
    done = np.zeros((batch.seeds, batch.columns), bool)
    done[rows["seed"], points[rows["job"]] * batch.users + rows["user"]] = True
    return done


class Sweep:
    """Construction checks the study and reads the folder, and changes nothing."""

    def __init__(self, plan: Plan, store: Store, shard: tuple[int, int] = (1, 1)) -> None:
        self.plan, self.store, self.manifest = plan, store, manifest_of(plan)
        self.executor = Executor()
        store.current()  # refuses a folder of a newer format
        finished = FinishedRuns(store, self.manifest)
        self.found, self.planned = len(finished.rows), int(finished.planned.sum())
        places = {job.key: place for place, job in enumerate(plan.jobs)}
        self.work: list[Work] = []
        # Blocks are dealt round to the shards, and a shard's to its processes, whether or not they are done.
        turn, turns = shard[0] - 1 + shard[1] * jax.process_index(), shard[1] * jax.process_count()
        for batch in batches_of(plan.jobs):
            batch.shape, played = store.read_shapes(self._name(batch)) or (batch.shape, batch.shape)
            blocks = batch.blocks()
            self.work += self._work_on(batch, blocks[turn::turns], played, _done_in(batch, places, finished))
            turn = (turn - len(blocks)) % turns

    def _name(self, batch: Batch) -> str:
        return digest_of(
            [job.key for job in batch.jobs], batch.users, batch.seeds, self.executor.device(0).device_kind
        )

    def _work_on(
        self, batch: Batch, dealt: Sequence[Block], shape: tuple[int, int], done: np.ndarray
    ) -> list[Work]:
        blocks = (piece for block in dealt for piece in block.pieces(shape))
        pending = [block.without_seeds(done) for block in blocks if not done[block.window].all()]
        return [
            Work(
                Simulation(batch, block_shape),
                [block for block in pending if block.shape == block_shape],
                shape,
                done,
                self.store,
            )
            for block_shape in sorted({block.shape for block in pending})
        ]

    @property
    def disk_bytes(self) -> int:
        curves = 4 * len(self.manifest["rounds"]) * FAMILIES[self.plan.study.feedback].regret_kinds
        return sum(work.new_runs for work in self.work) * (curves + _RUN_BYTES)

    def require_disk(self) -> None:
        folder = self.store.folder.absolute()
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if self.disk_bytes > free:
            raise InputError(
                f"The results need about {self.disk_bytes / 2**20:,.1f} MiB, but the disk of "
                f"{str(self.store.folder)!r} has {free / 2**20:,.1f} MiB free."
            )

    def estimate(self) -> pd.DataFrame:
        """What is left to play. Rows with one `program` share its compilation."""
        programs: dict[Hashable, int] = {}
        rows = []
        for work in self.work:
            simulation, count = work.simulation, len(work.blocks)
            in_flight = min(self.executor.workers(simulation.block_bytes) * len(self.executor.devices), count)
            program = programs.setdefault(simulation.signature, len(programs) + 1)
            rows.append(
                [
                    simulation.batch.label,
                    work.new_runs,
                    count,
                    program,
                    simulation.block_bytes * in_flight / 2**20,
                ]
            )
        return pd.DataFrame(rows, columns=["batch", "runs", "blocks", "program", "MiB"])

    def _compiled(self, coming: list[Work], turn: int) -> list[tuple[Work, Block, Device]]:
        """Each block with its device. Blocks whose program needs more memory than planned are cut up."""
        blocks = [(work, block) for work in coming for block in work.blocks]
        placed = [(*pair, self.executor.device(turn + place)) for place, pair in enumerate(blocks)]
        needed = {
            (work.simulation.signature, device): work.simulation for work, _, device in reversed(placed)
        }
        tasks = [
            partial(simulation.working_bytes, device) for (_, device), simulation in reversed(needed.items())
        ]
        sizes = {
            signature: size
            for (signature, _), size in zip(reversed(needed), self.executor.compile(tasks), strict=True)
        }
        for place, work in enumerate(coming):
            simulation, batch = work.simulation, work.simulation.batch
            simulation.block_bytes = size = max(simulation.block_bytes, sizes[simulation.signature])
            if size > batch.budget:
                if simulation.shape == (1, 1):
                    require_room(batch.label, size, batch.budget)
                shape = shrunk(simulation.shape, 1.1 * size / batch.budget)
                coming[place : place + 1] = self._work_on(batch, work.blocks, shape, work.done)
                return self._compiled(coming, turn)
        return placed

    def play(self, bar: Progress, checkpoint_seconds: float) -> None:
        self.store.begin(self.manifest)
        self.store.set_aside_damaged()
        rounds = sum(
            block.runs * work.simulation.batch.horizon for work in self.work for block in work.blocks
        )
        task, left, turn = bar.add_task("", total=rounds), self.work, 0
        self.work = []

        def play(work: Work, block: Block, device: Device) -> None:
            bar.update(task, description=escape(work.simulation.batch.label))
            work.simulation.play(block, device, work, self.executor)

        # A few programs compile side by side, and then all their blocks are played on all devices.
        while left:
            count = _sharing(
                left, min(max(2 * core_count(), len(self.executor.devices)), limits.PROGRAMS // 8)
            )
            coming, left = left[:count], left[count:]
            names = dict.fromkeys(work.simulation.batch.jobs[0].name for work in coming)
            bar.update(task, description=escape(f"Compiling {', '.join(names)}"))
            placed = self._compiled(coming, turn)
            for work in coming:
                work.checkpoint_seconds, work.advance = checkpoint_seconds, partial(bar.advance, task)
                self.store.write_shapes(
                    self._name(work.simulation.batch), work.simulation.batch.shape, work.shape
                )
            tasks = [(device, partial(play, work, block, device)) for work, block, device in placed]
            self.executor.play(tasks, max(work.simulation.block_bytes for work in coming))
            for work in coming:
                work.simulation.release()
            self.work, turn = self.work + coming, turn + len(placed)

        if self.found:
            self.store.notes.append(
                f"{self.found:,} runs were already in the folder, and were not played again."
            )
        if resumed := sum(len(work.resumed) for work in self.work):
            self.store.notes.append(f"{resumed:,} blocks went on from their checkpoints.")
        if doubled := sum(len(work.doubled) for work in self.work):
            self.store.notes.append(
                f"Another process stored {doubled:,} of these blocks first, and each counts once. Use "
                "--shard to divide the work."
            )


def _sharing(work: Sequence[Work], programs: int) -> int:
    """How many of the first pieces of work need no more than so many programs."""
    seen: set[Hashable] = set()
    for place, piece in enumerate(work):
        seen.add(piece.simulation.signature)
        if len(seen) > programs:
            return place
    return len(work)

"""Tasks on every core and device. `run`, `tune` and `trace` all play through it."""

import collections
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

import jax

from jaxbandits.core.pytree import Device
from jaxbandits.engine.memory import memory_budget

T = TypeVar("T")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Executor:
    """An accelerator takes one task at a time, and a CPU one for each core, as far as memory allows."""

    def __init__(self, devices: Sequence[Device] | None = None) -> None:
        self.devices = list(devices or jax.local_devices())
        self.stopping = threading.Event()  # a long task then saves its work and returns
        self._busy: list[None] = []

    def device(self, turn: int) -> Device:
        return self.devices[turn % len(self.devices)]

    def workers(self, task_bytes: int) -> int:
        """On each device."""
        if (first := self.devices[0]).platform != "cpu":
            return 1
        return max(min(core_count(), memory_budget(first) // max(task_bytes, 1)) // len(self.devices), 1)

    @property
    def busy(self) -> int:
        return len(self._busy)

    def play(self, tasks: Sequence[tuple[Device, Callable[[], T]]], task_bytes: int) -> list[T]:
        """The results of (device, task) pairs. Each device takes its own in order."""
        return self._finish(tasks, self.workers(task_bytes))

    def compile(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        return self._finish([(None, task) for task in tasks], core_count())

    def _finish(self, tasks: Sequence[tuple[Device, Callable[[], T]]], workers: int) -> list[T]:
        """Only workers write, so Ctrl-C never lands inside a write. It, or a failure, stops the others."""
        float64, results = jax.config.values["jax_enable_x64"], dict[int, T]()
        queues: dict[Device, collections.deque[int]] = collections.defaultdict(collections.deque)
        for place, (device, _) in enumerate(tasks):
            queues[device].append(place)

        def work(queue: collections.deque[int]) -> None:
            self._busy.append(None)
            try:
                while not self.stopping.is_set() and (place := _next_of(queue)) is not None:
                    with jax.enable_x64(float64):  # each thread has its own mode
                        results[place] = tasks[place][1]()
            finally:
                self._busy.pop()

        shifts = [queue for queue in queues.values() for _ in range(min(workers, len(queue)))]
        with ThreadPoolExecutor(len(shifts) or 1) as pool:
            try:
                futures = [pool.submit(work, queue) for queue in shifts]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                self.stopping.set()
                raise
        return [results[place] for place in range(len(tasks))]


def _next_of(queue: collections.deque[int]) -> int | None:
    try:
        return queue.popleft()
    except IndexError:
        return None

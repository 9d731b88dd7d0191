"""Runs are played in blocks of seeds × users. A block depends on the study and the backend alone."""

import dataclasses
import os

import jax
import numpy as np

from jaxbandits.core import limits

_LANES = 8  # floats in an AVX2 register
_CPU_RUNS = 104  # a block's working set then stays in a core's cache
_CPU_BLOCK_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class Block:
    """A block at the edge of the study repeats its last seed or user, so all have one shape."""

    seeds: slice
    users: slice
    shape: tuple[int, int]

    def members(self) -> tuple[np.ndarray, ...]:
        return tuple(
            np.minimum(np.arange(part.start, part.start + size, dtype=np.int32), part.stop - 1)
            for part, size in zip((self.seeds, self.users), self.shape, strict=True)
        )

    @property
    def counts(self) -> tuple[int, int]:
        return self.seeds.stop - self.seeds.start, self.users.stop - self.users.start


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_budget(device: jax.Device) -> int:
    """Bytes that the blocks in flight on a device may take."""
    return (device.memory_stats() or {}).get("bytes_limit", 2 * limits.WORKING_BYTES) // 2


def _width(count: int, most: int) -> int:
    """The width up to `most` that covers `count` with the least work, in whole SIMD registers."""
    if count < _LANES or most < _LANES:
        return min(count, most)
    # A block costs about as much as one more register's worth of runs.
    return min(range(_LANES, most + 1, _LANES), key=lambda width: -(-count // width) * (width + _LANES))


def block_shape(seeds: int, users: int, run_bytes: int, device: jax.Device) -> tuple[int, int]:
    if device.platform == "cpu":
        most = int(np.clip(_CPU_BLOCK_BYTES // run_bytes, 1, _CPU_RUNS))
        # One long axis vectorises best, and the users of one seed share their pools.
        return (1, _width(users, most)) if users >= min(seeds, 32) else (_width(seeds, most), 1)
    most = int(np.clip(memory_budget(device) // run_bytes, 1, 4096))
    width = min(users, most)
    return min(seeds, most // width), width


def split(seeds: int, users: int, shape: tuple[int, int]) -> list[Block]:
    return [
        Block(slice(seed, min(seed + shape[0], seeds)), slice(user, min(user + shape[1], users)), shape)
        for seed in range(0, seeds, shape[0])
        for user in range(0, users, shape[1])
    ]

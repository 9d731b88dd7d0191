"""Process-wide settings, which only the command line may change."""

import atexit
import contextlib
import gc
import os
import re
import signal
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax

from jaxbandits.core import limits
from jaxbandits.core.errors import InputError
from jaxbandits.core.settings import share_of
from jaxbandits.io.archives import cache_folder
from jaxbandits.io.writing import trim_folder

_WEEK = 7 * 86_400


def shorten_tracing() -> None:
    """Collecting garbage and noting each operation's source line take a third of the time to trace."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or the last collection would walk through every trace
    jax.config.update("jax_traceback_in_locations_limit", 0)


def shorten_compilation() -> None:
    """For the fits of logs. JAX_COMPILATION_CACHE_DIR and JAX_ENABLE_COMPILATION_CACHE come first."""
    shorten_tracing()
    folder = cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # a read-only home only costs time
        folder.mkdir(parents=True, exist_ok=True)
    if not jax.config.values["jax_compilation_cache_dir"] and os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        with contextlib.suppress(OSError):  # another process is trimming it
            trim_folder(folder, limits.CACHE_BYTES)
        warnings.showwarning = partial(_drop_damaged_entry, folder, warnings.showwarning)


def _drop_damaged_entry(folder: Path, show: Callable[..., None], warning: object, *details: object) -> None:
    """JAX warns of an entry that it cannot read, and compiles again, but would never replace the entry."""
    if found := re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", str(warning)):
        for path in folder.glob(f"{found[1]}-*"):
            path.unlink(missing_ok=True)
    else:
        show(warning, *details)


def share_the_gpu() -> None:
    """JAX would take 75% of the memory at its start, and a second shard on the same card would fail."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def join_processes(coordinator: str | None, process: str | None) -> None:
    options: dict[str, Any] = {}
    if coordinator or process:
        host, _, port = (coordinator or "").rpartition(":")
        if not (host and port.isdigit() and process):
            raise InputError(
                f"Give both --coordinator HOST:PORT and --process I/N, not {coordinator!r} and {process!r}."
            )
        index, count = share_of("--process", process)
        options = {"coordinator_address": coordinator, "num_processes": count, "process_id": index - 1}
        if host in ("localhost", "127.0.0.1", "[::1]"):
            options["coordinator_bind_address"] = coordinator  # by default it listens on every interface
    if os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").partition("(")[0] == "1" and (
        gpus := os.environ.get("SLURM_GPUS_ON_NODE")
    ):
        options["local_device_ids"] = list(range(int(gpus)))  # JAX would give a node's only task one of them
    # The processes exchange no arrays, so they need no sockets beside the coordinator's.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        # The first process to finish waits for the others, by default for only 300 s.
        jax.distributed.initialize(**options, shutdown_timeout_seconds=_WEEK)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster job ({error}). Give --coordinator and --process."
        ) from error
    # If SIGTERM ended a process that only waits for the others, they would die before their checkpoints.
    atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)

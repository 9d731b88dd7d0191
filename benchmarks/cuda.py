"""The rounds of the paper's studies, compiled for an H100 without one. It gives kernels and memory, no time.

It runs on Linux. XLA's CUDA compiler is installed beside the packages, without the libraries that run it.
"""

import contextlib
import functools
import importlib.metadata
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

from jax.experimental import topologies

from benchmarks.hlo import Program
from benchmarks.measuring import Row, Rows, isolated
from jaxbandits.cli.runtime import shorten_tracing
from jaxbandits.engine.rollout import play_chunk
from jaxbandits.execution.batches import Batch
from jaxbandits.execution.simulation import Simulation
from jaxbandits.policies.registry import ASSORTMENT_POLICIES, DUEL_POLICIES
from jaxbandits.studies.planning import plan_named

MEMORY = 85_000_000_000 * 3 // 4  # what JAX takes of the card
STUDIES = {
    **dict.fromkeys(DUEL_POLICIES, "duel-synthetic"),
    **dict.fromkeys(ASSORTMENT_POLICIES, "assortment-synthetic"),
}


def compiler_variables() -> dict[str, str]:
    """The environment of a process that can compile for CUDA. What is missing is installed."""
    version = importlib.metadata.version("jaxlib")
    folder = Path(sys.prefix) / f"cuda-compiler-{version}"
    if not folder.exists():
        packages = [f"jax-cuda13-plugin=={version}", f"jax-cuda13-pjrt=={version}"]
        packages += [] if shutil.which("ptxas") else ["nvidia-cuda-nvcc>=13,<14", "nvidia-nvvm>=13,<14"]
        partial = tempfile.mkdtemp(dir=sys.prefix)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", partial]
        subprocess.run([*install, *packages], check=True, stdout=sys.stderr)
        with contextlib.suppress(OSError):  # another process was quicker
            Path(partial).rename(folder)
        shutil.rmtree(partial, ignore_errors=True)
    paths = {"PYTHONPATH": folder, "PATH": folder / "nvidia/cu13/bin"}
    joined = {
        name: os.pathsep.join(filter(None, [os.environ.get(name), str(path)])) for name, path in paths.items()
    }
    return joined | {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "XLA_FLAGS": ""}


@functools.cache
def h100s() -> list[Any]:
    description = Path(__file__).with_name("h100.txtpb").read_text()
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x4").devices


def compiled_round(study: str, policy: str, device: int = 0, out: str | None = None, **changes: Any) -> Row:
    """Of the first block, as `run` would compile it. Call it in a process that has `compiler_variables`."""
    batch = Batch(plan_named(study, policies=[policy], **changes).jobs, h100s()[device], MEMORY // 2)
    simulation = Simulation(batch, batch.shape)
    advance = simulation.compile(h100s()[device])[play_chunk, ("page", batch.timetable.page)]
    if out:
        (Path(out) / f"{policy}.hlo").write_text(advance.executable.as_text() or "")
    round, stretch = Program(advance.executable.as_text() or "").round()
    return {
        "policy": policy,
        "horizon": batch.horizon,
        "device": device,
        "runs": math.prod(batch.shape),
        "kernels": round["kernels"],
        "waits": round["waits"],
        "written_mb": round["bytes"] / 1e6,
        "between_stretches_mb": stretch["bytes"] / 1e6,
        "planned_mb": simulation.block_bytes / 1e6,
        "compiled_mb": advance.working_bytes / 1e6,
        "compile_s": simulation.compile_seconds,
    }


def _rounds(cases: list[tuple[str, dict[str, Any]]]) -> Rows:
    shorten_tracing()
    for policy, options in cases:
        yield compiled_round(STUDIES.get(policy, "unified-synthetic"), policy, **options)


def rounds(cases: list[tuple[str, dict[str, Any]]]) -> Rows:
    """For each policy and the arguments of `compiled_round`, in a process of its own."""
    yield from isolated(_rounds, cases, **cast(dict[str, Any], compiler_variables()))


def cuda(out: str, horizon: int | None) -> Rows:
    """A round of 2,000 runs, compiled for an H100; then ConDuel for the other three of four."""
    cases: list[Any] = [(policy, {"horizon": horizon, "out": out}) for policy in ("conduel", "conmnl", "voi")]
    yield from rounds(cases + [("conduel", {"horizon": horizon, "device": device}) for device in (1, 2, 3)])


def cuda_all() -> Rows:
    """The same for every duel and assortment policy."""
    yield from rounds([(policy, {}) for policy in STUDIES])

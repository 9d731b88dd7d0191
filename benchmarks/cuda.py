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
from jaxbandits.core.pytree import Device
from jaxbandits.engine.rollout import play_chunk
from jaxbandits.policies.registry import (
    ASSORTMENT_POLICIES,
    DUEL_POLICIES,
    MATRIX_POLICIES,
    PROMPT_POLICIES,
    RANKING_POLICIES,
)
from jaxbandits.studies.execution.batches import Batch
from jaxbandits.studies.execution.players import XlaPlayer
from jaxbandits.studies.execution.simulation import Simulation
from jaxbandits.studies.planning import plan_named

MEMORY = 85_000_000_000 * 3 // 4  # what JAX takes of the card
STUDIES = {
    **dict.fromkeys(DUEL_POLICIES, "duel-synthetic"),
    **dict.fromkeys(ASSORTMENT_POLICIES, "assortment-synthetic"),
    **dict.fromkeys(RANKING_POLICIES, "ranking-synthetic"),
    **dict.fromkeys(MATRIX_POLICIES, "duel-matrix"),
    **dict.fromkeys(PROMPT_POLICIES, "duel-prompts"),
}


def compiler_variables() -> dict[str, str]:
    """The environment of a process that can compile for CUDA. If JAX has no CUDA plug-in, pip gets one."""
    variables = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "XLA_FLAGS": ""}
    if any("cuda" in plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")):
        return variables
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
    return joined | variables


@functools.cache
def h100s() -> list[Device]:
    description = Path(__file__).with_name("h100.txtpb").read_text()
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x4").devices


def compiled_round(study: str, policy: str, device: int = 0, out: str | None = None, **changes: Any) -> Row:
    """Of the first block, as `run` would compile it. Call it through `rounds`."""
    batch = Batch(plan_named(study, policies=[policy], **changes).jobs, h100s()[device], MEMORY // 2)
    simulation = Simulation(batch, batch.shape)
    advance = cast(XlaPlayer, simulation.compile(h100s()[device])).programs[play_chunk]
    if out:
        (Path(out) / f"{policy}.hlo").write_text(advance.executable.as_text() or "")
    program = Program(advance.executable.as_text() or "")
    round, stretch = program.round()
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
    """For each policy and the arguments of `compiled_round`, in a new process."""
    variables: dict[str, Any] = compiler_variables()
    yield from isolated(_rounds, cases, **variables)


def cuda(out: str, horizon: int | None, small: bool) -> Rows:
    """A round of 2,000 runs, compiled for an H100."""
    policies = ["uniform"] if small else ["conduel", "conmnl", "voi"]
    yield from rounds([(policy, {"horizon": horizon, "out": out}) for policy in policies])


def cuda_all() -> Rows:
    """The same for every policy of duels, assortments and matrices."""
    yield from rounds([(policy, {}) for policy in STUDIES])

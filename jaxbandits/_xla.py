"""All that the mathematics must know of its compilers, and XLA's options."""

import enum
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.backend import get_default_device
from jax.stages import Wrapped

from jaxbandits.core.limits import is_wide

T = TypeVar("T")


class Purpose(enum.Enum):
    """Why the package traces a program, where that changes what the program should be."""

    LANES = enum.auto()  # for `jaxbandits.lanes`
    FINGERPRINT = enum.auto()  # for a hash of its content, which a call to lanes would hide


traced_for = jax.make_user_context(None)
"""The `Purpose`, if any. JAX keeps the traces of different purposes apart."""


# Loops stay out of CUDA graphs, as by XLA's default. Inside one they gave wrong numbers on an H100.
_ON_A_GPU: dict[str, str | int | bool] = {
    "xla_gpu_exclude_nondeterministic_ops": True,  # floats are then added in a fixed order
    # The first takes minutes over a population's first draws. The second has the host work out a scan's
    # offsets, which no CUDA graph can hold.
    "xla_disable_hlo_passes": "triton-softmax-rewriter,dynamic-slice-annotator",
}
# Even a few kernels between two loops then make a CUDA graph.
_SHORT_GRAPHS: dict[str, str | int | bool] = {"xla_gpu_graph_min_graph_size": 1}


class Effort(enum.IntEnum):
    """How much compiling a job repays."""

    LEAST = 0
    SOME = 1
    FULL = 2


def compiler_options(platform: str, effort: Effort) -> dict[str, str | int | bool]:
    """The options for a program on a device of that platform."""
    if platform == "gpu":
        return _ON_A_GPU | (_SHORT_GRAPHS if effort else {})
    if platform != "cpu":
        return {}
    # jax 0.10's older emitters compile in two thirds of the time, and play a tenth to a half slower.
    older = (
        {"xla_cpu_use_fusion_emitters": False}
        if effort < Effort.FULL and jax.__version_info__ < (0, 11)
        else {}
    )
    return {"xla_backend_optimization_level": 2 if effort else 0, **older}


def on_cpu(cpu: Callable[[], T], *, otherwise: Callable[[], T]) -> T:
    """One of two ways to the same result. Lanes are for a CPU, so they need not trace the other."""
    return (
        cpu() if traced_for.value is Purpose.LANES else jax.lax.platform_dependent(cpu=cpu, default=otherwise)
    )


def narrow_in_lanes(dimension: int) -> bool:
    """Whether the program is for lanes, with so few features that a group's [d, d] fits in the nearest cache.

    Each number then takes a whole line of that cache, and it pays to work on a few rows at a time.
    """
    return traced_for.value is Purpose.LANES and not is_wide(dimension)


def in_order(rows: Array) -> Array:
    """Rows of a history. Without this an accelerator would transpose the whole history to suit their use."""
    layout = Layout(tuple(range(rows.ndim)))
    return on_cpu(lambda: rows, otherwise=lambda: with_layout_constraint(rows, layout))


def quick_jit(function: Callable[..., object]) -> Wrapped:
    """`jit` for the default device and a few hundred rounds."""
    return jax.jit(function, compiler_options=compiler_options(get_default_device().platform, Effort.LEAST))

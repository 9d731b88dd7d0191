"""The memory that a run takes, estimated from shapes alone."""

import jax

from jaxbandits.core import limits
from jaxbandits.core.errors import InputError
from jaxbandits.core.protocols import Policy, asker, refitter
from jaxbandits.core.pytree import Device, PyTree
from jaxbandits.core.records import Population, Setup
from jaxbandits.engine.history import empty_history, first_state, placeholder_context
from jaxbandits.engine.timetable import CHUNK, PAGE, history_rows

_POOL_COPIES, _SLAB_COPIES = 3, 2  # of a round's whitened pool, and of the rows that a refit reads at once
_SOLVER_NUMBERS = 24  # for each row of the history, in a unified refit, which reads them all at once


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def run_bytes(policy: Policy, setup: PyTree, capacity: int) -> int:
    """A question is traced too, so one that cannot be asked raises now. `setup` may hold only shapes."""

    def trace(setup: PyTree) -> PyTree:
        state = first_state(policy, jax.random.key(0), setup, capacity)
        context = placeholder_context(setup)
        if setup.has_key_terms and (ask := asker(policy)):
            ask(jax.random.key(0), state, context)
        return state, empty_history(policy, state, setup, 1), context.offer.features

    state, row, pool = jax.eval_shape(trace, setup)
    # A run that scans the key-terms holds a few numbers for each.
    scanned = 3 * len(setup.catalogue.key_terms) if isinstance(setup, Setup) and asker(policy) else 0
    rows = history_rows(capacity) + (1 + _SLAB_COPIES) * PAGE
    solver = _SOLVER_NUMBERS * rows if isinstance(setup, Population) and refitter(policy) else 0
    return (
        _bytes(state)
        + _bytes(row) * rows
        + _POOL_COPIES * _bytes(pool)
        + pool.dtype.itemsize * (scanned + solver + 3 * CHUNK)
    )


def problem_bytes(vectors: int, dimension: int) -> int:
    """At its peak: in float64 as it is read or made, and twice in float32 on its way to the device."""
    return 16 * vectors * dimension


def timetable_bytes(observations: int) -> int:
    return 50 * observations


def memory_budget(device: Device) -> int:
    """Bytes that the blocks in flight on a device may take."""
    return (device.memory_stats() or {}).get("bytes_limit", 2 * limits.WORKING_BYTES) // 2


def require_room(label: str, size: int, budget: int) -> None:
    if size > budget:
        raise InputError(
            f"{label}: one run needs about {size / 2**30:.1f} GiB, and the limit is "
            f"{budget / 2**30:.1f} GiB. Lower the horizon, questions, pool, arms or dimension."
        )

"""A function through lanes and through XLA, on the same runs."""

import functools

import jax
import numpy as np
import pytest

from jaxbandits import lanes

RUNS = 19  # a full group and a part of one
AVX2 = lanes.Target("x86_64-unknown-linux-gnu", "haswell", "", 8)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1.5, 1e30, -1e30, 1e-30]


def targets():
    try:
        return {"host": lanes.host(), "avx2": AVX2}
    except lanes.Declined as reason:
        pytest.skip(str(reason), allow_module_level=True)


TARGETS = targets()


@functools.lru_cache(1)
def flattened(function):
    """The same object again, so that JAX traces and compiles a function once for all the ways to play it."""
    return lambda *arguments: jax.tree.leaves(function(*arguments))


def kernel_of(function, arguments, varies, target=TARGETS["host"], **options):
    shapes = [
        jax.ShapeDtypeStruct(x.shape[1:] if own else x.shape, x.dtype)
        for x, own in zip(arguments, varies, strict=True)
    ]
    return lanes.compile_lanes(flattened(function), shapes, varies, target, **options)


def in_lanes(function, arguments, varies, target=TARGETS["host"], threads=1):
    """An argument that varies has a first axis of runs. If none does, there is one run, and no such axis."""
    runs = next((len(x) for x, own in zip(arguments, varies, strict=True) if own), None)
    layout = lanes.Layout((runs,), (True,), target.width) if runs else lanes.Layout((), (), target.width)
    packed = [layout.pack(x, (own,) if runs else ()) for x, own in zip(arguments, varies, strict=True)]
    return [np.asarray(x) for x in kernel_of(function, arguments, varies, target)(layout, packed, threads)]


@jax.default_device(jax.devices("cpu")[0])  # a GPU rounds otherwise
def by_xla(function, arguments, varies):
    """Run by run, so that no rule of `vmap` has a say."""
    compiled = jax.jit(flattened(function))
    if not any(varies):
        return jax.device_get(compiled(*arguments))
    runs = len(arguments[list(varies).index(True)])
    each = [
        compiled(*(x[run] if own else x for x, own in zip(arguments, varies, strict=True)))
        for run in range(runs)
    ]
    return [np.stack(results) for results in zip(*each, strict=True)]


def assert_agrees(function, arguments, varies, target=TARGETS["host"], ulps=0, scale=0):
    """Floats may differ by `ulps` of their own size, or of `scale`. All else is equal."""
    found, expected = in_lanes(function, arguments, varies, target), by_xla(function, arguments, varies)
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        where = f"result {place}, with {varies} varying, on {target.processor}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if ours.dtype.kind == "f" and ulps:
            tolerance = ulps * np.finfo(ours.dtype).eps
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=where)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)


def drawn(rng, shape, dtype, wild=True):
    """Ordinary numbers. If `wild`, a fifth are those at which arithmetic has its edge cases."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        usual, special = rng.normal(size=shape) * 3, np.array(SPECIAL)
    else:
        limits = np.iinfo(dtype)
        usual = rng.integers(max(limits.min, -12), 40, shape, dtype)
        special = np.array([limits.min, limits.max, limits.max - 1, 0, 1, max(limits.min, -1), 64], dtype)
    return np.where(rng.random(shape) < 0.2 * wild, rng.choice(special, shape), usual).astype(dtype)


def arguments_for(rng, specs, varies, wild=True):
    """`specs` has a shape and a type for each argument."""
    return [
        drawn(rng, (RUNS,) * own + shape, dtype, wild)
        for (shape, dtype), own in zip(specs, varies, strict=True)
    ]


def mixes(rng, count):
    """Which arguments vary: all, none, and a random some."""
    some = (
        [tuple(map(bool, rng.permutation([True, False, *rng.integers(2, size=count - 2)])))]
        if count > 1
        else []
    )
    return [(True,) * count, (False,) * count, *some]

"""Each covered operation against XLA: in both precisions, shared or varying, with NaN, ∞ and bad indices."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandits import lanes
from tests.lanes.playing import (
    RUNS,
    SPECIAL,
    TARGETS,
    arguments_for,
    assert_agrees,
    in_lanes,
    kernel_of,
    mixes,
)

F, I, U, B = "float", "int", "uint", "bool"  # noqa: E741


def exact_floats(x, y):
    pairs = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.nextafter]
    pairs += [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
    singles = [lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.rint, lax.sqrt, lax.is_finite]
    types = [bool, np.int8, np.uint8, np.int32, np.uint32, np.float32, int, float, f"u{x.itemsize}"]
    return (
        [f(x, y) for f in pairs],
        [f(x) for f in singles],
        [(x * 1024).astype(dtype) for dtype in types],
        [jnp.maximum(x, 0), jnp.minimum(1, x), lax.clamp(y, x, 2.0), jnp.where(x > y, x, 3), jnp.signbit(x)],
        [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (8, 23), (4, 1))],
    )


def rounded_floats(x, y):
    singles = [
        lax.exp,
        lax.expm1,
        lax.log,
        lax.log1p,
        lax.tanh,
        lax.logistic,
        lax.rsqrt,
        lax.sin,
        lax.cos,
        lax.tan,
    ]
    singles += [lax.erf, jax.nn.softplus, jnp.square, jnp.arcsinh]
    return [f(x) for f in singles], lax.pow(x, y), lax.atan2(x, y), lax.erf_inv(jnp.tanh(x) / 2), x**3


def integers(x, y):
    pairs = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge, lax.eq]
    pairs += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, jnp.floor_divide, jnp.mod]
    pairs += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    singles = [lax.neg, lax.sign, lax.bitwise_not, lax.population_count, lax.clz, jnp.abs]
    converted = [x.astype(dtype) for dtype in (bool, np.int8, np.uint16, np.int32, np.uint32, int, float)]
    return [f(x, y) for f in pairs], [f(x) for f in singles], converted, x // 7, x % 5, x**2


def flags(x, y):
    compared = [f(x, y) for f in (lax.eq, lax.lt, lax.ge, lax.max, lax.min)]
    return (
        x & y,
        x | y,
        x ^ y,
        ~x,
        compared,
        x.astype(float),
        x.astype(np.int8),
        x.any(),
        y.all(),
        x.sum(),
        x @ y,
    )


def views(x, y):
    padded = lax.pad(x, y[0, 0], [(1, 2, 1), (-2, 3, 0), (-1, -3, 2)])
    joined = jnp.concatenate([x[0], y, x[1, :1], y + 1]), jnp.stack([y, -y], -1)
    sliced = x[::-1, 1::2, 2:], x[1, 2, 3], x[:, :2, 0], x[:0], jnp.pad(y[:0], 1), jnp.tril(y)
    return (
        x.transpose(2, 0, 1),
        (x + 1).reshape(7, -1),
        x[:, None] + y,
        padded,
        joined,
        sliced,
        jnp.roll(y, 2),
    )


def reading(x, i, many):
    modes = [x.at[many].get(mode=mode, wrap_negative_indices=False) for mode in ("clip", "fill")]
    windows = lax.dynamic_slice(x * 2, (i, many[0].astype(i.dtype)), (2, 5), allow_negative_indices=False)
    tiny = x[0, :3][i], jnp.array([3, 1, 4])[many], np.arange(30.0) ** 2 @ (jnp.arange(30) == i)
    batched = jnp.take_along_axis(x, many[:6, None], 1), jax.vmap(lambda row, j: row[j])(x, many[:6])
    return x[i], x[:, i], x[many, many], modes, windows, tiny, batched, (x > 0)[many], x[:, many]


def writing(x, i, many):
    rows = x[jnp.arange(7) % 6]
    by_window = lax.scatter_add(
        x, many[:, None], rows[:, :3].reshape(7, 1, 3) * 0 + 1, lax.ScatterDimensionNumbers((1, 2), (), (1,))
    )
    updated = lax.dynamic_update_slice(
        x, x[1:3, ::2], (i, many[0].astype(i.dtype)), allow_negative_indices=False
    )
    counts = (
        jnp.zeros(5, int).at[many].add(1),
        jnp.zeros(3, bool).at[i].set(True),
        jnp.bincount(many, length=9),
    )
    batched = jax.vmap(lambda row, j: row.at[j].set(7))(x, many[:6])
    return x.at[i].set(x[0]), x.at[many].max(rows), x.at[:, i].min(0), by_window, updated, counts, batched, x


def extremes(x, v):
    by_axis = [(x.max(axis), x.min(axis), x.argmax(axis), x.argmin(axis)) for axis in (None, 0, 1)]
    pooled = lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 1), [(1, 0), (1, 2)], window_dilation=(1, 2))
    running = lax.cummax(x, 1), lax.cummin(v, reverse=True)
    return by_axis, v.max(), v.argmin(), v.max(initial=1), v[:0].max(initial=2), pooled, running


def ordering(x, v):
    ties = jnp.round(v)
    sorts = (
        jnp.sort(x, 0),
        jnp.argsort(x, 1, descending=True),
        jnp.argsort(ties),
        jnp.sort(v[:3]),
        jnp.sort(v[:1]),
    )
    both = lax.sort((ties, v, jnp.arange(len(v))), num_keys=2)
    return sorts, both, lax.top_k(ties, 4), lax.top_k(x, 2), jnp.searchsorted(jnp.sort(ties), x[0])


def sums(x, v):
    totals = (
        [x.sum(axis) for axis in (None, 0, 1)],
        v.sum(),
        v[:0].sum(),
        (v / 9).prod(),
    )
    running = jnp.cumsum(x, 0), lax.cumsum(v, reverse=True), jnp.cumsum(v[:3]), lax.cumprod(x / 9, 1)
    return totals, running, jax.nn.softmax(x), jax.nn.logsumexp(v), x.var(1), (x * x).sum(0)


def products(a, b, c):
    batched = (
        jnp.einsum("bij,bkj->bik", c, c),
        jnp.einsum("bij,bij->b", c, c),
        jnp.einsum("bij,jk->kbi", c, b),
    )
    whole = (a > 0).astype(int) @ (b > 0).astype(int)
    return (
        a @ b,
        a.T @ a,
        a[0] @ b,
        a @ b[:, 0],
        a[0] @ a[1],
        jnp.outer(a[0], b[0]),
        batched,
        whole,
        a[:, :0] @ b[:0],
    )


def linear_algebra(a, b):
    general, spd = a + 9 * jnp.eye(5)[::-1], a @ a.T + 5 * jnp.eye(5)
    factors = jnp.linalg.cholesky(spd), jnp.linalg.cholesky(spd, upper=True), jnp.linalg.cholesky(-spd)
    options = itertools.product([True, False], repeat=3)
    triangular = [
        lax.linalg.triangular_solve(
            spd / 99 + jnp.eye(5),
            b if left else b.T,
            left_side=left,
            lower=lower,
            transpose_a=t,
            unit_diagonal=lower == t,
        )
        for left, lower, t in options
    ]
    batch = jnp.linalg.inv(jnp.stack([spd, spd + 1]))
    return jnp.linalg.solve(general + spd, b), jnp.linalg.slogdet(spd[::-1]), factors, triangular, batch


def exact_draws(seed):
    keys = jax.random.key(seed), jax.random.key(seed, impl="philox4x32")
    return [
        (
            jax.random.bits(jax.random.split(key)[1], (5,)),
            jax.random.uniform(jax.random.fold_in(key, 3), (2, 3)),
            jax.random.randint(key, (7,), -3, 12),
            jax.random.bernoulli(key, 0.3, (6,)),
            jax.random.choice(key, 9, (2,), replace=False),
        )
        for key in keys
    ]


def rounded_draws(seed):
    key, random = jax.random.key(seed), jax.random
    shaped = [f(key, (5,)) for f in (random.normal, random.gumbel, random.exponential)]
    return shaped, random.categorical(key, jnp.arange(5.0)), random.beta(key, 2.0, 0.7, (2,))


# A function, each argument's shape and kind, whether they hold NaN, ∞ and the like, and the tolerance.
CASES = [
    (exact_floats, [((23,), F), ((23,), F)], True, {}),
    (rounded_floats, [((23,), F), ((23,), F)], True, {"ulps": 128, "scale": 1e-30}),
    *((integers, [((23,), kind), ((23,), kind)], True, {}) for kind in (I, U, "int8")),
    (flags, [((7,), B), ((7,), B)], True, {}),
    (views, [((3, 5, 7), F), ((5, 7), F)], True, {}),
    *((f, [((6, 11), F), ((), kind), ((7,), I)], True, {}) for f in (reading, writing) for kind in (I, U)),
    (extremes, [((6, 11), F), ((40,), F)], True, {}),
    (ordering, [((6, 11), F), ((21,), F)], True, {}),
    (sums, [((6, 22), F), ((40,), F)], False, {"ulps": 64, "scale": 4}),
    (products, [((13, 7), F), ((7, 23), F), ((3, 6, 7), F)], False, {"ulps": 64, "scale": 20}),
    (linear_algebra, [((5, 5), F), ((5, 3), F)], False, {"ulps": 2000, "scale": 1}),
    (exact_draws, [((), "uint32")], True, {}),
    (rounded_draws, [((), "uint32")], True, {"ulps": 500, "scale": 1}),
]


@pytest.mark.parametrize("target", ["host", pytest.param("avx2", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("bits", [32, pytest.param(64, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("case", range(len(CASES)), ids=[case[0].__name__ for case in CASES])
def test_operations_agree_with_xla(case, bits, target):
    function, kinds, wild, tolerance = CASES[case]
    rng = np.random.default_rng([case, bits])
    specs = [(shape, f"{kind}{bits}" if kind in (F, I, U) else kind) for shape, kind in kinds]
    with jax.enable_x64(bits == 64):
        for varies in mixes(rng, len(specs)):
            arguments = arguments_for(rng, specs, varies, wild)
            assert_agrees(function, arguments, varies, TARGETS[target], **tolerance)


def test_a_nan_or_an_infinity_reaches_sums_and_products():
    rng = np.random.default_rng(0)
    for varies in mixes(rng, 2):
        arguments = arguments_for(rng, [((9, 3), "f4"), ((3, 7), "f4")], varies)
        tame = [np.where(np.abs(x) == np.float32(1e30), 2, x).astype("f4") for x in arguments]
        assert_agrees(lambda a, b: (a @ b, a.sum(1), jnp.cumsum(b, 0)), tame, varies, ulps=64, scale=20)


FUNCTIONS = {"exp": (-87, 88), "expm1": (-20, 88), "log": (0, 1e30), "log1p": (-1, 1e30), "tanh": (-20, 20)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*FUNCTIONS, "sin", "cos"])
def test_a_function_is_within_4_ulp_of_the_exact_value(name, dtype, target):
    """The exact value is worked out with the 64 bits of a long double."""
    rng, (low, high) = np.random.default_rng(1), FUNCTIONS.get(name, (-1e4, 1e4))
    low, high = (8 * low, 8 * high) if dtype == np.float64 and name.startswith("exp") else (low, high)
    sizes = np.exp(rng.uniform(-60, 60, 20_000)) * rng.choice([-1, 1], 20_000)
    x = np.concatenate([sizes, rng.uniform(-2.5, 2.5, 60_000), rng.uniform(low, high, 20_000)]).astype(dtype)
    x = x[(x > low) & (x < high)]
    x = x[: len(x) // RUNS * RUNS].reshape(RUNS, -1)
    with jax.enable_x64(dtype == np.float64):
        (found,) = in_lanes(getattr(jnp, name), [x], [True], TARGETS[target])
        (at_edges,) = in_lanes(getattr(jnp, name), [np.array(SPECIAL, dtype)], [False], TARGETS[target])
    exact = getattr(np, name)(x.astype(np.longdouble))
    assert (np.abs(found - exact) / np.spacing(np.abs(exact).astype(dtype))).max() <= 4
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            at_edges, getattr(np, name)(np.array(SPECIAL, dtype)), 4 * np.finfo(dtype).eps
        )


def test_subnormal_numbers_count_as_zero_but_only_inside():
    small = np.full(RUNS, 1e-30, np.float32)
    assert_agrees(lambda x: (x * 1e-10, jnp.exp(x - 95)), [small], [True])
    assert (small * np.float32(1e-10) > 0).all()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jnp.fft.fft(x).real, "complex"),
        (lambda x: jnp.convolve(x, x), "convolution"),
        (lambda x: jnp.linalg.eigvalsh(jnp.outer(x, x)), "lapack_ssyevd"),
        (lambda x: x.astype(jnp.bfloat16) + 1, "bf16"),
        (lambda x: jax.pure_callback(np.sin, x, x), "cannot be exported"),
        (lambda x: jax.debug.print("{}", x) or x, "side effects"),
        (lambda x: jnp.sort(jnp.tile(x, 999)), "sorts 5,994"),
    ],
)
def test_what_is_not_covered_is_declined_before_any_run(function, reason):
    with pytest.raises(lanes.Declined, match=reason):
        kernel_of(function, [np.ones((RUNS, 6), np.float32)], [True])


@pytest.mark.parametrize("case", range(len(CASES)), ids=[case[0].__name__ for case in CASES])
@pytest.mark.thorough("exact_floats")
def test_the_code_compiles_for_arm(case):
    arm, rng = lanes.Target("aarch64-unknown-linux-gnu", "generic", "+neon", 8), np.random.default_rng(case)
    function, kinds, _, _ = CASES[case]
    specs = [(shape, f"{kind}32" if kind in (F, I, U) else kind) for shape, kind in kinds]
    varies = mixes(rng, len(specs))[-1]
    code = kernel_of(function, arguments_for(rng, specs, varies), varies, arm).code
    assert code[:4] == b"\x7fELF" and code[18] == 183  # EM_AARCH64

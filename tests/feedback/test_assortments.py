import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxbandits import InputError, best_assortment
from tests.reference import enumerated_best, revenue_of

UTILITIES = (
    st.sampled_from([-200.0, 0.0, 1.0, 200.0]) | st.floats(-200, 200, width=32) | st.floats(-3, 3, width=32)
)
REVENUES = st.sampled_from([-1.0, 0.0, 0.5, 1.0]) | st.floats(-2, 2, width=32)


def assert_optimal(best, utilities, revenues, size, tolerance=1e-5):
    items = np.asarray(best.index)[np.asarray(best.mask)]
    optimum = revenue_of(enumerated_best(utilities, revenues, size), utilities, revenues)
    assert len(set(items)) == len(items) and best.index.shape == (size,)
    assert (revenues[items] > 0).all()
    assert revenue_of(items, utilities, revenues) == pytest.approx(optimum, abs=tolerance)
    assert float(best.revenue) == pytest.approx(optimum, abs=tolerance)


@settings(max_examples=400)
@given(
    items=st.lists(st.tuples(UTILITIES, REVENUES), min_size=7, max_size=7), size=st.sampled_from([1, 3, 7])
)
@example(items=[(0.0, -1.0)] * 7, size=3)
@example(items=[(200.0, 1.0)] * 7, size=3)
@example(items=[(200.0 - 30 * k, 0.1 * (k + 1)) for k in range(7)], size=1)
def test_the_optimiser_matches_enumeration(items, size):
    utilities, revenues = np.array(items, np.float32).astype(float).T
    assert_optimal(best_assortment(utilities, revenues, size), utilities, revenues, size)


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-5), (True, 1e-13)])
@pytest.mark.thorough
def test_under_jit_and_vmap_with_runs_that_need_different_step_counts(x64, tolerance):
    rng = np.random.default_rng(0)
    utilities = (
        (rng.normal(size=(90, 11)) * rng.choice([0.1, 3, 80], (90, 1))).astype("float32").astype(float)
    )
    revenues = rng.uniform(-1, 1, (90, 11)) - rng.choice([0, 1], (90, 1), p=[0.9, 0.1])
    with jax.enable_x64(x64):
        batch = jax.device_get(jax.jit(jax.vmap(lambda z, r: best_assortment(z, r, 4)))(utilities, revenues))
    assert set(batch.mask.sum(1)) == {0, 1, 2, 3, 4}
    for run in range(90):
        assert_optimal(
            jax.tree.map(lambda x, run=run: x[run], batch), utilities[run], revenues[run], 4, tolerance
        )


def test_without_a_limit_the_best_set_is_the_items_of_highest_revenue():
    utilities, revenues = np.random.default_rng(0).normal(size=(2, 300))
    optimum = max(revenue_of(np.argsort(-revenues)[:count], utilities, revenues) for count in range(301))
    assert float(best_assortment(utilities, revenues, 300).revenue) == pytest.approx(optimum, abs=1e-5)


def test_a_traced_nan_is_not_taken_for_an_empty_set():
    best = jax.jit(lambda z: best_assortment(z, np.ones(3), 2))(np.array([0, np.nan, 1]))
    assert np.isnan(best.revenue)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0], [1, 1], 3), "size is 3.*the 2 items"),
        (([0, 0], [1, 1], 0), "size is 0"),
        (([0, 0], [1], 1), "2 items, but revenues has 1"),
        (([0, np.nan], [1, 1], 1), r"utilities\[1\] is nan"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        best_assortment(*arguments)


def test_a_revenue_that_rounds_above_the_prices_drops_no_item():
    """With huge utilities the chances add up to 1, or by rounding to a little more."""
    utilities = 60 + np.random.default_rng(0).normal(size=(500, 7))
    best = jax.vmap(lambda z: best_assortment(z, np.full(7, 0.7), 4))(utilities)
    np.testing.assert_allclose(best.revenue, 0.7, rtol=1e-6)

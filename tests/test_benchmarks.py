"""The benchmarks' own instruments."""

import jax
import numpy as np

from benchmarks.accelerator import MOST_STANDARD_ERRORS, launches, standard_errors_apart
from benchmarks.numpy_batched import EXPLORATION, _pairs


def test_launches_count_inner_loops_in_full_and_branches_as_tests():
    def program(inner_steps):
        def round(x, t):
            x = jax.lax.fori_loop(0, inner_steps, lambda _, x: jax.numpy.sort(x) * 1.5, x)
            return jax.lax.cond(t % 2 == 0, jax.numpy.sort, jax.numpy.cumsum, x), None

        rounds = jax.jit(lambda x: jax.lax.scan(round, x, np.arange(17))[0])
        return launches(rounds.lower(np.ones(4096, np.float32)).compile().as_text(), 17)

    three, five, seven = map(program, (3, 5, 7))
    assert seven["kernels"] - five["kernels"] == five["kernels"] - three["kernels"] >= 4
    assert three["tests"] == 1


def test_agreement_allows_noise_and_rounding_but_no_shift():
    rng = np.random.default_rng(0)
    regrets = rng.normal(300, 50, 128)
    other = regrets + rng.normal(0, 10, 128)
    assert standard_errors_apart(regrets, other) < MOST_STANDARD_ERRORS
    assert standard_errors_apart(regrets, regrets * (1 + 1e-6)) < MOST_STANDARD_ERRORS
    assert standard_errors_apart(regrets, other + 10) > MOST_STANDARD_ERRORS


def test_the_batched_peer_plays_the_pair_that_all_comparisons_give():
    rng = np.random.default_rng(0)
    pool, theta, roots = rng.normal(size=(20, 3)), rng.normal(size=(3, 99)), rng.normal(0, 0.3, (3, 3, 99))
    inverse, differences = np.einsum("ijr,ikr->jkr", roots, roots), pool[:, None] - pool
    widths = np.sqrt(np.einsum("abj,jkr,abk->rab", differences, inverse, differences))
    kept = (np.einsum("abj,jr->rab", differences, theta) + EXPLORATION * widths >= 0).all(2)
    first = kept.argmax(1)
    second = np.where(kept, widths[np.arange(99), first], -1).argmax(1)
    np.testing.assert_array_equal(_pairs(pool, inverse, theta), (first, second))

"""A CPU finds a duel's arms by testing few of them, and an accelerator by testing all pairs."""

import contextlib

import jax
import numpy as np
import pytest

from jaxbandits._xla import traced_for
from jaxbandits.numerics.pairs import Points
from jaxbandits.numerics.sampling import RandomOrder
from jaxbandits.policies.duel.conduel import Candidates
from jaxbandits.policies.schedules import periodic
from tests.helpers import play, policy_named, users_of

POOL, CASES = 16, 600


@contextlib.contextmanager
def as_on_an_accelerator():
    """What is traced here takes the other way, and stays apart from every other trace."""
    taken = []

    def other_way(*arguments, cpu, default):
        taken.append(default)
        return default(*arguments)

    with pytest.MonkeyPatch.context() as patch, traced_for(object()):
        patch.setattr(jax.lax, "platform_dependent", other_way)
        yield
    assert taken, "it never came to a choice between the two ways"


def by_distance(arm, distances):
    return distances


@pytest.mark.parametrize("dimension", [3, 19])
def test_both_ways_choose_as_the_papers_rule_does(dimension, float64):
    rng = np.random.default_rng(0)
    arms, utilities = rng.normal(size=(CASES, POOL, dimension)), rng.normal(size=(CASES, POOL))
    radius = rng.choice([0, 0.1, 0.3, 1, 100], CASES)
    utilities[:200], radius[:200] = 1e-9 * utilities[:200] - 1, 1e-9 * radius[:200]
    utilities[-1, 5] = np.nan
    distances = np.linalg.norm(arms[:, :, None] - arms[:, None], axis=-1)
    kept = (utilities[..., None] - utilities[:, None] + radius[:, None, None] * distances >= 0).all(2)
    assert {0, 1, 2, POOL} <= set(kept.sum(1))

    def choose(key, arms, utilities, radius):
        candidates = Candidates(Points.of(arms, np.eye(dimension)), utilities, radius, np.ones(POOL, bool))
        order = RandomOrder.of(key, POOL)
        return (
            order.priorities,
            candidates.draw_pair(order, by_distance),
            candidates.best_pair(order, by_distance),
        )

    keys = jax.random.split(jax.random.key(0), CASES)
    for way in (contextlib.nullcontext, as_on_an_accelerator):
        with way():
            chosen = jax.jit(jax.vmap(choose))(keys, arms, utilities, radius)
        priorities, drawn, farthest = jax.device_get(chosen)
        assert drawn[-1, 0] == farthest[-1, 0] == -1
        for case in range(CASES - 1):
            between = np.where(np.outer(kept[case], kept[case]), distances[case], -1)
            first = (priorities[case] * kept[case]).argmax()
            assert drawn[case].tolist() == [first, between[first].argmax()]
            assert between[*farthest[case]] == between.max()


@pytest.mark.parametrize(
    "name", ["conduel", "random-opt", "maxinp", "maxpair-ucb", "vacdb", "voi", "conmnl-ucb", "voi-mnl"]
)
@pytest.mark.thorough
def test_a_cpu_and_an_accelerator_play_the_same_runs(name, float64):
    users, policy = users_of(feedback="assortment" if "mnl" in name else "duel"), policy_named(name)

    def played(in_lanes):
        questions = periodic(40, questions=2, period=9)
        states, outcomes = play(policy, users, questions, 1, range(3), in_lanes=in_lanes)
        return jax.tree.leaves((states, vars(outcomes)))

    with as_on_an_accelerator():
        on_an_accelerator = played(in_lanes=False)  # lanes always take a CPU's way
    for found, expected in zip(on_an_accelerator, played(in_lanes=True), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)

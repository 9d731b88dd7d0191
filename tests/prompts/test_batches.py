"""The rule `batch`, which any world with duels or assortments takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action, make_environment, make_policy, simulate
from jaxbandits.core.protocols import refit_due
from jaxbandits.studies.planning import plan_named
from tests.helpers import POOL, small_problem
from tests.prompts.twins import fitted

PROBLEM, HORIZON = small_problem(), 23
WORLD = {"pool_size": POOL, "scaling": "none"}


@jaxbandits.pytree
class Counting:
    """Its state has the answers that it was told, and how many it expects."""

    increment: float = 1.0

    def init(self, key, setup, capacity):
        return jnp.full((capacity, 3), -1), jnp.zeros(())

    def select(self, key, state, context):
        return Action.showing([context.round % POOL, 0], "pair")

    def expect(self, state, context, action):
        return state[0], state[1] + self.increment

    def update(self, state, context, action, feedback):
        row = jnp.array([context.round, context.offer.arms[action.index[0]], feedback.chosen])
        return state[0].at[context.step].set(row), state[1]


def test_answers_arrive_together_each_with_its_own_round():
    metrics = {
        "told": lambda moment: (moment.state_before[0][:, 0] > 0).sum(),
        "expected": lambda moment: moment.state_before[1],
        "step": lambda moment: moment.context.step,
        "arm": lambda moment: moment.context.offer.arms[moment.action.index[0]],
        "chosen": lambda moment: moment.feedback.chosen,
    }
    world = make_environment("duel-synthetic", data=PROBLEM, batch=5, **WORLD)
    played, before = simulate(Counting(), world, horizon=HORIZON, metrics=metrics), np.arange(HORIZON)
    seen = played.metrics
    np.testing.assert_array_equal([seen["told"], seen["step"]], [before // 5 * 5] * 2)
    np.testing.assert_array_equal(seen["expected"], before % 5)
    # The last batch is short, and arrives at the horizon.
    np.testing.assert_array_equal(played.state[0].T, [before + 1, seen["arm"], seen["chosen"]])


@pytest.mark.parametrize("every", ["doubling", 1, 3, 10])
def test_a_refit_waits_for_the_end_of_its_batch(every):
    rounds, no = np.arange(1, 141), np.zeros(140, bool)
    for batch in (2, 5, 7):
        ends = {-(-round // batch) * batch for round in rounds[refit_due(every, rounds, no)]}
        assert set(rounds[refit_due(every, rounds, no, batch)]) == ends
        assert not refit_due(every, rounds, ~no, batch).any()


@pytest.mark.thorough
def test_with_questions_too_the_fit_has_every_answer_and_a_trace_agrees():
    """Some of the 16 questions are declined."""
    settings = WORLD | {"batch": 4, "questions": 2, "period": 3, "question_cost": 0.3}
    own = {"refit_every": 1, "regularization": 2.0}
    rows = jaxbandits.trace("duel-synthetic", "voi", data=PROBLEM, horizon=24, settings=settings | own)
    world = make_environment("duel-synthetic", data=PROBLEM, **settings)
    played = simulate(make_policy("voi", **own), world, horizon=24)
    np.testing.assert_allclose(rows["regret"].dropna(), played.regret, atol=1e-6)

    wins = []
    for kind, first, second, chosen in rows[["kind", "shown_1", "shown_2", "chosen"]].to_numpy():
        table = PROBLEM.arms if kind == "play" else PROBLEM.key_terms
        wins.append(2 * table[chosen] - table[first] - table[second])
    assert 24 < len(wins) < 24 + 16
    np.testing.assert_allclose(played.state.state.fit.theta, fitted(np.array(wins), 2.0), atol=1e-3)


@pytest.mark.thorough
def test_reverse_mode_goes_through_batches(float64):
    world = make_environment("duel-synthetic", data=PROBLEM, batch=5, **WORLD)

    def error(ridge):
        played = simulate(make_policy("maxinp", regularization=ridge), world, horizon=HORIZON)
        return played.metrics["estimation_error"][-1]

    np.testing.assert_allclose(jax.grad(error)(2.0), (error(2.0001) - error(1.9999)) / 0.0002, rtol=1e-3)


def test_an_edit_to_expect_changes_the_key_only_where_it_is_called(monkeypatch):
    def keys():
        settings = WORLD | {"batch": [1, 5, 6]}
        plan = plan_named("duel-synthetic", data=PROBLEM, policies=[Counting], horizon=9, settings=settings)
        return [job.key for job in plan.jobs]

    before = keys()
    monkeypatch.setattr(Counting, "expect", lambda self, state, context, action: state)
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [True, False, False]

"""Problems whose utilities are a table, with missing entries and groups of unequal sizes."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxbandits
from jaxbandits import Action, InputError, Problem, SimulationError
from jaxbandits._xla import quick_jit
from jaxbandits.core import limits
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.run import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.learner import Stateless
from jaxbandits.policies.registry import ASSORTMENT_POLICIES, DUEL_POLICIES
from jaxbandits.studies.planning import plan_named
from tests import reference
from tests.helpers import policy_named, small_problem, users_of

RNG, SIZES, USERS = np.random.default_rng(3), [2, 7, 3, 1, 5, 4, 2], 5
GROUPS = RNG.permutation(np.repeat(list("abcdefg"), SIZES))
ARMS, PRICES = RNG.normal(size=(len(GROUPS), 3)), RNG.uniform(0.1, 1, len(GROUPS))
TABLE = np.where(RNG.random((USERS, len(GROUPS))) < 0.3, np.nan, RNG.normal(size=(USERS, len(GROUPS))))
GROUPED = Problem(arms=ARMS, utilities=TABLE, groups=GROUPS)


def offers_of(user):
    """The sets of arms that a user may meet."""
    sets = (np.flatnonzero((group == GROUPS) & ~np.isnan(TABLE[user])) for group in set(GROUPS))
    return [tuple(arms) for arms in sets if len(arms) > 1]


def rounds_of(policy, users, horizon):
    """What was offered, shown and answered, and the regret: each [users, horizon, …]."""
    metrics = (
        ("arms", lambda moment: moment.context.offer.arms),
        ("used", lambda moment: jnp.asarray(moment.context.offer.mask)),
        ("index", lambda moment: moment.action.index),
        ("shown", lambda moment: moment.action.mask),
        ("chosen", lambda moment: moment.feedback.chosen),
    )

    def one(user):
        run = Run(policy, users, jnp.int32(2), user, jnp.int32(horizon), metrics)
        return rollout(run, Timetable(policy, np.zeros(horizon, int)))[1].rounds

    return jax.device_get(quick_jit(jax.vmap(one))(np.arange(USERS, dtype=np.int32)))


def assert_mean(samples, expected):
    assert abs(np.mean(samples) - expected) < 4 * np.std(samples) / np.sqrt(np.size(samples))


def planned(problem, **settings):
    return plan_named("duel-synthetic", data=problem, policies=["uniform"], settings=settings)


@pytest.mark.parametrize("pools", ["groups", "own arms"])
def test_uniform_has_its_exact_expected_regret(pools):
    is_grouped = pools == "groups"
    users = users_of(GROUPED if is_grouped else Problem(arms=ARMS, utilities=TABLE), pool_size=3)
    rounds = rounds_of(policy_named("uniform"), users, 6000)
    for user, row in enumerate(TABLE):
        own = np.flatnonzero(~np.isnan(row))
        offers = offers_of(user) if is_grouped else list(itertools.combinations(own, 3))
        assert_mean(rounds["regret"][user], np.mean([row[[*o]].max() - row[[*o]].mean() for o in offers]))
        met = zip(rounds["arms"][user], rounds["used"][user], strict=True)
        met = {tuple(sorted(arms[used])) for arms, used in met}
        assert met <= set(offers) and len(met) > 0.95 * len(offers)


def test_the_oracle_has_no_regret_and_a_group_of_one_is_counted():
    results = jaxbandits.run("duel-synthetic", data=GROUPED, policies=["oracle"], seeds=1, horizon=200)
    assert results.runs["regret"].tolist() == [0] * USERS
    assert any("1 groups have one arm" in note for note in results.notes)


@pytest.mark.parametrize("name", [*DUEL_POLICIES, *ASSORTMENT_POLICIES])
@pytest.mark.thorough("conduel")
def test_a_policy_plays_no_padded_slot_and_is_judged_by_the_table(name):
    is_duel, horizon = name in DUEL_POLICIES, 150
    users = users_of(GROUPED) if is_duel else users_of(GROUPED, "assortment", PRICES, assortment_size=3)
    rounds = rounds_of(policy_named(name), users, horizon)
    index, shown, used = rounds["index"], rounds["shown"], rounds["used"]
    assert (index[shown] >= 0).all() and np.take_along_axis(used, index, 2)[shown].all()
    assert not used.all(2).all() and not used[..., 0].all()
    surprises = []
    for user, t in np.ndindex(USERS, horizon):
        arms, chosen = rounds["arms"][user, t], rounds["chosen"][user, t]
        row, offered, played = TABLE[user], arms[used[user, t]], arms[index[user, t][shown[user, t]]]
        if is_duel:
            regret = row[offered].max() - row[played].mean()
            chances = expit([row[played[0]] - row[played[1:]].sum()])
        else:
            best = offered[list(reference.enumerated_best(row[offered], PRICES[offered], 3))]
            regret = reference.revenue_of(best, row, PRICES) - reference.revenue_of(played, row, PRICES)
            chances = reference.chances(row[played])
            assert len(set(played)) == len(played)
        assert rounds["regret"][user, t] == pytest.approx(regret, abs=1e-5)
        if shown[user, t, 0]:  # weighted, so that answers by another user's row would show
            surprises.append(((chosen == 0) - chances[0]) * (chances[0] - 0.4))
    assert_mean(surprises, 0)


@jaxbandits.pytree
class LastSlot(Stateless):
    def select(self, key, state, context):
        return Action.showing([jnp.argmax(context.offer.mask), len(context.offer.mask) - 1], "pair")


def test_an_own_policy_that_plays_a_padded_slot_is_stopped_by_name():
    with pytest.raises((InputError, SimulationError), match=r"(?s)Careless.*padded slot"):
        jaxbandits.run("duel-synthetic", data=GROUPED, policies={"Careless": LastSlot()}, seeds=1, horizon=50)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["own arms", "groups"])
def test_a_user_with_too_few_utilities_is_dropped_and_counted(groups):
    table = TABLE.copy()
    table[1, 1:] = np.nan
    size = {"pool_size": 3} if groups is None else {}
    plan = planned(Problem(arms=ARMS, utilities=table, groups=groups), first_user=1, **size)
    users = plan.jobs[0].environment
    assert any(note.startswith("1 of 5 users") for note in plan.notes) and plan.jobs[0].users == 3
    np.testing.assert_allclose(users.tastes.of_each_arm, TABLE[2:], rtol=1e-6)

    def offer(user, key):
        return users.offer(users.at(users.init(key, user), 1), users.draw(key))

    offers = jax.jit(jax.vmap(offer))(np.arange(90) % 3, jax.random.split(jax.random.key(0), 90))
    assert not np.isnan(TABLE[2 + np.arange(90)[:, None] % 3, offers.arms]).any()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"arms": [[1.0, 2.0], [3.0]]}, "arms is not a rectangular array"),
        ({"utilities": np.where(np.arange(24) == 7, -np.inf, TABLE)}, r"utilities\[0, 7\] is -inf"),
        ({"utilities": TABLE.T}, "column for each of the 24 arms"),
        ({"users": ARMS}, "not both"),
        ({"groups": GROUPS[1:]}, "there are 24 arms"),
        ({"groups": [*GROUPS[:5], None, *GROUPS[6:]]}, r"groups\[5\] is missing"),
        ({"groups": [*GROUPS[:5], np.nan, *GROUPS[6:]]}, r"groups\[5\] is missing"),
        ({"groups": [[1, 2], *GROUPS[1:]]}, "groups"),
        ({"groups": np.arange(24)}, "No group has two arms"),
        ({"groups": None, "utilities": TABLE * np.nan}, "no user has over 0 utilities"),
        ({"arms": np.ones((24, limits.DIMENSION + 1))}, "1 to 1,024"),
        ({"utilities": np.broadcast_to(1.0, (2**25, 24))}, r"about 9\.0 GiB"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        problem = dataclasses.replace(GROUPED, **changes)
        planned(problem, **({"pool_size": 3} if problem.groups is None else {}))


def test_a_run_that_cannot_fit_is_refused_with_the_estimate():
    settings = {"dimension": 1024, "arm_count": 1_000_000}
    with pytest.raises(InputError, match=r"needs about 15\.\d GiB"):
        jaxbandits.run("duel-synthetic", policies=["conduel"], settings=settings)


def test_key_terms_are_worth_what_a_linear_table_implies():
    linear = small_problem()
    table = linear.users @ linear.arms.T + 2
    table[:, ::3] = np.nan
    users = users_of(Problem(arms=linear.arms, utilities=table, key_terms=linear.key_terms))
    np.testing.assert_allclose(
        users.tastes.of_each_key_term, linear.users @ linear.key_terms.T + 2, atol=1e-5
    )


def test_components_are_those_of_scikit_learn_and_leave_the_utilities_alone():
    from sklearn.decomposition import PCA

    problem = small_problem(6)
    jobs = planned(problem, components=[2, 5], pool_size=9, scaling="none").jobs
    for job, count in zip(jobs, [2, 5], strict=True):
        users, fitted = job.environment, PCA(count).fit(problem.arms)
        assert job.swept == {"components": count}
        for name in ("arms", "key_terms"):
            expected = fitted.transform(getattr(problem, name))
            np.testing.assert_allclose(getattr(users.catalogue, name), expected, atol=1e-5)
        np.testing.assert_allclose(users.tastes.of_each_arm, problem.users @ problem.arms.T, atol=1e-6)
    with pytest.raises(InputError, match="components is 7, but the arms have only 6"):
        planned(problem, components=7, pool_size=9)

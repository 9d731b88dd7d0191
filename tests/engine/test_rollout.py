import itertools
import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chisquare, norm

from jaxbandits import Problem, SimulationError
from jaxbandits.core.pytree import pytree
from jaxbandits.core.records import Action
from jaxbandits.data.problem import unit_rows
from jaxbandits.engine import rollout
from jaxbandits.engine.batching import for_each_run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.registry import ASSORTMENT_POLICIES, DUEL_POLICIES
from jaxbandits.policies.schedules import periodic
from jaxbandits.studies.execution import blocks
from jaxbandits.studies.execution.batches import Batch
from jaxbandits.studies.planning import Job
from jaxbandits.worlds.population import visitors
from tests.helpers import POOL, USERS, play, policy_named, simulate, small_problem, users_of

PROBLEM = small_problem()


def problem(**changes):
    return Problem(**{"arms": PROBLEM.arms, "users": PROBLEM.users, "key_terms": PROBLEM.key_terms} | changes)


@pytree
class Fixed:
    """Always plays the same positions, and keeps a number that grows."""

    index: jax.Array
    growth: float = 1.0

    def init(self, key, setup, capacity):
        return jnp.ones(())

    def select(self, key, state, context):
        return Action.showing(self.index.astype(int), "pair")

    def update(self, state, context, action, feedback):
        return state * self.growth


@pytest.mark.thorough
def test_a_run_is_the_same_alone_and_in_other_blocks(float64):
    policy, questions = policy_named("conduel"), periodic(101, period=10)
    job = Job("conduel", policy, users_of(), questions, USERS, seeds=3, float64=True)
    (finals, curves), pieces = simulate(job), simulate(job, shape=(2, 3))
    _, alone = play(policy, users_of(), questions, 2, [4])
    np.testing.assert_allclose(pieces[0], finals, rtol=1e-12)
    np.testing.assert_allclose(pieces[1], curves, rtol=1e-6)
    np.testing.assert_allclose(np.cumsum(alone.regrets["regret"]), curves[2, 4], rtol=1e-6)
    assert alone.regrets["regret"].sum() == pytest.approx(finals[2, 4], rel=1e-12)
    assert len(np.unique(finals)) == 3 * USERS


def test_no_two_policies_can_share_a_cached_program():
    # jit looks programs up by tree structure, so equal structures would let one policy play for another.
    structures = [jax.tree.structure(policy_named(name)) for name in DUEL_POLICIES | ASSORTMENT_POLICIES]
    assert [pair for pair in itertools.combinations(structures, 2) if pair[0] == pair[1]] == []


def test_users_of_a_seed_share_pools_but_no_two_runs_share_feedback():
    twins = users_of(problem(users=np.tile(PROBLEM.users[:1], (4, 1))))
    seeds = [play(Fixed(jnp.array([0, 1])), twins, np.zeros(200, int), seed, range(4))[1] for seed in (0, 1)]
    regrets = np.array([outcomes.regrets["regret"] for outcomes in seeds])
    assert (regrets == regrets[:, :1]).all() and (regrets[0] != regrets[1]).any()
    chosen = np.concatenate([outcomes.feedback.chosen for outcomes in seeds])
    assert np.abs(np.corrcoef(chosen) - np.eye(8)).max() < 0.4


def test_drift_turns_preferences_by_its_angle_and_keeps_their_length():
    users = users_of(drift=30, preference_scale=3)
    start, later = (users.at(users.init(jax.random.key(0), 2), round).taste for round in (1, 2001))
    np.testing.assert_allclose(start, 3 * PROBLEM.users[2], rtol=1e-6)
    np.testing.assert_allclose([later @ later, 2 * later @ start], start @ start, rtol=1e-5)


@pytest.mark.parametrize(("link", "chance"), [("probit", norm.cdf), ("sign", lambda margin: 0.7)])
def test_a_fixed_pool_stays_and_users_follow_their_own_link(link, chance):
    users = users_of(pool="fixed", user_link=link)
    _, outcomes = play(Fixed(jnp.array([0, 1])), users, np.zeros(20_000, int), 0, [0])
    assert np.ptp(outcomes.regrets["regret"]) == 0
    margin = (outcomes.regrets["strong_regret"] - outcomes.regrets["weak_regret"])[0, 0]
    assert abs(outcomes.feedback.chosen.mean() - 0.5) == pytest.approx(chance(margin) - 0.5, abs=0.012)


@pytest.mark.thorough
def test_a_million_small_regrets_add_up():
    arms = np.array([[0.0, 0, 0, 0], [0.01, 0, 0, 0]])
    users = users_of(problem(arms=arms, users=np.ones((1, 4))), pool_size=2)
    job = Job("fixed", Fixed(jnp.zeros(2, int)), users, np.zeros(10**6, int), 1, 1)
    assert simulate(job)[0][0, 0] == pytest.approx(10**4, rel=1e-6)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Fixed(jnp.array([0, 1]), growth=1e10), "user 0, seed .: the state was not finite"),
        (Fixed(jnp.array([0, POOL])), "user 0, seed .: the regret was not finite"),
        (Fixed(jnp.array([-1, 0])), "user 0, seed .: the regret was not finite"),
    ],
)
def test_a_broken_run_stops_the_study(policy, message):
    with pytest.raises(SimulationError, match=message):
        simulate(Job("fixed", policy, users_of(), np.zeros(20, int), USERS, 2))


@pytest.mark.parametrize("name", ["maxinp", "rconucb-diff", "ucb-mnl"])
@pytest.mark.thorough("maxinp")
def test_tied_arms_are_played_equally_often(name):
    # Unit arms tie in round 1 for widths; the corners of a simplex tie for distances.
    arms = unit_rows(np.eye(4) + 0.3 if name == "maxinp" else PROBLEM.arms[:POOL])
    feedback = "assortment" if name == "ucb-mnl" else "duel"
    crowd = users_of(
        problem(arms=arms, users=np.ones((3000, 4))), feedback, np.ones(POOL), pool_size=len(arms)
    )
    _, outcomes = play(policy_named(name), crowd, np.zeros(1, int), 0, range(3000))
    assert chisquare(np.bincount(outcomes.action.index.ravel(), minlength=len(arms))).pvalue > 1e-4


@pytest.mark.parametrize("name", ["conduel", "rconucb-posneg"])
@pytest.mark.thorough("conduel")
def test_zero_duplicate_and_huge_features_stay_finite(name):
    arms = 1000 * np.vstack([np.zeros((2, 4)), PROBLEM.arms[:4], PROBLEM.arms[:4]])
    states, outcomes = play(policy_named(name), users_of(problem(arms=arms)), periodic(200), 0, range(USERS))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((states, outcomes.regrets)))


@pytest.mark.parametrize("name", ["conduel-maxinp", "rconucb-diff", "conmnl-ucb", "combined"])
@pytest.mark.thorough("conduel-maxinp")
def test_every_matrix_product_asks_for_full_precision(name):
    policy, users = policy_named(name), users_of()
    if name == "conmnl-ucb":
        users = users_of(feedback="assortment")
    if name == "combined":
        users = visitors(USERS, 0.5)
    batch = Batch([Job(name, policy, users, periodic(60) * (name != "combined"), 1, 2)])
    runs = batch.runs(batch.blocks()[0])
    page = batch.timetable.page
    carry = jax.eval_shape(partial(for_each_run, rollout.start, capacity=batch.capacity, page=page), runs, ())
    chunk = jax.jit(partial(for_each_run, rollout.play_chunk, page=page))
    text = chunk.lower(runs, (carry,), batch.timetable.chunks()[0]).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("seeds", "users", "run_bytes"), [(10, 200, 10**5), (999, 1, 10**5), (3, 7, 10**8), (1, 1, 1)]
)
def test_blocks_cover_each_run_once_and_fit(platform, seeds, users, run_bytes):
    shape = blocks.block_shape(seeds, users, run_bytes, SimpleNamespace(platform=platform), 2**32, 10)
    covered = np.zeros((seeds, users))
    for block in blocks.split(seeds, users, shape):
        covered[block.window] += 1
        assert tuple(map(len, block.members())) == shape
    assert (covered == 1).all() and np.prod(shape) * run_bytes <= 2**32


def test_preferences_switch_by_a_right_angle_at_their_round():
    users = users_of(switch_round=7)
    before, after = (users.at(users.init(jax.random.key(0), 2), round).taste for round in (6, 7))
    np.testing.assert_allclose(before, PROBLEM.users[2], rtol=1e-6)
    np.testing.assert_allclose([after @ after, after @ before], [before @ before, 0], atol=1e-6)


def test_ties_have_their_chance_and_hide_a_fair_coin():
    _, outcomes = play(
        Fixed(jnp.array([0, 1])), users_of(pool="fixed", ties=0.5), np.zeros(40_000, int), 0, [0]
    )
    weaker = expit((outcomes.regrets["weak_regret"] - outcomes.regrets["strong_regret"])[0, 0])
    tie, chosen = outcomes.feedback.tie, outcomes.feedback.chosen
    assert tie.mean() == pytest.approx(weaker, abs=0.01) and chosen[tie].mean() == pytest.approx(
        0.5, abs=0.02
    )
    assert abs(np.where(tie, 0.5, chosen).mean() - 0.5) == pytest.approx(0.5 - weaker, abs=0.01)


@pytest.mark.parametrize("refit_every", ["doubling", 1, 7])
@pytest.mark.parametrize("seed", range(3))
def test_a_timetable_has_each_observation_and_refit_once_in_order(refit_every, seed):
    rng = np.random.default_rng(seed)
    questions = rng.choice([0, 1, 3, 150], rng.integers(1, 700), p=[0.8, 0.1, 0.09, 0.01])
    expected, found = [], []
    for t, count in enumerate(questions, start=1):
        expected += [("question", t), *["refit"] * (refit_every == 1)] * count + [("round", t)]
        expected += ["refit"] * (t.bit_count() == 1 if refit_every == "doubling" else t % refit_every == 0)
    timetable = Timetable(policy_named("conduel", refit_every=refit_every), questions)
    for first, _, asked, played, refits in timetable.chunks().reshape(-1, 5):
        assert asked + played <= timetable.page
        found += [("question", first)] * asked + [("round", first + i) for i in range(played)]
        found += ["refit"] * refits
    assert found == expected

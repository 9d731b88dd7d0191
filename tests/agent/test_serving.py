"""An agent in a shop's server: real units, tables, threads, interruptions, and a taste to start from."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import jaxbandits
from jaxbandits import Action, Agent, InputError, make_policy
from jaxbandits.agent import learnt_units, scaling, steps
from jaxbandits.agent.learnt_units import LearntUnits
from tests.agent.test_agent import FACTORS, SHIFTS, TASTE, answer_to, contents, logistic_fit
from tests.helpers import DIMENSION, POOL, small_problem

NAMES = ["price", "size", "rating", "time"]


@jaxbandits.pytree
class Notary:
    """Counts the answers whose note is that of the very pair and pool."""

    def init(self, key, setup, capacity):
        return np.zeros(2)

    def select(self, key, counts, context):
        mask = context.offer.mask
        pair = jax.random.choice(key, len(mask), (2,), p=mask / mask.sum())
        return Action.showing(pair, "pair", note=(pair, mask))

    def update(self, counts, context, action, feedback):
        pair, mask = action.note
        is_own = (pair == action.index).all() & (mask.sum() == context.offer.mask.sum())
        return counts + jax.numpy.array([1, is_own])

    def diagnostics(self, counts):
        return {"answers": counts[0], "own": counts[1]}


def test_an_own_policy_gets_its_very_notes_again_in_new_units(tmp_path):
    rng, agent = np.random.default_rng(0), Agent(Notary(), dimension=2)
    for _ in range(5):
        agent.choose(rng.normal(size=(9, 2)))
        agent.tell(0)
    agent.choose(rng.normal(size=(9, 2)))
    agent.save(tmp_path / "agent.npz")
    agent = Agent.load(tmp_path / "agent.npz", Notary())
    scales = agent._scaling.units.scales
    agent.choose(5 * rng.normal(size=(70, 2)))  # more slots too
    agent.choose(5 * rng.normal(size=(200, 2)))
    agent.tell(1, ticket=6)
    assert (agent._scaling.units.scales > 2 * scales).all()
    assert agent.diagnostics["own"] == agent.diagnostics["answers"] == 6


def test_wide_answers_that_wait_to_be_packed_are_saved_and_learnt_again(tmp_path):
    rng, agent = np.random.default_rng(0), Agent("linucb", dimension=30)
    pools = rng.normal(size=(4, 40, 30))
    shown = [pool[agent.choose(pool)[0]] for pool in pools]
    for ticket in (3, 1, 4):
        agent.tell(0, ticket)
    agent.save(tmp_path / "agent.npz")
    kept = [answered.pool[0][0] for answered in Agent.load(tmp_path / "agent.npz")._served._answers]
    np.testing.assert_array_equal(kept, [shown[2], shown[0], shown[3]])


def late_regret(change, rounds=400):
    """Of the last half, as a share of random play's. `change(t, rng, pool)` gives what the agent is shown."""
    rng, agent, regrets = np.random.default_rng(0), Agent("conduel", dimension=DIMENSION), []
    for t in range(rounds):
        pool = rng.normal(size=(20, DIMENSION)) * [2, 0.3, 0.3, 0.3]  # the first feature is what counts
        shown, utilities = agent.choose(change(t, rng, pool.copy())), pool @ TASTE
        agent.tell(answer_to(rng, "pair", pool[shown]))
        regrets.append(utilities.max() - np.array([utilities[shown].mean(), utilities.mean()]))
    mine, at_random = np.sum(regrets[rounds // 2 :], 0)
    return mine / at_random


@pytest.mark.thorough
@pytest.mark.parametrize("value", [999999, -999])
@pytest.mark.parametrize("when", [0, 50])
def test_one_wild_value_does_not_blind_it(value, when):
    def planted(t, rng, pool):
        pool[3, 0] = value if t == when else pool[3, 0]
        return pool

    assert late_regret(planted) < 0.06


@pytest.mark.thorough
def test_the_day_of_a_pools_flights_does_not_hide_their_hours():
    def flights(t, rng, pool):
        pool[:, 0] = 1.7e9 + 86400 * rng.integers(365) + 3600 * pool[:, 0]
        return pool

    assert late_regret(flights) < 0.06


def test_a_new_unit_for_all_prices_is_not_wild_for_long():
    rng, agent = np.random.default_rng(0), Agent("conduel", dimension=DIMENSION)
    for t in range(290):
        agent.choose(rng.normal(size=(20, DIMENSION)) * [1000 if t >= 270 else 1, 1, 1, 1])
    assert agent._scaling.units.limits[0] > 2000


def test_many_features_that_begin_to_vary_cost_few_reviews(monkeypatch):
    units, reviews, rule = LearntUnits(200, False, False), [], learnt_units.units_of
    monkeypatch.setattr(learnt_units, "units_of", lambda *sample: reviews.append(1) or rule(*sample))
    for column in [*range(200)] * 3:
        units.observe(3.0 * np.eye(200)[[0, column]])
    assert units.units.varies.all() and len(reviews) < 25


def test_a_rare_flag_keeps_its_scale_when_the_sample_has_lost_it():
    rng, agent = np.random.default_rng(0), Agent("conduel", dimension=DIMENSION)
    for t in range(300):
        pool = rng.normal(size=(60, DIMENSION)) * [0, 1, 1, 1]
        pool[41, 0] = t == 7
        agent.choose(pool)
    assert agent._scaling.units.scales[0] == pytest.approx(2 / 4)


@jaxbandits.pytree
class Recorder:
    """Its estimate is the first arm of the last pool, as it saw it."""

    def init(self, key, setup, capacity):
        return np.zeros(setup.dimension, np.float32)

    def select(self, key, seen, context):
        return Action.showing([0, 1], "pair")

    def update(self, seen, context, action, feedback):
        return context.offer.features[0]


def test_an_own_policy_is_scaled_like_any_other():
    pool = small_problem().arms * FACTORS + SHIFTS
    for rule, expected in [(None, (pool[0] - pool.mean(0)) / pool.std(0) / 2), ("none", pool[0])]:
        agent = Agent(Recorder(), dimension=DIMENSION, scaling=rule)
        agent.choose(pool)
        agent.tell(0)
        np.testing.assert_allclose(agent._stepped.state, expected, rtol=1e-5)


@pytest.mark.thorough
def test_a_discount_is_served():
    agent = Agent(make_policy("maxinp", discount=0.8), dimension=1, scaling="none")
    for answer in [0] * 40 + [1] * 10:
        agent.learn([[1], [0]], answer)
    assert agent.estimate[0] < 0


def test_named_columns_are_read_by_name_also_after_loading(tmp_path):
    rng, plays = np.random.default_rng(0), [[], []]
    terms = pd.DataFrame(rng.normal(size=(5, DIMENSION)), columns=NAMES)
    agents = [Agent("conduel", dimension=DIMENSION, key_terms=terms) for _ in plays]
    for t in range(20):
        pool = pd.DataFrame(rng.normal(size=(9, DIMENSION)), columns=NAMES)
        for agent, shown, table in zip(agents, plays, [pool, pool[rng.permutation(NAMES)]], strict=True):
            shown.append(agent.choose(table).tolist())
            agent.tell(0)
            agent.learn(table[:2], 1)
        if t == 10:
            agents[1].save(tmp_path / "agent")
            agents[1] = Agent.load(tmp_path / "agent")
    assert plays[0] == plays[1]
    with pytest.raises(InputError, match=r"columns \['cost', 'size'.*must have \['price', 'size'"):
        agents[1].choose(pool.rename(columns={"price": "cost"}))
    with pytest.raises(InputError, match="its column 'size' has the type"):
        agents[1].choose(pool.assign(size="large"))


def test_four_threads_share_it_and_each_answers_its_own_choice():
    agent, together = Agent("conduel", dimension=DIMENSION), threading.Barrier(4, timeout=120)

    def serve(seed):
        rng, differences, tickets = np.random.default_rng(seed), [], []
        assert agent.ticket is None
        for t in range(64):
            pool = rng.normal(size=(9, DIMENSION)) * (1 + t / 10)
            rows = pool[agent.choose(pool)]
            together.wait()  # so that the latest choice is most often another thread's
            tickets.append(agent.ticket)
            agent.tell(chosen := answer_to(rng, "pair", rows))
            differences.append(rows[chosen] - rows[1 - chosen])
        return differences, tickets

    with ThreadPoolExecutor(4) as threads:
        differences, tickets = map(np.concatenate, zip(*threads.map(serve, range(4)), strict=True))
    assert sorted(tickets) == list(range(1, 257)) and agent.rounds == 256
    scales = agent._scaling.units.scales
    np.testing.assert_allclose(agent.estimate * scales, logistic_fit(differences / scales, 5), atol=2e-3)


def interrupted(call, lines):
    """Whether Ctrl-C at this line of the agent's own code came before the call had ended."""
    folder, count = str(Path(steps.__file__).parent), itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(count) == lines:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(folder) else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("name", ["rescale", "tell", "learn", "ask"])
@pytest.mark.thorough
def test_ctrl_c_at_any_line_changes_nothing(name, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "agent"
    pools, terms = rng.normal(size=(6, 9, DIMENSION)), small_problem().key_terms
    agent, twin = (Agent("conduel", dimension=DIMENSION, key_terms=terms, max_open_tickets=2) for _ in "ab")
    for one, (t, pool) in itertools.product((agent, twin), enumerate(pools[:5])):
        one.choose(pool)
        if t < 3:
            one.tell(0)
    call = {
        "rescale": lambda one: one.choose(1000 * pools[5]),
        "tell": lambda one: one.tell(1, 4),
        "learn": lambda one: one.learn(pools[5, :2], 1),
        "ask": lambda one: one.ask(),
    }[name]
    before, scale = contents(twin, path), twin._scaling.units.scales[0]
    call(twin)
    after = contents(twin, path)
    assert (twin._scaling.units.scales[0] > 10 * scale) == (name == "rescale")
    for lines in itertools.count(0, 7 if name == "rescale" else 1):
        interrupted(lambda: call(agent), lines)
        interrupted(lambda: agent.rounds, lines % 23)  # and again, while that is undone
        now = contents(agent, path)
        if now["header"] != before["header"]:  # the call had done all its work
            break
        np.testing.assert_equal(now, before)
    assert lines > 30
    np.testing.assert_equal(now, after)


def test_a_policy_that_fails_in_a_call_is_left_as_it_was(tmp_path):
    @jaxbandits.pytree
    class Third(Recorder):
        def select(self, key, seen, context):
            return Action.showing([0, 2], "pair")

    agent, pool = Agent(Third(), dimension=DIMENSION), small_problem().arms
    agent.choose(pool[:3])
    before = contents(agent, tmp_path / "agent")
    with pytest.raises(jaxbandits.SimulationError, match="not all on offer"):
        agent.choose(1000 * pool[:2])
    np.testing.assert_equal(contents(agent, tmp_path / "agent"), before)


def estimates(mean, covariance, terms):
    table = pd.DataFrame(covariance, columns=[f"cov_{term}" for term in terms])
    return table.assign(user="ann", term=terms, estimate=mean, se=np.sqrt(covariance.diagonal()))


@pytest.mark.parametrize("name", ["conduel", "voi", "logucb"])
@pytest.mark.thorough("logucb")
def test_it_starts_from_a_fit_and_goes_on_to_the_posterior_mode(name, tmp_path):
    rng, shown = np.random.default_rng(0), 1 if name == "logucb" else 2
    roots = rng.normal(size=(5, 5)) / 5
    mean, covariance = np.append(TASTE, -0.5), roots @ roots.T + 0.01 * np.eye(5)
    to_shop = np.eye(5) / np.append(FACTORS, 1)
    to_shop[4, :4] = -(shifts := SHIFTS / 1000) / FACTORS
    table = estimates(to_shop @ mean, to_shop @ covariance @ to_shop.T, [*NAMES, "intercept"])
    agent = Agent(name, dimension=DIMENSION, start=table)
    np.testing.assert_allclose(agent.estimate * FACTORS, TASTE, rtol=1e-5)
    log, answers = rng.normal(size=(64, shown, DIMENSION)), rng.integers(2, size=64)
    for t, (rows, answer) in enumerate(zip(log, answers, strict=True)):
        frame = pd.DataFrame(rows * FACTORS + shifts, columns=NAMES)[NAMES[::-1]]
        agent.learn(frame, answer if shown == 2 else -answer)
        if t == 20:
            agent.save(tmp_path / "agent")
            agent = Agent.load(tmp_path / "agent")
    rows = np.pad(log, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    leads = (rows[:, 0] - rows[:, 1:].sum(1)) * (1 - 2 * answers)[:, None]

    def loss(theta):
        return (
            np.logaddexp(0, -leads @ theta).sum()
            + (theta - mean) @ np.linalg.solve(covariance, theta - mean) / 2
        )

    mode = scipy.optimize.minimize(loss, mean).x[:4]
    np.testing.assert_allclose(agent.estimate * FACTORS, mode, atol=5e-3)
    assert abs(mode - TASTE).max() > 0.3


@pytest.mark.parametrize("name", ["maxinp", "voi"])
@pytest.mark.thorough("voi")
def test_a_discount_forgets_the_start_as_it_does_old_answers(name):
    rng, discount, ridge = np.random.default_rng(0), 0.9, 2
    own = {"learn_scale": False, "resemblance": 0.0} if name == "voi" else {}
    policy = make_policy(name, discount=discount, regularization=ridge, **own)
    agent = Agent(policy, dimension=DIMENSION, scaling="none", start=(TASTE, np.full(DIMENSION, 0.2)))
    log = rng.normal(size=(64, 2, DIMENSION)) / 2

    def loss(theta, rounds):
        leads, kept = log[:rounds, 0] - log[:rounds, 1], discount**rounds
        answers = discount ** np.arange(rounds)[::-1] @ np.logaddexp(0, -leads @ theta)
        return answers + kept * 25 * ((theta - TASTE) ** 2).sum() / 2 + (1 - kept) * ridge * theta @ theta / 2

    for rounds, rows in enumerate(log, 1):
        agent.learn(rows, 0)
        if rounds in (8, 12, 64):  # the second lies between two refits
            mode = scipy.optimize.minimize(loss, TASTE, args=(rounds,)).x
            np.testing.assert_allclose(agent.estimate, mode, atol=2e-2 if rounds == 12 else 2e-3)


def test_a_sure_start_explores_less_than_an_unsure_one():
    pools, regrets = np.random.default_rng(0).normal(size=(20, 30, DIMENSION)), []
    for error in (0.01, 3):
        agent = Agent("conduel", dimension=DIMENSION, start=(TASTE, np.full(DIMENSION, error)))
        regrets.append(
            sum((pool @ TASTE).max() - (pool[agent.choose(pool)] @ TASTE).mean() for pool in pools)
        )
    assert regrets[0] < 0.5 and regrets[1] > 20


FIT = estimates(TASTE, np.eye(4), NAMES)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (make_policy("conduel", sharing="pooled"), {}, "sharing is 'pooled', but an agent serves one person"),
        ("conmnl", {"dimension": 1024, "assortment_size": 10**6}, "Lower assortment_size"),
        ("linucb", {"start": FIT}, "cannot start from a taste: .* log-odds .* Serve logucb"),
        ("uniform", {"start": FIT}, "cannot start from a taste, since it does not fit θ"),
        ("conduel", {"start": pd.concat([FIT, FIT.assign(user="bo")])}, "start has 2 users"),
        ("conduel", {"start": FIT[:3]}, "start has 3 features"),
        ("conduel", {"start": FIT[["term", "estimate"]]}, "no column 'se'"),
        ("conduel", {"start": TASTE}, "or a tuple"),
        ("conduel", {"start": (TASTE, [1, 1, np.inf, 1])}, r"uncertainty\[2\] is inf"),
        ("conduel", {"start": (TASTE, 2 - np.eye(4))}, "positive semi-definite"),
    ],
)
def test_what_cannot_be_served_is_refused(policy, options, message):
    with pytest.raises(InputError, match=message):
        Agent(policy, **{"dimension": DIMENSION} | options)


@pytest.mark.thorough
def test_a_tuned_built_in_policy_is_served_and_loaded_as_one(tmp_path):
    settings = {"pool_size": POOL, "regularization": 2, "key_term_selector": "none"}
    sizes = {"data": small_problem(), "seeds": 1, "horizon": 10, "steps": 1, "settings": settings}
    tuning = jaxbandits.tune(
        "duel-synthetic", "conduel", ["exploration"], out=tmp_path, progress=False, **sizes
    )
    by_hand = make_policy("conduel", regularization=2, key_term_selector="none", **tuning.parameters)
    pools, plays = np.random.default_rng(0).normal(size=(10, 9, DIMENSION)) * FACTORS + SHIFTS, []
    for policy in (by_hand, tuning.tuned_policy, jaxbandits.tuning.load_policy(tmp_path)):
        Agent(policy, dimension=DIMENSION).save(tmp_path / "agent")
        agent = Agent.load(tmp_path / "agent")
        plays.append([(agent.choose(pool).tolist(), agent.tell(0)) for pool in pools])
        assert policy.settings == by_hand.settings
    assert plays[0] == plays[1] == plays[2]


@jaxbandits.pytree
class SpreadRecorder(Recorder):
    """Its estimate is each feature's variance. Only its update reads the spread."""

    def update(self, seen, context, action, feedback):
        return (context.setup.catalogue.arm_spread**2).sum(0)


def test_the_arms_spread_is_worked_out_only_for_a_policy_that_reads_it(monkeypatch):
    pools = np.random.default_rng(0).normal(size=(2, 16, DIMENSION)) * [1, 2, 3, 4]
    solved, axes_of = [], scaling.axes_of
    monkeypatch.setattr(scaling, "axes_of", lambda covariance: solved.append(1) or axes_of(covariance))
    for policy in (Recorder(), SpreadRecorder()):
        assert not solved
        agent = Agent(policy, dimension=DIMENSION, scaling="none")
        for count, pool in enumerate(pools, 1):
            agent.choose(pool)
            agent.tell(0)
            if isinstance(policy, SpreadRecorder):
                np.testing.assert_allclose(agent._stepped.state, pools[:count].var((0, 1)), rtol=1e-5)
    assert solved


def test_an_answer_is_undone_after_any_number_in_a_row(tmp_path):
    agent, path = Agent("conduel", dimension=DIMENSION), tmp_path / "agent"
    for pool in np.random.default_rng(0).normal(size=(70, 9, DIMENSION)):
        agent.choose(pool)

    def put(*_):
        raise KeyboardInterrupt

    for ticket in range(1, 71):
        before = contents(agent, path) if ticket % 10 == 0 else None
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(type(agent._tickets), "put", put)  # which follows the update
            agent.tell(1, ticket)
        if before:
            np.testing.assert_equal(contents(agent, path), before)
        agent.tell(0, ticket)
    assert agent.rounds == 70 and agent._stepped._journal.noted < 70 * 2048

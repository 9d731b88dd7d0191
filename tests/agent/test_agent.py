import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxbandits
from jaxbandits import Action, Agent, InputError, make_policy
from jaxbandits.agent import steps
from jaxbandits.policies.registry import DUEL_POLICIES
from tests.helpers import DIMENSION, small_problem

PROBLEM = small_problem()


def live(agent, rounds, seed, sizes=(2, 41)):
    """Every duel as (difference, share of the win)."""
    rng, duels = np.random.default_rng(seed), []
    for t in range(rounds):
        pool = PROBLEM.arms[rng.permutation(41)[: rng.integers(*sizes)]]
        first, second = PROBLEM.key_terms[agent.ask()] if t % 5 == 4 else pool[agent.choose(pool)]
        agent.tell(answer := [0, 1, "tie"][rng.integers(3)])
        duels.append((first - second, {0: 1, 1: 0, "tie": 0.5}[answer]))
    return duels


def conduel(scaling=None, **options):
    return Agent("conduel", dimension=DIMENSION, key_terms=PROBLEM.key_terms, scaling=scaling, **options)


def contents(agent, path):
    agent.save(path)
    with np.load(path) as stored:
        return dict(stored)


@pytest.mark.thorough
def test_its_history_grows_and_its_estimate_is_the_fit_with_ties_as_half_wins(monkeypatch):
    monkeypatch.setattr(steps, "FIRST_CAPACITY", 64)
    agent = conduel("none")
    differences, shares = map(np.array, zip(*live(agent, 159, 0), strict=True))
    assert agent.rounds == 128 and agent._stepped.counters.capacity == 256
    residuals = shares - 1 / (1 + np.exp(-differences @ agent.estimate))
    np.testing.assert_allclose(residuals @ differences, 5 * agent.estimate, atol=1e-3)


@pytest.mark.thorough
def test_it_goes_on_after_loading_as_it_would_have_and_pools_of_any_size_compile_once(tmp_path, compilations):
    agent = conduel()
    live(agent, 10, 0)
    compiled = len(compilations)
    live(agent, 30, 1)
    assert len(compilations) == compiled
    agent.choose(PROBLEM.arms[:7])
    agent.save(path := tmp_path / "new/agent.npz")
    twin = Agent.load(path)
    for one in (agent, twin):
        one.tell(1)
    np.testing.assert_equal(live(agent, 30, 2), live(twin, 30, 2))
    np.testing.assert_array_equal(agent.estimate, twin.estimate)
    with np.load(path, allow_pickle=False) as stored:
        assert '"format": 3' in str(stored["header"]) and all(stored[name].dtype != object for name in stored)


def test_bad_input_is_refused_and_changes_nothing(tmp_path):
    agent, pool = conduel(), PROBLEM.arms[:9]
    with pytest.raises(InputError, match="nothing to answer"):
        agent.tell(0)
    agent.choose(pool)
    before = contents(agent, tmp_path / "agent")
    for answer in (7, -1, 0.5, 1.0, True, None, "draw", [0]):
        with pytest.raises(InputError, match=r"must be one of \[0, 1, 'tie'\]"):
            agent.tell(answer)
    for features, message in [(pool[:, :3], "rows of 4"), (pool * np.nan, "finite"), (pool[:0], "shape")]:
        with pytest.raises(InputError, match=message):
            agent.choose(features)
    for ticket in (0, 2, -1, "1", True, 1.0):
        with pytest.raises(InputError, match=f"ticket {ticket!r} is unknown"):
            agent.tell(0, ticket)
    for rows, answer, message in [(pool[:3], 0, "shows 2, but features has 3"), (pool[:2], 2, "one of")]:
        with pytest.raises(InputError, match=message):
            agent.learn(rows, answer)
    np.testing.assert_equal(before, contents(agent, tmp_path / "agent"))
    agent.tell(np.int64(1))
    with pytest.raises(InputError, match="nothing to answer"):
        agent.tell(1)
    with pytest.raises(InputError, match="ticket 1 is not open"):
        agent.tell(1, np.int64(1))


@pytest.mark.parametrize("name", ["linucb", "rconucb-diff", "fgts-cdb", "uniform", "conmnl", "voi-mnl"])
@pytest.mark.thorough("linucb")
def test_each_kind_of_policy_shows_only_what_is_in_the_pool(name):
    agent, rng = Agent(name, dimension=DIMENSION, horizon=50), np.random.default_rng(0)
    for size in (5, 1, 2, 41, 3):
        shown = agent.choose(PROBLEM.arms[:size], rng.random(size))
        assert set(shown) <= set(range(size)) and (name in DUEL_POLICIES or len(set(shown)) == len(shown))
        agent.tell(0 if len(shown) else None)
    assert agent.rounds == 5


def test_a_pool_beyond_its_slots_and_an_unanswered_choice():
    agent = Agent("linucb", dimension=1, scaling="none", max_open_tickets=1)
    agent.choose([[1.0], [2.0]])
    assert agent.choose(np.arange(100.0)[:, None]).tolist() == [99]
    agent.tell(None)
    assert agent.diagnostics["unanswered"] == 1 and agent.rounds == 1


@jaxbandits.pytree
class Counter:
    def init(self, key, setup, capacity):
        return jnp.zeros((), jnp.int32)

    def select(self, key, wins, context):
        return Action.showing([wins, len(context.offer.features) - 1], "pair")

    def update(self, wins, context, action, feedback):
        return wins + (feedback.chosen == 0)


def test_an_own_policy_is_given_again_and_a_bad_file_is_named(tmp_path):
    agent, path = Agent(Counter(), dimension=DIMENSION), tmp_path / "agent.npz"
    assert agent.choose(PROBLEM.arms[:5]).tolist() == [0, 4]  # it reads no mask, so its pool is not padded
    agent.tell(0)
    agent.save(path)
    assert Agent.load(path, Counter()).choose(PROBLEM.arms[:3]).tolist() == [1, 2]
    for policy, message in {None: "your own policy Counter", "linucb": "does not fit this policy"}.items():
        with pytest.raises(InputError, match=message):
            Agent.load(path, policy)
    with np.load(path) as stored:
        np.savez(tmp_path / "newer.npz", **dict(stored) | {"header": '{"format": 4}'})
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:300])
    zipfile.ZipFile(tmp_path / "empty.npz", "w").close()
    for name, message in {
        "newer": "format 4",
        "cut": "damaged",
        "empty": "damaged",
        "no": "Cannot read",
    }.items():
        with pytest.raises(InputError, match=message):
            Agent.load(tmp_path / f"{name}.npz")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Agent("fgts-cdb", dimension=2), "needs to know the horizon"),
        (lambda: Agent("conduel", dimension=2, scaling="minmax"), "minmax"),
        (lambda: Agent(make_policy("voi", resemblance=0.3), dimension=25), "resemblance is 0.3, but with 25"),
        (lambda: Agent("combined", dimension=2), "one person's"),
        (lambda: Agent("conduel", dimension=2).ask(), "Give it key_terms"),
        (lambda: Agent("conduel", dimension=2, key_terms=np.ones((4, 3))), "dimension 3"),
    ],
)
def test_what_it_cannot_do_is_said(call, message):
    with pytest.raises(InputError, match=message):
        call()


FACTORS, SHIFTS = np.array([0.01, 1, 70, 5000]), np.array([90_000, 0, -300, 1.7e9])
TASTE = np.array([1.5, -1, 0.5, 1])


def answer_to(rng, kind, rows):
    utilities = np.append(rows @ TASTE, 0 if kind != "pair" else -np.inf)
    chosen = np.argmax(utilities + rng.gumbel(size=len(utilities)))
    return None if chosen == len(rows) else chosen


def logistic_fit(differences, ridge):
    """Of rows that are winner less loser."""
    return scipy.optimize.minimize(
        lambda theta: np.logaddexp(0, -differences @ theta).sum() + ridge * theta @ theta / 2,
        np.zeros(differences.shape[1]),
    ).x


@pytest.mark.parametrize("name", ["conduel", "linucb", "voi", "conmnl"])
@pytest.mark.thorough("conduel", "linucb")
def test_it_plays_alike_in_any_units_and_gives_its_estimate_in_them(name):
    kind, plays, estimates = "pair" if name in ("conduel", "voi") else "other", [], []
    for factors, shifts in [(3, 1), (FACTORS, SHIFTS)]:
        terms, rng = PROBLEM.key_terms.astype(float), np.random.default_rng(0)
        agent, shown = Agent(name, dimension=DIMENSION, key_terms=terms * factors + shifts), []
        for t in range(60):
            asks = t % 5 == 0 and name != "linucb"
            rows = terms if asks else rng.normal(size=(12, DIMENSION)) / 2
            shown.append((agent.ask() if asks else agent.choose(rows * factors + shifts)).tolist())
            agent.tell(answer_to(rng, kind, rows[shown[-1]]))
        plays.append(shown)
        estimates.append(agent.estimate * factors)
    assert plays[0] == plays[1] and estimates[0] @ TASTE > 0
    np.testing.assert_allclose(*estimates, atol=1e-3)


def test_embeddings_of_unit_length_are_taken_as_they_are():
    rng, agents = np.random.default_rng(0), [conduel(), conduel("none")]
    for _ in range(30):
        pool = rng.normal([1, 0, 0, 0], [1, 1, 0.5, 0.1], (9, DIMENSION))
        pool /= np.linalg.norm(pool, axis=1, keepdims=True)
        first, second = (agent.choose(pool).tolist() for agent in agents)
        assert first == second
        for agent in agents:
            agent.tell(0)
    np.testing.assert_array_equal(*(agent.estimate for agent in agents))


@pytest.mark.thorough
def test_a_log_is_learnt_again_when_a_column_begins_to_vary_also_after_loading(tmp_path):
    rng, agent = np.random.default_rng(0), conduel()
    log = rng.normal(size=(128, 2, DIMENSION)) / 2
    log[:70, :, 3] = 0
    chosen = [answer_to(rng, "pair", rows) for rows in log]
    for t, (rows, answer) in enumerate(zip(log := log * FACTORS + SHIFTS, chosen, strict=True)):
        agent.learn(rows, answer)
        if t == 65:
            agent.save(tmp_path / "agent")
            agent = Agent.load(tmp_path / "agent")
    scales = agent._scaling.units.scales
    np.testing.assert_allclose(scales, 2 * log.std((0, 1)), rtol=0.3)
    differences = (log[:, 0] - log[:, 1]) * (1 - 2 * np.array(chosen))[:, None]
    np.testing.assert_allclose(agent.estimate * scales, logistic_fit(differences / scales, 5), atol=2e-3)
    assert agent.rounds == 128 and agent.ticket is None


def test_a_constant_feature_takes_the_intercept_of_a_click_model():
    rng, agent = np.random.default_rng(0), Agent(make_policy("linucb", regularization=1e-3), dimension=4)
    log = rng.normal(size=(100, 4)) * [0, 1, 70, 5000] + [2, 10, -300, 0]
    clicks = rng.random(100) < 0.3
    for row, clicked in zip(log, clicks, strict=True):
        agent.learn([row], 0 if clicked else None)
    np.testing.assert_allclose(log @ agent.estimate, log @ np.linalg.lstsq(log, clicks)[0], atol=2e-3)


def test_late_answers_are_credited_to_their_own_choices_across_saving(tmp_path):
    rng, agent, waiting, differences = np.random.default_rng(0), conduel(), {}, []
    while agent.rounds < 128:
        while len(waiting) < 20:  # the features' spread grows, so the scaling moves under open tickets
            pool = rng.normal(size=(rng.integers(2, 30), DIMENSION)) * (1 + agent.rounds / 20)
            rows = PROBLEM.key_terms[agent.ask()] if rng.random() < 0.2 else pool[agent.choose(pool)]
            waiting[agent.ticket] = rows
        if len(differences) % 50 == 0:
            agent.save(tmp_path / "agent")
            agent = Agent.load(tmp_path / "agent")
        rows = waiting.pop(ticket := rng.choice(list(waiting)))
        agent.tell(chosen := answer_to(rng, "pair", rows), ticket)
        differences.append(rows[chosen] - rows[1 - chosen])
    scales = agent._scaling.units.scales
    np.testing.assert_allclose(agent.estimate * scales, logistic_fit(differences / scales, 5), atol=2e-3)
    assert agent.diagnostics == {"unconverged_fits": 0, "unanswered": 0, "open_tickets": 19}


def test_open_choices_have_draws_of_their_own_and_the_oldest_is_given_up():
    agent = conduel(max_open_tickets=8)
    assert len({tuple(agent.choose(PROBLEM.arms)) for _ in range(10)}) > 5
    assert (agent.ticket, agent.diagnostics["unanswered"]) == (10, 2)
    with pytest.raises(InputError, match="ticket 2 is not open"):
        agent.tell(0, 2)
    agent.tell(0)
    with pytest.raises(InputError, match="nothing to answer"):
        agent.tell(0)
    agent.tell(0, 3)
    assert agent.rounds == 2


@pytest.mark.parametrize("policy", ["conduel", Counter()], ids=["named", "own"])
def test_a_second_agent_compiles_nothing(policy, compilations):
    for seed in range(2):
        compilations.clear()
        agent = Agent(policy, dimension=DIMENSION, key_terms=PROBLEM.key_terms, seed=seed)
        agent.choose(PROBLEM.arms * (seed + 2))
        agent.tell(0)
    assert not compilations


def test_a_file_loads_only_as_the_policy_that_was_saved(tmp_path):
    Agent(policy := make_policy("conduel", exploration=2), dimension=DIMENSION).save(path := tmp_path / "a")
    for same in (None, "conduel", policy):
        assert Agent.load(path, same).policy.settings["exploration"] == 2
    for other, message in [("maxinp", "agent of conduel.*maxinp"), (make_policy("conduel"), "2.0.*not.*1.5")]:
        with pytest.raises(InputError, match=message):
            Agent.load(path, other)
    Agent(Counter(), dimension=DIMENSION).save(path)
    with pytest.raises(InputError, match=r"agent of Counter.*Twin"):
        Agent.load(path, jaxbandits.pytree(type("Twin", (Counter,), {})))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["fgts-cdb", "vacdb", "neural-ucb", "conucb", "voi-mnl", "logucb"])
def test_policies_with_notes_or_questions_learn_from_a_log_and_go_on_in_new_units(name, tmp_path):
    settings = {"feature_regularization": [1, 2, 3, 4]} if name == "logucb" else {}
    policy, rng = make_policy(name, **settings), np.random.default_rng(0)
    agent = Agent(policy, dimension=DIMENSION, key_terms=PROBLEM.key_terms, horizon=20)
    for size in (1, 100, 10_000):
        agent.learn(size * rng.normal(size=(1 if name in ("conucb", "logucb") else 2, DIMENSION)), 0)
        if name in ("conucb", "voi-mnl"):
            agent.ask()
            agent.tell(0)
        agent.choose(size * rng.normal(size=(9, DIMENSION)))
    agent.save(tmp_path / "agent")
    twin = Agent.load(tmp_path / "agent")
    for one in (agent, twin):
        for ticket in list(one._tickets.open):
            one.tell(0, ticket)
    np.testing.assert_equal(contents(agent, tmp_path / "a"), contents(twin, tmp_path / "b"))
    assert agent.rounds == 6 and all(np.isfinite(x).all() for x in jax.tree.leaves(agent._stepped.state))


def test_a_wide_voi_loads_although_its_file_names_a_resemblance(tmp_path):
    Agent("voi", dimension=25).save(tmp_path / "agent")
    assert Agent.load(tmp_path / "agent").policy.settings == make_policy("voi").settings


@jaxbandits.pytree
class AsksAfterAWin(Counter):
    def ask(self, key, wins, context):
        return Action.showing([2, 3], "pair", is_question=True).only_if(wins > 0)


def test_a_declined_question_is_not_shown_and_takes_no_answer(tmp_path):
    agent = Agent(AsksAfterAWin(), dimension=DIMENSION, key_terms=PROBLEM.key_terms)
    agent.choose(PROBLEM.arms[:5])
    assert agent.ask().tolist() == []
    with pytest.raises(InputError, match="nothing to answer"):
        agent.tell(0)
    agent.tell(0, 1)
    assert agent.ask().tolist() == [2, 3]
    agent.save(tmp_path / "agent")
    agent = Agent.load(tmp_path / "agent", AsksAfterAWin())
    agent.tell(0)
    assert agent.diagnostics == {"unanswered": 0, "open_tickets": 0} and agent.choose(PROBLEM.arms)[0] == 2


@pytest.mark.thorough
def test_a_network_that_outgrows_its_room_and_its_memory_is_the_one_that_had_room(monkeypatch):
    states = []
    for capacity in (4, 64):
        monkeypatch.setattr(steps, "FIRST_CAPACITY", capacity)
        agent = Agent(make_policy("neural-ucb", remembered_duels=10), dimension=DIMENSION, scaling="none")
        for t in range(14):
            agent.learn(PROBLEM.arms[t : t + 2], t % 2)
        states.append(jax.device_get(agent._stepped.state))
    jax.tree.map(lambda grown, roomy: np.testing.assert_allclose(grown, roomy, atol=1e-5), *states)
    np.testing.assert_allclose(states[0].duels.arms[:, 0], PROBLEM.arms[[10, 11, 12, 13, 4, 5, 6, 7, 8, 9]])

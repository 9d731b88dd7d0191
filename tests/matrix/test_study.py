"""The study `duel-matrix`, with all that a study has, and an `Agent` that serves its policies."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action, Agent, InputError, Offer, Problem, pytree
from jaxbandits.policies.registry import MATRIX_POLICIES
from jaxbandits.studies.planning import plan_named
from jaxbandits.worlds.matrices import MatrixDuels, matrix_duels
from tests.helpers import play
from tests.matrix.test_policies import WITH_WINNER, matrix

# 0 beats 1 and 3, 1 beats 2 and 3, 2 beats 0, and 3 beats 2. So ζ = (2, 2, 1, 1)/3.
# The rows' sums without the diagonal are 1.3, 1.7, 1.4 and 1.6, so b* − b = (0.4, 0, 0.3, 0.1)/3.
CYCLIC = matrix(0.6, 0.1, 0.6, 0.7, 0.6, 0.2)
WINNER = Problem(preferences=WITH_WINNER)


def regrets_of(chances, pair):
    found = matrix_duels(chances).regrets((), None, Action.showing(pair, "pair"))
    return [float(found[f"{kind}regret"]) for kind in ("", "weak_", "strong_", "copeland_", "borda_")]


def test_the_regrets_of_a_cycle_are_those_found_by_hand():
    assert regrets_of(CYCLIC, [0, 1]) == pytest.approx([0, 0, 0, 0, 0.2 / 3])
    assert regrets_of(CYCLIC, [2, 1]) == pytest.approx([1 / 6, 0, 1 / 3, 1 / 6, 0.05])
    assert regrets_of(CYCLIC, [3, 3]) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1 / 3, 0.1 / 3])
    (note,) = plan_named("duel-matrix", data=Problem(preferences=CYCLIC)).notes
    assert "`regret` is Copeland's. The best beat 2 of 3: arm 0, arm 1." in note


def test_a_condorcet_winner_need_not_be_bordas():
    chances = matrix(0.55, 0.6, 0.95)  # b = (0.575, 0.7, 0.225)
    assert regrets_of(chances, [0, 0]) == pytest.approx([0, 0, 0, 0, 0.125])
    assert regrets_of(chances, [1, 2]) == pytest.approx([0.075, 0.05, 0.1, 0.75, 0.2375])


def test_the_command_plays_a_file_and_reports_on_a_logarithmic_axis(command, cases):
    line = f"run duel-matrix --data {cases / 'matrix.txt'} --horizon 1000 --seeds 16 --out out"
    assert command(f"{line} --policy uniform --policy oracle --metric borda_regret")[0] == 0
    results = jaxbandits.Results.load("out")
    assert results.summary["regret"].tolist() == pytest.approx([100, 0], rel=0.01)
    assert results.summary["copeland_regret"].tolist() == pytest.approx([500, 0], rel=0.01)
    assert results.summary["borda_regret"].tolist() == pytest.approx([150, 0], rel=0.01)
    assert results.figure().axes[0].get_xscale() == "log"


@pytest.mark.parametrize(
    ("study", "changes", "message"),
    [
        ("duel-synthetic", {"policies": ["rucb"]}, "'rucb' needs matrix feedback, but this study has duels"),
        ("duel-matrix", {"policies": ["conmnl"]}, "but this study has duels on a matrix"),
        ("duel-matrix", {"policies": ["linucb"]}, "plays clicks"),
        ("duel-matrix", {"settings": {"pool_size": 4}}, "'pool_size' applies to none"),
        ("duel-matrix", {"settings": {"problem": "lastfm"}}, "no preference matrix"),
        ("duel-matrix", {"users": 2}, "the problem has only 1"),
        ("duel-matrix", {"data": Problem(arms=np.eye(2), users=np.eye(2))}, r"Problem\(preferences"),
    ],
    ids=lambda value: "",
)
def test_what_does_not_suit_a_matrix_is_refused(study, changes, message):
    with pytest.raises(InputError, match=message):
        plan_named(study, **changes)


def test_another_matrix_has_other_keys():
    problems = [None, WINNER, Problem(preferences=WITH_WINNER.T), Problem(preferences=WITH_WINNER.copy())]
    assert (
        len({plan_named("duel-matrix", data=data, policies=["rucb"]).jobs[0].key for data in problems}) == 3
    )


@pytree
class WinnerStays:
    def init(self, key, setup, capacity):
        return jnp.int32(0)

    def select(self, key, champion, context):
        return Action.showing([champion, context.round % context.setup.pool_size], "pair")

    def update(self, champion, context, action, feedback):
        return action.index[feedback.chosen]


@pytest.mark.thorough
def test_linear_policies_and_ones_own_play_too():
    policies = ["uniform", "maxinp", WinnerStays]
    results = jaxbandits.run("duel-matrix", data=WINNER, policies=policies, seeds=16, horizon=400)
    uniform, linear, own = results.summary["regret"]
    assert linear < uniform / 2 and own < 0.8 * uniform


@pytest.mark.thorough
def test_a_sweep_under_delay_and_corruption_is_traced_and_reported(tmp_path):
    sizes = {"data": WINNER, "horizon": 600}
    settings = {"delay": 20, "corruption": [10, 100], "exploration": [0.51, 2]}
    results = jaxbandits.run(
        "duel-matrix", policies=["rucb"], seeds=16, settings=settings, out=tmp_path, **sizes
    )
    regrets = results.summary.pivot(index="corruption", columns="exploration", values="regret")
    assert regrets.at[10, 0.51] < min(regrets.at[10, 2], regrets.at[100, 0.51])
    trace = jaxbandits.trace("duel-matrix", "rucb", seed=3, settings={"delay": 20, "corruption": 10}, **sizes)
    run = results.runs.query("corruption == 10 and exploration < 1 and seed == 3")
    assert trace["borda_regret"].sum() == pytest.approx(run["borda_regret"].item(), rel=1e-5)
    jaxbandits.report(tmp_path, metric="copeland_regret")
    assert (tmp_path / "metrics/copeland_regret/best.png").exists()


@pytest.mark.thorough
def test_tuning_lowers_a_wide_bound():
    sizes = {"data": WINNER, "horizon": 300, "seeds": 16, "steps": 4}
    tuning = jaxbandits.tune("duel-matrix", "rucb", ["exploration"], settings={"exploration": 2}, **sizes)
    assert tuning.parameters["exploration"] < 2 and tuning.regret < tuning.start_regret


@pytest.mark.parametrize("name", ["rmed1", "versatile-db"])
@pytest.mark.thorough("rmed1")
def test_late_answers_are_each_tallied_once(name):
    world = matrix_duels(WITH_WINNER, delay=7)
    states, played = play(MATRIX_POLICIES[name](), world, np.zeros(400, int), 0, [0])
    pairs, chosen, wins = played.action.index[0, :-7], played.feedback.chosen[0, :-7], np.zeros((5, 5))
    np.add.at(wins, tuple(np.where(chosen[:, None], pairs[:, ::-1], pairs).T), 1)
    np.testing.assert_array_equal(states.wins[0], wins * (1 - np.eye(5)))
    assert np.bincount(pairs[-100:].ravel()).argmax() == 2


@pytree
class Reversed(MatrixDuels):
    """Offers the same arms in another order."""

    def offer(self, truth, draw):
        return Offer(jnp.arange(5)[::-1], self.setup.catalogue.arms[::-1])

    def respond(self, key, truth, context, action):
        return super().respond(key, truth, context, dataclasses.replace(action, index=4 - action.index))


@pytest.mark.thorough
def test_the_order_of_an_offer_changes_nothing():
    world, policy = matrix_duels(WITH_WINNER), MATRIX_POLICIES["rucb"]()
    plain, other = (play(policy, w, np.zeros(90, int), 0, [0])[0] for w in (world, Reversed(**vars(world))))
    np.testing.assert_array_equal(plain.wins, other.wins)


def test_the_stopping_rule_finds_a_winner_and_keeps_its_risk_where_there_is_none():
    data = {
        "clear": Problem(preferences=matrix(0.8, 0.8, 0.5)),
        "even": Problem(preferences=matrix(0.5, 0.5, 0.5)),
    }
    options = {"data": data, "seeds": 160, "horizon": 3000, "metrics": [jaxbandits.winner_rule(0.2)]}
    results = jaxbandits.run("duel-matrix", policies=["rucb"], settings={"exploration": 2}, **options)
    clear, even = results.summary.set_index("problem").loc[list(data)].itertuples()
    # A pair needs about ln(2√N·K/δ) / KL(0.8, ½) = 26 duels.
    assert clear.winner_found_unstopped_runs == 0 and 2 * 26 < clear.winner_found < 6 * 26
    assert even.winner_found_unstopped_runs >= 0.8 * 160


@pytest.mark.parametrize("name", MATRIX_POLICIES)
@pytest.mark.thorough
def test_an_agent_runs_an_arena_with_open_votes_and_goes_on_from_its_file(name, tmp_path):
    agent, rng, wins = Agent(name, dimension=5), np.random.default_rng(0), np.zeros((5, 5))
    for _ in range(100):
        duels = [(agent.choose(), agent.ticket) for _ in range(3)]
        for pair, ticket in reversed(duels):
            side = int(rng.random() > WITH_WINNER[tuple(pair)])
            agent.tell(side, ticket)
            wins[pair[side], pair[1 - side]] += pair[0] != pair[1]
    np.testing.assert_array_equal(agent._stepped.state.wins, wins)
    assert agent.estimate.argmax() == 2
    agent.save(tmp_path / "arena.npz")
    order = rng.permutation(5)
    assert (
        order[Agent.load(tmp_path / "arena.npz").choose(np.eye(5)[order])].tolist() == agent.choose().tolist()
    )


def test_an_agent_learns_from_a_log_and_refuses_features():
    agent = Agent("rmed1", dimension=5)
    agent.learn([4, 1], 0)
    agent.learn(np.eye(5)[[3, 4]], 1)
    assert agent.estimate.astype(int).tolist() == [0, 0, 0, 0, 2]
    refusals = {
        "row 0 of features is not one-hot": lambda: agent.choose(np.ones((5, 5))),
        "must have each once": lambda: agent.choose(np.eye(5)[:4]),
        "An arm must be a whole number from 0 to 4, but is 5": lambda: agent.learn([0, 5], 0),
        "takes no scaling": lambda: Agent("rucb", dimension=5, scaling="standard"),
        "has 1 arms": lambda: Agent("rucb", dimension=1),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()


def test_a_runs_memory_does_not_grow_with_the_horizon():
    setup = matrix_duels(WITH_WINNER).setup
    for build in MATRIX_POLICIES.values():
        short, long = (jax.eval_shape(lambda n=n, b=build: b().init(None, setup, n)) for n in (10, 10**7))
        assert short == long

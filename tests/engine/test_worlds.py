"""Worlds that react, and late, corrupted, priced and declined answers."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import kstest

import jaxbandits
from jaxbandits import Action, Context, InputError, pytree
from jaxbandits._xla import quick_jit
from jaxbandits.core.streams import Stream
from jaxbandits.engine.moment import StoppingRule
from jaxbandits.engine.rollout import rollout, start
from jaxbandits.engine.run import Run
from jaxbandits.engine.step import StepInfo
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.schedules import periodic
from jaxbandits.runtime import executor
from jaxbandits.studies.execution import sweep
from jaxbandits.studies.families import LATER_SETTINGS
from jaxbandits.studies.planning import plan_named
from jaxbandits.worlds.choices import ChoosingUsers
from jaxbandits.worlds.duels import DuelingUsers
from tests.helpers import ARMS, POOL, policy_named, small_problem, users_of
from tests.reference import Draws

PROBLEM, HORIZON = small_problem(), 90
QUESTIONS = periodic(HORIZON, questions=3, period=7)
SMALL = {"pool_size": POOL, "questions": 3, "period": 7}


@pytree
class Diarist:
    """Plays a fixed sequence, and writes down all that it is told, in its state and in its history."""

    declines: bool = jaxbandits.static(default=False)
    refit_every = 10

    def init(self, key, setup, capacity):
        return {"diary": jnp.zeros((capacity, 6)), "updates": jnp.int32(0), "refitted": jnp.zeros(2)}

    def select(self, key, state, context):
        index = (context.round + jnp.arange(context.setup.set_size)) % POOL
        return Action.showing(index, context.setup.question_kind, note=context.round)

    def ask(self, key, state, context):
        question = Action.showing(
            np.arange(context.setup.set_size), context.setup.question_kind, is_question=True, note=0
        )
        return question.only_if(jax.random.bernoulli(key)) if self.declines else question

    def observation(self, state, context, action, feedback):
        entry = context.round, context.step, action.note, context.shown(action).sum(), feedback.chosen, 1
        return jnp.array(entry, float)

    def update(self, state, context, action, feedback):
        diary = state["diary"].at[state["updates"]].set(self.observation(state, context, action, feedback))
        return state | {"diary": diary, "updates": state["updates"] + 1}

    def refit(self, state, history, count, setup):
        return state | {"refitted": jnp.array([count, history[:, -1].sum()], float)}


@pytree
class Tiring(DuelingUsers):
    """Remembers how often each arm was shown, and how many questions were asked."""

    def init(self, key, user):
        return super().init(key, user)._replace(memory=(jnp.zeros(ARMS), 0))

    def utilities(self, truth, offer):
        return super().utilities(truth, offer) - 0.2 * truth.memory[0][offer.arms]

    def update(self, truth, context, action, feedback):
        seen, asked = truth.memory
        seen = seen if action.is_question else seen.at[context.offer.arms[action.index]].add(1)
        return truth._replace(memory=(seen, asked + action.is_question))


def whole_run(policy, users, questions=QUESTIONS, **how):
    metrics = (
        ("arms", lambda moment: moment.context.offer.arms[moment.action.index]),
        ("pool", lambda moment: moment.context.offer.arms),
        ("reward", lambda moment: moment.feedback.reward),
        ("chosen", lambda moment: moment.feedback.chosen),
        ("tie", lambda moment: moment.feedback.tie),
    )
    asked = (("condition", lambda moment: moment.action.condition),)
    run = Run(policy, users, jnp.int32(1), jnp.int32(2), jnp.int32(len(questions)), metrics, False, asked)
    return jax.device_get(quick_jit(lambda run: rollout(run, Timetable(policy, questions), **how))(run))


def study(policies, settings, **options):
    sizes = {"data": PROBLEM, "users": 2, "seeds": 2, "horizon": HORIZON} | options
    return jaxbandits.run("duel-synthetic", policies=policies, settings=SMALL | settings, **sizes)


def test_regret_and_answers_follow_the_truth_before_the_update_with_at_on_top(float64):
    plain = users_of(switch_round=40)
    last, (rounds, _) = whole_run(Diarist(), Tiring(**vars(plain)))
    first, turned = last.run_state.truth.taste
    seen, margins = np.zeros(ARMS), []
    for t, (pool, arms, regret) in enumerate(
        zip(rounds["pool"], rounds["arms"], rounds["regret"], strict=True), 1
    ):
        utilities = PROBLEM.arms @ (turned if t >= 40 else first) - 0.2 * seen
        assert regret == pytest.approx(utilities[pool].max() - utilities[arms].mean(), abs=1e-9)
        margins.append(utilities[arms[0]] - utilities[arms[1]])
        seen[arms] += 1
    luck = [Draws(1, 2)(Stream.RESPOND, t, "luck") for t in range(1, HORIZON + 1)]
    np.testing.assert_array_equal(rounds["chosen"], luck >= expit(margins))
    assert last.run_state.truth.memory[1] == QUESTIONS.sum()


@pytest.mark.thorough
def test_one_changed_method_of_a_built_in_world_is_used():
    @pytree
    class Doubled(ChoosingUsers):
        def regrets(self, truth, context, action):
            return {"regret": 2 * super().regrets(truth, context, action)["regret"]}

    plain = users_of(feedback="assortment")
    once, twice = (
        whole_run(Diarist(), users, np.zeros(9, int))[1].rounds for users in (plain, Doubled(**vars(plain)))
    )
    np.testing.assert_allclose(twice["regret"], 2 * once["regret"], atol=1e-6)
    assert once["regret"].any()


def test_an_update_that_changes_the_truths_shape_is_named():
    @pytree
    class Growing(DuelingUsers):
        def update(self, truth, context, action, feedback):
            return truth._replace(memory=action.index)

    with pytest.raises(InputError, match="`update` changed"):
        jaxbandits.check_environment(Growing(**vars(users_of())))


@pytest.mark.parametrize(
    ("delay", "declines", "reversible"),
    [(1, False, False), (13, True, False), (13, True, True), (500, False, False)],
)
@pytest.mark.thorough("1-False-False", "13-True-True")
def test_late_and_declined_answers_reach_state_and_history_as_the_rules_say(delay, declines, reversible):
    users = Tiring(**vars(users_of(delay=delay, question_cost=0.25)))
    last, (rounds, questions) = whole_run(Diarist(declines), users, reversible=reversible)
    is_asked = iter(questions["condition"] if declines else np.ones(QUESTIONS.sum(), bool))
    expected, counts = [], []
    for t, scheduled in enumerate(QUESTIONS, 1):
        counts.append(sum(next(is_asked) for _ in range(scheduled)))
        expected += [(t, 0, PROBLEM.key_terms[:2].sum())] * counts[-1]
        if t > delay:
            expected.append((t, t - delay, PROBLEM.arms[rounds["arms"][t - delay - 1]].sum()))
    state, size = last.run_state.state, len(expected)
    diary = state["diary"][: state["updates"]]
    np.testing.assert_allclose(diary[:, [0, 2, 3]], expected, atol=1e-5)
    np.testing.assert_array_equal(diary[:, 1], np.arange(size))
    np.testing.assert_array_equal(diary[diary[:, 2] > 0, 4], rounds["chosen"][:-delay])
    np.testing.assert_allclose(last.history[:size], diary, atol=1e-6)
    assert not last.history[size:].any() and state["refitted"].tolist() == [size * (delay < HORIZON)] * 2
    assert last.run_state.truth.memory[1] == sum(counts) and (sum(counts) < QUESTIONS.sum()) == declines
    np.testing.assert_array_equal(rounds["questions_asked"], counts)
    cost = rounds["regret"] - rounds["regret_without_questions"]
    np.testing.assert_allclose(cost, 0.25 * np.array(counts), atol=1e-6)


@pytest.mark.parametrize("world", [{"ties": 0.5}, {"feedback": "assortment", "assortment_size": 3}])
def test_the_adversary_turns_the_first_choices_of_the_best_arm_into_the_worst(world):
    clean, attacked = (
        whole_run(Diarist(), users_of(corruption=budget, **world), np.zeros(HORIZON, int))[1].rounds
        for budget in (0, 7)
    )
    utilities, expected = PROBLEM.arms[clean["arms"]] @ PROBLEM.users[2], clean["chosen"].copy()
    is_tie = np.zeros(HORIZON, bool) if clean["tie"] is None else clean["tie"]
    struck = np.flatnonzero((expected == utilities.argmax(1)) & ~is_tie)[:7]
    expected[struck] = utilities.argmin(1)[struck]
    np.testing.assert_array_equal(attacked["chosen"], expected)
    assert (attacked["chosen"] != clean["chosen"]).sum() == 7
    np.testing.assert_allclose(attacked["regret"], clean["regret"], atol=1e-6)


@pytest.mark.parametrize(("delay", "reversible"), [(0, False), (4, True)])
@pytest.mark.thorough
def test_a_warm_up_is_learnt_before_round_1_and_changes_no_round(delay, reversible):
    plain, warmed = (Tiring(**vars(users_of(warm_up=count, delay=delay))) for count in (0, 70))
    (cold, (cold_rounds, _)), (last, (rounds, _)) = (
        whole_run(Diarist(), users, reversible=reversible) for users in (plain, warmed)
    )
    np.testing.assert_array_equal(rounds["regret"], cold_rounds["regret"])
    state, later = last.run_state.state, cold.run_state.state["updates"]
    diary = state["diary"][: state["updates"]]
    assert len(diary) == 70 + later and (diary[:70, 0] == 1).all() and len(set(diary[:70, 3])) > 60
    np.testing.assert_array_equal(diary[:, 1], np.arange(len(diary)))
    np.testing.assert_array_equal(diary[70:, 2:], cold.run_state.state["diary"][:later, 2:])
    np.testing.assert_array_equal(last.history[: len(diary)], diary)
    assert not last.history[len(diary) :].any() and state["refitted"].tolist() == [len(diary)] * 2


def test_conduel_starts_from_the_exact_fit_to_its_warm_up_and_a_click_policy_gets_none(float64):
    def first_state(name):
        run = Run(policy_named(name), users_of(warm_up=3000), *jnp.int32([1, 2, HORIZON]))
        return jax.device_get(quick_jit(lambda run: start(run, capacity=HORIZON, page=8))(run))

    carry = first_state("conduel")
    duels, theta = carry.history.difference[:3000], carry.run_state.state.theta
    np.testing.assert_allclose(expit(-duels @ theta) @ duels, 5 * theta, atol=1e-5)
    assert duels.any(1).all() and np.abs(theta - PROBLEM.users[2]).max() < 0.2
    assert not first_state("logucb").run_state.state.theta.any()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["conduel", "vacdb", "fgts-cdb", "voi"])
def test_a_trace_of_a_warm_up_agrees_with_its_run(name):
    settings = {"warm_up": 30, "precision": "float64"}
    summary = study([name, "conduel"], settings | {"warm_up": [0, 30]}, users=1, seeds=1).summary
    rows = jaxbandits.trace(
        "duel-synthetic",
        name,
        data=PROBLEM,
        horizon=HORIZON,
        settings={"pool_size": POOL} | settings | (SMALL if name in ("conduel", "voi") else {}),
    )
    cold, warm = summary.query("policy == @name").sort_values("warm_up")["regret"]
    assert rows["regret"].sum() == pytest.approx(warm) != cold


def test_only_a_question_can_be_declined_and_only_by_one_boolean():
    with pytest.raises(InputError, match="is_question=False"):
        Action.showing([0, 1], "pair").only_if(True)
    with pytest.raises(InputError, match=r"one boolean, but was given bool\[2\]"):
        Action.showing([0, 1], "pair", is_question=True).only_if(np.ones(2, bool))


def test_voi_asks_while_the_priced_saving_is_above_the_cost(float64):
    policy, cost = policy_named("voi", resemblance=0.0), 0.3

    def worth(moment):
        belief = policy.estimator.belief(moment.state_before, moment.context)
        shown = moment.context.shown(moment.action)
        return (
            belief.theta,
            belief.savings[0],
            shown[0] - shown[1],
            moment.context.round,
            moment.action.condition,
        )

    run = Run(
        policy, users_of(question_cost=cost), *jnp.int32([1, 2, HORIZON]), question_metrics=(("", worth),)
    )
    saved = quick_jit(lambda run: rollout(run, Timetable(policy, QUESTIONS))[1].questions[""])(run)
    theta, savings, z, t, is_asked = jax.device_get(saved)
    chance = expit((theta * z).sum(1))
    saving = chance * (1 - chance) * np.einsum("ni,nij,nj->n", z, savings, z)
    np.testing.assert_array_equal(is_asked, 1.2 * (t + 200) * (1 - (t - 1) / HORIZON) * saving > cost)
    assert is_asked[0] and not is_asked[-1]


@pytest.mark.thorough
def test_a_sweep_of_the_price_reports_every_column_and_a_trace_agrees():
    rules = {"delay": 5, "corruption": 3}
    results = study([Diarist(True)], rules | {"question_cost": [0, 0.5]})
    for table in (results.summary, results.runs, results.curves):
        cost = table["question_cost"] * table["questions_asked"]
        np.testing.assert_allclose(table["regret"] - table["regret_without_questions"], cost, atol=1e-4)
    assert results.summary["questions_asked"].between(1, QUESTIONS.sum() - 1).all()
    settings = SMALL | rules | {"question_cost": 0.5}
    rows = jaxbandits.trace("duel-synthetic", Diarist(True), data=PROBLEM, horizon=HORIZON, settings=settings)
    first = results.runs.query("question_cost > 0").iloc[0]
    assert (rows["kind"] == "question").sum() == first["questions_asked"]
    assert rows["regret"].sum() == pytest.approx(first["regret"], rel=1e-5)


def test_settings_that_are_not_given_are_not_in_a_key():
    (job,) = plan_named("duel-synthetic", policies=["voi"], settings=SMALL).jobs
    assert not job.settings.keys() & set(LATER_SETTINGS)
    with pytest.raises(InputError, match=r"delay must be .* but is -1"):
        study(["voi"], {"delay": -1})


def plain_step(run, before, turn):
    """A step that knows nothing of memory, rules or declining."""
    policy, users, truth = run.policy, run.environment, run.environment.at(before.truth, turn.round)
    offer = users.offer(truth, turn.draw)
    context = Context(run.setup, offer, turn.round, turn.step, run.horizon, run.key(Stream.UPDATE, turn.step))
    action = (policy.ask if turn.is_question else policy.select)(turn.action_key, before.state, context)
    feedback = users.respond(turn.answer_key, truth, context, action)
    state = policy.update(before.state, context, action, feedback)
    row = policy.estimator.observation(before.state, context, action, feedback)
    regrets = {} if turn.is_question else users.regrets(truth, context, action)
    return before._replace(state=state), StepInfo(row, regrets)


@pytest.mark.parametrize("name", ["conduel", "voi"])
@pytest.mark.thorough("voi")
def test_at_their_defaults_the_settings_add_no_operation(name, monkeypatch):
    plain = {"sharing": "pooled"} if name == "conduel" else {"may_decline": False}

    def operations(policy, users):
        run = Run(policy, users, *jnp.int32([1, 2, HORIZON]))
        traced = jax.make_jaxpr(lambda run: jax.tree.leaves(rollout(run, Timetable(policy, QUESTIONS))))(run)
        return [op for op in re.findall(r"= (\w+)", str(traced)) if op != "name"]  # that only labels a value

    ours = operations(policy_named(name, discount=1.0), users_of(delay=0, corruption=0, question_cost=0))
    monkeypatch.setattr("jaxbandits.engine.rollout.step", plain_step)
    assert ours == operations(policy_named(name, **plain), users_of()) and "dot_general" in ours


def test_a_stopping_rule_gives_the_first_round_and_counts_runs_that_never_stop():
    def seventh_for_one_user(moment):
        return (moment.context.round % 7 == 0) & (moment.truth.user == 0)

    results = study([Diarist()], {}, metrics=[StoppingRule(seventh_for_one_user)])
    assert results.runs.groupby("user")["seventh_for_one_user"].unique().tolist() == [7, HORIZON]
    assert results.summary["seventh_for_one_user_unstopped_runs"].tolist() == [2]
    shares = results.curves["seventh_for_one_user_stopped"]
    assert shares.tolist() == [0] * 6 + [0.5] * (HORIZON - 6)
    assert any("2 of 4 runs never stopped" in note for note in results.notes)


@pytest.mark.thorough
def test_a_stopped_study_with_memory_resumes_to_the_same_bits(tmp_path, monkeypatch):
    world = Tiring(**vars(users_of(delay=9, corruption=300, question_cost=0.1)))
    options = {"environment": world, "policies": ["conduel"], "users": 2, "seeds": 2, "horizon": 700}
    whole, write = jaxbandits.run("duel-synthetic", **options), sweep.StoredWork.checkpoint

    def write_and_fail(*arguments):
        write(*arguments)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(sweep.StoredWork, "checkpoint", write_and_fail)
        patch.setattr(executor, "core_count", lambda: 1)
        jaxbandits.run("duel-synthetic", **options, out=tmp_path, checkpoint_seconds=0)
    resumed = jaxbandits.run("duel-synthetic", **options, out=tmp_path)
    assert any("checkpoint" in note for note in resumed.notes)
    assert resumed.runs.equals(whole.runs) and resumed.curves.equals(whole.curves)


def test_a_default_that_is_spelt_out_has_the_same_key_and_a_crowd_takes_users():
    def key(**settings):
        return (
            plan_named("duel-synthetic", data=PROBLEM, policies=["conduel"], settings=SMALL | settings)
            .jobs[0]
            .key
        )

    assert key() == key(delay=0, corruption=0, question_cost=0, discount=1) != key(delay=1)
    job = plan_named("duel-crowd", users=7, settings={"arm_count": 30, "key_term_count": 12}).jobs[0]
    assert (job.users, job.environment.setup.visitors) == (1, 7)


def test_gaussian_clicks_have_their_noise_and_linucb_is_their_ridge_fit(float64):
    last, (rounds, _) = whole_run(policy_named("linucb"), users_of(click_noise=0.3), np.zeros(2000, int))
    rows, rewards, state = PROBLEM.arms[rounds["arms"][:, 0]], rounds["reward"], last.run_state.state
    assert kstest((rewards - rows @ PROBLEM.users[2]) / 0.3, "norm").pvalue > 0.01
    expected = np.linalg.solve(np.eye(rows.shape[1]) + rows.T @ rows, rewards @ rows)
    np.testing.assert_allclose(state.whitener.T @ state.whitener @ state.moment, expected, atol=1e-9)


def test_corruption_is_refused_where_an_answers_detail_would_undo_it():
    @jaxbandits.pytree
    class Detailed(type(users_of())):
        def respond(self, *arguments):
            feedback = super().respond(*arguments)
            return dataclasses.replace(feedback, detail=feedback.chosen)

    world = Detailed(**vars(users_of(corruption=5)))
    with pytest.raises(jaxbandits.InputError, match="`detail` would still tell"):
        jaxbandits.simulate("linucb", world, horizon=5)

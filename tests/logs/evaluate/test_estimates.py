"""The estimators against known values, plain NumPy, and simulation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandits
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.logs.evaluate.estimators import doubly_robust, inverse_propensity, replayed, self_normalized
from jaxbandits.logs.evaluate.jobs import thinned_rows
from jaxbandits.logs.evaluate.reading import LogSettings, read_bandit_log
from jaxbandits.logs.evaluate.reward_model import fit_reward_model
from tests.logs.evaluate.logs import SIGN_VALUE, InTurn, Sign, by_estimator, clicks

AS_GIVEN = LogSettings(scaling="none")


def estimates_of_sign(log):
    """The estimators alone, with the choices of `Sign` worked out in NumPy."""
    model, chosen = fit_reward_model(log), np.where(log.contexts[:, 0] > 0, 3, 1)
    weights, candidates = (chosen == log.items) / log.propensities, thinned_rows(log, 0)
    advantages = (model.weights[model.stages, chosen] * model.inputs).sum(1) - model.predictions
    return {
        "replay": replayed(candidates[weights[candidates] > 0], log.rewards, log.propensities.min()),
        "ips": inverse_propensity(weights, log.rewards),
        "snips": self_normalized(weights, log.rewards),
        "dr": doubly_robust(weights, log.rewards, advantages, model.predictions),
    }


@pytest.mark.thorough
def test_intervals_cover_the_truth_of_a_fixed_policy():
    """`evaluate` is shown to give these estimates on one log, and they are then made on many."""
    first, logs, rows = read_bandit_log(clicks(2000), None, ["x"], {}, AS_GIVEN), 1000, []
    whole = by_estimator(
        jaxbandits.evaluate(clicks(2000), context=["x"], policies=[Sign], settings={"scaling": "none"})
    )
    for name, estimate in estimates_of_sign(first).items():
        for column in ("value", "value_se", "difference", "difference_se", "rows"):
            assert whole.at[name, column] == pytest.approx(getattr(estimate, column), rel=1e-5)
        assert whole.at[name, "high"] - whole.at[name, "low"] == pytest.approx(
            3.92 * estimate.value_se, rel=1e-3
        )
    for table in (clicks(2000, seed) for seed in range(logs)):
        items, x, rewards, chances = (table[name].to_numpy() for name in ("item", "x", "click", "propensity"))
        log = dataclasses.replace(
            first, items=items, contexts=x[:, None], rewards=1.0 * rewards, propensities=chances
        )
        rows += [{"estimator": name, **vars(own)} for name, own in estimates_of_sign(log).items()]
    found = pd.DataFrame(rows)
    logger = (found["value"] - found["difference"]).mean()
    for name, own in found.groupby("estimator"):
        for column, truth in {"value": SIGN_VALUE, "difference": SIGN_VALUE - logger}.items():
            errors, claimed = own[column] - truth, own[f"{column}_se"]
            covered = (abs(errors) < 1.96 * claimed).mean()
            print(f"{name}, {column}: {covered:.1%}")
            assert 0.93 < covered < 0.97 and abs(errors.mean()) < 3.5 * errors.sem()


@pytest.mark.parametrize("name", ["short", "combined"])
@pytest.mark.thorough
def test_replay_of_a_learner_agrees_with_its_simulated_reward(name):
    sizes = {"item_count": 5, "users": 3, "context_dimension": 2, "dimension": 4, "noise": 0.5}
    world, policy = (
        jaxbandits.make_environment("unified-synthetic", **sizes),
        jaxbandits.make_policy(name, exploration=2.0),
    )
    seeds, rows, chances = 60, 1000, np.array([0.1, 0.4, 0.15, 0.1, 0.25])
    play = jax.jit(lambda seed: jaxbandits.simulate(policy, world, horizon=200, seed=seed).regret)
    gaps, regrets = [], []
    for seed in range(seeds):
        truth, rng = (
            jax.device_get(world.init(stream_key(Stream.TRUTH, seed), 0)),
            np.random.default_rng(seed),
        )
        angles, users = rng.uniform(0, 2 * np.pi, 20 * rows), rng.integers(3, size=20 * rows)
        x = np.column_stack([np.cos(angles), np.sin(angles)])
        means = x @ truth.theta.T + truth.beta[users] @ truth.item_features.T + truth.bias
        items = rng.choice(5, rows, p=chances)
        log = pd.DataFrame({"item": items, "user": users[:rows], "a": x[:rows, 0], "b": x[:rows, 1]})
        log = log.assign(
            reward=means[np.arange(rows), items] + rng.normal(0, 0.5, rows), propensity=chances[items]
        )
        table = pd.DataFrame(truth.item_features, columns=list("klmn")).rename_axis("item")
        found = by_estimator(
            jaxbandits.evaluate(
                log, items=table, context=["a", "b"], policies=[policy], settings={"scaling": "none"}
            )
        ).loc["replay"]
        regrets.append(np.asarray(play(seed))[: found["rows"]].mean())
        gaps.append(found["value"] - (means.max(1).mean() - regrets[-1]))
    error = np.std(gaps, ddof=1) / np.sqrt(seeds)
    print(f"{name}: replay less simulation {np.mean(gaps):.4f}, s.e. {error:.4f}")
    assert abs(np.mean(gaps)) < 3 * error < np.mean(regrets) / 3


def test_a_grid_of_linucb_is_scored_on_each_row_before_it_learns():
    log, settings = clicks(300), {"exploration": [0.3, 2.0], "ridge": [0.5, 4.0], "precision": "float64"}
    settings["scaling"] = "none"
    log.loc[:4, "item"] = range(5)  # after these rows no scores tie, and they weigh nothing
    log.loc[:4, "click"], log["y"] = 0, np.random.default_rng(1).normal(size=300)
    summary = jaxbandits.evaluate(log, context=["x", "y"], policies="short", settings=settings).summary
    for point in summary[summary["estimator"] == "ips"].itertuples():
        grams, moments, terms = np.tile(point.ridge * np.eye(2), (5, 1, 1)), np.zeros((5, 2)), []
        for row in log.itertuples():
            x, inverses = np.array([row.x, row.y]), np.linalg.inv(grams)
            bounds = (inverses @ x * moments).sum(1) + point.exploration * np.sqrt(inverses @ x @ x)
            terms.append((bounds.argmax() == row.item) * row.click / row.propensity)
            grams[row.item] += np.outer(x, x)
            moments[row.item] += row.click * x
        assert (point.value, point.value_se) == pytest.approx((np.mean(terms), pd.Series(terms).sem()))
    assert summary.query("estimator == 'ips'")["value"].nunique() == 4


def test_popularity_and_uniform_are_weighed_by_their_chances():
    log = clicks(400)
    found = jaxbandits.evaluate(log, policies=["popularity", "uniform"])
    earned = pd.get_dummies(log["item"]).mul(log["click"], axis=0).cumsum().shift(fill_value=0).to_numpy()
    leads = earned == earned.max(1, keepdims=True)
    for policy, chances in {
        "popularity": leads[log.index, log["item"]] / leads.sum(1),
        "uniform": 0.2,
    }.items():
        weights, own = chances / log["propensity"], by_estimator(found, policy)
        assert own.at["ips", "value"] == pytest.approx((weights * log["click"]).mean())
        assert own.at["snips", "value"] == pytest.approx(np.average(log["click"], weights=weights))
        assert own.at["ips", "effective_rows"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
        assert own.at["ips", "difference_se"] == pytest.approx(((weights - 1) * log["click"]).sem())


@pytest.mark.parametrize("has_note", [False, True])
def test_a_replay_learns_from_kept_rows_and_so_does_a_policy_with_notes(has_note):
    """The propensities are all too low, so the replay also outlasts the rounds that were planned for it."""
    log = clicks(700).assign(propensity=0.01, reward=np.arange(700.0))
    kept = []
    for row in log.itertuples():
        kept += [row.Index] * (row.item == len(kept) % 5)
    evaluation = jaxbandits.evaluate(log, policies=[InTurn(has_note)])
    found = by_estimator(evaluation)
    assert (found.at["replay", "rows"], found.at["replay", "value"]) == (
        len(kept),
        pytest.approx(np.mean(kept)),
    )
    scored = kept if has_note else log.index[log["item"] == log.index % 5].tolist()
    assert found.at["snips", "value"] == pytest.approx(np.mean(scored))
    assert any("hands a note" in note for note in evaluation.notes) == has_note
    assert found["warning"].str.contains("mean weight far from 1").all()


def test_the_reward_model_sees_only_earlier_rows():
    def model(log):
        return fit_reward_model(read_bandit_log(log, None, ["x"], {}, AS_GIVEN))

    log = clicks(200)
    for row in (0, 1, 57, 58, 120):
        before, after = model(log), model(log.assign(click=log["click"] + 100 * (log.index >= row)))
        np.testing.assert_array_equal(before.predictions[: row + 1], after.predictions[: row + 1])
        assert before.predictions[-1] != after.predictions[-1]
    weights = before.weights[before.stages, log["item"]]
    x = (log["x"] - log["x"].mean()) / log["x"].std(ddof=0)
    np.testing.assert_allclose(weights[:, 0] * x + weights[:, 1], before.predictions, atol=1e-12)


def test_dr_is_its_textbook_formula():
    weights, rewards, modelled, predictions = np.random.default_rng(0).exponential(size=(4, 50))
    terms = pd.Series(modelled + weights * (rewards - predictions))
    found = doubly_robust(weights, rewards, modelled - predictions, predictions)
    assert (found.value, found.value_se) == pytest.approx((terms.mean(), terms.sem()))


def test_dr_is_the_most_precise_where_the_context_explains_the_reward():
    log = clicks(2000).eval("reward = 3 + item * x").drop(columns="click")
    found = by_estimator(jaxbandits.evaluate(log, context="x", policies=[Sign]))
    assert found.at["dr", "value_se"] < 0.6 * found.at["snips", "value_se"] < found.at["ips", "value_se"]
    assert abs(found.at["dr", "value"] - 3.5) < 3 * found.at["dr", "value_se"]


def test_a_policy_sees_the_position():
    @jaxbandits.pytree
    class ByPosition(Sign):
        def select(self, key, state, context):
            return jaxbandits.Action.showing([jnp.argmax(context.offer.visit[1])], "click")

    log = clicks(600).assign(position=np.tile([1, 2, 10], 200), propensity=0.2)
    log["click"] = log["item"] == log.index % 3
    assert by_estimator(jaxbandits.evaluate(log, policies=[ByPosition])).at[
        "snips", "value"
    ] == pytest.approx(1)


@given(st.integers(0, 1000), st.floats(-100, 100), st.floats(0.01, 100))
def test_estimators_keep_their_symmetries(seed, shift, scale):
    weights, rewards = np.random.default_rng(seed).exponential(size=(2, 50))
    plain, moved = self_normalized(weights, rewards), self_normalized(scale * weights, rewards + shift)
    assert (moved.value - shift, moved.value_se, moved.difference) == pytest.approx(
        (plain.value, plain.value_se, plain.difference), abs=1e-9
    )
    assert doubly_robust(weights, rewards, 0 * rewards, 0 * rewards) == inverse_propensity(weights, rewards)
    itself = inverse_propensity(np.ones(50), rewards)
    assert (itself.difference, itself.difference_se, itself.effective_rows) == (0, 0, 50)


def test_warnings():
    even, rewards = np.tile([0.0, 2.0], 500), np.ones(1000)
    assert inverse_propensity(even, rewards).warnings == ()
    assert inverse_propensity(even[:100], rewards[:100]).warnings == ("few effective rows",)
    assert inverse_propensity(0.8 * even, rewards).warnings == ("mean weight far from 1",)
    assert inverse_propensity(even, 1.0 * (np.arange(1000) < 10)).warnings == ("few rewarded rows",)
    assert np.isnan(self_normalized(0 * even, rewards).value)
    assert np.isnan(self_normalized(1.0 * (np.arange(1000) == 3), rewards).value_se)


def test_open_bandit(public_data):
    folder = public_data / "open-bandit"
    found = by_estimator(
        jaxbandits.evaluate(folder / "thompson.csv", items=folder / "items.csv", policies="uniform")
    )
    assert found.loc[["ips", "snips"], "value"].tolist() == pytest.approx([0.0030086, 0.0031894], abs=5e-8)
    assert found.at["ips", "mean_weight"] == pytest.approx(0.9433, abs=5e-5)
    assert round(found.at["ips", "effective_rows"]) == 656
    assert found.at["ips", "logger_value"] == 0.0069 and "few effective rows" in found.at["replay", "warning"]

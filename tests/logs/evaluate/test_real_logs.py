"""Logs as they come: features in their own units, costs, and propensities that are rounded or wrong."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.logs.evaluate.propensities import contradiction
from jaxbandits.logs.evaluate.reading import LogSettings, read_bandit_log
from tests.logs.evaluate.logs import Sign, by_estimator, clicks

UNIFORM = {"logger": "uniform"}


@pytest.mark.thorough
def test_values_do_not_depend_on_the_units_of_any_column():
    rng, log = np.random.default_rng(0), clicks(1500)
    log = log.assign(noise=rng.normal(size=1500), flag=rng.integers(2, size=1500))
    items = pd.DataFrame({"item": range(5), "price": rng.normal(size=5), "year": rng.normal(size=5)})
    context = ["x", "noise", "flag"]

    def moved(table, columns):
        scales = rng.permutation([1e-3, 1e9, 10 ** rng.uniform(-3, 9)])[: len(columns)]
        shifts = rng.choice([-1, 1], len(columns)) * 10 ** rng.uniform(-3, 9, len(columns))
        return table.assign(**(table[columns] * scales + shifts))

    def summary(log, items):
        return jaxbandits.evaluate(log, items=items, context=context, policies="combined,short").summary

    plain = summary(log, items)
    assert (plain.query("estimator == 'dr'")["difference_low"] > 0.05).all()
    for _ in range(8):
        found = summary(moved(log, context), moved(items, ["price", "year"]))
        assert (abs(found["value"] - plain["value"]) < plain["value_se"]).all()
        assert found["warning"].tolist() == plain["warning"].tolist()


@pytest.mark.thorough
def test_the_reward_model_keeps_its_digits_even_where_policies_see_dates_as_numbers():
    log = clicks(1500).assign(day=lambda log: (log["x"] * 14).round())
    plain, dated = (
        jaxbandits.evaluate(rows, context="day", policies="uniform", settings={"scaling": "none"})
        for rows in (log, log.assign(day=log["day"] + 20240315))
    )
    np.testing.assert_allclose(dated.summary["value"], plain.summary["value"], rtol=1e-6)


@pytest.mark.thorough
def test_the_scaling_is_recorded_and_uses_no_reward(tmp_path):
    log = clicks(300).assign(age=lambda log: 40 + 20 * log["x"], always=7)
    context, rewards = ["x", "age", "always"], log["click"].to_numpy()
    evaluation = jaxbandits.evaluate(log, context=context, policies=[Sign], out=tmp_path)
    recorded = json.loads((tmp_path / "manifest.json").read_text())["scaling"]["context"]
    expected = {"center": log["age"].mean(), "scale": log["age"].std(ddof=0) * np.sqrt(2)}
    assert recorded["age"] == pytest.approx(expected) and recorded["always"] == {"center": 7, "scale": 1}
    assert any("Sign sees standardized numbers" in note for note in evaluation.notes)
    other = read_bandit_log(log.assign(click=5 * rewards[::-1]), None, context, {}, LogSettings())
    assert other.scaling["context"] == recorded


@pytest.mark.thorough
def test_a_unix_time_beside_an_age(cases):
    options = {"context": ["age", "device", "signup"], "policies": "combined,short", "settings": UNIFORM}
    summary = jaxbandits.evaluate(cases / "unscaled-time.csv", **options).summary
    assert summary.query("estimator == 'snips'")["value"].tolist() == pytest.approx([0.54, 0.54], abs=0.02)
    assert not summary["unconverged_fits"].any()


@pytest.mark.parametrize("column", ["mobile", "as_text"])
@pytest.mark.thorough
def test_a_flag_teaches_as_much_as_its_words(cases, column):
    found = jaxbandits.evaluate(
        cases / "flag-context.csv", context=column, policies="short", settings=UNIFORM
    )
    assert by_estimator(found).at["snips", "value"] == pytest.approx(0.60, abs=0.02)


@pytest.mark.thorough
def test_a_long_ab_test_has_no_warning(cases):
    summary = jaxbandits.evaluate(
        cases / "long-ab-test.csv.bz2", policies="combined", settings=UNIFORM
    ).summary
    assert not summary["unconverged_fits"].any() and not summary["warning"].any()


@pytest.mark.parametrize("columns", ["", "--column reward=cost"])
def test_a_cost_is_minimised(cases, command, columns):
    status, printed, notes = command(f"evaluate {cases}/costs.csv --policy short {columns} --out out")
    assert status == 0 and "The logger paid" in printed and "a lower value is better" in notes
    found = pd.read_csv("out/summary.csv", index_col="estimator").loc["snips"]
    assert found["value"] == pytest.approx(-0.6, abs=0.05) and found["difference_high"] < 0
    assert json.loads(Path("out/manifest.json").read_text())["measure"] == "cost"


def test_costs_are_rewards_with_their_sign_changed():
    log = clicks(500)
    earned = jaxbandits.evaluate(log, policies="popularity").summary
    paid = jaxbandits.evaluate(
        log.assign(y=-log["click"]), policies="popularity", columns={"cost": "y"}
    ).summary
    negated = ["value", "difference", "logger_value"]
    np.testing.assert_array_equal(
        paid[[*negated, "low", "difference_low"]], -earned[[*negated, "high", "difference_high"]]
    )


@pytest.mark.thorough
def test_a_constant_propensity_that_the_counts_contradict(cases):
    evaluation = jaxbandits.evaluate(cases / "constant-propensity.csv", policies="uniform")
    assert any("is 1/3, but the items fill 60%, 30% and 10% of the rows" in n for n in evaluation.notes)
    assert evaluation.summary["warning"].str.contains("doubtful propensities").all()


def test_true_propensities_pass_and_those_of_other_items_do_not():
    ids = pd.Index(list("abcde"))
    for seed in range(100):
        rng = np.random.default_rng(seed)
        chances = rng.dirichlet(np.full(5, 10 ** rng.uniform(-1, 1)), 3000 if seed % 2 else 1)
        chances = np.broadcast_to(chances, (3000, 5))
        shown = (rng.random((3000, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        assert contradiction(shown, ids, chances[np.arange(3000), shown]) == ""
    shown = np.repeat(range(5), [1500, 600, 300, 300, 300])
    note = contradiction(shown, ids, np.array([0.2, 0.5, 0.1, 0.1, 0.1])[shown])
    assert "'a' has a propensity of 0.2" in note and "fills 50% of the rows" in note


@pytest.mark.parametrize("third", [1 / 3, np.float32(1 / 3), 0.3333, 0.33])
@pytest.mark.thorough
def test_the_logger_does_not_differ_from_itself(third):
    log = clicks(1500).assign(item=np.arange(1500) % 3, propensity=third)
    found = by_estimator(jaxbandits.evaluate(log, policies="uniform"))
    assert (found.loc[["ips", "snips"], ["difference_low", "difference_high"]] == 0).all(axis=None)
    assert found.at["dr", "difference_low"] <= 0 <= found.at["dr", "difference_high"]


def test_a_non_breaking_space_makes_no_second_item():
    log = pd.DataFrame({"item": ["red shoe", "red\u00a0shoe", "hat", "Hat"], "click": 1, "propensity": 0.3})
    found = read_bandit_log(log, None, [], {}, LogSettings())
    assert found.item_ids.tolist() == ["Hat", "hat", "red shoe"] and found.items.tolist() == [2, 2, 1, 0]
    assert any("almost alike, as 'Hat' and 'hat'" in note for note in found.notes)


def test_vowpal_wabbits_text_is_refused_by_name(cases, command):
    status, _, error = command(f"evaluate {cases}/vw-text.txt")
    assert status == 2 and "Vowpal Wabbit's text format" in error and "item, cost and propensity" in error

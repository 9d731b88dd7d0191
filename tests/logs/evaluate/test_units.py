"""Rewards, contexts and categories as a shop logs them, and the click policies of a study on its log."""

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.logs.evaluate.reading import LogSettings, read_bandit_log

UNIFORM = {"logger": "uniform"}


def values(log, **options):
    summary = jaxbandits.evaluate(log, progress=False, **options).summary
    return summary.set_index(["policy", "estimator"])["value"]


@pytest.mark.thorough
def test_rewards_in_any_unit_give_the_same_choices_and_values_in_that_unit(cases):
    def found(name):
        return values(cases / f"{name}.csv", policies=["combined", "popularity"], settings=UNIFORM).drop(
            "ips", level=1
        )

    plain = found("rewards-0-1")
    assert plain["combined", "replay"] == pytest.approx(0.57, abs=0.01)
    np.testing.assert_allclose(found("rewards-0-50"), 50 * plain, rtol=1e-6)
    np.testing.assert_allclose(found("rewards-4-5"), 4 + plain, atol=3e-3)
    costs = found("costs-1-0")
    np.testing.assert_allclose(costs, 1 - plain, atol=1e-3)
    assert costs["popularity", "snips"] == pytest.approx(0.397, abs=0.001)


def test_a_wild_context_sets_no_scale_and_is_noted():
    ages = np.random.default_rng(0).normal(40, 10, 200)
    log = pd.DataFrame({"item": np.arange(201) % 2, "reward": 1, "age": [*ages, -99999]})
    read = read_bandit_log(log, None, ["age"], {}, LogSettings(logger="uniform"))
    np.testing.assert_allclose(read.contexts[:200, 0], (ages - ages.mean()) / ages.std())
    assert -5 < read.contexts[200, 0] < -2 and any("-99999, in 1 of 201 rows" in note for note in read.notes)


@pytest.mark.parametrize("other", ["tablet.", "\uff54\uff41\uff42\uff4c\uff45\uff54", "Tablet.|phone"])
def test_a_category_that_is_spelt_almost_alike_is_the_same_and_is_noted(other):
    log = pd.DataFrame({"item": [0, 1, 0], "reward": 1, "device": ["tablet", "phone", other]})
    read = read_bandit_log(log, None, ["device"], {}, LogSettings(logger="uniform"))
    assert read.contexts[:, :-1].tolist() == [[0, 1], [1, 0], [int("|" in other), 1]]
    assert any("spelt almost alike" in note and "'tablet'" in note for note in read.notes)


def shop_log(rows):
    """The best of five items depends on the device: the cheapest on a phone, and else the dearest."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(5), "price": [100, 200, 300, 400, 500]})
    item, phone = rng.integers(5, size=rows), rng.random(rows) < 0.5
    click = rng.random(rows) < 0.1 + 0.15 * np.where(phone, 4 - item, item)
    return pd.DataFrame({"item": item, "click": click, "phone": phone.astype(int)}), items


@pytest.mark.parametrize("name", ["linucb", "lints", "logucb"])
@pytest.mark.thorough
def test_a_click_policy_learns_the_best_item_of_each_context(name):
    log, items = shop_log(3000)
    policy = jaxbandits.make_policy(name, regularization=2)
    summary = jaxbandits.evaluate(
        log, items=items, context="phone", policies=[policy], settings=UNIFORM
    ).summary
    assert (abs(summary["value"] - 0.7) < 3 * summary["value_se"]).all() and (summary["warning"] == "").all()


def test_linucb_on_a_log_is_the_ridge_fit_in_numpy():
    log, items = shop_log(300)
    settings = UNIFORM | {"exploration": [0.5, 2]}
    summary = jaxbandits.evaluate(log, items=items, policies="linucb", settings=settings).summary
    features = np.column_stack([(items["price"] - 300) / items["price"].std(ddof=0), np.ones(5)])
    for exploration, value in summary.query("estimator == 'ips'")[["exploration", "value"]].to_numpy():
        gram, moment, earned = np.eye(2), np.zeros(2), 0
        for item, click in log[["item", "click"]].astype(int).to_numpy():
            widths = np.sqrt(np.einsum("ni,ij,nj->n", features, np.linalg.inv(gram), features))
            earned += (
                5
                * click
                * (np.argmax(features @ np.linalg.solve(gram, moment) + exploration * widths) == item)
            )
            gram, moment = gram + np.outer(features[item], features[item]), moment + click * features[item]
        assert value == pytest.approx(earned / 300, abs=5.1 / 300)  # the first rows are ties


def test_logucb_refuses_ratings():
    log = pd.DataFrame({"item": [0, 1, 0], "reward": [1, 3, 5]})
    with pytest.raises(jaxbandits.InputError, match="the reward is 5, but logistic loss takes only two"):
        jaxbandits.evaluate(log, policies="logucb", settings=UNIFORM)

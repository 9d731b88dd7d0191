"""What `evaluate` reads, refuses and writes."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Action, InputError, SimulationError
from jaxbandits.logs.evaluate.reading import LogSettings, read_bandit_log
from tests.logs.evaluate.logs import Sign, by_estimator, clicks

HEADER = "item,click,propensity,x\n"
ROWS = "a,1,0.5,1.5\nb,0,0.5,2\n"


def read(log, items=None, context=(), columns=None, **settings):
    return read_bandit_log(log, items, context, columns or {}, LogSettings(**settings))


@pytest.mark.thorough
def test_the_command_writes_what_python_returns(command):
    clicks(500).rename(columns={"click": "sold"}).to_csv("shop.csv", index=False)
    line = "evaluate shop.csv --context x --column click=sold --policy uniform "
    line += "--policy tests.logs.evaluate.logs:Sign"
    status, printed, notes = command(f"{line} --set threshold=0,0.5")
    assert status == 0 and "500 rows, 5 items" in printed and "few effective rows" in notes
    folder = Path("results/evaluate-shop")
    saved, manifest = pd.read_csv(folder / "summary.csv"), json.loads((folder / "manifest.json").read_text())
    own = jaxbandits.evaluate(
        clicks(500), context=["x"], policies=["uniform", Sign], settings={"threshold": [0, 0.5]}
    )
    columns = ["threshold", "estimator", "value", "value_se", "rows", "effective_rows"]
    pd.testing.assert_frame_equal(saved[columns], own.summary[columns])
    assert len(saved) == 12 and (manifest["format"], manifest["swept"]) == (2, ["threshold"])
    assert (folder / "values.png").read_bytes().startswith(b"\x89PNG")
    assert command(f"{line} --set threshold=0,0.5")[0] == 0
    for other in ("rank --model popularity", "run duel-synthetic --horizon 5"):
        status, _, error = command(f"{other} --out {folder}")
        assert status == 2 and "`evaluate`" in error


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"{HEADER}{ROWS}\na,1,0,1\n", "", "line 5, column 'propensity': '0' is not a propensity"),
        (f"{HEADER}a,1,1.5,1\n", "", "line 2, column 'propensity': '1.5' is not a propensity"),
        (f"{HEADER}{ROWS}a,1,,1\n", "", "line 4, column 'propensity': '' is not a finite number"),
        (f"{HEADER}{ROWS}a,much,0.5,1\n", "", "line 4, column 'click': 'much'"),
        (f"{HEADER}{ROWS}a,1,0.5,n/a\n", "--context x", "line 4, column 'x': 'n/a'"),
        (f"{HEADER}{ROWS}a,4,0.5,1\n", "--set loss=logistic", "line 4: the reward is 4, but logistic loss"),
        (f"{HEADER}{ROWS}a,1,0.9,1\n", "--set logger=uniform", "'0.9' is not 1/2"),
        ("item,click\na,1\n", "", "--set logger=uniform"),
        ("item,propensity\na,1\n", "", "no column 'reward'"),
        (HEADER, "", "is empty: it has no rows"),
        (HEADER + ROWS, "--column cost=x --column reward=click", "but not both"),
        (HEADER + ROWS, "--context y", "no column 'y'"),
        (HEADER + ROWS, "--context Click", "does not know the reward"),
        (HEADER + ROWS, "--items items.csv", "line 3, column 'item': 'b' is not in the item table"),
        (HEADER + ROWS, "--policy conduel", "does not learn from rewards"),
        (HEADER + ROWS, "--policy combind", "Did you mean 'combined'"),
        (HEADER + ROWS, "--set exploration=-1", "exploration must be"),
        (HEADER + ROWS, "--policy uniform --set ridge=1", "applies to none"),
        (HEADER + ROWS, "--set id_features=2,3", "takes one value"),
        (HEADER + ROWS, "--out taken", "holds a summary.csv that `evaluate` did not write"),
    ],
)
def test_bad_input_is_refused_by_name(command, text, options, message):
    Path("taken").mkdir()
    for name, content in {"log.csv": text, "items.csv": "item\na\n", "taken/summary.csv": "mine"}.items():
        Path(name).write_text(content)
    status, _, error = command(f"evaluate log.csv {options}")
    assert status == 2 and message in error and Path("taken/summary.csv").read_text() == "mine"


def test_a_log_as_a_spreadsheet_saves_it_reads_the_same(tmp_path):
    log = clicks(60).assign(
        time=pd.date_range("2024-03-10", periods=60, freq="7h"), device=["ios", "web"] * 30
    )
    saved = log.assign(
        time=log["time"].dt.strftime("%d.%m.%Y %H:%M"), click=log["click"].map({0: "no", 1: "YES"})
    ).sample(frac=1, random_state=0)
    saved = saved.rename(columns={"item": "Item ID", "propensity": "Propensity Score", "device": "DEVICE"})
    (tmp_path / "log.csv").write_text("Export\n\n" + saved.to_csv(sep=";", decimal=",", index=False) + ";;\n")
    clean, other = (read(source, context=["x", "device"]) for source in (log, tmp_path / "log.csv"))
    for field in ("items", "users", "contexts", "rewards", "propensities"):
        np.testing.assert_allclose(getattr(clean, field), getattr(other, field), rtol=1e-12)
    given = np.column_stack([log["x"], np.tile(np.eye(2), (30, 1))])
    np.testing.assert_array_equal(read(log, context=["x", "device"], scaling="none").contexts, given)
    given[:, 0] = (given[:, 0] - given[:, 0].mean()) / given[:, 0].std()
    np.testing.assert_allclose(clean.contexts, np.column_stack([given, np.ones(60)]))


def test_the_item_table_says_what_is_on_offer():
    log = pd.DataFrame({"item": ["10", "2", "7"], "reward": [1, 2, 3], "propensity": 0.25})
    items = pd.DataFrame({"id": ["10", "3", "2"], "tags": ["a|b", "b", ""], "price": [1.5, 2, 3]})
    found = read(log, items, missing_items="keep", scaling="none")
    assert found.item_ids.tolist() == ["2", "3", "7", "10"] and found.items.tolist() == [3, 0, 2]
    assert found.item_features.tolist() == [[3, 0, 0], [2, 0, 1], [0, 0, 0], [1.5, 1, 1]]
    assert any("such as '3', were never shown" in note for note in found.notes)
    scaled, prices = read(log, items, missing_items="keep"), items["price"]
    assert scaled.scaling["items"] == {
        "price": pytest.approx({"center": 13 / 6, "scale": prices.std(ddof=0)})
    }
    standard = (np.array([3, 2, 13 / 6, 1.5]) - 13 / 6) / prices.std(ddof=0)
    expected = np.column_stack([standard, found.item_features[:, 1:], np.ones(4)])
    np.testing.assert_allclose(scaled.item_features, expected)


def test_a_logger_that_is_declared_uniform_is_checked():
    skewed = clicks(2000).drop(columns="propensity")
    for log, is_doubted in ((skewed, True), (skewed.assign(item=skewed.index % 5), False)):
        found = read(log, logger="uniform")
        assert (found.propensities == 0.2).all() and any("doubtful" in n for n in found.notes) == is_doubted


@pytest.mark.thorough
def test_a_seed_changes_only_what_is_drawn():
    summary = jaxbandits.evaluate(clicks(2000), policies="uniform", settings={"seed": [0, 1]}).summary
    assert summary.groupby("estimator")["value"].nunique().to_dict() == {
        "replay": 2,
        "ips": 1,
        "snips": 1,
        "dr": 1,
    }


@pytest.mark.thorough
def test_a_replay_that_keeps_no_row_has_no_value_and_says_so(tmp_path):
    log = clicks(500)
    log.loc[7, "propensity"] = 1e-9
    evaluation = jaxbandits.evaluate(log, policies={"=$a^$": "uniform"}, out=tmp_path)
    replay = by_estimator(evaluation).loc["replay"]
    assert replay["rows"] == 0 and np.isnan(replay["value"]) and "few effective rows" in replay["warning"]
    assert any("1e-09 (log, row 8)" in note for note in evaluation.notes)
    assert pd.read_csv(tmp_path / "summary.csv")["policy"][0] == "'=$a^$"


def test_faults_of_a_users_policy_are_named():
    @jaxbandits.pytree
    class Outside(Sign):
        def select(self, key, state, context):
            return Action.showing([jnp.where(context.round < 300, 0, 5)], "click")

    @jaxbandits.pytree
    class Unsummed(Sign):
        def chances(self, state, context):
            return jnp.ones(context.setup.items)

    @jaxbandits.pytree
    class Duels(Sign):
        def select(self, key, state, context):
            return Action.showing([0, 1], "pair")

    for policy, kind, message in [
        (Outside, SimulationError, "no item on offer at log, row 300"),
        (Unsummed, SimulationError, "do not add up"),
        (Duels, InputError, "Duels: `select` gave the kind 'pair'"),
    ]:
        with pytest.raises(kind, match=message):
            jaxbandits.evaluate(clicks(500), policies=[policy])


@pytest.mark.parametrize("name", ["combined", "short", "short-avg", "long", "long-avg"])
@pytest.mark.thorough
def test_every_reward_policy_learns_from_clicks_under_logistic_loss(name):
    settings = {"loss": "logistic", "exploration": 0.5}
    log = clicks(2000).assign(one=1.0)
    found = by_estimator(jaxbandits.evaluate(log, context=["x", "one"], policies=name, settings=settings))
    assert found.at["dr", "difference_low"] > 0.05 and not found["unconverged_fits"].any()

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.studies.execution.simulation import Simulation
from jaxbandits.studies.files import load_study
from jaxbandits.studies.planning import plan_named, plan_study
from tests.helpers import POOL, USERS, small_problem
from tests.studies.results.folders import crossed_error

HUGE = "--set arm_count=1000000 --set dimension=256 --horizon 10000000"


@pytest.mark.thorough
def test_run_writes_a_grid_with_errors_over_users_and_seeds(command):
    status, printed, _ = command(
        f"run duel-synthetic --data ok --policy maxinp --policy rconucb-diff --seeds 3 --horizon 401 "
        f"--set pool_size={POOL} --set mix=0.2,0.5"
    )
    assert status == 0 and "rconucb-diff" in printed
    folder = Path("results/duel-synthetic")
    summary, curves, runs = (pd.read_csv(folder / f"{name}.csv") for name in ("summary", "curves", "runs"))
    assert summary["policy"].tolist() == ["maxinp", "rconucb-diff", "rconucb-diff"]
    np.testing.assert_array_equal(summary["mix"], [np.nan, 0.2, 0.5])
    assert summary[["runs", "horizon", "questions_asked"]].values.tolist()[1] == [3 * USERS, 401, 80]
    regrets = runs[runs["mix"] == 0.2].pivot(index="user", columns="seed", values="regret").to_numpy()
    expected = regrets.mean(), crossed_error(regrets)[0]
    np.testing.assert_allclose(summary.loc[1, ["regret", "regret_se"]].tolist(), expected)
    np.testing.assert_allclose(curves.loc[curves["round"] == 401, "regret"], summary["regret"])
    assert (summary[["seconds", "compile_seconds"]] > 0).all(axis=None)
    assert (folder / "regret.png").read_bytes().startswith(b"\x89PNG")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 2 and manifest["jobs"][0]["settings"]["exploration"] == 1.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("duel-synthetic --data wide", "users has dimension 4, but arms has 7"),
        ("duel-synthetic --data nan", r"arms\.npy'\[0, 0\] is nan"),
        ("duel-synthetic --data ok", "pool_size is 50, but the catalogue has only 41"),
        ("duel-synthetic --data ok --users 6 --set pool_size=9", "users is 6, but the problem has only 5"),
        ("duel-synthetic --data missing", "'missing' does not exist"),
        ("duel-lastfm --data missing.zip", r"Cannot read 'missing\.zip'"),
        ("missing.toml", r"Cannot read 'missing\.toml'"),
        ("duel-synthetik", "Did you mean 'duel-synthetic'"),
        ("duel-synthetic --set regularization=0", "regularization must be a number above 0, but is '0'"),
        ("duel-synthetic --set exploration=nan", "exploration must be .* 'nan'"),
        ("duel-synthetic --set exploraton=1", "'exploraton'. Did you mean 'exploration'"),
        ("duel-synthetic --set exploration", "KEY=VALUE"),
        ("duel-synthetic --set rate=0.5", "'rate' applies to none"),
        ("duel-synthetic --set schedule=counts", "need a value for question_counts"),
        ("duel-synthetic --policy condual", "'condual'. Did you mean 'conduel'"),
        ("duel-synthetic --policy conmnl", "'conmnl' needs assortment feedback"),
        ("duel-synthetic --seeds 100000", "140,000,000 runs .* the limit is 10,000,000"),
        ("duel-synthetic --shard 0/2", "shard must be I/N.*'0/2'"),
        ("duel-synthetic --coordinator localhost:1", "Give both"),
        ("duel-synthetic --set problem=lastfn", "'lastfn'. Did you mean 'lastfm'"),
        ("unified-synthetic --set intercept=item", "'penalized' or 'none', not 'item'"),
        ("unified-synthetic --data ok", "For a log, use `rank`"),
        ("duel-synthetic --seeds 0", "seeds must be a whole number"),
        ("duel-synthetic --horizon 99999999999", "from 1 to 10,000,000"),
        (
            "duel-synthetic --horizon 5000000 --set pool_size=500 --policy fgts-cdb",
            r"one run needs about \d+\.\d GiB",
        ),
        (f"duel-synthetic {HUGE} --dry-run", r"problem of 1,000,000 × 256: one run needs about \d+\.\d GiB"),
        ("duel-synthetic --set dimension=1025", "from 1 to 1,024"),
        ("duel-synthetic --metric eror", "Unknown metric 'eror'"),
        ("duel-synthetic --out ok/arms.npy", "Cannot write to the folder"),
        ("assortment-synthetic --set assortment_size=51", "assortment_size is 51, but pool_size is only 50"),
        ("assortment-synthetic --set assortment_size=11", "size 11, but the spanner has only 10"),
        ("assortment-synthetic --set revenue=unifrom", "Did you mean 'uniform'"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(command, monkeypatch, arguments, message):
    if "GiB" in message and jax.default_backend() != "cpu":
        pytest.skip("an accelerator's limit is its own memory")
    monkeypatch.setattr(Simulation, "compile", lambda *_: pytest.fail("work was started"))
    status, printed, error = command(f"run {arguments}")
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert re.search(message, error)
    assert not Path("results").exists()


def test_a_study_file_reads_paths_beside_itself(command, tmp_path):
    np.save("ok/prices.npy", np.arange(41.0))
    lines = ['feedback = "assortment"', 'policies = ["ucb-mnl"]', 'data = "."', "[settings]", "pool_size = 9"]
    Path("ok/mine.toml").write_text("\n".join([*lines, 'revenue = "prices.npy"', "exploration = [1, 2]"]))
    jobs = plan_study(load_study(tmp_path / "ok/mine.toml")).jobs
    assert [job.label for job in jobs] == ["ucb-mnl exploration=1.0", "ucb-mnl exploration=2.0"]
    assert jobs[0].environment.revenues[-1] == 40
    for text, message in {
        "horizn = 5": "Did you mean 'horizon'",
        "format = 2": "format is 2",
        "exploraton = 1": r"'exploraton'. Did you mean 'exploration', under \[settings\]",
        "[settings]\nseeds = 2": r"seeds is not a setting.*above \[settings\]",
        "[settings.conduel]\nregularisation = 2": "'regularisation'. Did you mean 'regularization'",
        "[settings.condual]\nregularization = 2": "'condual'. Did you mean 'conduel'",
        "a =": "mine",
    }.items():
        Path("ok/mine.toml").write_text(text)
        with pytest.raises(jaxbandits.InputError, match=message):
            load_study("ok/mine.toml")


def test_users_text_stays_text_in_tables_and_figures(tmp_path):
    name = "=$\\frac$.csv"
    table = pd.DataFrame(
        {"policy": "conmnl", "revenue": [name], "round": 1, "regret": -1.0, "regret_se": 0.1}
    )
    table = table.assign(runs=1, user=0, seed=0)
    manifest = {"format": 2, "swept": ["revenue"], "study": name, "jobs": [], "seeds": 1}
    manifest["feedback"] = "assortment"
    jaxbandits.Results(summary=table, curves=table, runs=table, notes=(), manifest=manifest).save(tmp_path)
    results = jaxbandits.report(tmp_path)
    assert r"=\$\textbackslash{}frac\$.csv" in results.table("latex") and r"=\$\\frac\$" in results.table()
    assert pd.read_csv(tmp_path / "summary.csv").loc[0, ["revenue", "regret"]].tolist() == ["'" + name, -1.0]


def test_unconverged_fits_are_reported():
    settings = {"pool_size": POOL, "newton_steps": 1, "regularization": 0.001}
    changes = {"data": small_problem(), "policies": ["maxinp"], "seeds": 1, "horizon": 64}
    results = jaxbandits.run("duel-synthetic", settings=settings, **changes)
    assert results.summary["unconverged_fits"][0] > 0 and "did not converge" in results.notes[0]
    assert "unconverged" in results.table() and "unconverged_fits" in results.quantiles()
    assert "unconverged" in results.figure().axes[0].get_lines()[0].get_label()


@pytest.mark.parametrize(
    ("study", "policy", "settings", "horizon", "regret", "error"),
    [
        ("duel-synthetic", "conduel", "", 1000, 176, 4),
        ("assortment-synthetic", "conmnl", "--set revenue=uniform", 2000, 15.8, 0.4),
    ],
)
@pytest.mark.thorough
def test_regret_on_the_released_arrays(
    public_data, tmp_path, study, policy, settings, horizon, regret, error
):
    """In a process of its own, which compiles with the full optimiser as users do."""
    line = f"run {study} --policy {policy} --seeds 2 --horizon {horizon} {settings}"
    places = ["--data", public_data / "conduel-synthetic", "--out", tmp_path]
    command = [sys.executable, "-m", "jaxbandits", *line.split(), *places]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": ""}, check=True)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert abs(summary["regret"][0] - regret) < 3 * np.hypot(summary["regret_se"][0], error)
    assert summary["unconverged_fits"][0] == 0


def test_policies_in_different_worlds_are_not_compared():
    settings = {"pool_size": POOL, "uniform": {"preference_scale": 5}}
    changes = {"data": small_problem(), "policies": ["oracle", "uniform"], "seeds": 1, "horizon": 9}
    results = jaxbandits.run("duel-synthetic", settings=settings, **changes)
    assert results.summary["preference_scale"].tolist() == [1, 5] and results.differences().empty
    assert "preference_scale describes the world" in results.notes[0]


def test_data_by_name_is_played_or_said_to_be_left_out():
    changes = {"data": {"shop": small_problem()}, "policies": ["uniform"]}
    assert plan_named("duel-synthetic", **changes, settings={"pool_size": POOL}).jobs[0].users == USERS
    assert "'shop' is not played" in plan_named("duel-synthetic", **changes, problem="synthetic").notes[0]


def test_clicks_say_that_they_ignore_the_link():
    (note,) = plan_named("duel-synthetic", policies=["conduel", "linucb"], settings={"link": "linear"}).notes
    assert note.startswith("linucb plays clicks, which follow the sigmoid")


@pytest.mark.thorough
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names the kernels of an x86")
def test_keys_do_not_depend_on_the_blas_kernel(tmp_path):
    pd.DataFrame(
        np.random.default_rng(0).integers(70, size=(900, 3)), columns=["user", "item", "tag"]
    ).to_csv(tmp_path / "taggings.csv", index=False)
    code = f"""from jaxbandits.studies.planning import plan_named
settings = {{"precision": "float64"}}
for data in (None, {str(tmp_path / "taggings.csv")!r}):
    print(plan_named("duel-synthetic", data=data, policies=["uniform"], settings=settings).jobs[0].key)"""
    keys = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"OPENBLAS_CORETYPE": kernel})
        for kernel in ("Nehalem", "Haswell")
    }
    assert len(keys) == 1


def test_a_dry_run_counts_the_problems_memory(command):
    printed = command("run duel-synthetic --policy uniform --set arm_count=100000 --dry-run")[1]
    assert "15 MiB for the problem" in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("seeds = " + "9" * 5000, "too many digits"),
        ("a" + ".a" * 20_000 + " = 1", "line 1 has too many parts; the limit is 32"),
        ("#" * 2**23, "bytes; the limit is 4,194,304"),
    ],
    ids=["nested", "digits", "key", "size"],
)
def test_a_study_file_past_a_limit_is_refused(command, text, message):
    Path("study.toml").write_text(text)
    status, _, error = command("run study.toml")
    assert status == 2 and message in error and error.count("\n") == 1


@pytest.mark.thorough
def test_a_long_list_of_question_counts_is_a_real_study(tmp_path):
    text = 'policies = ["conduel"]\nhorizon = 100000\n[settings]\nschedule = "counts"\n'
    text += f"question_counts = {[1, 0] * 50_000}"
    (tmp_path / "study.toml").write_text(text)
    assert plan_named(tmp_path / "study.toml").jobs[0].questions.sum() == 50_000

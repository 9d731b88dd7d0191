"""The main table: each policy at its best, without the flattery of choosing on the reported runs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxbandits
from jaxbandits.studies.results.selection import select
from tests.studies.results.folders import by_user_and_seed, crossed_interval, noisy, sweep, write_folder


def crosswise(regrets):
    """Each user's mean at the point [points, users, seeds] that is best for users of the other parity."""
    means = np.mean(regrets, 2)
    return np.array([means[means[:, 1 - u % 2 :: 2].mean(1).argmin(), u] for u in range(means.shape[1])])


def equally_good(rng, points=30, users=12, seeds=2):
    return [50 + rng.normal(size=(users, seeds)) for _ in range(points)]


def grid(policy, regrets):
    return [(policy, {"exploration": n + 1}, values) for n, values in enumerate(regrets)]


@pytest.mark.parametrize("points", [30, 3])
@pytest.mark.thorough
def test_among_equal_settings_the_best_is_unbiased_and_its_interval_covers(points):
    rng, index = (
        np.random.default_rng(0),
        pd.MultiIndex.from_product([range(40), [0]], names=["user", "seed"]),
    )
    found = []
    for _ in range(1000):
        regrets = rng.normal(size=(40, points))  # the truth is 0
        found.append([*select(pd.DataFrame(regrets, index)).interval(), regrets.mean(0).min()])
    means, errors, margins, minima = np.transpose(found)
    assert abs(means.mean()) < 3 * scipy.stats.sem(means) and minima.mean() < -20 * scipy.stats.sem(minima)
    assert 0.935 < np.mean(np.abs(means) <= margins) < 0.97
    assert np.mean(errors**2) == pytest.approx(means.var(), rel=0.12)


def test_each_half_of_the_users_chooses_for_the_other_in_tables_and_figures(tmp_path):
    rng = np.random.default_rng(2)
    ours, theirs = equally_good(rng, 6), equally_good(rng, 6)
    results = write_folder(tmp_path, grid("ours", ours) + grid("theirs", theirs))
    row = results.best("theirs").iloc[0]
    assert row["regret"] == pytest.approx(crosswise(ours).mean()) and row["runs"] == 24
    assert row["regret"] > np.mean(ours, (1, 2)).min() + 0.05
    assert row["exploration"] == 1 + np.mean(ours, (1, 2)).argmin()
    assert row["difference"] == pytest.approx((crosswise(ours) - crosswise(theirs)).mean())

    panel = results.figure("best").axes[0]
    (line,) = (line for line in panel.get_lines() if line.get_label() == "ours")
    np.testing.assert_allclose(line.get_ydata(), row["regret"] * np.sqrt(np.arange(5) / 4))
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in panel.collections]
    assert pytest.approx(row["regret_high"]) in tops

    other = results.differences("ours").iloc[0]
    expected = ours[other["exploration"] - 1].mean() - row["regret"]
    assert other["difference"] == pytest.approx(expected)

    results.save(tmp_path / "saved")
    saved = jaxbandits.Results.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(saved.best("theirs"), results.best("theirs"))
    assert "flatters" in saved.figure("best").get_suptitle()


def test_a_figure_against_the_world_has_the_regrets_of_the_main_table(tmp_path):
    rng = np.random.default_rng(3)
    jobs = [(p, s | {"delay": d}, r) for d in (0, 5) for p, s, r in grid("a", equally_good(rng, 5))]
    results = write_folder(tmp_path, jobs, ["delay"])
    line = results.figure("worlds").axes[0].get_lines()[0]
    np.testing.assert_allclose(line.get_xydata(), results.best()[["delay", "regret"]].to_numpy(float))


def test_with_one_user_the_seeds_are_split_and_one_run_has_no_best(tmp_path):
    regrets = equally_good(np.random.default_rng(4), 5, users=1, seeds=9)
    best = write_folder(tmp_path / "seeds", grid("a", regrets)).best()
    assert best["regret"].item() == pytest.approx(crosswise(np.swapaxes(regrets, 1, 2)).mean())
    results = write_folder(tmp_path / "run", grid("a", [values[:, :1] for values in regrets]))
    assert results.best()["regret"].isna().all() and "needs a second run" in results.notes[-1]
    jaxbandits.report(tmp_path / "run")


def test_a_clear_winner_gives_the_plain_mean_and_a_paired_t_interval(tmp_path):
    results = sweep(tmp_path)
    best = results.best("maxinp")
    assert best[["policy", "questions", "exploration", "at_edge"]].values.tolist() == [
        row for n in (1, 10) for row in (["conduel", n, 2, ""], ["maxinp", n, 4, "exploration"])
    ]
    ours, theirs = (
        by_user_and_seed(results, which)
        for which in ("questions == 10 and exploration == 2", "policy == 'maxinp' and exploration == 4")
    )
    expected = [ours.mean(), *crossed_interval(ours - theirs)]
    np.testing.assert_allclose(best.loc[2, ["regret", "low", "high"]].tolist(), expected)
    assert best.loc[3, ["difference", "low", "high"]].tolist() == [0, 0, 0]
    assert results.notes == (
        "maxinp: the best exploration, 4, is the largest tried, at the edge of its grid.",
    )


def test_an_unconverged_point_is_never_chosen(tmp_path):
    rng = np.random.default_rng(5)
    jobs = [
        (policy, {"exploration": a}, noisy(rng, 100 - 5 * a), {"unconverged_fits": int(a >= first)})
        for policy, first in {"some": 3, "all": 1}.items()
        for a in (1, 2, 3)
    ]
    results = write_folder(tmp_path, jobs)
    some, every = results.best().to_dict("records")
    assert (some["exploration"], some["at_edge"], some["unconverged_fits"]) == (2, "", 0)
    assert np.isnan([every["regret"], every["exploration"]]).all() and every["unconverged_fits"] == 72
    assert results.notes[-1] == "all has no best setting: no point converged."
    assert set(results.differences().query("policy == 'some'")["baseline"]) == {"some exploration=2"}


def test_a_point_that_lacks_the_hard_users_does_not_win_by_that(tmp_path):
    whole = np.arange(8.0)[:, None] * [10, 10]
    partial = np.where(whole < 30, whole + 1, np.nan)
    (row,) = write_folder(tmp_path, grid("a", [partial, whole])).best().to_dict("records")
    assert (row["exploration"], row["regret"], row["missing_runs"]) == (2, 35, 10)


@pytest.mark.thorough
def test_a_folder_of_version_0_2_gives_the_main_table_without_playing(tmp_path, compilations):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures/sweep-2", tmp_path / "old")
    runs, summary = (pd.read_csv(folder / f"{name}.csv") for name in ("runs", "summary"))
    found, errors = jaxbandits.report(folder).summary, list(summary.filter(like="_se"))
    pd.testing.assert_frame_equal(found.drop(columns=errors), summary.drop(columns=errors), check_dtype=False)
    assert (found[errors] > summary[errors] - 1e-9).all(axis=None)  # those left out the seeds
    best = pd.read_csv(folder / "best.csv").set_index(["policy", "preference_scale"])
    assert len(best) == 4 and not compilations
    for key, rows in runs.groupby(["policy", "preference_scale"]):
        regrets = rows.sort_values(["exploration", "user"])["regret"].to_numpy().reshape(3, 6, 2)
        assert best.loc[key, "regret"] == pytest.approx(crosswise(regrets).mean())


def test_of_a_metric_to_maximize_the_highest_is_best_and_the_table_says_so(tmp_path):
    regrets = equally_good(np.random.default_rng(2), 6)
    lowest = write_folder(tmp_path / "low", grid("a", [-values for values in regrets]))
    highest = write_folder(tmp_path / "high", grid("a", regrets), maximized=["regret"])
    low, high = lowest.best().iloc[0], highest.best().iloc[0]
    assert high["exploration"] == low["exploration"] == 1 + np.mean(regrets, (1, 2)).argmax()
    mirrored = -low["regret"], low["regret_se"], -low["regret_low"]
    assert tuple(high[["regret", "regret_se", "regret_high"]]) == pytest.approx(mirrored)
    assert (low["chosen_by"], high["chosen_by"]) == ("lowest", "highest")
    assert "lowest is best" in lowest.table(kind="best") and "highest is best" in highest.table(kind="best")
    highest.save(tmp_path / "saved")
    assert jaxbandits.Results.load(tmp_path / "saved").best()["chosen_by"].item() == "highest"

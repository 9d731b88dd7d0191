"""Intervals count both users and seeds, and cover a known truth as often as they say."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxbandits
from jaxbandits.studies.execution.store import Store
from jaxbandits.studies.results.comparisons import MARGIN
from jaxbandits.studies.results.intervals import Scatter
from jaxbandits.studies.results.results import comparison_of
from jaxbandits.tuning.objective import mean_and_error
from tests.studies.results.folders import crossed_interval, write_folder


def crossed(rng, users, seeds, of_users, of_seeds, repeats=()):
    """Values [users, seeds, …] around 0. A run's own noise has the standard deviation 1."""
    shapes = (users, 1), (1, seeds), (users, seeds)
    noises = (rng.normal(size=(*shape, *repeats)) for shape in shapes)
    return sum(size * noise for size, noise in zip((of_users, of_seeds, 1), noises, strict=True))


@pytest.mark.parametrize(("users", "seeds"), [(50, 3), (50, 10), (8, 3), (8, 10), (20, 30)])
@pytest.mark.thorough("8-3")
def test_the_truth_is_covered_whether_users_seeds_or_both_differ(users, seeds):
    rng, sizes = np.random.default_rng(0), (0, 0.3, 1, 3)
    for of_users, of_seeds in itertools.product(sizes, sizes):
        values = crossed(rng, users, seeds, of_users, of_seeds, [4000])
        covered = np.mean(abs(values.mean((0, 1))) <= Scatter.of_grid(values.swapaxes(0, 1)).margin())
        assert covered >= (0.9 if seeds == 3 else 0.93)
        assert covered <= 0.985 or of_users == of_seeds == 0


@pytest.mark.thorough
def test_the_tables_cover_the_truth_where_the_users_of_a_seed_share_most_of_their_noise(tmp_path):
    rng = np.random.default_rng(1)
    jobs = [(str(n), {}, 100 + crossed(rng, 12, 10, 0.1, 2)) for n in range(60)]
    results = write_folder(tmp_path, [("truth", {}, np.full((12, 10), 100.0)), *jobs], rounds=1)
    for table in (results.best().iloc[1:], results.differences()):
        assert ((table["low"] <= 0) & (table["high"] >= 0)).sum() >= 54


@pytest.mark.parametrize(("users", "seeds"), [(7, 4), (3, 9)])
def test_each_round_of_a_curve_has_the_interval_of_its_own_runs(tmp_path, users, seeds):
    """Seeds differ in the first round, users in the second, and both in the third, far from zero."""
    rng = np.random.default_rng(2)
    curves = 1e7 + np.stack([crossed(rng, users, seeds, *sizes) for sizes in ((0, 9), (9, 0), (4, 4))], -1)
    write_folder(tmp_path, [("a", {}, curves[..., -1])], rounds=3)
    user, seed = np.nonzero(np.ones((users, seeds)))
    for part, rows in enumerate(np.array_split(rng.permutation(len(user)), 4)):
        runs = curves[user[rows], seed[rows]]
        columns = {"job": ["0"] * len(rows), "user": user[rows], "seed": seed[rows], "regret": runs[:, -1]}
        times = dict.fromkeys(["seconds", "compile_seconds"], np.ones(len(rows)))
        Store(tmp_path).write_part(str(part), columns | times, {"regret": runs})
    comparison = comparison_of(jaxbandits.Results.load(tmp_path))
    expected = [np.ptp(crossed_interval(curves[..., n] - 1e7)) / 2 for n in range(3)]
    np.testing.assert_allclose(comparison.curves[MARGIN], expected, rtol=1e-6)
    np.testing.assert_allclose(comparison.summary[MARGIN], expected[-1], rtol=1e-6)


def test_an_unfinished_study_has_one_interval_in_its_summary_its_curves_and_its_main_table(tmp_path):
    rng = np.random.default_rng(3)
    whole = 50 + crossed(rng, 20, 6, 1, 3)
    results = write_folder(tmp_path, [("a", {}, np.where(rng.random(whole.shape) < 0.1, np.nan, whole))])
    comparison, best = comparison_of(results), results.best().iloc[0]
    margins = comparison.summary[MARGIN].item(), comparison.curves[MARGIN].iloc[-1]
    assert margins == pytest.approx((best["regret_high"] - best["regret"],) * 2)
    assert margins[0] == pytest.approx(np.ptp(crossed_interval(whole)) / 2, rel=0.2)


def test_with_one_seed_the_interval_is_over_users_and_a_note_says_what_it_cannot_know(tmp_path):
    values = 50 + crossed(np.random.default_rng(4), 9, 1, 1, 1)
    results = write_folder(tmp_path, [("a", {}, values)])
    expected = scipy.stats.ttest_1samp(values[:, 0], 0).confidence_interval()
    np.testing.assert_allclose(results.best().loc[0, ["regret_low", "regret_high"]].tolist(), expected)
    assert "cannot know how much other pools" in results.notes[0]


def test_tables_that_were_saved_with_errors_over_users_alone_get_the_right_interval(tmp_path):
    values = 50 + crossed(np.random.default_rng(5), 9, 4, 0, 5)
    write_folder(tmp_path / "run", [("a", {}, values)]).save(tmp_path)
    for path in (tmp_path / "summary.csv", tmp_path / "curves.csv"):
        table = pd.read_csv(path)
        table.assign(regret_se=table["regret_se"] / 10).to_csv(path, index=False)
    comparison = comparison_of(jaxbandits.Results.load(tmp_path))
    margins = comparison.summary[MARGIN].item(), comparison.curves[MARGIN].iloc[-1]
    assert margins == pytest.approx((np.ptp(crossed_interval(values)) / 2,) * 2)


def test_the_errors_of_tuning_are_as_large_as_the_spread_of_its_means():
    values = crossed(np.random.default_rng(6), 30, 10, 1, 1, [2000])
    means, errors = mean_and_error(jnp.asarray(values.swapaxes(0, 1)))
    assert np.mean(errors**2) == pytest.approx(1 / 30 + 1 / 10 + 1 / 300, rel=0.05)
    assert np.mean(errors**2) == pytest.approx(float(means.var()), rel=0.1)

"""Tables, figures and `report`, mostly on made-up runs whose answers are known."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxbandits
from jaxbandits import InputError, Results
from jaxbandits.cli.studies import print_summary
from jaxbandits.io.typesetting import with_error
from jaxbandits.policies.registry import DUEL_POLICIES
from jaxbandits.studies.planning import plan_named
from jaxbandits.studies.results.styles import styles_of
from tests.helpers import small_problem
from tests.studies.results.folders import by_user_and_seed, crossed_interval, noisy, sweep, write_folder

REGRETS = noisy(np.random.default_rng(0), 100)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("sweep"))


def test_differences_are_paired_by_user_and_seed(results):
    table = results.differences("maxinp", level=0.9)
    row = table.query("questions == 10 and exploration == 2").iloc[0]
    ours, theirs = (
        by_user_and_seed(results, f"{q} and exploration == 2")
        for q in ("questions == 10", "policy == 'maxinp'")
    )
    np.testing.assert_allclose([row["low"], row["high"]], crossed_interval(ours - theirs, 0.9))
    assert (row["baseline"], row["pairs"]) == ("maxinp exploration=2", 24)
    assert (row["questions_asked"], row["baseline_questions_asked"]) == (40, 0)
    assert table.query("policy == 'maxinp'")["baseline"].tolist() == ["maxinp exploration=4"] * 2
    with pytest.raises(InputError, match="Did you mean 'maxinp'"):
        results.differences("maxin")


def test_quantiles(results):
    expected = np.quantile(
        results.runs.query("policy == 'maxinp' and exploration == 4")["regret"], [0.1, 0.5]
    )
    np.testing.assert_allclose(results.quantiles([0.1, 0.5]).iloc[-1][["q10", "q50"]].tolist(), expected)


def test_every_plus_or_minus_is_a_labelled_95_percent_interval(results, capsys):
    ours, theirs = (
        by_user_and_seed(results, f"questions == {n} and exploration == {a}") for n, a in ((1, 1), (1, 2))
    )

    def cell(values):
        return with_error(values.mean(), crossed_interval(values)[1] - values.mean())

    print_summary(results)
    assert " ± ".join(cell(ours)) in capsys.readouterr().out
    for kind, values in {"summary": ours, "differences": ours - theirs, "best": theirs}.items():
        markdown, latex = (results.table(style, kind=kind) for style in ("markdown", "latex"))
        assert " ± ".join(cell(values)) in markdown and "± 95% CI" in markdown
        assert r" \pm ".join(cell(values)) in latex and r"$\pm$ 95\% CI" in latex
    panel = results.figure().axes[0]
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in panel.collections]
    assert pytest.approx(crossed_interval(ours)[1]) in tops
    assert "95% CI" in panel.get_ylabel()


def test_a_mean_is_rounded_to_its_error():
    assert with_error(345.678, 12.3) == ["346", "12"] and with_error(0.62149, 0.0071) == ["0.6215", "0.0071"]
    assert with_error(-0.001, 2) == ["0.0", "2.0"] and with_error(123456.7, np.nan) == ["123457"]


def test_report_writes_every_table_and_figure(command, tmp_path):
    sweep(tmp_path / "made-up")
    status, printed, _ = command("report made-up --baseline maxinp")
    assert status == 0 and "maxinp exploration=2" in printed and "difference from maxinp ± 95% CI" in printed
    for name in ("regret", "best", "questions", "worlds", "sweep"):
        assert (tmp_path / f"made-up/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"made-up/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert [len(pd.read_csv(f"made-up/{name}.csv")) for name in ("best", "differences", "quantiles")] == [
        4,
        8,
        9,
    ]
    write_folder(tmp_path / "made-up", [("other", {}, REGRETS)])
    assert not [*tmp_path.glob("made-up/best.*"), *tmp_path.glob("made-up/worlds.*")]
    status, _, error = command("report ok")
    assert status == 2 and "'ok' is not a result folder" in error


def test_latex_keeps_its_columns_whatever_the_labels_hold(tmp_path):
    jobs = [(label, {"my_rate": n}, REGRETS + n) for label in ("a_b & 5% #1", "[x]{^~$\\") for n in (1, 2)]
    lines = write_folder(tmp_path, jobs).table("latex", kind="best").splitlines()
    assert lines[4].startswith(r"a\_b \& 5\% \#1 & 1 & $") and r"difference from a\_b \& 5\% \#1" in lines[2]
    for row in (lines[2], *lines[4:6]):
        bare = re.sub(
            r"\$(\\pm|[-\d. ]|)+\$|\\[&%$#_{}]|\\text[a-z]+\{\}|\{\[\}", "", row.removesuffix(r"\\")
        )
        assert not set(bare) & set("%$#_{}^~\\[") and bare.count("&") == 5
    assert lines[0] == r"\begin{tabular}{lrrrrr}" and lines[-1] == r"\end{tabular}"


def test_a_notebook_shows_results_tables_and_figures(results):
    assert results.table(kind="best") in results._repr_markdown_() and "edge" in results._repr_markdown_()
    assert results.table()._repr_markdown_() == results.table()
    assert results.figure("worlds")._repr_png_().startswith(b"\x89PNG")


def test_the_terminal_keeps_a_setting_named_questions_beside_the_number_asked(results, capsys):
    print_summary(results)
    row = next(line for line in capsys.readouterr().out.splitlines() if "conduel" in line).split()
    assert row[:3] == ["conduel", "1", "1"] and "4" in row[3:]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["None", "0.10"], [0.1 + 0.2, 1 / 3]),
        (["007", "1e3"], ["None", "0.10"]),
        (["True", "NA"], [1, "doubling"]),
        (["=1+1", "'-x"], [True, False]),
        (["nan", 'a,\n"b'], [[2.0], [1.0000001, 3.0]]),
    ],
)
def test_labels_and_settings_survive_saving(tmp_path, labels, values):
    jobs = [(label, {"kind": value}, REGRETS + n) for label in labels for n, value in enumerate(values)]
    before = write_folder(tmp_path / "run", [*jobs, ("1", {}, REGRETS)])
    before.save(tmp_path / "saved")
    after = Results.load(tmp_path / "saved")
    for name in ("summary", "curves", "runs"):
        stored, loaded = (getattr(side, name).astype(object).fillna(np.nan) for side in (before, after))
        pd.testing.assert_frame_equal(loaded, stored, check_exact=True)
    assert after.table(kind="best", baseline=labels[1]) == before.table(kind="best", baseline=labels[1])


def test_a_saved_table_that_was_edited_is_refused(results, tmp_path):
    write_folder(tmp_path / "run", [("a", {}, REGRETS)]).save(tmp_path)
    results.summary.to_csv(tmp_path / "summary.csv", sep=";")
    with pytest.raises(InputError, match=r"summary\.csv has no column 'policy'"):
        Results.load(tmp_path)
    results.summary.to_csv(tmp_path / "summary.csv")
    with pytest.raises(InputError, match="name different policies"):
        Results.load(tmp_path)


def test_diagnostics_and_questions_are_means_over_the_runs_that_have_them(tmp_path):
    counted = {"restarts": [1, 2, 6], "unconverged_fits": 1, "questions_asked": [0, 1, 2]}
    jobs = [("a", {"questions": 5}, REGRETS, counted), ("b", {"questions": 5}, REGRETS)]
    summary = write_folder(tmp_path, jobs).summary
    np.testing.assert_array_equal(
        summary[["restarts", "unconverged_fits", "questions_asked"]], [[3, 24, 1], [np.nan, 0, 20]]
    )


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["low", "seed", "runs", "round", "regret", "restarts", "place", "noise_se"])
def test_a_setting_named_like_another_column_keeps_its_values(tmp_path, name):
    jobs = [(policy, {name: n}, REGRETS + n, {"restarts": 0}) for policy in "ab" for n in (20240301.0, 7.5)]
    results = write_folder(tmp_path, jobs, [name])
    for table in (results.summary, results.runs, results.curves, results.best(), results.differences()):
        assert set(table.iloc[:, 1]) == {20240301, 7.5} and table.columns.is_unique
        assert table.columns[1] in (name, f"{name} (setting)")
    assert "| a | 20240301 | 2024" in results.table() and results.metrics == ["regret"]


def test_a_world_with_one_user_is_compared_over_its_seeds_beside_one_with_many(tmp_path):
    rng = np.random.default_rng(0)
    jobs = [(policy, {"problem": f"{n} users"}, noisy(rng, 9, n)) for n in (5, 1) for policy in "ab"]
    row = write_folder(tmp_path, jobs, ["problem"]).differences().iloc[1]
    expected = scipy.stats.ttest_rel(jobs[3][2][0], jobs[2][2][0]).confidence_interval()
    np.testing.assert_allclose([row["low"], row["high"]], expected)


def test_a_setting_that_is_true_or_false_has_no_edge(tmp_path):
    assert not write_folder(tmp_path, [("a", {"clips": x}, REGRETS - x) for x in (False, True)]).notes


def test_a_label_that_starts_with_an_underscore_is_in_the_legend(tmp_path):
    jobs = [(policy, {"exploration": a}, REGRETS + a) for policy in ("_mine", "b") for a in (1, 2)]
    legend = write_folder(tmp_path, jobs).figure("sweep").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["_mine", "b"]


@pytest.mark.thorough
def test_lists_of_their_own_beside_a_grid_are_reported(tmp_path):
    settings = {"pool_size": 9, "regularization": [1, 2], "Flat": {"exploration_schedule": [1, 1]}}
    settings["Falling"] = {"exploration_schedule": [2, 0.5]}
    policies = {"Flat": "conduel", "Falling": "conduel"}
    sizes = {"data": small_problem(), "seeds": 1, "horizon": 20}
    jaxbandits.run("duel-synthetic", policies=policies, settings=settings, out=tmp_path, **sizes)
    assert len(jaxbandits.report(tmp_path).differences()) == 3 and (tmp_path / "sweep.png").exists()


def test_a_policy_keeps_its_colour_and_all_styles_within_a_figure_differ():
    assert styles_of(["maxinp"])["maxinp"] == styles_of(["conduel", "maxinp"])["maxinp"]
    names = [*DUEL_POLICIES, *(f"mine:Policy{count}" for count in range(40))]
    for together in (["conduel", "voi"], names[-10:], names):
        styles = styles_of(together).values()
        assert len({(style["color"], style["linestyle"]) for style in styles}) == len(together)
        assert len({style["color"] for style in styles}) == min(len(together), 10)


def test_twelve_policies_differ_without_colour(tmp_path):
    jobs = [(policy, {}, REGRETS + n) for n, policy in enumerate(list(DUEL_POLICIES)[5:17])]
    lines = write_folder(tmp_path, jobs).figure("best").axes[0].get_legend().get_lines()
    assert len({(line.get_marker(), line.get_markerfacecolor() == "white") for line in lines}) == 12


def test_letters_that_the_font_lacks_give_one_note(command, tmp_path):
    with pytest.warns(UserWarning, match="lacks some letters") as caught:
        write_folder(tmp_path / "run", [("推荐系统", {}, REGRETS)]).save("letters")
    assert len(caught) == 1 and command("report letters")[2].count("lacks some letters") == 1


def test_grids_over_problems_and_settings_for_one_policy():
    settings = {"problem": ["synthetic", "mine"], "pool_size": 9, "maxinp": {"exploration": [1, 2]}}
    jobs = plan_named(
        "duel-synthetic", data={"mine": small_problem()}, policies=["conduel", "maxinp"], settings=settings
    ).jobs
    assert [(job.name, job.users, job.swept["exploration"]) for job in jobs] == [
        ("conduel", 200, 1.5),
        ("conduel", 5, 1.5),
        *(("maxinp", users, exploration) for users in (200, 5) for exploration in (1, 2)),
    ]

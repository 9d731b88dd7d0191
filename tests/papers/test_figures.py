"""`jaxbandits figures`, with made-up runs in place of simulation."""

import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.papers import figures, leaderboard, search
from jaxbandits.papers.request import FigureRequest
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.files import load_study
from tests.studies.results.folders import write_folder

BEST_EXPLORATION, DEFAULT_EXPLORATION = 3.0, 1.5
WITH_DEFAULTS = "conduel", "maxinp"


@pytest.fixture
def calls(monkeypatch):
    """What `run` is asked for. A policy's regret is least at BEST_EXPLORATION, and grows with its name."""
    made = []

    def run(name, *, policies, settings, users, seeds, out, **options):
        made.append({"study": name, "policies": policies, "users": users, **(settings or {}), **options})
        study, jobs, rng = load_study(name), [], np.random.default_rng(len(made))
        for policy in policies or study.policies:
            given = {**study.settings, **(settings or {}).get(policy, {})}
            grid = {key: values for key, values in given.items() if np.size(values) > 1}
            for values in itertools.product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                default = DEFAULT_EXPLORATION if policy in WITH_DEFAULTS else BEST_EXPLORATION
                exploration = (given | point).get("exploration", default)
                level = (10 + len(policy)) * (1 + np.log(exploration / BEST_EXPLORATION) ** 2)
                jobs.append((policy, point, level * rng.gamma(900, 1 / 900, (users, seeds))))
        return write_folder(out, jobs, [key for key, values in study.settings.items() if len(values) > 1])

    monkeypatch.setattr(jaxbandits, "run", run)
    return made


@pytest.mark.parametrize("name", ["duels", "assortments", "ablations"])
@pytest.mark.thorough("duels")
def test_a_figure_is_saved_beside_its_runs(name, command, calls, tmp_path):
    status, _, error = command(
        f"figures {name} --problem synthetic --users 4 --seeds 2 --horizon 100 --out drawn"
    )
    assert status == 0, error
    assert (tmp_path / f"drawn/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / f"drawn/{name}.png").read_bytes().startswith(b"\x89PNG")
    for call in calls:
        assert call["horizon"] == 100 and set(
            jaxbandits.Results.load(f"drawn/{call['study']}").summary["runs"]
        ) == {8}
    assert len(calls) == (3 if name == "ablations" else 1)


def test_each_panel_has_its_own_problem(calls, tmp_path):
    taggings = np.random.default_rng(0).integers(0, 40, (900, 3))
    text = pd.DataFrame(taggings, columns=["userID", "artistID", "tagID"]).to_csv(sep="\t", index=False)
    with zipfile.ZipFile(tmp_path / "hetrec2011-lastfm-2k.zip", "w") as archive:
        archive.writestr("user_taggedartists.dat", text)
    for data in (tmp_path, tmp_path / "hetrec2011-lastfm-2k.zip"):
        figure = figures.regrets_figure("duel", FigureRequest(tmp_path, ["lastfm", "synthetic"], data, 3, 2))
        assert [panel.get_title() for panel in figure.axes[:2]] == ["Last.FM", "Synthetic"]
        assert calls[-2]["data"].arms.shape == (40, 10) and calls[-1]["data"] is None


def test_the_second_row_has_each_policys_standard_deviation(calls, tmp_path):
    _, panel = figures.regrets_figure("duel", FigureRequest(tmp_path, ["synthetic"], None, 5, 3)).axes
    runs = pd.DataFrame(jaxbandits.Results.load(tmp_path / "duel-synthetic").runs)
    assert len(panel.patches) == 7
    for label, bar in zip(panel.get_yticklabels(), panel.patches, strict=True):
        regrets = runs["regret"][runs["policy"] == label.get_text()].to_numpy()
        assert bar.get_width() == pytest.approx(np.std(regrets, ddof=1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("duels --data ok", "needs user_taggedartists.dat of hetrec2011-lastfm-2k.zip"),
        ("assortments --problem movielens --data absent", "user_taggedmovies.dat.*'absent' does not hold it"),
        ("leaderboard", "needs arms.npy of conduel-synthetic.*--data is not given"),
        ("unified", "needs ratings.csv of ml-latest-small"),
        ("unified --users 3", "--users does not apply"),
        ("ablations --problem lastfm", "synthetic problem alone"),
        ("leaderboard --problem synthetic --users 49", "from 1 to 48, but is 49"),
        ("duel", "Did you mean 'duels'"),
        ("duels --problem lastfn", "Did you mean 'lastfm'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_played(line, message, command, calls):
    status, _, error = command(f"figures {line} --out drawn")
    assert status == 2 and pd.Series(error).str.contains(message).item() and not calls


def small_board(command, monkeypatch, *rivals):
    monkeypatch.setattr(leaderboard, "_LEFT_OUT", set(FAMILIES["duel"].policies) - set(rivals))
    monkeypatch.setattr(leaderboard, "_CHALLENGERS", 1)
    monkeypatch.setattr(search, "_FINAL_STEPS", (1, 2))
    monkeypatch.setattr(figures, "write_figure", lambda *arguments: None)
    assert command("figures leaderboard --board duel-synthetic --users 6 --seeds 5 --out drawn")[0] == 0
    return pd.read_csv("drawn/leaderboard.csv", index_col="policy")


def test_the_leaderboard_tunes_on_other_users_and_seeds_than_it_reports(command, calls, monkeypatch):
    table = small_board(command, monkeypatch, "conduel", "maxinp", "rconucb-diff", "uniform")
    assert table["role"].tolist() == ["ours", "finalist", "finalist", "rival", "rival"]
    assert table.loc[["conduel", "maxinp"], "exploration"].tolist() == pytest.approx(
        [BEST_EXPLORATION] * 2, 0.1
    )
    assert table.loc["conduel", "gap"] == pytest.approx(100 * (17 / 13 - 1), abs=5)
    assert table["runs"].tolist() == [30, 30, 30, 24, 24]
    tuning, reported = calls[:-5], calls[-5:]
    assert all(call["first_user"] >= 6 and call["first_seed"] < calls[-1]["first_seed"] for call in tuning)
    assert all(call["first_user"] == 0 for call in reported)


def test_a_rival_is_reported_at_its_defaults_if_the_search_ends_worse(command, calls, monkeypatch):
    for stage in ("heat", "final"):
        monkeypatch.setattr(search.SettingsSearch, stage, lambda *arguments: None)
    monkeypatch.setattr(search.SettingsSearch, "qualify", lambda self: list(self.best))
    monkeypatch.setitem(search._STARTS, "conduel", {"exploration": 30.0})
    row = small_board(command, monkeypatch, "conduel").loc["conduel"]
    assert row["regret"] == row["defaults_regret"] == pytest.approx(17 * (1 + np.log(2) ** 2), rel=0.03)
    assert row["exploration"] == DEFAULT_EXPLORATION


@pytest.mark.thorough
def test_a_rival_that_beats_every_finalist_joins_the_final(command, calls, monkeypatch):
    """maxinp has the least regret, but qualifies last."""
    monkeypatch.setattr(search.SettingsSearch, "qualify", lambda self: ["colstim", "uniform", "maxinp"])
    table = small_board(command, monkeypatch, "conduel", "colstim", "maxinp", "uniform")
    assert table["role"][["colstim", "maxinp"]].tolist() == ["finalist", "finalist"]
    assert table.index.is_unique and table.loc["maxinp", "runs"] == 30

"""Every `jaxbandits` command that the manual shows is run, page by page, at a small size."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.data.folders import read_problem_folder
from jaxbandits.logs.rank.reading import read_log
from jaxbandits.papers import leaderboard, search, unified
from jaxbandits.policies.registry import DUEL_POLICIES
from jaxbandits.studies.files import load_study
from tests.helpers import MANUAL, ROOT, examples_of, indented_blocks, shell_lines

SIZES = {"run": "--users 4 --seeds 2 --horizon 12", "trace": "--horizon 12"}
SIZES["tune"] = SIZES["run"] + " --steps 2"
PLACEHOLDERS = {
    "STUDY": "small.toml",
    "DIR": "done",
    "NAME": "duels",
    "FOLDER": "shop --policy greedy --set pool_size=3",
    "LOG": "duels.csv",
    "USER": "u0",
    "ITEM": "p11",
    "$SLURM_ARRAY_TASK_ID/8": "1/8",
}
# Figures have their own test below, and test_distributed.py starts processes that meet on this machine.
RUN_APART = re.compile(r"^figures |--coordinator")
FIGURE_SIZES = {
    "leaderboard": "--board duel-synthetic --users 4 --seeds 2 --horizon 12",
    "unified": "--seeds 1",
}


def commands_of(page):
    return [line.removeprefix("jaxbandits ") for line in shell_lines(page) if line.startswith("jaxbandits ")]


PAGES = [page for page in MANUAL if commands_of(page)]


def made_small(line):
    """Without what is optional, with two values of each grid, and with few runs and rounds."""
    words = shlex.split(re.sub(r"\[--\S+ \S+?\](\.\.\.)?(?= |$)", "", line))
    words = [PLACEHOLDERS.get(word, re.sub(r"^(\w+=[\d.]+,[\d.]+),.*", r"\1", word)) for word in words]
    sizes = SIZES.get(words[0], "")
    return " ".join([*words, sizes.replace("--users 4", "") if "duel-matrix" in words else sizes])


def write_files_that_the_pages_name(cases):
    rng, items = np.random.default_rng(0), [f"p{number}" for number in range(20)]
    features = pd.DataFrame({"item": items, "warm": rng.random(20), "formal": rng.random(20)})
    features.to_csv("items.csv", index=False)
    pd.DataFrame({"user": "ann", "winner": items[1:], "loser": items[:-1]}).to_csv("duels.csv", index=False)
    log = {"item": rng.choice(items, 300), "click": rng.integers(2, size=300), "propensity": 0.05}
    for name, context in {"log.csv": "device", "thompson.csv": "user_feature_0"}.items():
        pd.DataFrame(log | {context: rng.choice(["a", "b"], 300)}).to_csv(name, index=False)
    shutil.copy(cases / "clicks.csv", "clicks.csv")
    shutil.copytree(ROOT / "examples", "examples")

    Path("shop").mkdir()
    features.to_csv("shop/items.csv", index=False)
    features.rename(columns={"item": "user"}).to_csv("shop/users.csv", index=False)
    Path("small.toml").write_text('policies = ["uniform"]\n', "utf-8")

    tutorial = (ROOT / "docs/own-policy.md").read_text("utf-8")
    Path("paper.toml").write_text(re.findall(r"(?s)```toml\n(.*?)```", tutorial)[0], "utf-8")
    world = examples_of("docs/own-environment.md")[0].partition("results =")[0]
    Path("mine.py").write_text("\n".join([*examples_of("docs/own-policy.md"), world]), "utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_each_option_that_a_page_shows_exists(page, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    lines = commands_of(page)
    helps = {name: command(f"{name} --help")[1] for name in {line.split()[0] for line in lines}}
    options = [(line.split()[0], option) for line in lines for option in re.findall(r"--[\w-]+", line)]
    assert [(name, option) for name, option in options if f"{option} " not in helps[name]] == []


@pytest.mark.thorough
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_run(page, command, cases, request):
    write_files_that_the_pages_name(cases)
    request.addfinalizer(lambda: sys.modules.pop("mine", None))
    for line in commands_of(page):
        if line.startswith("report DIR"):
            jaxbandits.run("small.toml", users=4, horizon=12, out="done")
        if not RUN_APART.search(line):
            status, _, error = command(made_small(line))
            assert status == 0, (line, error)


@pytest.fixture
def few_points(monkeypatch):
    """Two policies of each study, three rivals, and two models on a small log in each unified panel."""
    run = jaxbandits.run

    def run_two(study, *, policies, **options):
        return run(study, policies=policies or list(load_study(study).policies)[:2], **options)

    monkeypatch.setattr(jaxbandits, "run", run_two)
    monkeypatch.setattr(leaderboard, "_LEFT_OUT", set(DUEL_POLICIES) - {"conduel", "linucb", "uniform"})
    monkeypatch.setattr(leaderboard, "_CHALLENGERS", 1)
    monkeypatch.setattr(search, "_FINAL_STEPS", (1, 2))
    table = unified._Ranker.table

    def small_table(ranker, experiment):
        x, settings = next(iter(experiment.points.items()))
        points = {x: settings | {"sample_users": 20}}
        return table(ranker, experiment._replace(points=points, models=experiment.models[:2]))

    monkeypatch.setattr(unified._Ranker, "table", small_table)


LINES = [line for page in PAGES for line in commands_of(page)]
FIGURES = {made_small(line).strip() for line in LINES if line.startswith("figures ")}


@pytest.mark.thorough
@pytest.mark.parametrize("line", sorted(FIGURES))
def test_a_figure_is_played_and_drawn(line, command, few_points, public_data):
    Path("DATA").symlink_to(public_data)
    Path("ml-latest-small").symlink_to(public_data / "ml-latest-small")
    name = line.split()[1]
    sizes = FIGURE_SIZES.get(name, f"--problem synthetic {SIZES['run']}")
    status, _, error = command(f"{line} {sizes} --out drawn")
    assert status == 0 and Path(f"drawn/{name}.png").read_bytes().startswith(b"\x89PNG"), error


def block_of(page, start):
    (block,) = (block for block in indented_blocks(page) if block.startswith(start))
    return block


@pytest.mark.thorough
def test_the_first_command_prints_the_tutorials_table(command):
    """But for the digits that depend on the processor's rounding."""
    printed = command(commands_of("docs/first-steps.md")[0])[1]
    for row in block_of("docs/first-steps.md", "policy ").splitlines()[1:]:
        policy, shown = row.split()[0], re.findall(r"[\d.]+", row)
        (found,) = re.findall(rf"(?m)^ *{policy} .*", printed)
        numbers = np.array(re.findall(r"[\d.]+", found)[: len(shown)], float)
        np.testing.assert_allclose(numbers, np.array(shown, float), rtol=0.02, atol=2)


def test_the_tables_that_the_pages_show_are_read_as_they_say(command):
    Path("votes.csv").write_text(block_of("docs/fitting.md", "winner,"))
    with pytest.warns(UserWarning, match="as often as 'count' says"):
        assert jaxbandits.fit_table("votes.csv").iloc[0].round(2).tolist() == [0.63, -0.13, -0.5]

    Path("wide.csv").write_text(block_of("docs/fitting.md", "choice,"))
    status, printed, _ = command("fit wide.csv --feature price")
    assert status == 0 and "price" in printed

    Path("shop").mkdir()
    rows = [row.split() for row in block_of("docs/own-data.md", "item,").splitlines()]
    for place, name in enumerate(["items", "users"]):
        Path(f"shop/{name}.csv").write_text("\n".join(row[place] for row in rows if row[place:]))
    problem = read_problem_folder(Path("shop"))
    assert problem.users[0] @ problem.arms[problem._arm_rows["hat"]] == pytest.approx(1.0 * 0.5 - 0.5 * 0.7)

    Path("clicks.csv").write_text(block_of("docs/ranking.md", "user,"))
    events = read_log(Path("clicks.csv"), None, {}, None).events
    assert events["item"].tolist() == ["hat", "scarf"] and np.diff(events["time"]) == [120]

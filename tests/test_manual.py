"""The manual names everything, its links lead somewhere, and its examples run."""

import re
import sys
from pathlib import Path

import pytest

import jaxbandits
from jaxbandits.core import settings as core_settings
from jaxbandits.core.settings import Point
from jaxbandits.logs.rank.api import MODEL_SUMMARIES, RANK_SETTINGS
from jaxbandits.numerics import sampling
from jaxbandits.policies.duel import conduel, maxpair, toughest
from jaxbandits.studies.families import FAMILIES, SETTINGS
from jaxbandits.studies.files import BUILTIN_STUDIES, load_study
from jaxbandits.studies.world_parts import catalogue_of, parts_of
from jaxbandits.worlds import choices, duels, rules
from tests.helpers import ROOT, examples_of, indented_blocks, small_problem

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "".join(PAGES.values())
OUTCOMES = {
    "README.md": "regrets.shape == (3, 8) and regrets[2].mean() > regrets[1].mean()",
    "docs/agent.md": "jaxbandits.Agent.load('agent.npz').estimate @ (pool[first] - pool[second]) > 0",
    "docs/library.md": "slope > 0",
    "docs/own-environment.md": "0 == oracle < learnt < at_random and vetoed.regret[50:].mean() < 0.1",
    "docs/embeddings.md": "results.summary['runs'].item() == 4",
    "docs/evaluation.md": "len(evaluation.summary) == 12",
    "docs/first-steps.md": "results.differences('uniform')['high'].item() < 0",
    "docs/fitting.md": "results.summary['runs'].item() == 20",
    "docs/matrices.md": "best == 'oak'",
    "docs/prompts.md": "needed['high'][1] < 200 and np.corrcoef(rewards, scores)[0, 1] > 0.9",
    "docs/ranked-answers.md": "agent.estimate @ (pool[shown[2]] - pool[shown[3]]) > 0",
    "docs/ranking.md": "len(ranking.summary) == 2",
    "docs/shop.md": "expected['regret_low'] < served < expected['regret_high'] and started < served / 4",
    "docs/studies.md": "results.summary['exploration'].tolist() == [0.5, 2, 3]",
    "docs/unified.md": "len(upper_bounds) == 500",
}


def test_list_and_the_manual_name_everything(command):
    policies = [name for family in FAMILIES.values() for name in family.policies]
    names = [*BUILTIN_STUDIES, *SETTINGS, *RANK_SETTINGS, *MODEL_SUMMARIES, *policies]
    status, printed, _ = command("list")
    assert status == 0 and [name for name in names if name not in printed or f"`{name}`" not in MANUAL] == []


def test_every_exported_name_is_in_the_reference():
    """`mkdocs build --strict` fails if a name that is listed there cannot be found."""
    listed = re.findall(r"^::: jaxbandits\.(\w+)$", PAGES[ROOT / "docs/api.md"], re.M)
    described = re.findall(r"^\| `(\w+)` \|", PAGES[ROOT / "docs/api.md"], re.M)
    assert sorted(listed) == sorted(described) == sorted(jaxbandits.__all__)


def test_links_lead_to_files_and_headings():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, "").lower(), re.M)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)], page.name


def test_study_files_load(tmp_path, request):
    (tmp_path / "mine.py").write_text(examples_of("docs/own-policy.md")[0], "utf-8")
    request.addfinalizer(lambda: sys.modules.pop("mine", None))
    for text in (examples := re.findall(r"```toml\n(.*?)```", MANUAL, re.S)):
        (tmp_path / "study.toml").write_text(text, "utf-8")
        assert "conduel" in map(str.lower, load_study(tmp_path / "study.toml").policies)
    assert examples


def test_every_python_block_is_run():
    # test_user_code.py runs all blocks of the first page, and test_gradients.py one of the second.
    elsewhere = {"docs/own-policy.md", "docs/tuning.md"}
    pages = {page.relative_to(ROOT).as_posix() for page, text in PAGES.items() if "```python" in text}
    assert pages == {*OUTCOMES, *elsewhere} and len(examples_of("docs/tuning.md")) == 1
    assert re.findall(r"^ *(?:import \w+|>>> .*)$", re.sub(r"(?s)```python\n.*?```", "", MANUAL), re.M) == []


@pytest.mark.parametrize("page", OUTCOMES)
@pytest.mark.thorough
def test_a_pages_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"Path": Path}
    exec("".join(examples_of(page)), scope)
    assert eval(OUTCOMES[page], scope)


def recipe(start, like):
    """What a block of CONTRIBUTING.md defines, given the imports of the modules that it is like."""
    (block,) = (block for block in indented_blocks("CONTRIBUTING.md") if start in block)
    scope = {name: value for module in like for name, value in vars(module).items()}
    exec(block, scope)
    return scope


@pytest.mark.thorough
def test_the_recipes_policy_learns_in_the_recipes_world():
    policy = recipe("class BestAndWidest", [conduel, toughest, sampling, maxpair])["widest"]()
    scope = recipe("class BiasedUsers", [core_settings, rules, choices, duels])
    problem = small_problem()
    parts = parts_of(problem, catalogue_of(problem, 0), Point({"pool_size": 9}), [])
    world = scope["biased_users"](parts, bias=0.1)
    jaxbandits.check_environment(world)
    regret = jaxbandits.simulate(policy, world, horizon=200).regret
    at_random = jaxbandits.simulate(jaxbandits.make_policy("uniform"), world, horizon=200).regret
    assert regret.sum() < at_random.sum()

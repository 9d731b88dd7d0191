"""The scripts and the notebook in examples/ run, and show what they say."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= globals().keys()


@pytest.mark.thorough
def test_the_notebook(tmp_path):
    import nbformat  # here, so that the other tests need no Jupyter
    from nbclient import NotebookClient

    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    claims = "assert slope > 0 and tuning.regret < tuning.start_regret and 'Ours & ' in table"
    notebook.cells.append(nbformat.v4.new_code_cell(claims))
    NotebookClient(notebook).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


@pytest.mark.thorough
def test_switching_tastes(example):
    results = example("switching_tastes")["results"]
    assert results.differences("At random")["high"].item() < 0 and Path("switching_tastes.png").exists()
    missed = results.curves.query("policy == 'ConDuel'").set_index("round")["simple_regret"]
    assert missed.loc[200:230].mean() > 1.5 * missed.loc[150:198].mean()


@pytest.mark.thorough
def test_rankings(example):
    learns, does_not, built_in = example("rankings")["results"].summary["regret"]
    assert max(learns, built_in) < does_not / 5


@pytest.mark.thorough
def test_best_and_worst(example):
    regret = example("best_and_worst")["results"].summary.set_index(["policy", "corruption"])["regret"]
    assert 3 * regret["ucb-pl", 0] < regret["ucb-pl", 40] < regret["uniform", 0] == regret["uniform", 40]


@pytest.mark.thorough
def test_agent(example):
    scope = example("agent")
    estimate, taste = scope["agent"].estimate, scope["taste"]
    assert scope["agent"].rounds == 300
    assert estimate @ taste > 0.95 * np.linalg.norm(estimate) * np.linalg.norm(taste)


@pytest.mark.thorough
def test_tiring(example):
    results = example("tiring")["results"]
    best = results.curves.query("policy == 'oracle'").set_index("round")["best_utility"]
    assert best.loc[200:].mean() < best.loc[:4].mean() - 0.3
    assert results.summary["regret"][0] == 0 and results.summary["questions_asked"][1] == 80


@pytest.mark.thorough
def test_routing(example):
    found = example("routing")
    losses = found["results"].summary.set_index("policy")["suboptimality"]
    assert losses["d-optimal"] < losses["random-prompt"] < found["loss_of_one_model"] / 2

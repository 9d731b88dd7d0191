"""What users stored must open in every later version. Add fixtures for a new format; never edit these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits.studies.planning import plan_named

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_folder_of_format_1_opens(tmp_path):
    folder = shutil.copytree(FIXTURES / "results-1", tmp_path / "old")
    before = (folder / "summary.csv").read_bytes()
    results = jaxbandits.report(folder)
    assert len(results.runs) == results.summary["runs"].sum() > 0 and len(results.differences()) == 2
    assert (folder / "summary.csv").read_bytes() == before and (folder / "sweep.png").exists()


def test_the_parts_of_format_2_give_the_tables_that_were_stored_with_them():
    results = jaxbandits.Results.load(FIXTURES / "results-2")
    for name in ("summary", "curves", "runs"):
        stored = pd.read_csv(FIXTURES / f"results-2/{name}.csv")
        found, errors = getattr(results, name), list(stored.filter(like="_se"))
        same = stored.drop(columns=errors)
        pd.testing.assert_frame_equal(found[same.columns], same, check_dtype=False)
        assert (found[errors] > stored[errors] - 1e-9).all(axis=None)  # those left out the seeds


def test_a_study_file_of_format_1_means_what_it_meant():
    jobs = plan_named(FIXTURES / "study-1.toml").jobs
    stored = jaxbandits.Results.load(FIXTURES / "results-2").manifest["jobs"]
    for job, then in zip(jobs, stored, strict=True):
        assert (job.name, job.users) == (then["policy"], then["users"])
        # The default has since gained further steps for a fit that has not converged.
        then = then["settings"] | ({"newton_steps": "auto"} if "newton_steps" in then["settings"] else {})
        assert then.items() <= (job.settings | {"horizon": len(job.questions)}).items()


def test_a_model_of_format_1_recommends_what_it_did():
    top = jaxbandits.Recommender.load(FIXTURES / "model-1.npz").top("u1", after="002", count=3)
    assert top["item"].tolist() == ["003", "005", "002"]
    assert top["score"].tolist() == pytest.approx([0.1533, -0.04387, -0.4357], abs=1e-4)


def test_a_model_of_format_2_leaves_out_what_was_seen():
    top = jaxbandits.Recommender.load(FIXTURES / "model-2.npz").top("u1", after="002", count=3, unseen=True)
    assert top["item"].tolist() == ["004", "000", "005"]
    assert top["score"].tolist() == pytest.approx([-0.9807, -1.0139, -1.0279], abs=1e-4)


@pytest.mark.thorough
def test_an_evaluation_of_format_1_is_replaced_and_never_answers_for_another_scaling(tmp_path, cases):
    folder = shutil.copytree(FIXTURES / "evaluation-1", tmp_path / "old")
    stored = pd.read_csv(folder / "summary.csv")["value"].tolist()
    for scaling in ("standard", "none"):
        settings = {"logger": "uniform", "scaling": scaling}
        log = cases / "flag-context.csv"
        jaxbandits.evaluate(log, context="mobile", policies="short", settings=settings, out=folder)
        values = pd.read_csv(folder / "summary.csv")["value"].tolist()
        # Without a constant, half of the rows are ties, which fall at random.
        assert (values[1:] == pytest.approx(stored[1:], abs=0.08)) == (scaling == "none")


@pytest.mark.parametrize("name", ["stopped-2", "stopped-3"])
def test_a_stopped_folder_of_an_earlier_version_opens_and_is_played_again_with_a_note(tmp_path, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "old")
    before = jaxbandits.Results.load(folder)
    assert len(before.runs) == 2 and "missing" in before.notes[0] and list(folder.glob("checkpoints/*"))
    after = jaxbandits.run(folder / "study.toml", out=folder)
    assert len(after.runs) == 4 and any("played again" in note for note in after.notes)
    assert jaxbandits.Results.load(folder / "earlier/1").runs.equals(before.runs)


def test_an_agent_of_format_1_goes_on():
    agent = jaxbandits.Agent.load(FIXTURES / "agent-1.npz")
    assert agent.rounds == 20 and agent.estimate.tolist() == pytest.approx([0.56832, 0.04202], abs=1e-5)
    agent.tell(0)  # its last choice was awaiting an answer
    assert agent.rounds == 21


def test_an_agent_of_format_2_keeps_its_scaling_its_answers_and_its_tickets():
    agent = jaxbandits.Agent.load(FIXTURES / "agent-2.npz")
    expected = json.loads((FIXTURES / "agent-2-estimates.json").read_text())
    assert (agent.rounds, agent.ticket, agent.diagnostics["open_tickets"]) == (30, 14, 3)
    assert agent.estimate.tolist() == pytest.approx(expected["saved"], rel=1e-4)
    for ticket in (13, 14, 12):
        agent.tell(0, ticket)
    assert agent.estimate.tolist() == pytest.approx(expected["answered"], rel=1e-2)
    agent.choose([[9000, 0], [-9000, 1]])  # the scale moves, so all answers are learnt again
    assert agent.rounds == 32 and agent.estimate.tolist() == pytest.approx(expected["rescaled"], rel=1e-2)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["voi", "conmnl"])
def test_an_agent_of_format_1_keeps_its_whole_history(name):
    """The answer that it awaits closes round 32, so the estimate after it is a fit to all the answers."""
    agent = jaxbandits.Agent.load(FIXTURES / f"agent-1-{name}.npz")
    agent.tell(0)
    expected = json.loads((FIXTURES / "agent-1-estimates.json").read_text())[name]
    assert agent.rounds == 32 and agent.estimate.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["sharing", "clicks", "tuned"])
@pytest.mark.thorough("clicks")
def test_an_agent_of_format_2_chooses_what_it_would_have_also_when_saved_again(name, tmp_path):
    """The pools grow, so its scale moves. The tuned policy was saved as one of the user's own."""
    policy = jaxbandits.make_policy("maxinp", exploration=0.7) if name == "tuned" else None
    agent, rng = jaxbandits.Agent.load(FIXTURES / f"agent-2-{name}.npz", policy), np.random.default_rng(1)
    for t, expected in enumerate(json.loads((FIXTURES / "agent-2-choices.json").read_text())[name]):
        assert agent.choose(rng.normal(size=(9, 2)) * [100, 1] * 1.5**t + [500, 0]).tolist() == expected
        agent.tell(0)
        if t == 5:
            agent.save(tmp_path / "agent")
            agent = jaxbandits.Agent.load(tmp_path / "agent", policy)


@pytest.mark.thorough
def test_a_checkpoint_of_format_4_goes_on_with_its_late_corrupted_and_declined_answers(tmp_path):
    """The effects' states must keep their order. The numbers are those of 0.3.0, had it not been stopped."""
    folder = shutil.copytree(FIXTURES / "stopped-4", tmp_path / "old")
    results = jaxbandits.run(folder / "study.toml", out=folder)
    assert any("went on from" in note for note in results.notes)
    assert results.runs["questions_asked"].tolist() == [50, 54]
    np.testing.assert_allclose(results.runs["regret"], [654.436997, 612.983004], rtol=1e-8)

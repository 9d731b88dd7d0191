"""duel-prompts as a study: who plays, and what is reported."""

import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Action, InputError, SimulationError
from jaxbandits.policies.learner import Stateless
from jaxbandits.policies.registry import DUEL_POLICIES
from jaxbandits.studies.planning import plan_named
from jaxbandits.studies.results.labels import _crossing
from tests.prompts.twins import small_prompts

SMALL = {"data": small_prompts(), "seeds": 1, "horizon": 6}


@jaxbandits.pytree
class AcrossGroups(Stateless):
    def select(self, key, state, context):
        return Action.showing([0, jnp.argmax(context.offer.groups)], "pair")


@pytest.mark.thorough
def test_only_a_policy_that_reads_groups_is_offered_several():
    own = jaxbandits.asking_policy(lambda key, duels: duels.variances)
    policies = {"apo": "apo", "maxinp": "maxinp", "linucb": "linucb", "own": own, "across": AcrossGroups}
    plan = plan_named("duel-prompts", policies=policies, metrics=["simple_regret"], **SMALL)
    assert [job.environment.setup.groups for job in plan.jobs] == [16, 1, 1, 16, 16]
    assert plan.jobs[0].levels == ["simple_regret", "suboptimality"]
    assert any(note.startswith("across has no suboptimality") for note in plan.notes)


def test_a_duel_across_groups_fails_its_run():
    with pytest.raises(SimulationError, match="in one group"):
        jaxbandits.run("duel-prompts", policies=[AcrossGroups], **SMALL)


@pytest.mark.thorough
def test_every_duel_policy_is_measured_in_batches_unless_it_learns_nothing():
    plan = plan_named("duel-prompts", policies=list(DUEL_POLICIES), settings={"batch": 4}, **SMALL)
    assert [job.name for job in plan.jobs if not job.levels] == ["uniform", "oracle"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("prompts")
    sizes = {"users": 32, "seeds": 3, "horizon": 200, "settings": {"prompt_count": 300}}
    jaxbandits.run("duel-prompts", policies=["random-prompt", "d-optimal"], out=out, **sizes)
    return out


@pytest.mark.thorough
def test_suboptimality_is_the_main_result(folder, command):
    status, printed, _ = command(f"report {folder}")
    results = jaxbandits.Results.load(folder)
    assert status == 0 and printed.index("suboptimality") < printed.index("regret")
    assert "labels to match random-prompt" in printed
    best = pd.read_csv(folder / "best.csv")
    np.testing.assert_allclose(best["suboptimality"], results.summary["suboptimality"])
    assert best["high"][1] < 0 < results.differences(metric="regret")["low"].item()
    assert results.figure().axes[0].get_ylabel().startswith("Suboptimality")
    pd.testing.assert_frame_equal(
        pd.read_csv(folder / "labels.csv"), results.labels_needed(), check_dtype=False
    )


def test_the_labels_are_where_the_curve_meets_the_baselines_end(folder):
    results = jaxbandits.Results.load(folder)
    curve = results.run_curves().loc["d-optimal"].mean()
    row = results.labels_needed().iloc[1]
    assert row["target"] == pytest.approx(results.summary["suboptimality"][0])
    before, at = np.interp([row["labels"] - 1, row["labels"]], curve.index, curve)
    assert before > row["target"] >= at and 20 < row["low"] < row["labels"] < row["high"] < 100
    assert results.labels_needed("d-optimal")["labels"][0] == math.inf
    with pytest.raises(InputError, match="regret adds up"):
        results.labels_needed(metric="regret")


@pytest.mark.parametrize(
    ("gaps", "batch", "expected"),
    [
        ([3, 1, -3], 1, 25),
        ([3, 1, -3], 10, 30),
        ([-1, 1, -3], 1, 10),
        ([3, 2, 1], 1, math.inf),
        ([2, 1, 0], 1, 40),
    ],
)
def test_a_crossing_is_rounded_up_to_a_batch(gaps, batch, expected):
    assert _crossing(np.array([10, 20, 40]), np.array(gaps, float), batch) == expected


@pytest.mark.thorough
def test_tune_lowers_the_suboptimality():
    sizes = {"users": 16, "seeds": 2, "horizon": 60, "settings": {"prompt_count": 200, "regularization": 300}}
    tuning = jaxbandits.tune("duel-prompts", "apo", ["regularization"], steps=12, **sizes)
    assert tuning.metric == "suboptimality" and tuning.regret < tuning.start_regret < 1
    assert tuning.parameters["regularization"] < 100

"""Stored runs are reused by their key, so keys and numbers may change only together with NUMBERS_SINCE.

After raising it, renew the record with `python -m tests.test_golden`.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxbandits.cli.runtime import shorten_tracing
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.planning import NUMBERS_SINCE, plan_named
from tests.helpers import POOL, play, small_problem

RECORD = Path(__file__).parent / "fixtures/golden.json"
WORLD = {"pool_size": POOL, "questions": 2, "period": 9}
STUDIES = {
    "duel": ("duel-synthetic", WORLD),
    "assortment": ("assortment-synthetic", WORLD | {"assortment_size": 3, "revenue": "random"}),
    "ranking": ("ranking-synthetic", WORLD | {"set_size": 3, "ranked": 2}),
    "reward": ("unified-synthetic", {"item_count": 7}),
    "matrix": ("duel-matrix", {}),
    "prompts": ("duel-prompts", {"prompt_count": 50, "dimension": 5, "groups_per_round": 3}),
}
CASES = {name: (feedback, name, {}) for feedback, family in FAMILIES.items() for name in family.policies}
CASES |= {
    "conduel-small-ridge": ("duel", "conduel", {"regularization": 0.01}),
    "conmnl-small-ridge": ("assortment", "conmnl", {"regularization": 0.01}),
    "combined-every-20": ("reward", "combined", {"refit_every": 20, "tolerance": 1e-9}),
}
# The quick tests play each policy once, and these they play beside a NumPy twin.
MEET_THEIR_TWINS = {"conduel", "conmnl", "voi", "rcdb", "rconucb-diff", "neural-ucb", "combined"}


def job_of(case, precision):
    feedback, name, own = CASES[case]
    study, settings = STUDIES[feedback]
    data = None if feedback in ("reward", "matrix", "prompts") else small_problem()
    table = {name: own} if own else {}
    asks = name in ("conduel", "conmnl") or data is None or feedback == "ranking"
    # Another policy beside it asks questions, so that the schedule applies to the study.
    policies = [name] if asks else [name, "conduel" if feedback == "duel" else "conmnl"]
    settings = settings if data is None else settings | {"scaling": "none"}
    changes = {"data": data, "policies": policies, "horizon": 70}
    return plan_named(study, **changes, settings=settings | table | {"precision": precision}).jobs[0]


def regrets_of(case, in_lanes=False):
    with jax.enable_x64(True):
        job = job_of(case, "float64")
        _, outcomes = play(job.policy, job.environment, job.questions, 3, [0, 1, 4], in_lanes=in_lanes)
    return outcomes.regrets["regret"].sum(1).tolist()


def measured(case):
    return {"key": job_of(case, "float32").key, "regrets": regrets_of(case)}


def recorded(case):
    record = json.loads(RECORD.read_text())
    assert record["numbers_since"] == NUMBERS_SINCE, "renew the record: python -m tests.test_golden"
    return record["cases"][case]


@pytest.mark.parametrize("case", CASES)
def test_keys_change_only_with_their_version(case):
    assert job_of(case, "float32").key == recorded(case)["key"]


@pytest.mark.parametrize("compiler", ["lanes", "xla"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough("conduel-xla", *(f"{case}-lanes" for case in CASES if case not in MEET_THEIR_TWINS))
def test_numbers_change_only_with_their_version(case, compiler):
    regrets = regrets_of(case, in_lanes=compiler == "lanes")
    # A population is made of float32 normal draws, whose last digits depend on the version of jax.
    tolerance = 1e-6 if CASES[case][0] == "reward" else 1e-9
    np.testing.assert_allclose(regrets, recorded(case)["regrets"], rtol=tolerance, atol=1e-12)


if __name__ == "__main__":
    shorten_tracing()
    old = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    kept = old["cases"] if old.get("numbers_since") == NUMBERS_SINCE else {}  # only new cases are added
    cases = {case: kept.get(case) or measured(case) for case in CASES}
    lines = ",\n".join(f"  {json.dumps(case)}: {json.dumps(found)}" for case, found in cases.items())
    RECORD.write_text(f'{{"numbers_since": "{NUMBERS_SINCE}", "cases": {{\n{lines}\n}}}}\n')

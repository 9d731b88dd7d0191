"""Every quantity that a study records can be reported, the right way up."""

import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Maximize, StoppingRule
from tests.helpers import POOL, small_problem


def boldness(moment):
    return moment.policy.estimator.exploration


def is_bold(moment):
    return boldness(moment) > 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    metrics = {"bold": Maximize(boldness), "difference": boldness, "soon": StoppingRule(is_bold)}
    metrics["late"] = Maximize(StoppingRule(is_bold))
    settings = {"pool_size": POOL, "exploration": [0.5, 2], "question_cost": 0.1, "questions": 2, "period": 5}
    sizes = {"data": small_problem(), "seeds": 2, "horizon": 20, "settings": settings, "out": folder}
    jaxbandits.run("duel-synthetic", policies=["conduel", "maxinp"], metrics=metrics, **sizes)
    return folder


@pytest.mark.parametrize(
    ("metric", "chosen_by", "exploration"),
    [
        ("bold", "highest", 2),
        ("difference", "lowest", 0.5),  # named like a column of the main table
        ("soon", "lowest", 2),
        ("soon_stopped", "highest", 2),
        ("late", "highest", 0.5),
        ("late_stopped", "lowest", 0.5),
    ],
)
@pytest.mark.thorough
def test_the_best_is_at_the_right_end(folder, metric, chosen_by, exploration):
    results = jaxbandits.Results.load(folder)
    best = results.best(metric=metric)
    assert best[["chosen_by", "exploration"]].values.tolist() == [[chosen_by, exploration]] * 2
    assert best.columns.is_unique and f"{chosen_by} is best" in results.table(kind="best", metric=metric)


@pytest.mark.thorough
def test_the_questions_asked_can_be_reported(folder, command):
    status, printed, error = command(f"report {folder} --metric questions_asked")
    assert status == 0 and "questions_asked ± 95% CI" in printed, error
    best = pd.read_csv(folder / "metrics/questions_asked/best.csv")
    assert best[["questions_asked", "difference"]].values.tolist() == [[8, 0], [0, -8]]

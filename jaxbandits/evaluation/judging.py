"""Plays each trial through the log, and turns what was measured into its four estimates."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from rich.progress import Progress

from jaxbandits.core.errors import SimulationError
from jaxbandits.evaluation import estimators
from jaxbandits.evaluation.jobs import Jobs
from jaxbandits.evaluation.logs import BanditLog
from jaxbandits.evaluation.passes import EXHAUSTED, Replay
from jaxbandits.evaluation.planning import EvaluationPlan, PolicyTrial
from jaxbandits.evaluation.playing import play_jobs
from jaxbandits.evaluation.reward_model import fit_reward_model
from jaxbandits.execution.progress import Arrays
from jaxbandits.studies.planning import Job

Estimates = dict[str, estimators.ValueEstimate]  # by estimator


def _require_valid(job: Job, log: BanditLog, invalid_rows: np.ndarray) -> None:
    if len(invalid_rows):
        raise SimulationError(
            f"{job.label} chose no item on offer at {log.place(invalid_rows[0])}, or its chances do not "
            "add up to 1. `pick_best` gives −1 if a score is NaN: try smaller numbers, or precision=float64."
        )


def judge_trials(
    log: BanditLog, plan: EvaluationPlan, bar: Progress, notes: list[str]
) -> dict[PolicyTrial, Estimates]:
    """Each trial's estimates. A replay whose rounds end before the log does is played again with more."""
    model = fit_reward_model(log)
    jobs = Jobs(log, model, plan.settings.precision == "float64", notes)

    def weighted(job: Job, chances: np.ndarray, advantages: np.ndarray) -> Estimates:
        _require_valid(job, log, np.flatnonzero(np.isnan(chances)))
        weights = estimators.importance_weights(chances, log.propensities)
        return {
            "ips": estimators.inverse_propensity(weights, log.rewards),
            "snips": estimators.self_normalized(weights, log.rewards),
            "dr": estimators.doubly_robust(weights, log.rewards, advantages, model.predictions),
        }

    def replayed(job: Job, rows: np.ndarray, is_valid: np.ndarray) -> Estimates:
        _require_valid(job, log, rows[is_valid == 0])
        if rows[-1] != EXHAUSTED:
            return {}
        return {"replay": estimators.replayed(rows[rows != EXHAUSTED], log.rewards, jobs.keep_chance)}

    def judge(job: Job, measures: Arrays, diagnostics: Mapping[str, float]) -> list[Estimates]:
        if isinstance(job.policy, Replay):
            found = [replayed(job, measures["row"], measures["is_valid"])]
        else:
            variants = zip(measures["chance"].T, measures["advantage"].T, strict=True)
            found = [weighted(job, *variant) for variant in variants]
        count = int(diagnostics.get("unconverged_fits", 0))
        return [
            {name: dataclasses.replace(x, unconverged_fits=count) for name, x in f.items()} for f in found
        ]

    results: dict[PolicyTrial, Estimates] = {trial: {} for trial in plan.trials}
    coming, rounds = jobs.progressive(plan.trials), jobs.replay_rounds
    while unfinished := [trial for trial, found in results.items() if "replay" not in found]:
        coming |= {jobs.replay(trial, rounds): [trial] for trial in unfinished}
        for job, found in play_jobs(list(coming), judge, bar).items():
            for trial, estimates in zip(coming[job], found, strict=True):
                results[trial] |= estimates
        coming, rounds = {}, min(8 * rounds, len(log) + 1)
    return results

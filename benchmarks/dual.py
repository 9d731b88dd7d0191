"""The dual solvers beside SciPy's conjugate gradient on the sparse primal, and a dense solve of Eq. 5.

All solve one problem: squared loss, ridges of 1, and Eq. 5's global intercept. Each iterative solver
gets the loosest tolerance at which its weights are within 1e-4 of the exact ones, and the same arrays.
"""

import bisect
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from benchmarks.measuring import REPEATS, Rows, isolated, peak_gigabytes, ratio_of, timed
from jaxbandits import fit_unified

ACCURACY, MOST_DENSE_ROWS = 1e-4, 15_000
ATTRIBUTES = (4, 14, 6, 2, 2, 5)  # the values of each one-hot attribute, as in the e-shop log
Log = tuple[np.ndarray, ...]
Method = Callable[[Log, float], tuple[np.ndarray, int]]  # (log, tolerance) -> the weights, and the steps


def make_log(rows: int) -> Log:
    """Items and users grow with the rows, to 8,000 and 2,000. Items differ in popularity."""
    rng = np.random.default_rng(0)
    item_count, user_count = min(rows // 10, 8000), min(rows // 50, 2000)
    appeal = rng.lognormal(0, 0.5, item_count)
    one_hot = [np.eye(size)[rng.integers(size, size=item_count)] for size in ATTRIBUTES]
    features = np.column_stack([*one_hot, appeal / appeal.max()]).astype(np.float32)
    items, previous = rng.choice(item_count, (2, rows), p=appeal / appeal.sum())
    rewards = np.where(
        rng.random(rows) < 0.1 + 0.4 * (features[items, 0] == features[previous, 0]), 1.0, -1.0
    )
    return items, rng.integers(user_count, size=rows), features[previous], features[items], rewards


def design(log: Log) -> scipy.sparse.csr_array:
    blocks = []
    for groups, vectors in ((log[0], log[2]), (log[1], log[3])):
        size, flat = vectors.shape[1], np.flatnonzero(vectors != 0)
        rows, columns = np.divmod(flat, size)
        starts = np.searchsorted(rows, np.arange(len(groups) + 1)).astype(np.int32)
        parts = (
            vectors.ravel()[flat].astype(float),
            (groups[rows] * size + columns).astype(np.int32),
            starts,
        )
        blocks.append(scipy.sparse.csr_array(parts, (len(groups), (groups.max() + 1) * size)))
    return scipy.sparse.hstack(blocks, "csr")


def conjugate_gradient(log: Log, tolerance: float) -> tuple[np.ndarray, int]:
    matrix, steps = design(log), []
    transposed = matrix.T

    def normal(weights: np.ndarray) -> np.ndarray:
        scores = matrix @ weights
        return transposed @ (scores - scores.mean()) + weights

    operator = scipy.sparse.linalg.LinearOperator((matrix.shape[1],) * 2, normal, dtype=float)
    target = transposed @ (log[4] - log[4].mean())
    weights, _ = scipy.sparse.linalg.cg(operator, target, rtol=tolerance, callback=lambda _: steps.append(1))
    return weights, len(steps)


def dense(log: Log) -> np.ndarray:
    items, users, x, z, rewards = log
    system = x @ x.T * (items[:, None] == items)
    system += z @ z.T * (users[:, None] == users)
    system[np.diag_indices(len(rewards))] += 1
    factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    free, pull = scipy.linalg.cho_solve(factor, np.array([rewards, np.ones_like(rewards)], np.float32).T).T
    return design(log).T @ (free - pull * free.sum() / pull.sum())


def ours(log: Log, tolerance: float, solver: str | None = None) -> tuple[np.ndarray, int]:
    fit = fit_unified(
        *log, item_ridge=1, user_ridge=1, intercept="global", tolerance=tolerance, solver=solver
    )
    return np.append(np.asarray(fit.theta), np.asarray(fit.beta)), int(fit.steps)


def loosest(solver: Method, log: Log, exact: np.ndarray) -> float:
    tolerances = 10 ** -np.arange(3.75, 7.5, 0.25)
    place = bisect.bisect(tolerances, False, key=lambda t: abs(solver(log, t)[0] - exact).max() <= ACCURACY)
    if place == len(tolerances):
        raise RuntimeError(f"{solver} never came within {ACCURACY} of the exact weights.")
    return tolerances[place]


def _compare(rows: int) -> Rows:
    log = make_log(rows)
    first, second = (timed(ours, log, 0.9)[0] for _ in range(2))
    first_call = {"compile_s": first - second, "peak_gb": peak_gigabytes()}
    exact = conjugate_gradient(log, 1e-10)[0]
    solvers: dict[str, Method] = {"jaxbandits": ours, "SciPy CG": conjugate_gradient}
    if rows <= MOST_DENSE_ROWS:
        solvers["jaxbandits, nesterov"] = partial(ours, solver="nesterov")
    tolerances = {name: loosest(solver, log, exact) for name, solver in solvers.items()}
    runs = [{name: timed(solvers[name], log, tolerances[name]) for name in solvers} for _ in range(REPEATS)]
    for name in solvers:
        times, (weights, steps) = [run[name][0] for run in runs], runs[0][name][1]
        row = {"rows": rows, "code": name, "seconds": np.median(times), "error": abs(weights - exact).max()}
        row |= {"steps": steps, "ns_a_step_and_row": 1e9 * np.median(times) / steps / rows}
        yield row | (
            ratio_of(times, (run["SciPy CG"][0] for run in runs)) | first_call if name == "jaxbandits" else {}
        )
    if rows <= MOST_DENSE_ROWS:
        seconds, weights = timed(dense, log)
        yield {"rows": rows, "code": "dense", "seconds": seconds, "error": abs(weights - exact).max()}


def dual() -> Rows:
    """On one core, the dual solver. The ratio is its time over SciPy's."""
    for rows in (1000, 15_000, 1_000_000):
        yield from isolated(_compare, rows, cores=1)

"""The time to an answer, with compilation; an agent's latency; and a long session's memory."""

import tempfile
from pathlib import Path

import numpy as np

import jaxbandits
from benchmarks.measuring import Rows, isolated, peak_gigabytes, timed
from benchmarks.numpy_batched import conduel_regrets
from benchmarks.numpy_conduel import conduel_regret
from jaxbandits.data.synthetic import synthetic_problem
from jaxbandits.policies.schedules import periodic

JOBS = (10, 100), (10, 1000), (100, 1000), (200, 5000), (2000, 5000)  # runs and rounds
_ONE_RUN_ROUNDS = 100_000  # beyond these, its time is scaled up from so many


def _ours(runs: int, horizon: int) -> Rows:
    sizes = {"users": min(runs, 200), "seeds": -(-runs // 200), "horizon": horizon}
    yield {"seconds": timed(lambda: jaxbandits.run("duel-synthetic", policies=["conduel"], **sizes))[0]}  # type: ignore[arg-type]


def _numpy(runs: int, horizon: int) -> Rows:
    problem, questions = synthetic_problem(runs), periodic(horizon)
    world = problem.arms, problem.key_terms[jaxbandits.barycentric_spanner(problem.key_terms)]
    played = min(runs, _ONE_RUN_ROUNDS // horizon)
    alone = sum(timed(conduel_regret, *world, problem.users[i], questions, i)[0] for i in range(played))
    batched = timed(conduel_regrets, *world, problem.users[:runs], questions, 0)[0]
    yield {"one_run_numpy_s": alone * runs / played, "batched_numpy_s": batched}


def answer(small: bool) -> Rows:
    """Seconds from the call of `run` to its tables, for ConDuel in a new process on one core."""
    for runs, horizon in JOBS[: 1 if small else None]:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                row["seconds"]
                for _ in range(2)
                for row in isolated(_ours, runs, horizon, cores=1, JAXBANDITS_CACHE=cache)
            )
        (peers,) = isolated(_numpy, runs, horizon, cores=1)
        yield {"rounds": runs * horizon, "runs": runs, "cold_s": cold, "warm_s": warm} | peers


def agent() -> Rows:
    """An agent's `choose` and `tell` at d = 10, on pools of 2 to 50, over 2,000 rounds."""
    rng = np.random.default_rng(0)

    def play(agent: jaxbandits.Agent, pool: np.ndarray) -> tuple[float, float]:
        choosing, shown = timed(agent.choose, pool)
        return choosing, timed(agent.tell, 0 if len(shown) else None)[0]

    for name in ("conduel", "voi", "linucb", "conmnl"):
        living = jaxbandits.Agent(name, dimension=10)
        pools = (rng.normal(size=(size, 10)) / 3 for size in rng.integers(2, 51, 2001))
        first, *later = (play(living, pool) for pool in pools)
        choose, tell = 1e3 * np.median(later, 0)
        yield {"policy": name, "first_s": sum(first), "choose_ms": choose, "tell_ms": tell}


def shapes() -> Rows:
    """Memory and mappings of one process as it runs 300 studies of different shapes."""
    small = {"dimension": 2, "arm_count": 400, "key_term_count": 2}
    for count in range(1, 301):
        settings = small | {"pool_size": count + 1}
        jaxbandits.run("duel-synthetic", policies=["uniform"], users=1, seeds=1, horizon=2, settings=settings)
        if count % 50 == 0:
            mappings = Path("/proc/self/maps").read_text().count("\n")
            yield {"shapes": count, "peak_gb": peak_gigabytes(), "mappings": mappings}

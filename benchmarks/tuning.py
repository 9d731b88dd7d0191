"""`tune` against a grid and against searches, and the time and memory of gradients."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits
from benchmarks.measuring import Rows, isolated, peak_gigabytes, public_data

GRID = {"exploration": np.geomspace(0.25, 8, 7), "regularization": np.geomspace(0.3, 80, 7)}
# Correlated features make the ridges differ. The start is the centre of the searches' box.
WORLD = {"correlation": 0.8, "exploration": 4, "regularization": 1}
USERS, RUNS, BOX = 208, 9984, 10
TRIALS = {"RandomSampler": 48, "TPESampler": 48, "CmaEsSampler": 192}
GENERATION = 12  # of CMA-ES
REHEARSAL = {"horizon": 10, "seeds": 2, "steps": 1}


def tune() -> Rows:
    """From α = 8 and λ = 0.3, against a 7 × 7 grid on the users and seeds that `tune` reports on."""
    lastfm = public_data("lastfm")
    for study, data, reported in (("duel-synthetic", None, 100), ("duel-lastfm", lastfm, 50)):
        start = {"exploration": 8, "regularization": 0.3}
        tuned = jaxbandits.tune(study, "conduel", list(start), data=data, settings=start)
        points = jaxbandits.run(study, data=data, policies=["conduel"], users=reported, settings=GRID).summary
        best = points.loc[points["regret"].idxmin()]
        row = {"study": study, "start": tuned.start_regret, "tuned": tuned.regret, **tuned.parameters}
        row |= {"grid": best["regret"]} | {f"grid_{key}": best[key] for key in GRID}
        yield row | {"rounds_over_the_grids": tuned.rounds_simulated / (points["runs"] @ points["horizon"])}


class Contest:
    """Each method plays 9,984 runs to tune ConDuel's two lists, and is judged on other users and seeds."""

    def __init__(self, knots: int, horizon: int, small: bool) -> None:
        self.start = {"exploration_schedule": [1.0] * knots, "feature_regularization": [1.0] * 10}
        self.horizon = REHEARSAL["horizon"] if small else horizon
        self.small = small
        self.judge = self.objective(USERS, 4)

    def objective(self, users: int, seeds: int, **world: int) -> jaxbandits.Objective:
        sizes: dict[str, Any] = {"users": users, "seeds": seeds, "horizon": self.horizon}
        return jaxbandits.Objective("duel-synthetic", "conduel", settings=WORLD | self.start | world, **sizes)

    def searched(self, sampler: str, first_seed: int) -> dict[str, Any]:
        import optuna  # late: only this comparison needs it, and for CMA-ES the package cmaes

        def factors(trial: Any) -> dict[str, Any]:
            return {
                key: [trial.suggest_float(f"{key}{i}", 1 / BOX, BOX, log=True) for i in range(len(ones))]
                for key, ones in self.start.items()
            }

        is_evolution = sampler == "CmaEsSampler"
        regret = self.objective(RUNS // TRIALS[sampler], 1, first_user=USERS, first_seed=first_seed)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        options = {"popsize": GENERATION} if is_evolution else {}
        study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=first_seed, **options))
        study.optimize(
            lambda trial: float(regret(factors(trial), is_evolution * (trial.number - 1) // GENERATION + 1)),
            GENERATION + 1 if self.small else TRIALS[sampler],
        )
        # CMA-ES has new seeds in each generation, and its result is the centre of its last trials.
        last = map(factors, study.trials[-GENERATION:] if is_evolution else [study.best_trial])
        return jax.tree.map(lambda *values: np.exp(np.log(values).mean()), *last)

    def descended(self, estimator: str, first_seed: int) -> dict[str, Any]:
        sizes: dict[str, Any] = {"users": USERS, "seeds": 4, "horizon": self.horizon, "estimator": estimator}
        sizes |= REHEARSAL if self.small else {}
        settings = WORLD | self.start | {"first_seed": first_seed}
        return jaxbandits.tune(
            "duel-synthetic", "conduel", list(self.start), settings=settings, **sizes
        ).parameters

    def rows(self, repeats: int, *methods: str) -> Rows:
        repeats = 1 if self.small else repeats
        yield {"method": "start", "regret": float(self.judge(self.start))}
        for name in methods:
            find = self.searched if name in TRIALS else self.descended
            regrets = [float(self.judge(find(name, 1000 * (repeat + 1)))) for repeat in range(repeats)]
            yield {"method": name, "regret": np.mean(regrets), "least": min(regrets), "most": max(regrets)}


def search(small: bool) -> Rows:
    """40 parameters over 200 rounds: `tune` and three searches with equal rounds, five times each."""
    yield from Contest(30, 200, small).rows(5, "smoothed", *TRIALS)


def estimators(small: bool) -> Rows:
    """16 parameters over 1,000 rounds: `tune` with each estimator, three times each."""
    yield from Contest(6, 1000, small).rows(3, "smoothed", "score")


@jaxbandits.pytree
class PriorMean:
    """Takes online Newton steps from N(mean, I/5), and duels the best arm against the best upper bound."""

    mean: jax.Array

    def init(self, key: jax.Array, setup: Any, capacity: int) -> tuple[jax.Array, jax.Array]:
        return self.mean, jnp.eye(setup.dimension) / 5

    def select(self, key: jax.Array, state: Any, context: jaxbandits.Context) -> jaxbandits.Action:
        (theta, covariance), pool = state, context.offer.features
        first = jaxbandits.pick_best(key, utilities := theta @ pool.T)
        differences = (pool - pool[first]).T
        widths = jnp.sqrt(jnp.maximum((covariance @ differences * differences).sum(0), 0))
        return jaxbandits.Action.showing([first, jaxbandits.pick_best(key, utilities + widths)], "pair")

    def update(self, state: Any, context: Any, action: Any, feedback: Any) -> tuple[jax.Array, jax.Array]:
        (theta, covariance), (first, second) = state, context.shown(action)
        chance, pull = jax.nn.sigmoid((first - second) @ theta), covariance @ (first - second)
        weight = chance * (1 - chance)
        gain = pull / (1 + weight * (first - second) @ pull)
        return theta + gain * ((feedback.chosen == 0) - chance), covariance - weight * jnp.outer(gain, pull)


def prior(small: bool) -> Rows:
    """A prior mean from zeros, over 100 rounds of Last.FM. The 50 most active users are held out."""
    sizes: dict[str, Any] = {"data": public_data("lastfm"), "horizon": 100, "seeds": 100}
    sizes |= REHEARSAL if small else {}
    for repeat in range(1 if small else 5):
        settings = {"first_seed": 1000 * repeat}
        tuned = jaxbandits.tune("duel-lastfm", PriorMean(jnp.zeros(10)), ["mean"], settings=settings, **sizes)
        yield {"zeros": tuned.start_regret, "tuned": tuned.regret, "share": tuned.regret / tuned.start_regret}


@jaxbandits.pytree
class StepSizes:
    """Duels at random, and learns by logistic SGD with step sizes that are spread over the horizon."""

    sizes: jax.Array

    def init(self, key: jax.Array, setup: Any, capacity: int) -> jax.Array:
        return jnp.zeros(setup.dimension)

    def select(self, key: jax.Array, theta: jax.Array, context: jaxbandits.Context) -> jaxbandits.Action:
        return jaxbandits.Action.showing(jax.random.randint(key, (2,), 0, context.setup.pool_size), "pair")

    def update(self, theta: jax.Array, context: Any, action: Any, feedback: Any) -> jax.Array:
        first, second = context.shown(action)
        surprise = (feedback.chosen == 0) - jax.nn.sigmoid((first - second) @ theta)
        return theta + self.sizes[context.step * len(self.sizes) // context.horizon] * surprise * (
            first - second
        )

    def inspect(self, theta: jax.Array, context: jaxbandits.Context) -> dict[str, jax.Array]:
        return {"estimate": theta}


def _reverse(name: str, numbers: int, horizon: int) -> Rows:
    world = jaxbandits.make_environment("assortment-synthetic" if name == "conmnl" else "duel-synthetic")

    @jax.jit
    @jax.grad
    def gradient(values: jax.Array) -> jax.Array:
        policy = (
            StepSizes(values) if name == "own" else jaxbandits.make_policy(name, regularization=values[0])
        )
        return jaxbandits.simulate(policy, world, horizon=horizon).metrics["estimation_error"].mean()

    seconds = []
    for _ in range(4):  # the first compiles
        began = time.process_time()
        length = float(np.linalg.norm(gradient(np.full(numbers, 0.1 if name == "own" else 10.0))))
        seconds.append(time.process_time() - began)
    row = {"policy": name, "numbers": numbers, "horizon": horizon, "length": length}
    yield row | {"seconds": min(seconds), "peak_gb": peak_gigabytes()}


def reverse(small: bool) -> Rows:
    """The gradient of one run's mean estimation error, through `simulate`."""
    cases = [("own", 10), ("own", 2000), ("conduel", 1), ("conmnl", 1)]
    for case in cases[: 1 if small else None]:
        yield from isolated(_reverse, *case, REHEARSAL["horizon"] if small else 50_000)


def _gradient(estimator: str) -> Rows:
    objective = jaxbandits.Objective("duel-synthetic", "conduel", estimator=estimator)
    slopes = jax.device_get(jax.grad(objective)(objective.parameters("exploration", "regularization")))
    yield {"estimator": estimator, **slopes, "peak_gb": peak_gigabytes()}


def gradient() -> Rows:
    """One gradient of ConDuel's regret at 5,000 rounds × 2,000 runs."""
    for estimator in ("smoothed", "score"):
        yield from isolated(_gradient, estimator)

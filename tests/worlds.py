"""Small problems whose sizes all differ, so that swapped axes cannot pass."""

import re
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import measuring
from jaxbandits import Problem
from jaxbandits._xla import quick_jit
from jaxbandits.core.settings import Point
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.step import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.execution.batches import Batch
from jaxbandits.execution.simulation import Simulation
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.planning import build_policy
from jaxbandits.studies.study import Study
from jaxbandits.studies.worlds import catalogue_of, parts_of

DIMENSION, POOL, KEY_TERMS, ARMS, USERS = 4, 9, 13, 41, 5


def small_problem(dimension=DIMENSION):
    rng = np.random.default_rng(7)
    arms, users, key_terms = (
        rng.normal(size=(n, dimension)) / dimension**0.5 for n in (ARMS, USERS, KEY_TERMS)
    )
    return Problem(arms=arms, users=users, key_terms=key_terms)


def users_of(problem=None, feedback="duel", prices=None, **settings):
    problem, point = problem or small_problem(), Point({"pool_size": POOL} | settings)
    parts = parts_of(problem, catalogue_of(problem, 0), point, [])
    return point.call(FAMILIES[feedback].environment, parts, *[prices] * (feedback == "assortment"))


def policy_named(name, **settings):
    feedback = next(kind for kind, family in FAMILIES.items() if name in family.policies)
    return build_policy(Study("", (), feedback=feedback), name, Point(settings))


def play(policy, environment, questions, seed, users, horizon=None):
    """The final states and the outcomes [users, rounds, …] of one seed."""
    timetable = Timetable(policy, questions)
    metrics = ("action", lambda moment: moment.action), ("feedback", lambda moment: moment.feedback)

    def one(user):
        run = Run(policy, environment, jnp.int32(seed), user, jnp.int32(horizon or len(questions)), metrics)
        last, saved = rollout(run, timetable)
        return last.run_state.state, saved.rounds

    states, measures = jax.device_get(quick_jit(jax.vmap(one))(jnp.asarray(users, jnp.int32)))
    return states, SimpleNamespace(
        action=measures.pop("action"), feedback=measures.pop("feedback"), regrets=measures
    )


def simulate(job, shape=None):
    """The final regrets [seeds, users] of a job, and the curves [seeds, users, points]."""
    batch = Batch([job])
    kept = measuring.play(Simulation(batch, shape or batch.shape))
    return kept.finals, kept.curves


def examples_of(page):
    """The Python blocks of a page of the manual."""
    return re.findall(r"```python\n(.*?)```", (Path(__file__).parent.parent / page).read_text("utf-8"), re.S)

"""Small problems whose sizes all differ, so that swapped axes cannot pass."""

import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import measuring
from jaxbandits import Problem, lanes
from jaxbandits._xla import quick_jit
from jaxbandits.core.settings import Point
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.run import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.runtime.in_lanes import lanes_program_for, lanes_target
from jaxbandits.studies.execution.batches import Batch
from jaxbandits.studies.execution.simulation import Simulation
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.study import Study
from jaxbandits.studies.world_parts import catalogue_of, parts_of

DIMENSION, POOL, KEY_TERMS, ARMS, USERS = 4, 9, 13, 41, 5
ROOT = Path(__file__).parent.parent
MANUAL = ["README.md", "CONTRIBUTING.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
COMMAND = re.compile(r"(?:[A-Z_]+=\S+ )*(?:jaxbandits|python3?|pip|sbatch|source|export|[\w.]+/\S+)\s")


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
    return Study("", (), feedback=feedback).policy(name).build(Point(settings))


def has_lanes():
    """Whether this machine is one on which they play."""
    try:
        return bool(lanes_target(jax.devices()[0]))
    except lanes.Declined:
        return False


def _in_lanes(function, users, seed):
    """With a user in each lane, however few they are. If lanes decline, the test fails."""
    target = lanes_target(jax.devices()[0])
    layout, one = lanes.Layout((len(users),), (True,), target.width), jax.ShapeDtypeStruct((), np.int32)
    program = lanes_program_for(function, (one, one), [True, False], target, known_as=None)
    return jax.device_get(program(layout, layout.pack(users, (True,)), layout.pack(seed, (False,))))


def play(policy, environment, questions, seed, users, horizon=None, in_lanes=True):
    """The final states and the outcomes [users, rounds, …] of one seed, from lanes or else from XLA."""
    timetable = Timetable(policy, questions)
    metrics = ("action", lambda moment: moment.action), ("feedback", lambda moment: moment.feedback)

    def one(user, seed):
        run = Run(policy, environment, seed, user, jnp.int32(horizon or len(questions)), metrics)
        last, saved = rollout(run, timetable)
        return last.run_state.state, saved.rounds

    users, seed = np.asarray(users, np.int32), np.int32(seed)
    if in_lanes and has_lanes():
        states, measures = _in_lanes(one, users, seed)
    else:
        states, measures = jax.device_get(quick_jit(jax.vmap(one, (0, None)))(users, seed))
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
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def indented_blocks(page):
    """The blocks of a page that have no fence: commands, tables and formulas."""
    text = re.sub(r"(?s)```.*?```", "", (ROOT / page).read_text("utf-8"))
    return [textwrap.dedent(block[0]) for block in re.finditer(r"(?m)^( {4,})\S.*\n(?:\n*\1.*\n)*", text)]


def shell_lines(page):
    """A page's commands, each on one line and without its comment."""
    fenced = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / page).read_text("utf-8"))
    indented = [block for block in indented_blocks(page) if COMMAND.match(block)]
    joined = re.sub(r"\\\n|\n +(?=\[--)", " ", "".join(fenced + indented))
    return [" ".join(line.partition("#")[0].split()) for line in joined.splitlines()]

"""Policies and parts from outside the package, and the conformance check."""

import dataclasses
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Action, InputError, SimulationError, check_policy, pytree, static
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.planning import plan_named
from jaxbandits.studies.running import prepare
from tests.helpers import POOL, examples_of, small_problem
from tests.studies.user_things import Embedded

SMALL = {"data": small_problem(), "seeds": 1, "horizon": 20, "settings": {"pool_size": POOL}}


@pytest.fixture
def mine(command):
    """The manual's example, as mine.py in the current folder."""
    Path("mine.py").write_text("\n".join(examples_of("docs/own-policy.md")), encoding="utf-8")
    yield command
    sys.modules.pop("mine", None)


def test_the_manuals_policy_is_short_passes_the_check_and_learns_in_a_grid(mine):
    assert len(examples_of("docs/own-policy.md")[0].strip().replace("\n\n", "\n").splitlines()) <= 30
    assert mine("check mine:NoisyLeader")[:2] == (0, "mine:NoisyLeader passes.\n")
    line = f"run duel-synthetic --data ok --policy mine:NoisyLeader --horizon 300 --set pool_size={POOL}"
    assert mine(f"{line} --set learning_rate=0,2")[0] == 0
    idle, learning = pd.read_csv("results/duel-synthetic/summary.csv")["regret"]
    assert learning < idle / 2


@pytest.mark.thorough
def test_a_study_file_finds_its_module_and_an_edit_changes_the_key(mine):
    Path("elsewhere").mkdir()
    source = Path("mine.py").rename("elsewhere/mine.py")
    Path("elsewhere/study.toml").write_text('policies = ["mine:NoisyLeader"]\n[settings]\nlearning_rate = 3')

    def planned():
        sys.modules.pop("mine", None)
        return plan_named("elsewhere/study.toml").jobs[0]

    first = planned()
    assert first.policy.learning_rate == 3 and first.key == planned().key
    source.write_text(source.read_text().replace("step + 10", "step + 100"))
    assert first.key != planned().key


@pytest.mark.thorough
def test_own_parts_replace_those_of_a_built_in_policy(mine):
    def leaders(key, belief, context, offset=0.5):
        return Action.showing(jax.lax.top_k(context.offer.features @ (belief.theta + offset), 2)[1], "pair")

    settings = {"arm_rule": leaders, "offset": 1e6, "key_term_selector": "mine:widest_two", "period": 4}
    table = jaxbandits.trace(
        "duel-synthetic", "conduel", data="ok", horizon=4, settings=settings | {"pool_size": 41}
    )
    plays, questions = (table[table["kind"] == kind] for kind in ("play", "question"))
    problem = (
        plan_named("duel-synthetic", data="ok", settings={"pool_size": 41}).jobs[0].environment.catalogue
    )
    assert set(plays["shown_1"]) == {int(problem.arms.sum(1).argmax())}
    longest = jnp.argsort(-jnp.linalg.norm(problem.key_terms, axis=1))[:3].tolist()
    assert len(questions) == 10 and questions["shown_1"].iloc[0] in longest


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere:Mine", "Cannot import 'nowhere'"), ("mine:NoisyLeeder", "Did you mean 'NoisyLeader'")],
)
def test_a_wrong_name_is_explained(mine, name, message):
    status, _, error = mine(f"run duel-synthetic --policy {name}")
    assert status == 2 and message in error


@pytree
class Sound:
    rate: float = 0.1

    def init(self, key, setup, capacity):
        return {"theta": jnp.zeros(setup.dimension)}

    def select(self, key, state, context):
        return Action.showing([0, 1], "pair")

    def update(self, state, context, action, feedback):
        return {"theta": state["theta"] + self.rate * context.shown(action)[0]}


def altered(**members):
    return pytree(type("Altered", (Sound,), members))


def updating(function):
    return altered(update=lambda self, state, context, action, feedback: function(state["theta"], context))


def selecting(function):
    return altered(select=lambda self, key, state, context: function(state["theta"]))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (selecting(lambda theta: jnp.array([0, 1])), "must return an Action"),
        (selecting(lambda theta: Action.showing([0, 1, 2], "pair")), r"int32\[3\].*shape \[2\]"),
        (selecting(lambda theta: Action.showing([0.0, 1.0], "pair")), "array of integers"),
        (selecting(lambda theta: Action.showing([0, 1], "assortment")), "these users take: click, pair"),
        (
            selecting(lambda theta: Action.showing([0, 99], "pair")),
            r"\[0, 99\], which are not all in the pool",
        ),
        (
            selecting(lambda theta: 0 if theta[0] > 0 else 1),
            r"test_user_code, line \d+\) needs the value.*jnp.where",
        ),
        (selecting(lambda theta: theta @ jnp.ones(2)), "`select` .* raised TypeError"),
        (updating(lambda theta, context: theta), "changed the state's structure"),
        (updating(lambda theta, context: {"theta": theta[:2]}), r"from float32\[6\] to float32\[2\]"),
        (
            updating(lambda theta, context: {"theta": theta / theta}),
            r"\['theta'\] is not finite after round 1",
        ),
        (altered(__annotations__={"width": float}, width=static(default=0.5)), "width is static"),
        (lambda: altered()(), "compiled anew"),
        (
            dataclasses.make_dataclass(
                "Plain", [], namespace=dict.fromkeys(["init", "select", "update"], print)
            ),
            "@jaxbandits.pytree",
        ),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value) if isinstance(value, str) else "",
)
def test_the_check_names_the_fault(policy, message):
    with pytest.raises(InputError, match=message):
        check_policy(policy)


@pytest.mark.parametrize(
    ("feedback", "name"),
    [(feedback, name) for feedback, family in FAMILIES.items() for name in family.policies],
)
@pytest.mark.thorough
def test_every_built_in_policy_conforms(feedback, name):
    assert check_policy(name, feedback=feedback) is None


SHIFT, TABLE = 0, np.zeros(3000, int)


@pytest.mark.thorough
def test_an_edit_within_one_process_changes_the_numbers_and_their_key(tmp_path, monkeypatch):
    policy = selecting(lambda theta: Action.showing([0, SHIFT + TABLE[7]], "pair"))

    def regret(out):
        return jaxbandits.run("duel-synthetic", policies=[policy], out=out, **SMALL).summary["regret"].item()

    regrets = [regret(tmp_path)]
    for name, value in {"SHIFT": 1, "TABLE": np.arange(3000) % 5}.items():
        monkeypatch.setitem(globals(), name, value)
        regrets.append(regret(tmp_path))
    assert len(set(regrets)) == 3 == len(list(tmp_path.glob("parts/*"))) and regret(None) == regrets[-1]


def test_a_large_array_that_the_code_reads_is_part_of_the_key(monkeypatch):
    policy, keys = (
        selecting(lambda theta: Action.showing(jnp.asarray(TABLE)[theta[:2].astype(int)], "pair")),
        set(),
    )
    for place in (1500, 1501):
        monkeypatch.setitem(globals(), "TABLE", np.arange(3000) // place)
        keys.add(plan_named("duel-synthetic", policies=[policy]).jobs[0].key)
    assert len(keys) == 2


@pytest.mark.thorough
def test_an_invalid_set_stops_the_study_by_name():
    policy = selecting(lambda theta: Action.showing([0, 0, 0, 1], "assortment"))
    with pytest.raises(SimulationError, match=r"Altered, user 0, seed 0: an action in round 1 was invalid"):
        jaxbandits.run("assortment-synthetic", policies=[policy], **SMALL)


@pytest.mark.thorough
def test_own_code_keeps_its_own_defaults_and_types():
    def rule(key, belief, context, exploration=0.05):
        return Action.showing([0, 1], "pair")

    (job,) = plan_named("duel-synthetic", policies=["conduel"], settings={"arm_rule": rule}).jobs
    assert job.policy.arm_rule.keywords == {"exploration": 0.05} and job.policy.estimator.exploration == 1.5
    policy = altered(__annotations__={"bonus": float}, bonus=0.5)
    jobs = plan_named("duel-synthetic", policies=[policy], settings={"bonus": ["1", 2]}).jobs
    assert [job.policy.bonus for job in jobs] == [1, 2]


def test_a_policys_table_is_counted_once_in_the_memory_plan(tmp_path):
    def planned(columns):
        policy = Embedded(table=np.ones((41, columns), np.float32))
        return (
            prepare("duel-synthetic", tmp_path, (1, 1), policies=[policy], **SMALL)
            .estimate()[0]["MiB"]
            .item()
        )

    assert planned(1 + 2**16) - planned(1) == pytest.approx(41 * 4 * 2**16 / 2**20)

"""An environment stands alone, without a study's name."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import InputError, make_environment
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.planning import plan_named
from tests.studies.user_things import HORIZON, Leader, problem, regrets, shop

SMALL = {"arm_count": 30, "key_term_count": 6, "dimension": 5, "pool_size": 7, "users": 2}
WORLDS = {
    "duel": ("duel-synthetic", SMALL),
    "assortment": ("assortment-synthetic", SMALL),
    "ranking": ("ranking-synthetic", SMALL),
    "reward": ("unified-synthetic", {"item_count": 7}),
    "matrix": ("duel-matrix", {}),
    "prompts": ("duel-prompts", {"prompt_count": 50, "dimension": 5}),
}
SHOP = shop()


@pytest.mark.filterwarnings("ignore:The Condorcet winner")
@pytest.mark.parametrize("feedback", FAMILIES)
@pytest.mark.thorough
def test_a_world_alone_plays_the_policies_that_the_manual_lists_for_its_feedback(feedback):
    study, settings = WORLDS[feedback]
    plan = plan_named(None, environment=make_environment(study, **settings), horizon=5)
    names = [job.name for job in plan.jobs]
    assert plan.study.feedback == feedback and len(names) == 3
    manual = (Path(__file__).parents[2] / "docs/studies.md").read_text("utf-8")
    assert f"| {', '.join(f'`{name}`' for name in names)} |" in manual


@jaxbandits.pytree
class Vetoes(jaxbandits.FeedbackModel):
    kind, slots = "veto", 3

    def draw(self, key, utilities, mask):
        return jaxbandits.Feedback(jax.random.categorical(key, -utilities))


@jaxbandits.pytree
class KnownVetoes(Vetoes):
    def log_likelihood(self, utilities, mask, feedback):
        return jax.nn.log_softmax(-utilities)[feedback.chosen]


def world_of(feedback):
    return jaxbandits.utility_environment(
        lambda user, round, features: features[:, 0],
        lambda key, round: jax.random.normal(key, (7, 2)),
        feedback=feedback,
    )


def shop_of(kind, slots):
    def respond(self, key, theta, context, action):
        return jaxbandits.Feedback(jnp.int32(0))

    setup = jaxbandits.make_setup(problem().arms, kind=kind, set_size=slots, pool_size=7, has_ids=False)
    return dataclasses.replace(shop(respond=respond), setup=setup)


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        (lambda: world_of(KnownVetoes()), ["ucb-pl", "ts-pl", "uniform"]),
        (lambda: world_of(Vetoes()), ["uniform", "oracle"]),
        (lambda: shop_of("veto", 3), ["uniform"]),
        (lambda: shop_of("click", 1), ["logucb", "linucb", "uniform"]),
    ],
    ids=["likelihood", "no-likelihood", "unmodelled", "clicks"],
)
@pytest.mark.thorough("no-likelihood", "unmodelled")
def test_only_policies_that_can_play_a_users_feedback_are_taken(world, expected):
    assert [job.name for job in plan_named(None, environment=world, horizon=5).jobs] == expected


def test_a_trace_of_rankings_has_the_arms_in_the_users_order():
    """Under so large a scale the noise changes no order."""
    data, settings = problem(), {"pool_size": 7, "ranked": 3, "preference_scale": 10_000}
    table = jaxbandits.trace("ranking-synthetic", "uniform", data=data, horizon=9, settings=settings)
    shown = table.filter(like="shown_").to_numpy(int)
    best_first = np.take_along_axis(shown, np.argsort(-data.arms[shown] @ data.users[0]), 1)
    assert table[["place_1", "place_2", "place_3"]].to_numpy(int).tolist() == best_first[:, :3].tolist()
    assert "place_4" not in table and (table["chosen"] == table["place_1"]).all()


@pytest.mark.thorough
def test_run_trace_objective_and_tune_play_what_they_play_under_a_studys_name():
    (expected,) = regrets([Leader], SHOP)
    alone = {"environment": SHOP, "horizon": HORIZON}
    assert jaxbandits.run(policies=[Leader], seeds=1, **alone).summary["regret"].item() == expected
    assert jaxbandits.trace(policy=Leader, **alone)["regret"].sum() == pytest.approx(expected, 1e-5)
    assert jaxbandits.Objective(policy=Leader, **alone).parameters("learning_rate") == {"learning_rate": 1}
    tuning = jaxbandits.tune(policy=Leader, parameters="learning_rate", seeds=1, steps=1, **alone)
    assert tuning.start_regret == pytest.approx(expected, 1e-5)


@pytest.mark.thorough
def test_the_command_and_a_study_file_need_only_the_environment(command):
    status, printed, error = command(f"run --environment {__name__}:SHOP --policy uniform --horizon 5")
    assert status == 0 and "own-world: users 1, seeds 10, rounds 5" in printed, error
    assert json.loads(Path("results/own-world/manifest.json").read_text())["feedback"] == "duel"
    Path("shop.toml").write_text(f'environment = "{__name__}:SHOP"\nhorizon = 5\n')
    assert plan_named("shop.toml").study.policies == FAMILIES["duel"].usual_policies
    for line in ("run", "trace --policy conduel", "tune --policy conduel --param exploration"):
        status, _, error = command(line)
        assert status == 2 and "Name a study" in error


@pytest.mark.parametrize("job", ["trace", "tune", "Objective"])
def test_a_policy_in_the_studys_place_is_refused(job):
    with pytest.raises(InputError, match="Give a policy"):
        getattr(jaxbandits, job)(Leader, environment=SHOP)

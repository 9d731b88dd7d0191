"""`tune`: what it learns, how it moves each number, and what it saves."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import benchmarks.tuning
import jaxbandits
from jaxbandits import Action, InputError, Objective, Problem, pytree, static
from jaxbandits.core.settings import settings_of
from jaxbandits.policies.registry import DUEL_POLICIES
from jaxbandits.studies.planning import plan_named
from jaxbandits.tuning import load_policy
from jaxbandits.tuning.objective import plan_for
from jaxbandits.tuning.parameters import Parameters
from tests.helpers import POOL
from tests.tuning.test_gradients import HORIZON, PROBLEM, SETTINGS, SMALL


@pytree
class PriorMean:
    """Learns by logistic SGD from `mean`, and duels the best arm against the best under noise."""

    mean: jax.Array
    exploration: float = 1.0

    def init(self, key, setup, capacity):
        return self.mean

    def select(self, key, theta, context):
        noise = self.exploration * jax.random.normal(key, theta.shape) / context.round**0.5
        pool = context.offer.features
        return Action.showing([jnp.argmax(pool @ theta), jnp.argmax(pool @ (theta + noise))], "pair")

    def update(self, theta, context, action, feedback):
        first, second = context.shown(action)
        surprise = (feedback.chosen == 0) - jax.nn.sigmoid((first - second) @ theta)
        return theta + 2 / (context.step + 10) ** 0.5 * surprise * (first - second)


@pytest.mark.thorough
def test_a_prior_mean_is_learnt_from_zeros():
    rng = np.random.default_rng(1)
    arms, direction = (
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in np.split(rng.normal(size=(301, 10)), [300])
    )
    problem = Problem(arms=arms, users=direction + 0.1 * rng.normal(size=(100, 10)))
    sizes = {"data": problem, "horizon": 100, "progress": False}
    tuning = jaxbandits.tune("duel-synthetic", PriorMean(jnp.zeros(10)), ["mean"], **sizes)
    mean = tuning.parameters["mean"]
    assert mean @ direction[0] > 0.9 * np.linalg.norm(mean) and tuning.regret < 0.75 * tuning.start_regret
    assert not any("not clearly" in note for note in tuning.notes)
    start = Objective("duel-synthetic", PriorMean(jnp.zeros(10)), data=problem, horizon=100, users=50)
    assert start({"mean": np.zeros(10)}) == pytest.approx(tuning.start_regret, rel=1e-3)


@pytest.mark.thorough
def test_a_prior_mean_that_is_learnt_on_lastfm_helps_other_users(public_data):
    sizes = {"data": public_data / "lastfm", "horizon": 100, "seeds": 100, "progress": False}
    tuning = jaxbandits.tune("duel-lastfm", benchmarks.tuning.PriorMean(jnp.zeros(10)), ["mean"], **sizes)
    assert tuning.regret < 0.95 * tuning.start_regret


@pytree
class Layers:
    weights: dict
    code: jax.Array
    noise: float = -1.0  # named like a setting of the world
    depth: int = static(default=1)

    def init(self, key, setup, capacity):
        return ()

    def select(self, key, state, context):
        return Action.showing([0, 1], "pair")

    def update(self, state, context, action, feedback):
        return state


LAYERS = Layers({"first": [jnp.ones((2, 2)), jnp.zeros(1)], "last": jnp.array(0.5)}, jnp.int32(20240301))


def distance(moment):
    """Least where the signs have changed. It is negative, and NaN if the integer was rounded."""
    matrix, bias = moment.policy.weights["first"]
    squares = ((matrix + 1) ** 2).sum() + (bias[0] - 1) ** 2 + (moment.policy.noise - 1) ** 2
    return jnp.where(moment.policy.code - 20240300 == 1, squares - 100, jnp.nan)


def test_a_pytree_is_tuned_on_an_own_metric_and_comes_back_from_its_folder(command):
    name, sizes = f"{__name__}:LAYERS", "--data ok --seeds 200 --horizon 1 --set pool_size=5"
    line = f"tune duel-synthetic --policy {name} --param weights,noise --metric {__name__}:distance {sizes}"
    status, output, error = command(f"{line} --out tuned")
    assert status == 0 and "distance" in output, error
    best = json.loads(Path("tuned/best.json").read_text())
    assert (best["format"], best["metric"], best["start_regret"]) == (2, "distance", -79)
    for loaded in (load_policy("tuned"), load_policy("tuned", LAYERS)):
        np.testing.assert_allclose(loaded.weights["first"][0], -1, atol=0.15)
        np.testing.assert_allclose([*loaded.weights["first"][1], loaded.noise], 1, atol=0.15)
    again = jaxbandits.run("tuned/study.toml", metrics=[distance], seeds=1, progress=False)
    assert again.summary["distance"].item() == pytest.approx(best["regret"], abs=1e-4)
    with pytest.raises(InputError, match=r"holds noise with the shape \[\], which PriorMean lacks"):
        load_policy("tuned", PriorMean(jnp.zeros(4)))


def closeness(moment):
    return -((moment.policy.noise - 1) ** 2)


def cliff(moment):
    """Least at the start, in a hole too narrow for the smoothed gradient, which leads away from it."""
    noise = moment.policy.noise
    return jnp.where(noise == -1, -9, (noise - 1) ** 2)


ONE_ROUND = {"data": SMALL, "settings": {"pool_size": POOL}, "horizon": 1, "seeds": 20, "progress": False}


@pytest.mark.thorough
def test_a_metric_to_maximize_is_raised():
    metric = jaxbandits.Maximize(closeness)
    tuning = jaxbandits.tune("duel-synthetic", LAYERS, "noise", metric=metric, **ONE_ROUND)
    assert tuning.parameters["noise"] == pytest.approx(1, abs=0.15) and tuning.maximize
    assert tuning.start_regret == -4 < -0.03 < tuning.regret and "clearly" not in str(tuning.notes)


@pytest.mark.thorough
def test_a_start_that_is_better_than_what_was_found_is_kept(tmp_path):
    tuning = jaxbandits.tune("duel-synthetic", LAYERS, "noise", metric=cliff, out=tmp_path, **ONE_ROUND)
    assert tuning.path["noise"].iloc[-1] > 0 and tuning.regret == tuning.start_regret == -9
    assert (
        tuning.parameters["noise"] == tuning.tuned_policy.noise == load_policy(tmp_path, LAYERS).noise == -1
    )
    assert any("The start is kept" in note for note in tuning.notes)


@pytest.mark.parametrize("users", [None, 20])
@pytest.mark.thorough
def test_the_study_of_a_tuned_crowd_keeps_its_size_and_gives_its_figure(tmp_path, users):
    settings = {"dimension": 4, "arm_count": 40, "key_term_count": 5, "pool_size": POOL}
    sizes = {"users": users, "seeds": 3, "horizon": 30, "steps": 2, "settings": settings, "out": tmp_path}
    tuning = jaxbandits.tune("duel-crowd", "maxinp", "exploration", **sizes)
    (job,) = plan_named(tmp_path / "study.toml").jobs
    assert job.environment.setup.visitors == (users or 50) and not any("one user" in x for x in tuning.notes)
    again = jaxbandits.run(tmp_path / "study.toml").summary.iloc[0]
    assert (again["regret"], again["regret_se"]) == pytest.approx((tuning.regret, tuning.regret_se), rel=1e-3)


def two_best(key, belief, context, stretch=1.0):
    return Action.showing(jax.lax.top_k(context.offer.features @ (stretch + belief.theta), 2)[1], "pair")


@pytest.mark.parametrize("says_so", [True, False])
def test_a_policy_that_was_tuned_for_a_crowd_comes_back_with_a_fit_for_each_user(tmp_path, says_so):
    """The last release's best.json did not say so, but its study.toml has the clusters."""
    recipe = {"policies": ["conduel"], "settings": {"arm_rule": f"{__name__}:two_best", "stretch": 2.0}}
    best = {"format": 2, "recipe": recipe, "parameters": {"stretch": 2.0}}
    (tmp_path / "best.json").write_text(json.dumps(best))
    assert not hasattr(load_policy(tmp_path).estimator, "sharing")
    if says_so:
        (tmp_path / "best.json").write_text(json.dumps(best | {"in_crowd": True}))
    else:
        (tmp_path / "study.toml").write_text("[settings]\nclusters = 3\n")
    assert load_policy(tmp_path).estimator.sharing == "cautious"


@pytest.mark.thorough
def test_load_policy_needs_no_import_but_the_packages():
    subprocess.run([sys.executable, "-c", "import jaxbandits; jaxbandits.tuning.load_policy"], check=True)


BOLD = PriorMean(jnp.zeros(4), exploration=9.0)


@pytest.mark.thorough
def test_a_tuned_value_replaces_the_one_that_an_object_was_made_with(tmp_path):
    sizes = {"data": SMALL, "settings": {"pool_size": POOL}, "horizon": 9, "steps": 2, "out": tmp_path}
    tuning = jaxbandits.tune("duel-synthetic", f"{__name__}:BOLD", "exploration", **sizes)
    (job,) = plan_named(tmp_path / "study.toml", data=SMALL).jobs
    for policy in (tuning.tuned_policy, job.policy, load_policy(tmp_path, BOLD)):
        assert policy.exploration == tuning.parameters["exploration"] != 9


def test_the_study_of_a_python_object_opens_and_plays_the_tuned_policy(tmp_path):
    start, sizes = PriorMean(jnp.zeros(4)), {"settings": {"pool_size": POOL}, "horizon": 9, "steps": 2}
    tuning = jaxbandits.tune("duel-synthetic", start, "exploration", data=SMALL, out=tmp_path, **sizes)
    (job,) = plan_named(tmp_path / "study.toml", data=SMALL, policies=[load_policy(tmp_path, start)]).jobs
    assert job.policy.exploration == tuning.parameters["exploration"] != 1
    assert job.settings["pool_size"] == POOL and any("Pass the tuned policy" in note for note in tuning.notes)


def test_a_folder_of_format_1_still_loads_and_a_newer_or_broken_one_is_refused(tmp_path):
    study = 'format = 1\nfeedback = "duel"\npolicies = ["conduel"]\nusers = 2\nseeds = 1\nhorizon = 9\n'
    (tmp_path / "study.toml").write_text(f"{study}\n[settings]\npool_size = 50\nexploration = 0.7\n")
    (best := tmp_path / "best.json").write_text('{"format": 1, "parameters": {"exploration": 0.7}}')
    assert load_policy(tmp_path).estimator.exploration == 0.7
    for text, message in (
        ('{"format": 3}', "format is 3"),
        ('{"format": 2', "Cannot load"),
        ("[]", "Cannot load"),
        ('{"format": 1, "parameters": {"exploration": null}}', "must hold finite numbers, but is None"),
        ('{"format": 1, "parameters": {"exploration": -1}}', "exploration must be a number of at least 0"),
    ):
        best.write_text(text)
        with pytest.raises(InputError, match=message):
            load_policy(tmp_path)


@pytest.mark.parametrize(
    ("name", "key"), [("voi", "resemblance"), ("conucb", "mix"), ("conduel", "exploration")]
)
def test_a_setting_stays_inside_its_declared_range(name, key):
    plan, _ = plan_for("duel-synthetic", name, "regret", data=SMALL, settings={"pool_size": POOL})
    space, parse = Parameters(plan, [key], {}), settings_of(DUEL_POLICIES[name])[key].parse
    for shift in np.linspace(-30, 30, 13):
        value = float(f"{space.scales.moved(space.vector, shift)[0]:.4g}")
        assert parse.bounds[0] < parse(key, value) < parse.bounds[1]
    up, down = (space.scales.moved(space.vector, shift) for shift in (0.01, -0.01))
    np.testing.assert_allclose((up - down) / 0.02, space.scales.slopes(space.vector), rtol=1e-3)


@pytest.mark.parametrize(
    ("policy", "keys", "options", "message"),
    [
        (LAYERS, "code", {}, "code has no gradient: it must hold floats only"),
        (LAYERS, "depth", {}, "depth has no gradient: it is static"),
        (LAYERS, "weight", {}, "Did you mean 'weights'"),
        (LAYERS, "noise", {"scales": {"nose": 1}}, "scales names 'nose'"),
        (LAYERS, "noise", {"scales": {"noise": 0}}, "The scale of noise must be a number above 0"),
        (LAYERS, "noise", {"metric": "estimation_error"}, "cannot be measured here. Layers has no estim"),
        ("conduel", "exploration", {"settings": {"exploration": 0}}, "must start inside its range"),
        ("conduel", "discount", {}, "discount has no value to start from. Give it one below 1"),
        ("conduel", "sharing", {}, "sharing has no gradient: it is static"),
        ("voi", "may_decline", {}, "may_decline has no gradient: it is static"),
        ("conduel", "delay", {}, "delay has no gradient: it is static, and describes the study"),
    ],
)
def test_bad_input_is_refused(policy, keys, options, message):
    options = options | {"settings": {"pool_size": POOL} | options.get("settings", {})}
    with pytest.raises(InputError, match=message):
        jaxbandits.tune("duel-synthetic", policy, keys, data=SMALL, horizon=2, **options)


@pytest.mark.thorough
def test_tune_improves_a_poor_start_and_leaves_a_study_that_gives_its_figure(command):
    np.save("ok/users.npy", PROBLEM.users)
    sets = " ".join(f"--set {key}={value}" for key, value in (SETTINGS | {"exploration": 20}).items())
    line = f"tune duel-synthetic --data ok --policy conduel --param exploration --seeds 2 --horizon {HORIZON}"
    assert command(f"{line} {sets} --out tuned")[0] == 0
    best = json.loads(Path("tuned/best.json").read_text())
    assert best["parameters"]["exploration"] < 2 and best["regret"] < 0.6 * best["start_regret"]
    assert best["rounds_simulated"] == (24 * 2 * 62 + 2 * 52 * 2) * HORIZON
    assert Path("tuned/path.png").read_bytes().startswith(b"\x89PNG")
    assert command("run tuned/study.toml --out again")[0] == 0
    again = pd.read_csv("again/summary.csv").iloc[0]
    assert again["runs"] == 104 and again["regret"] == pytest.approx(best["regret"], rel=0.02)
    assert load_policy("tuned").estimator.exploration == best["parameters"]["exploration"]
    tuned, rival = plan_named("tuned/study.toml", policies=["conduel", "maxinp"]).jobs
    default = plan_named("duel-synthetic", policies=["maxinp"]).jobs[0].settings
    assert tuned.settings["exploration"] == best["parameters"]["exploration"]
    assert rival.settings["pool_size"] == POOL
    assert all(rival.settings[key] == default[key] for key in ("exploration", "regularization"))

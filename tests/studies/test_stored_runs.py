"""A result folder never answers with runs that the study would not give."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from tests.studies.user_things import POOL, Embedded, Leader, leader_with, problem, regrets, run, shop


@pytest.mark.thorough
def test_arms_without_ids_are_part_of_the_key(tmp_path):
    small, large = (regrets(["uniform"], shop(scale), out=tmp_path)[0] for scale in (1, 10))
    assert large == pytest.approx(10 * small, 1e-5)


@pytest.mark.thorough
def test_an_array_that_no_code_reads_plays_nothing_again(tmp_path):
    def offer(self, theta, rows):
        return jaxbandits.Offer(None, jnp.sin(rows[:, None] + theta))

    *_, again = (run(["uniform"], shop(scale, offer=offer), out=tmp_path) for scale in (1, 10))
    assert any("already in the folder" in note for note in again.notes)


@pytest.mark.thorough
def test_runs_that_call_the_host_are_never_reused(tmp_path):
    model = {"weight": 1.0}

    def on_host(features):
        return model["weight"] * np.asarray(features)[..., 0]

    def utility(user, round, features):
        shape = jax.ShapeDtypeStruct(features.shape[:1], features.dtype)
        return jax.pure_callback(on_host, shape, features, vmap_method="sequential")

    world = jaxbandits.utility_environment(utility, lambda key, round: jax.random.normal(key, (POOL, 3)))
    (before,) = regrets(["uniform"], world, out=tmp_path)
    model["weight"] = 4.0
    assert regrets(["uniform"], world, out=tmp_path) == [pytest.approx(4 * before, 1e-5)]


@pytest.mark.thorough
def test_a_metrics_name_may_stand_for_another_metric(tmp_path):
    both = run(["conucb"], metrics=["estimation_error", "simple_regret"]).summary
    for metric in ("estimation_error", "simple_regret"):
        summary = run(["conucb"], metrics={"quality": metric}, out=tmp_path).summary
        assert summary["quality"].item() == pytest.approx(both[metric].item(), abs=1e-6)


def _scaled_estimate(factor, moment):
    return factor * moment.estimate[0]


def _scaled_update(factor):
    def update(self, theta, *answer):
        return factor * Leader.update(self, theta, *answer)

    return leader_with(update=update)


def _inputs(kind, rng):
    """For each input of a study, a function that draws a new value."""

    def number():
        return float(rng.uniform(0.2, 3))

    counts, seeds = iter(rng.permutation(range(2, 9)).tolist()), iter([2, 3])
    common = {"horizon": lambda: int(rng.integers(12, 40)), "seeds": lambda: next(seeds)}
    metrics = iter(["estimation_error", "simple_regret"])
    if kind == "built-in":
        return common | {
            "data": lambda: problem(seed=rng.integers(1000)),
            "policies": lambda: {"It": jaxbandits.make_policy("conucb", regularization=number())},
            "metrics": lambda: {"quality": next(metrics)},
            "settings.exploration": number,
            "settings.questions": lambda: next(counts),
            "settings.first_seed": lambda: int(rng.integers(1000)),
        }
    if kind == "own policy":
        return {
            "data": lambda: problem(seed=rng.integers(1000)),
            "policies": lambda: {"It": Embedded(table=rng.normal(size=(41, 2)))},
            "metrics": lambda: {"quality": functools.partial(_scaled_estimate, number())},
            "settings.learning_rate": number,
            "settings.period": lambda: next(counts),
        }
    return {
        "policies": lambda: {"It": _scaled_update(-rng.random())},
        "environment": lambda: shop(number()),
        "metrics": lambda: {"quality": functools.partial(_scaled_estimate, number())},
        "settings.rate": number,
        "settings.noise": iter([0.01, 50]).__next__,
    }


@pytest.mark.parametrize("kind", ["built-in", "own policy", "own world"])
@pytest.mark.thorough
def test_after_any_one_change_a_reused_folder_gives_what_a_new_one_gives(kind, tmp_path):
    rng = np.random.default_rng(3)
    inputs = _inputs(kind, rng)
    study = {name: draw() for name, draw in inputs.items()}

    def runs(out):
        settings = {name.removeprefix("settings."): x for name, x in study.items() if "." in name}
        return run(
            settings=settings, out=out, **{name: x for name, x in study.items() if "." not in name}
        ).runs

    before = runs(tmp_path)
    for name in rng.permutation(list(inputs)).tolist():
        study[name] = inputs[name]()
        new = runs(None)
        assert not new.equals(before), f"{name} changed nothing, so this step tests nothing"
        pd.testing.assert_frame_equal(runs(tmp_path), new, rtol=1e-5)
        before = new


@pytest.mark.thorough
def test_a_catalogues_derived_arrays_are_part_of_the_key_if_they_are_read(tmp_path):
    def offer(self, theta, rows):
        return jaxbandits.Offer(None, jnp.sin(rows[:, None] + theta) @ self.setup.catalogue.arm_spread)

    world = shop(offer=offer)
    catalogue = dataclasses.replace(world.setup.catalogue, arm_spread=3 * world.setup.catalogue.arm_spread)
    wider = dataclasses.replace(world, setup=dataclasses.replace(world.setup, catalogue=catalogue))
    narrow, wide = (regrets(["uniform"], each, out=tmp_path)[0] for each in (world, wider))
    assert wide == pytest.approx(3 * narrow, 1e-5)

"""Which jobs take lanes, when XLA plays in their place, and that a folder remembers which."""

import json
import warnings
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Action, lanes
from jaxbandits.lanes import machine
from jaxbandits.policies.learner import Stateless
from jaxbandits.runtime import cache
from jaxbandits.studies import tracing
from jaxbandits.studies.execution import players
from jaxbandits.studies.planning import plan_named
from jaxbandits.tuning import totals
from tests.helpers import has_lanes

pytestmark = pytest.mark.skipif(not has_lanes(), reason="lanes do not play on this machine")

SMALL = {"dimension": 2, "pool_size": 5, "arm_count": 20, "key_term_count": 6}
STUDY = {"users": 3, "seeds": 2, "horizon": 40, "settings": SMALL}


@jaxbandits.pytree
class Spectral(Stateless):
    def select(self, key, state, context):
        return Action.showing([0, jnp.abs(jnp.fft.fft(context.offer.features[:, 0])).argmin()], "pair")


@jaxbandits.pytree
class KeepsItsKey:
    """Its state is a key, which the native code holds as words."""

    def init(self, key, setup, capacity):
        return key

    def select(self, key, state, context):
        return Action.showing(jax.random.randint(state, (2,), 0, 5), "pair")

    def update(self, state, context, action, feedback):
        return jax.random.fold_in(state, feedback.chosen)


@pytest.fixture(scope="module")
def world():
    return jaxbandits.make_environment("duel-synthetic", **SMALL)


@pytest.fixture
def groups(monkeypatch):
    """The layout of each call of native code from now on."""
    layouts, call = [], lanes.Kernel.__call__
    monkeypatch.setattr(lanes.Kernel, "__call__", lambda self, *x: layouts.append(x[0]) or call(self, *x))
    return layouts


def compilers(folder):
    jobs = json.loads((folder / "manifest.json").read_text())["jobs"]
    return {job["policy"]: (job["compiler"], job["compiler_reason"]) for job in jobs}


@pytest.mark.thorough
def test_the_manifest_says_which_compiler_played_each_job_and_why(tmp_path, monkeypatch):
    policies = ["linucb", Spectral(), KeepsItsKey()]
    ours = jaxbandits.run("duel-synthetic", policies=policies, out=tmp_path / "default", **STUDY)
    found = compilers(tmp_path / "default")
    assert found["linucb"][0] == found["KeepsItsKey"][0] == "lanes"
    assert found["Spectral"] == ("xla", "the type complex<f32> is not covered")

    monkeypatch.setenv("JAXBANDITS_COMPILER", "XLA")
    theirs = jaxbandits.run("duel-synthetic", policies=policies, out=tmp_path / "xla", **STUDY)
    assert set(compilers(tmp_path / "xla").values()) == {("xla", "JAXBANDITS_COMPILER asks for it")}
    np.testing.assert_allclose(ours.runs["regret"], theirs.runs["regret"], rtol=1e-5)

    monkeypatch.setenv("JAXBANDITS_COMPILER", "llvm")
    with pytest.raises(jaxbandits.InputError, match="JAXBANDITS_COMPILER is 'llvm'"):
        jaxbandits.run("duel-synthetic", policies=policies, **STUDY)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda patch: patch.setitem(machine.sys.modules, "llvmlite.binding", None),
            "llvmlite does not load",
        ),
        (lambda patch: patch.setattr(machine.platform, "machine", lambda: "riscv64"), "untested"),
    ],
)
def test_xla_plays_where_lanes_cannot(change, reason, tmp_path, monkeypatch):
    for name in ("host", "_llvm"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
    monkeypatch.setattr(lanes, "host", machine.host)
    change(monkeypatch)
    jaxbandits.run("duel-synthetic", policies=["uniform"], out=tmp_path, **STUDY)
    assert compilers(tmp_path)["uniform"][0] == "xla" and reason in compilers(tmp_path)["uniform"][1]


@pytest.mark.parametrize(("first", "second"), [("xla", "lanes"), ("lanes", "xla")])
def test_a_resumed_job_keeps_its_compiler_unless_that_is_forbidden(first, second, tmp_path, monkeypatch):
    def play(compiler, shard):
        monkeypatch.setenv("JAXBANDITS_COMPILER", compiler)
        return jaxbandits.run("duel-synthetic", policies=["uniform"], out=tmp_path, shard=shard, **STUDY)

    play(first, "1/2")
    results = play(second, "2/2")
    assert len(results.runs) == 6 and compilers(tmp_path)["uniform"][0] == "xla"
    assert any("was begun in lanes" in note for note in results.notes) == (first == "lanes")


@pytest.mark.thorough
def test_a_warm_start_neither_traces_nor_compiles(world, monkeypatch):
    def play():
        monkeypatch.setattr(cache, "_in_memory", OrderedDict())
        results = jaxbandits.run("duel-synthetic", policies=["linucb"], **STUDY)
        return results.runs["regret"].tolist(), jaxbandits.simulate(
            "linucb", world, horizon=9
        ).regret.tolist()

    monkeypatch.setattr(cache, "_surroundings", lambda: "unedited")
    cold = play()
    for module, name in ((lanes, "compile_lanes"), (jax, "make_jaxpr")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("It traced."))
    assert play() == cold


def test_every_forward_job_takes_lanes(groups, monkeypatch):
    rng = np.random.default_rng(0)
    log = {"item": rng.integers(3, size=60), "click": rng.integers(2, size=60), "propensity": [1 / 3] * 60}
    objective = jaxbandits.Objective("duel-synthetic", "linucb", **STUDY)
    jobs = [
        lambda: jaxbandits.trace("duel-synthetic", "linucb", horizon=9, settings=SMALL),
        lambda: jaxbandits.tune("duel-synthetic", "linucb", ["exploration"], steps=1, **STUDY),
        lambda: jax.jit(jax.grad(objective))({"exploration": 1.0})["exploration"].block_until_ready(),
        lambda: jaxbandits.evaluate(pd.DataFrame(log), policies=["short"], settings={"exploration": 1}),
    ]
    for module in (players, totals, tracing):
        monkeypatch.setattr(module, "program_for", lambda *_, **__: pytest.fail("XLA played."))
    for job in jobs:
        groups.clear()
        with warnings.catch_warnings(action="ignore"):  # the log is tiny
            job()
        assert groups


def regrets(world, policy="linucb"):
    def play(exploration, user, seed):
        made = jaxbandits.make_policy(policy, exploration=exploration)
        return jaxbandits.simulate(made, world, horizon=30, user=user, seed=seed).regret

    return jax.vmap(jax.vmap(jax.vmap(play, (0, None, None)), (None, None, 0), 1), (None, 0, None), -1)


GRID = jnp.array([0.1, 1.0, 5.0]), jnp.arange(7), jnp.arange(2)


@pytest.mark.thorough
def test_simulate_takes_lanes_under_a_users_jit_and_vmaps_and_xla_to_be_exported(world, groups):
    eager, jitted = regrets(world)(*GRID), jax.jit(regrets(world))(*GRID).block_until_ready()
    # A seed's pools are shared, so its 21 runs are side by side.
    assert [(layout.sizes, layout.in_lanes) for layout in groups] == [((7, 2, 3), (True, False, True))] * 2
    exported = jax.export.export(jax.jit(regrets(world)))(*GRID).call(*GRID)
    assert len(groups) == 2 and eager.shape == (3, 2, 30, 7)
    np.testing.assert_array_equal(jitted, eager)
    np.testing.assert_allclose(exported, eager, atol=1e-6)


@pytest.mark.thorough
def test_the_gradient_of_a_jitted_vmap_matches_differences_in_lanes(world, groups, float64):
    def error(ridge, user):
        policy = jaxbandits.make_policy("linucb", regularization=ridge)
        return jaxbandits.simulate(policy, world, horizon=12, user=user).metrics["estimation_error"][-1]

    total = jax.jit(lambda ridge: jax.vmap(error, (None, 0))(ridge, jnp.arange(5)).sum())
    difference = float(total(2 + 1e-6) - total(2 - 1e-6)) / 2e-6
    assert float(jax.grad(total)(2.0)) == pytest.approx(difference, rel=1e-5) and abs(difference) > 1e-3
    assert len(groups) == 2


@pytest.mark.thorough
def test_simulate_gives_keys_back_as_keys_and_leaves_odd_code_to_xla(world, groups, monkeypatch):
    def states():
        played = jax.vmap(lambda user: jaxbandits.simulate(KeepsItsKey(), world, horizon=9, user=user))
        return jax.random.key_data(played(jnp.arange(5)).state)

    def scaled(factor):  # its metric closes over a traced value
        metrics = {"scaled": lambda moment: factor * moment.context.round}
        return jaxbandits.simulate("uniform", world, horizon=3, metrics=metrics).metrics["scaled"]

    ours = states()
    assert jax.jit(scaled)(2.0).tolist() == [2, 4, 6]
    assert np.isfinite(jaxbandits.simulate(Spectral(), world, horizon=3).regret).all()
    assert len(groups) == 1
    monkeypatch.setenv("JAXBANDITS_COMPILER", "xla")
    np.testing.assert_array_equal(states(), ours)


@pytest.mark.thorough
def test_a_policy_that_simulates_has_a_steady_key_that_follows_what_it_simulates(world):
    def key(inner):
        def ahead(moment):
            return jaxbandits.simulate(inner, world, horizon=2).regret.sum()

        return plan_named("duel-synthetic", policies=["uniform"], metrics=[ahead], **STUDY).jobs[0].key

    assert key("uniform") == key("uniform") != key("oracle")

"""What `test_cuda.py` runs in a process that has the CUDA compiler."""

import os
import re
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax._src.interpreters import pxla
from jax.extend.core import jaxpr_as_fun
from jax.sharding import make_single_device_sharding

import jaxbandits
from benchmarks.cuda import h100s
from jaxbandits._xla import Effort, compiler_options, quick_jit
from jaxbandits.cli.runtime import shorten_tracing

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
SMALL = {"dimension": 2, "pool_size": 5, "arm_count": 20, "key_term_count": 6}  # they compile sooner
STUDY = {"horizon": 10, "settings": SMALL}
RNG = np.random.default_rng(0)
LOG = pd.DataFrame({"item": RNG.integers(3, size=60), "click": RNG.integers(2, size=60), "propensity": 1 / 3})


def environment():
    return jaxbandits.make_environment("duel-synthetic", **SMALL)


def serve():
    agent = jaxbandits.Agent("linucb", dimension=2)
    agent.choose(RNG.normal(size=(5, 2)))
    agent.tell(0)


JOBS = {
    "check_policy": lambda: jaxbandits.check_policy("linucb"),
    "check_environment": lambda: jaxbandits.check_environment(environment()),
    "simulate": lambda: jaxbandits.simulate("linucb", environment(), horizon=10),
    "Agent": serve,
    "tune": lambda: jaxbandits.tune(
        "duel-synthetic", "linucb", ["exploration"], users=2, seeds=2, steps=1, **STUDY
    ),
    "trace": lambda: jaxbandits.trace("duel-synthetic", "linucb", **STUDY),
    # The command `fit` compiles nothing.
    "fit_duels": lambda: jaxbandits.fit_duels(RNG.normal(size=(9, 2)), np.arange(9) < 4, regularization=1),
    "rank": lambda: jaxbandits.rank(CASES / "clicks.csv", models=["short"], settings={"ridge": 1}),
    "evaluate": lambda: jaxbandits.evaluate(LOG, policies=["short"], settings={"exploration": 1}),
}


def on(device, array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=make_single_device_sharding(device))


def public_jobs():
    """Each job runs on the CPU, and then each program that it made is compiled for an H100."""
    shorten_tracing()
    warnings.simplefilter("ignore")  # the logs are tiny
    os.environ["JAXBANDITS_COMPILER"] = "xla"
    lower, made = pxla.lower_sharding_computation, []

    def recording(program, *arguments, **options):
        if "/jax/_src/" not in program.jaxpr.debug_info.func_src_info:  # which is one of JAX's operations
            made.append((program, jax.config.values["jax_enable_x64"]))
        return lower(program, *arguments, **options)

    for name, job in JOBS.items():
        made.clear()
        pxla.lower_sharding_computation = recording
        job()
        pxla.lower_sharding_computation = lower
        for program, float64 in made:
            with jax.enable_x64(float64):
                lowered = jax.jit(jaxpr_as_fun(program)).lower(*(on(h100s()[0], x) for x in program.in_avals))
                lowered.compile(compiler_options("gpu", Effort.FULL))
        yield {"job": name, "programs": [program.jaxpr.debug_info.func_name for program, _ in made]}


def small_loop():
    def halved(x):
        return jax.lax.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x)

    def is_in_a_graph(**asked):
        with tempfile.TemporaryDirectory() as folder:
            options = compiler_options(device.platform, Effort.FULL) | asked | {"xla_dump_to": folder}
            jax.jit(halved).lower(on(device, numbers)).compile(options)
            (thunks,) = Path(folder).glob("*after_thunk_passes.txt")
            return "kWhile" not in re.findall(r"^\d+: (\w+)", thunks.read_text(), re.M)

    device, numbers, groups = h100s()[0], np.ones(100, np.float32), np.ones(100, np.int32)
    with jax.default_device(device):  # while the default backend is the CPU
        sums = quick_jit(lambda x, groups: jnp.zeros(9).at[groups].add(x))
    text = sums.lower(on(device, numbers), on(device, groups)).compile().as_text()
    yield {
        "sums are ordered": all("unique_indices=true" in line for line in re.findall(r" scatter\(.*", text)),
        "loop in a graph": {
            "ours": is_in_a_graph(),
            "asked for": is_in_a_graph(xla_gpu_enable_command_buffer="FUSION,WHILE"),
        },
    }

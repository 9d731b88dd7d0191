import gc
import os
import sys
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

from jaxbandits import cli, lanes
from jaxbandits._xla import Effort, compiler_options
from jaxbandits.cli import runtime
from tests.helpers import small_problem

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every case")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough(*names): needs --thorough, but for the cases of these names")
    config.addinivalue_line("markers", "slow(*names): likewise, and runs long enough to repay optimising")
    runtime.shorten_tracing()
    # The tests' runs are short, so the full optimiser would take most of their time.
    options = compiler_options("cpu", Effort.LEAST) | {"xla_backend_optimization_level": 1}
    options["xla_cpu_parallel_codegen_split_count"] = 1  # the workers already fill the cores
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in options.items()))
    # Most programs run once. The package's own say how much they repay, and `long_solves` does for the rest.
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"  # for the processes that tests start
    jax.config.update("jax_disable_most_optimizations", True)
    if not config.getoption("--thorough"):
        lanes.machine.OPTIMISATION_LEVEL = 0  # a third of LLVM's time
        gc.set_threshold(100_000, 1000)  # what survives one collection is mostly in JAX's caches for good


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through every module


def pytest_sessionfinish():
    gc.freeze()  # pytest collects five times as it ends


def _covers(mark, case):
    return mark is not None and case not in mark.args


def pytest_collection_modifyitems(config, items):
    for item in items:
        case = item.name.partition("[")[2][:-1]
        marks = {name for name in ("slow", "thorough") if _covers(item.get_closest_marker(name), case)}
        if "slow" in marks:
            item.fixturenames = [*item.fixturenames, "long_solves"]
        if marks and not config.getoption("--thorough"):
            item.add_marker(pytest.mark.skip("needs --thorough"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The cache of programs stays out of the home folder. The workers of one pytest share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXBANDITS_CACHE", str(folder))
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def full_precision():
    """Of matrix products, as the engine sets it around the numerics. It matters only on a GPU."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def long_solves(monkeypatch):
    """For a test whose programs run for longer than they take to compile, as those of slow tests may."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("JAXBANDITS_DATA")
    if not folder:
        pytest.skip("JAXBANDITS_DATA does not name a folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def cases():
    """Small made-up logs in the layouts of other tools."""
    return Path(__file__).parent / "fixtures" / "cases"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    problem = small_problem()
    for folder, arms in {"ok": problem.arms, "wide": np.ones((60, 7)), "nan": problem.arms * np.nan}.items():
        Path(folder).mkdir()
        for name, vectors in {"arms": arms, "users": problem.users, "key_terms": problem.key_terms}.items():
            np.save(f"{folder}/{name}.npy", vectors)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["jaxbandits", *line.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def compilations(monkeypatch):
    """The names of the functions that XLA compiles from now on, in any thread, and "lanes" for a kernel."""
    names, object_code = [], lanes.object_code
    monkeypatch.setattr(lanes, "object_code", lambda *source: names.append("lanes") or object_code(*source))

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name.removeprefix("jit(").removesuffix(")"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)

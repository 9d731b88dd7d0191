"""The cost of a ConDuel round against one size at a time."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.measuring import (
    REPEATS,
    Row,
    Rows,
    compiled,
    isolated,
    machine,
    peak_gigabytes,
    ratio_of,
    steady_rate,
)
from benchmarks.numpy_conduel import conduel_regret
from jaxbandits import barycentric_spanner
from jaxbandits.data.synthetic import synthetic_problem
from jaxbandits.policies.schedules import periodic

AXES = {
    "runs": (1, 16, 128, 1024, 8192),
    "horizon": (500, 5000, 50_000),
    "pool_size": (10, 25, 50, 100, 200),
    "key_term_count": (100, 500, 5000),
}
RUNS_BY_DIMENSION = {10: 128, 50: 32, 128: 8, 384: 1, 768: 1}
_ALL_DEVICES = ",".join(map(str, range(64)))
_HORIZON, _MOST_FOR_EARLIER = 1000, 50
# It runs in any checkout of the project, and plays once for each line that it reads.
_PLAYER = """
import sys, time, jax
if jax.default_backend() == "cpu":
    time.perf_counter = time.process_time
from benchmarks.measuring import compiled, played
dimension, runs, horizon = map(int, sys.argv[1:])
settings = {"dimension": dimension}
simulation = compiled("duel-synthetic", "conduel", users=runs, horizon=horizon, settings=settings)
print(simulation.compile_seconds, flush=True)
for _ in sys.stdin:
    cost, finals = played(simulation)
    print(cost, finals[0], flush=True)
"""
Side = tuple[float | None, Callable[[], tuple[float, ...]]]
"""The seconds to compile, and what plays once and gives the µs a round and the first user's regret."""


def _point(axis: str, value: int, policy: str = "conduel") -> Rows:
    is_cpu = jax.default_backend() == "cpu"
    sizes: dict[str, Any] = {"users": 128 if is_cpu else 4096, "horizon": 1000}
    if axis in ("cores", "devices"):
        # An accelerator's block holds some 30,000 runs, and each of 8 devices should have one.
        sizes |= {"users": 2048} if is_cpu else {"seeds": 64}
    elif axis in ("runs", "horizon"):
        sizes[axis.replace("runs", "users")] = value
    else:
        sizes["settings"] = {axis: value}
    simulation = compiled("duel-synthetic", policy, **sizes)
    row = {"axis": axis, "value": value, "policy": policy, "us_a_round": steady_rate(simulation)}
    yield row | {"compile_s": simulation.compile_seconds, "peak_gb": peak_gigabytes()}


@contextlib.contextmanager
def _checkout(folder: str, dimension: int, runs: int) -> Iterator[Side]:
    command = [sys.executable, "-c", _PLAYER, *map(str, (dimension, runs, _HORIZON))]
    variables = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder, env=variables, text=True
    ) as process:
        assert process.stdin and process.stdout
        orders, answers = process.stdin, process.stdout

        def play() -> tuple[float, ...]:
            print(file=orders, flush=True)
            return tuple(map(float, answers.readline().split()))

        yield float(answers.readline()), play


def _in_numpy(dimension: int, runs: int) -> Side:
    problem = synthetic_problem(runs, dimension=dimension)
    world = problem.arms, problem.key_terms[barycentric_spanner(problem.key_terms)], problem.users[0]

    def play() -> tuple[float, ...]:
        began, regret = time.process_time(), conduel_regret(*world, periodic(_HORIZON), 0)
        return 1e6 * (time.process_time() - began) / _HORIZON, regret

    return None, play


def _dimension(dimension: int) -> Rows:
    runs = RUNS_BY_DIMENSION[dimension]
    with contextlib.ExitStack() as stack:
        sides = {"conduel": stack.enter_context(_checkout(".", dimension, runs))}
        sides["NumPy, one run"] = _in_numpy(dimension, runs)
        if (earlier := os.environ.get("JAXBANDITS_EARLIER")) and dimension <= _MOST_FOR_EARLIER:
            sides["earlier version"] = stack.enter_context(_checkout(earlier, dimension, runs))
        repeats = [{name: play() for name, (_, play) in sides.items()} for _ in range(REPEATS)]
    for name, (compile_seconds, _) in sides.items():
        costs = [repeat[name][0] for repeat in repeats]
        row = {
            "axis": "dimension",
            "value": dimension,
            "policy": name,
            "us_a_round": statistics.median(costs),
        }
        row |= ratio_of(costs, (repeat["conduel"][0] for repeat in repeats))
        yield row | {"compile_s": compile_seconds, "first_regret": repeats[0][name][1]}


def dimensions() -> Rows:
    """ConDuel against NumPy and the checkout that JAXBANDITS_EARLIER names; on a CPU, in CPU time."""
    for dimension in RUNS_BY_DIMENSION:
        yield from isolated(_dimension, dimension, cores=1)


def scaling() -> Rows:
    """ConDuel on one core against each size; then on several cores, and several devices."""
    yield from dimensions()
    for axis, values in AXES.items():
        for policy in ("conduel", "conduel-maxinp") if axis == "key_term_count" else ("conduel",):
            for value in values:
                yield from isolated(_point, axis, value, policy, cores=1)
    (found,) = isolated(machine)
    is_cpu = found["device"] == "cpu"
    most = found["cores" if is_cpu else "devices"]
    for count in (2**power for power in range(most.bit_length())):
        if is_cpu:
            yield from isolated(_point, "cores", count, cores=count)
            yield from isolated(_point, "devices", count, cores=count, JAX_NUM_CPU_DEVICES=str(count))
        else:
            visible = ",".join(os.environ.get("CUDA_VISIBLE_DEVICES", _ALL_DEVICES).split(",")[:count])
            yield from isolated(_point, "devices", count, CUDA_VISIBLE_DEVICES=visible)


def draw(rows: list[Row], path: Path) -> None:
    table, figure = pd.DataFrame(rows), Figure(figsize=(11, 5.6), layout="constrained")
    table["line"] = table["policy"].where(~table["axis"].isin(["cores", "devices"]), table["axis"])
    panels = table.groupby(table["axis"].replace(["cores", "devices"], "cores or devices"), sort=False)
    for panel, (axis, points) in zip(figure.subplots(2, 3).flat, panels, strict=False):
        for (name, line), style in zip(points.groupby("line"), ("o-", "s--", "^:"), strict=False):
            panel.loglog(line["value"], line["us_a_round"], style, label=name, markersize=4)
        values = points["value"].unique()
        panel.set_xticks(values, [f"{value:,}" for value in values])
        panel.xaxis.set_minor_locator(NullLocator())
        panel.set(xlabel=axis, ylabel="µs a round")
        if axis != "dimension":
            panel.set(yscale="linear", ylim=(0, 1.1 * points["us_a_round"].max()))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        if points["line"].nunique() > 1:
            panel.legend(frameon=False)
    figure.savefig(path, dpi=100)

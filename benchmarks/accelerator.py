"""What only an accelerator can tell: whether it agrees with the CPU and with itself, and how fast it is."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.cuda import STUDIES
from benchmarks.measuring import Row, Rows, compiled, isolated, played
from jaxbandits.policies.registry import POLICIES
from jaxbandits.runtime.executor import core_count
from jaxbandits.studies.execution.simulation import Simulation

ONE_OF_EACH_KIND = ["conduel", "conmnl", "voi", "linucb", "combined"]
SIZES: dict[str, Row] = {
    "unified-synthetic": {"users": 30, "seeds": 16},
    "duel-matrix": {"users": 1, "seeds": 128},
    "duel-prompts": {"users": 64, "horizon": 200},
}
MOST_STANDARD_ERRORS = 4
# Study, policy, users, seeds, horizon and settings.
JOBS: list[tuple[str, str, int, int, int, Row]] = [
    ("duel-synthetic", "conduel", 200, 1, 5000, {}),
    ("duel-synthetic", "conduel", 200, 10, 5000, {}),
    ("duel-synthetic", "conduel", 200, 160, 2000, {}),
    ("duel-synthetic", "conduel", 200, 10, 1000, {"dimension": 50}),
    ("duel-synthetic", "conduel", 200, 1, 300, {"dimension": 384}),
    ("duel-synthetic", "voi", 200, 10, 5000, {}),
    ("duel-synthetic", "neural-ucb", 200, 10, 500, {}),
    ("assortment-synthetic", "conmnl", 200, 10, 3000, {}),
]
SMALL: Row = {"users": 8, "seeds": 1, "horizon": 50}


def _regrets(policies: list[str], small: bool) -> Rows:
    def play_twice(policy: str) -> Row:
        study = STUDIES.get(policy, "unified-synthetic")
        sizes: Row = {"users": 128, "horizon": 1000} | SIZES.get(study, {})
        simulation = compiled(study, policy, **(SMALL if small else sizes))
        finals, again = (played(simulation)[1].tolist() for _ in range(2))
        return {"policy": policy, "finals": finals, "same_bits_twice": finals == again}

    with ThreadPoolExecutor(core_count()) as pool:  # most of the time goes into compiling
        yield from pool.map(play_twice, policies)


def standard_errors_apart(first: np.ndarray, second: np.ndarray) -> float:
    """Of paired runs. Rounding may shift all runs alike, so the error is at least 10⁻⁴ of the regret."""
    gaps = first - second
    return abs(gaps.mean()) / max(gaps.std(ddof=1) / np.sqrt(len(gaps)), 1e-4 * first.mean(), 1e-9)


def _agreement(policies: list[str], small: bool) -> Rows:
    if jax.default_backend() == "cpu" and not small:
        raise SystemExit("JAX finds no accelerator to compare with the CPU.")
    failed = []
    on_cpus = isolated(_regrets, policies, small, JAX_PLATFORMS="cpu")
    for on_cpu, here in zip(on_cpus, _regrets(policies, small), strict=True):
        finals = np.array(here.pop("finals")), np.array(on_cpu["finals"])
        apart = standard_errors_apart(*finals)
        if not (apart <= MOST_STANDARD_ERRORS and here["same_bits_twice"]):
            failed.append(here["policy"])
        yield here | {"regret": finals[0].mean(), "on_cpu": finals[1].mean(), "standard_errors_apart": apart}
    if failed:
        raise SystemExit(f"These disagree with the CPU or with themselves: {', '.join(failed)}.")


def agreement(small: bool = False) -> Rows:
    """Regrets on the accelerator, twice, and on the CPU, with the same draws."""
    yield from _agreement(["conduel"] if small else ONE_OF_EACH_KIND, small)


def agreement_all() -> Rows:
    """The same for every policy."""
    yield from _agreement(list(POLICIES), False)


def _costs(small: bool) -> Rows:
    def compile_case(case: tuple[str, str, int, int, int, Row]) -> Simulation:
        study, policy, users, seeds, horizon, settings = case
        sizes: Row = {"users": users, "seeds": seeds, "horizon": horizon}
        return compiled(study, policy, settings=settings, **(SMALL if small else sizes))

    with ThreadPoolExecutor(core_count()) as pool:
        simulations = list(pool.map(compile_case, JOBS[:1] if small else JOBS))
    for (_, policy, *_, settings), simulation in zip(JOBS, simulations, strict=False):
        cost, finals = min((played(simulation) for _ in range(2)), key=lambda timing: timing[0])
        assert simulation.compiler
        job = {"policy": policy, "settings": str(settings), "runs": finals.size}
        yield job | {"us_a_round": cost, "regret": finals.mean(), "compiler": simulation.compiler.name}


def gain(small: bool = False) -> Rows:
    """µs a round on the accelerator, and on all the cores of its host."""
    on_cpus = list(isolated(_costs, small, JAX_PLATFORMS="cpu"))
    for here, on_cpu in zip(_costs(small), on_cpus, strict=True):
        both = here | {f"cpu_{key}": on_cpu[key] for key in ("us_a_round", "regret", "compiler")}
        yield both | {"gain": on_cpu["us_a_round"] / here["us_a_round"]}

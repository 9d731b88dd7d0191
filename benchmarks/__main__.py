"""Run benchmarks on JAX's default device, from the project's root, on Linux.

Usage: python -m benchmarks [PART]... [--horizon T] [--small] [--out DIR]

Each part leaves PART.json, with the machine and its rows, and benchmarks.md has the tables of all the parts
in the folder. Without a part, it runs those that need no data set, other library or accelerator.
"""

import argparse
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import (
    accelerator,
    agents,
    answers,
    cuda,
    dual,
    evaluation,
    fitting,
    libraries,
    matrices,
    population,
    prompts,
    release,
    scaling,
    speed,
    sweeps,
    tuning,
    waiting,
    worlds,
)
from benchmarks.measuring import Row, Rows, isolated, machine
from jaxbandits.io.typesetting import markdown

Part = Callable[..., Rows]

USUAL: list[Part] = [speed.numpy, speed.panel, scaling.scaling, waiting.start, waiting.reading]
USUAL += [sweeps.grid, sweeps.memory, dual.dual, tuning.gradient]
USUAL += [answers.answer, answers.agent]
USUAL += [fitting.fitting, fitting.rankings, fitting.coverage]
OTHERS: list[Part] = [cuda.cuda, cuda.cuda_all, answers.shapes, release.other_rounds, release.other_waits]
OTHERS += [
    release.rounds,
    scaling.dimensions,
    speed.policies,
    speed.costs,
    libraries.libraries,
    matrices.matrix,
    matrices.matrix_arms,
    prompts.prompts,
    prompts.prompt_curves,
    prompts.many_prompts,
    evaluation.evaluation,
    population.population,
    population.cuda_population,
    accelerator.agreement,
    accelerator.agreement_all,
    accelerator.gain,
    tuning.tune,
    tuning.search,
    tuning.prior,
    tuning.reverse,
    tuning.estimators,
    agents.agents,
    agents.agent_speed,
    agents.agent_quality,
    worlds.crowd,
    worlds.cuda_worlds,
]
PARTS = {part.__name__: part for part in USUAL + OTHERS}


def table(path: Path) -> str:
    record = json.loads(path.read_text())
    rows = pd.DataFrame(record["rows"]).map(lambda x: float(f"{x:.3g}") if isinstance(x, float) else x)
    where = ", ".join(f"{key} {value}" for key, value in record["machine"].items())
    title = path.stem + ("" if record.get("finished", True) else " (unfinished)")
    return f"## {title}\n\n{PARTS[path.stem].__doc__}\n\n{markdown(rows)}\n{where}\n"


def save(folder: Path, name: str, where: Row, rows: list[Row], finished: bool) -> None:
    """After each row, so that a part that fails or runs out of time leaves what it has."""
    record = {"format": 1, "machine": where, "rows": rows, "finished": finished}
    (folder / f"{name}.json").write_text(json.dumps(record))
    tables = [table(path) for part in PARTS if (path := folder / f"{part}.json").exists()]
    (folder / "benchmarks.md").write_text("\n".join(tables), encoding="utf-8")


def main() -> None:
    listed = "\n".join(f"{name:13} {part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    parser.add_argument("--horizon", type=int, help="for cuda; by default the study's")
    parser.add_argument("--small", action="store_true", help="a rehearsal, for the parts that have one")
    options, failed = parser.parse_args(), []
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # a part's processes share the card
    given = {"out": str(options.out), "horizon": options.horizon, "small": options.small}
    (where,) = isolated(machine)
    for name in options.parts or [part.__name__ for part in USUAL]:
        rows = []
        try:
            arguments = [given[key] for key in inspect.signature(PARTS[name]).parameters if key in given]
            for row in isolated(PARTS[name], *arguments):
                print(name, json.dumps(row), flush=True)
                rows.append(row)
                save(options.out, name, where, rows, finished=False)
        except ChildProcessError:
            failed.append(name)
            continue
        save(options.out, name, where, rows, finished=True)
        if name == "scaling":
            scaling.draw(rows, options.out / "scaling.png")
    sys.exit(f"These parts failed: {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()

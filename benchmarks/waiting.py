"""What a user waits for: a command's start, and the reading of a long log."""

import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import REPEATS, Rows, isolated, peak_gigabytes, timed
from jaxbandits.logs.rank.reading import read_log


def start() -> Rows:
    """The README's short comparison, from the command's start to its figure."""

    def wait(*arguments: str, cache: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            command, variables = [sys.executable, "-m", "jaxbandits", *arguments], {"JAXBANDITS_CACHE": cache}
            return timed(
                lambda: subprocess.run(
                    command, cwd=folder, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL
                )
            )[0]

    comparison, repeats = runpy.run_path("scripts/demo.py")["COMPARISON"], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            repeats.append([wait(*line, cache=cache) for line in (comparison, comparison, ["--help"])])
    for name, seconds in zip(("cold cache", "warm cache", "--help"), zip(*repeats, strict=True), strict=True):
        yield {"command": name, "seconds": statistics.median(seconds), "most_seconds": max(seconds)}


def _read(path: str) -> Rows:
    before = peak_gigabytes()
    seconds, _ = timed(read_log, Path(path), None, {}, None)
    yield {"seconds": seconds, "peak_gb": peak_gigabytes(), "peak_before_gb": before}


def reading(small: bool) -> Rows:
    """A CSV log of users, items and ISO times."""
    rng = np.random.default_rng(0)
    for rows in [1000] if small else [100_000, 1_000_000, 10_000_000]:
        times = np.datetime64("2024-01-01T00:00:00") + rng.integers(3 * 10**7, size=rows)
        users, items = rng.integers(rows // 50, size=rows), rng.integers(20_000, size=rows)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.csv"
            pd.DataFrame({"user": users, "item": items, "time": times}).to_csv(path, index=False)
            (measured,) = isolated(_read, str(path))
            yield {"rows": rows, "file_gb": path.stat().st_size / 1e9} | measured

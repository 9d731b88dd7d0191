"""The runs of a study that a result folder holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbandits.core.settings import label_of
from jaxbandits.execution.store import CURVE_PREFIX, Store

_MOST_LISTED = 8
_PLACE = ["job", "seed", "user"]


class FinishedRuns:
    """The runs in a folder that belong to a manifest's study, each once, in order."""

    def __init__(self, store: Store, manifest: Mapping[str, Any]) -> None:
        self.store, self.manifest = store, manifest
        keys = pd.Index([job["key"] for job in manifest["jobs"]])
        self.users = np.array([job["users"] for job in manifest["jobs"]])
        self.parts: list[str] = []
        self.kinds: list[str] = []
        pieces = []
        for name, table in store.parts():
            columns = {c: table[c].to_numpy() for c in table.column_names if not c.startswith(CURVE_PREFIX)}
            columns |= {"job": keys.get_indexer(columns["job"]), "row": np.arange(len(table))}
            wanted = (columns["job"] >= 0) & (columns["seed"] < manifest["seeds"])
            wanted &= columns["user"] < self.users[columns["job"]]
            if wanted.any():
                pieces.append(
                    pd.DataFrame({c: v[wanted] for c, v in columns.items()} | {"part": len(self.parts)})
                )
                self.parts.append(name)
                curves = (c for c in table.column_names if c.startswith(CURVE_PREFIX))
                self.kinds = sorted({*self.kinds, *(c.removeprefix(CURVE_PREFIX) for c in curves)})
        rows = pd.concat(pieces) if pieces else pd.DataFrame(columns=[*_PLACE, "part"], dtype=int)
        self.rows = rows.drop_duplicates(_PLACE).sort_values(_PLACE, ignore_index=True)

    @property
    def planned(self) -> np.ndarray:
        return self.users * self.manifest["seeds"]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.rows["job"], minlength=len(self.users))

    def missing(self) -> list[str]:
        """What each unfinished job lacks."""
        lines = []
        done = self.rows.groupby(["job", "seed"]).size()
        for place in np.flatnonzero(self.counts < self.planned)[:_MOST_LISTED]:
            job = self.manifest["jobs"][place]
            label = label_of(
                job["policy"], {k: v for k, v in job["settings"].items() if k in self.manifest["swept"]}
            )
            seeds = [s for s in range(self.manifest["seeds"]) if done.get((place, s), 0) < job["users"]]
            listed = ", ".join(map(str, seeds[:_MOST_LISTED])) + ", …" * (len(seeds) > _MOST_LISTED)
            lacking = self.planned[place] - self.counts[place]
            lines.append(f"{label} lacks {lacking:,} of {self.planned[place]:,} runs (seeds {listed})")
        if not lines:
            return []
        total, planned = (self.planned - self.counts).sum(), self.planned.sum()
        return [
            f"Unfinished: {total:,} of {planned:,} runs are missing, and the figures cover only the rest. "
            f"{'; '.join(lines)}. See the column missing_runs. Run the study again, or its other shards."
        ]

"""`Results`, which holds a study's tables."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxbandits.core.errors import InputError, unknown
from jaxbandits.io import typesetting
from jaxbandits.io.writing import unquoted, write_csv, write_figure
from jaxbandits.studies.execution.finished import FinishedRuns
from jaxbandits.studies.execution.store import FIGURES, TABLES, Store, same_study
from jaxbandits.studies.families import FAMILIES
from jaxbandits.studies.results.aggregation import UNSTOPPED_SUFFIX, job_labels, run_curves, tables_of
from jaxbandits.studies.results.comparisons import Comparison, unconverged
from jaxbandits.studies.results.grid import Manifest, SweptSettings, describe
from jaxbandits.studies.results.intervals import LEVEL, ONE_SEED
from jaxbandits.studies.results.labels import labels_needed
from jaxbandits.studies.results.text import BEST_EXPLANATION, EXPLANATION, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLES = {"markdown": typesetting.markdown, "latex": typesetting.latex}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Results:
    """A study's regrets, as `run` returns them. Each table starts with `policy` and the swept settings."""

    summary: pd.DataFrame  # a row per policy and grid point
    curves: pd.DataFrame  # a row per policy, grid point and recorded round
    runs: pd.DataFrame  # a row per user and seed, with the regrets, metrics and diagnostics at the horizon
    notes: tuple[str, ...]  # missing runs, dropped rows, unconverged fits, unused settings, grid edges
    manifest: dict[str, Any]  # the study's settings, the data's hashes, versions and devices
    _finished: FinishedRuns | None = dataclasses.field(default=None, repr=False)
    _margins: pd.DataFrame | None = dataclasses.field(default=None, repr=False)  # of the curves, by metric

    @classmethod
    def load(cls, folder: str | Path) -> "Results":
        """Read the results in a folder, finished or not. It changes nothing there."""
        store = Store(Path(folder).expanduser())
        manifest = store.manifest()
        if manifest.get("has_parts"):
            return collect(FinishedRuns(store, manifest))
        try:
            tables = {name: _read_table(store.folder / f"{name}.csv", manifest) for name in TABLES}
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the tables in {str(folder)!r}: {error}") from error
        keys = SweptSettings.of(manifest, tables["summary"]).columns
        points = (table.dropna(subset="regret")[keys].drop_duplicates() for table in tables.values())
        if len({frozenset(describe(row, keys) for _, row in rows.iterrows()) for rows in points}) > 1:
            raise InputError(
                f"The tables in {str(folder)!r} name different policies or settings. Was one edited?"
            )
        return cls(**tables, notes=tuple(manifest["notes"]), manifest=manifest)

    @property
    def metrics(self) -> list[str]:
        """The regrets and metrics that were recorded, which the methods below take as `metric`."""
        columns = self.curves.columns.drop(SweptSettings.of(self.manifest, self.summary).names)
        return [name for name in columns if f"{name}_se" in columns]

    @property
    def main_metric(self) -> str:
        """What the methods below take by default: the regret, or in `duel-prompts` the suboptimality."""
        name = FAMILIES[self.manifest["feedback"]].main_metric
        return name if name in self.metrics else "regret"

    def run_curves(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each run, indexed by policy, settings, user and seed, and a column for each round."""
        metric = metric or self.main_metric
        swept = comparison_of(self, metric).swept
        if self._finished is None:
            raise InputError("These results are tables alone, which hold no curve of a single run.")
        index = pd.MultiIndex.from_frame(self.runs[["policy", *swept.names, "user", "seed"]])
        rounds = pd.Index(self.manifest["rounds"], name="round")
        return pd.DataFrame(run_curves(self._finished, metric), index, rounds)

    def best(self, baseline: str | None = None, *, metric: str | None = None) -> pd.DataFrame:
        """The main table: a row for each policy in each world, at its best settings.

        Half the users choose the settings for the other half, and the other way round, so `regret` is not
        flattered by the choice. The settings that are named win on all runs, and `at_edge` lists those at an
        end of their grid. `low` and `high` are the 95% interval of the paired `difference` from the baseline
        at its best, which is by default the first policy. `chosen_by` says whether the "lowest" was the best,
        or the "highest", as for a metric that was recorded as a `Maximize`.
        """
        return comparison_of(self, metric).best(baseline)

    def differences(
        self, baseline: str | None = None, *, level: float = LEVEL, metric: str | None = None
    ) -> pd.DataFrame:
        """Each row's regret less a baseline's, paired by user and seed, with an interval over both.

        The baseline is by default the first policy. A row meets it in the same world and at the same
        settings, and otherwise at its best, as `best` chooses it. The baseline's own rows meet its best.
        """
        return comparison_of(self, metric).differences(baseline, level)

    def labels_needed(self, baseline: str | None = None, *, metric: str | None = None) -> pd.DataFrame:
        """The labels with which each policy, at its best, reaches the baseline's final suboptimality.

        `labels` is where the policy's mean curve first meets the baseline's last value, the `target`. `low`
        and `high` are where the ends of the 95% interval of their paired difference do. Each is infinite if
        that is not within the horizon. The baseline is by default the first policy.
        """
        comparison = comparison_of(self, metric)
        if comparison.metric not in self.manifest.get("levels", ()):
            raise InputError(f"{comparison.metric} adds up, so no number of labels brings it to a target.")
        return labels_needed(comparison, self.run_curves(metric).to_numpy(), self.manifest, baseline)

    def quantiles(
        self, levels: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95), *, metric: str | None = None
    ) -> pd.DataFrame:
        """Quantiles of the runs' final regrets."""
        return comparison_of(self, metric).quantiles(levels)

    def table(
        self,
        style: str = "markdown",
        *,
        kind: str = "summary",
        baseline: str | None = None,
        metric: str | None = None,
    ) -> str:
        """The table "summary", "best" or "differences" with 95% intervals, as "markdown" or "latex"."""
        if style not in _STYLES:
            raise unknown("table style", style, _STYLES)
        return _STYLES[style](text_table(comparison_of(self, metric), kind, baseline))

    def figure(self, kind: str = "regret", *, metric: str | None = None) -> "Figure":
        """A figure with 95% intervals.

        "regret" has every curve by round, and "best" each policy's best curve in each world. The final regret
        is set against the "questions" asked, the settings of the "worlds", or those of a policy's "sweep".
        """
        from jaxbandits.studies.results.figures import StudyFigures  # late: matplotlib is slow to import

        if kind not in FIGURES and kind in self.metrics:
            kind, metric = "regret", kind
        if kind not in FIGURES:
            raise unknown("figure", kind, FIGURES)
        figure = StudyFigures(comparison_of(self, metric), self.manifest, self._finished).draw(kind)
        if figure is None:
            raise InputError(f"These results have nothing to draw in the figure {kind!r}.")
        return figure

    def save(self, folder: str | Path) -> None:
        """Write the three tables as CSV, regret.png and manifest.json. `load` and `report` can read them."""
        store = Store(Path(folder).expanduser())
        if not same_study(store.current(), self.manifest):
            store.begin({**self.manifest, "has_parts": False, "notes": list(self.notes)})
        write_tables(self, store.folder)

    def _repr_markdown_(self) -> str:
        """What a notebook shows: the main table and the notes."""
        notes = (typesetting.escape_markdown(f"Note: {note}") for note in self.notes)
        return "\n\n".join([self.table(kind="best"), BEST_EXPLANATION, EXPLANATION, *notes])


def _is_more_better(metric: str, manifest: Manifest) -> bool:
    """Where a rule should stop soon, it is also better that more runs stop at all."""
    levels = manifest.get("levels", ())
    maximized = manifest.get("maximized", ())
    rule = metric.removesuffix("_stopped")
    if rule in levels and metric not in levels:
        return rule not in maximized
    return metric in maximized


def comparison_of(results: Results, metric: str | None = None) -> Comparison:
    """The results' tables, ready to be compared on one metric."""
    metric = metric or results.main_metric
    if metric not in results.metrics:
        raise unknown("metric", metric, results.metrics)
    swept = SweptSettings.of(results.manifest, results.summary)
    maximize = _is_more_better(metric, results.manifest)
    margins = None if results._margins is None else results._margins[metric]
    tables = results.summary, results.curves, results.runs
    return Comparison(*tables, swept, metric, maximize=maximize, margins=margins)


# Before 3.1, pandas' default parser may miss a float's last digit. From then on the option is deprecated.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EVERY_DIGIT = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def _read_table(path: Path, manifest: Manifest) -> pd.DataFrame:
    """A saved table. The manifest says which cells are text, such as the labels None and 0.10."""
    header = pd.read_csv(path, nrows=0).columns
    labels = job_labels(manifest)
    labels.columns = ["policy", *SweptSettings.of(manifest, header).names]
    texts = ["policy", *(key for key in labels if any(isinstance(value, str) for value in labels[key]))]
    types = dict.fromkeys(texts, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""], **_EVERY_DIGIT)
    lacking = [key for key in [*labels, "regret"] if key not in table]
    if lacking:
        raise ValueError(f"{path.name} has no column {lacking[0]!r}. Was it saved again in another form?")
    for key in labels:
        values = {str(value): value for value in labels[key].dropna()}
        cells = (cell for cell in table[key].unique() if isinstance(cell, str))
        read = {cell: values.get(cell, unquoted(cell)) for cell in cells}
        if read:
            table[key] = table[key].map(read)
    return table.rename(columns=unquoted)


def write_tables(results: Results, folder: Path) -> None:
    """Write what `run` leaves in a folder, and remove an earlier report."""
    Store(folder).drop_report()
    for name in TABLES:
        write_csv(folder / f"{name}.csv", getattr(results, name))
    if len(results.curves):
        write_figure(results.figure(), folder / "regret.png")


def _notes(comparison: Comparison, manifest: Manifest) -> list[str]:
    notes = []
    is_population = FAMILIES[manifest["feedback"]].is_population
    remedy = "ridge or tolerance" if is_population else "newton_steps or regularization"
    for _, row in comparison.summary[unconverged(comparison.summary)].iterrows():
        label = describe(row, comparison.swept.names, row["policy"])
        notes.append(f"{label}: {row['unconverged_fits']:,} fits did not converge. Raise {remedy}.")
    for column in comparison.summary.filter(regex=f"{UNSTOPPED_SUFFIX}$"):
        for _, row in comparison.summary[comparison.summary[column] > 0].iterrows():
            label = describe(row, comparison.swept.names, row["policy"])
            notes.append(
                f"{label}: {row[column]:,} of {row['runs']:,} runs never stopped. They count as the horizon, "
                f"so the mean {column.removesuffix(UNSTOPPED_SUFFIX)} is a lower bound."
            )
    if any(job["users"] == 1 for job in manifest["jobs"]):
        if manifest["seeds"] == 1:
            notes.append("With one run, standard errors need a second seed.")
        elif not (is_population or any(job["settings"].get("clusters") for job in manifest["jobs"])):
            notes.append("With one user, standard errors are over that user's seeds.")
    if manifest["seeds"] == 1 and any(job["users"] > 1 for job in manifest["jobs"]):
        notes.append(ONE_SEED)
    return notes + comparison.notes()


def collect(finished: FinishedRuns) -> Results:
    """The results of the runs that a folder holds."""
    results = Results(**tables_of(finished), notes=(), manifest=dict(finished.manifest), _finished=finished)
    notes = [*finished.failed(), *finished.missing(), *finished.manifest["notes"], *finished.store.notes]
    notes += _notes(comparison_of(results), finished.manifest)
    return dataclasses.replace(results, notes=tuple(dict.fromkeys(notes)))

"""`fit_table`: preference vectors from a table of logged duels or choices."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxbandits.core import limits
from jaxbandits.core.errors import InputError, SimulationError, unknown
from jaxbandits.core.settings import one_of, yes_or_no
from jaxbandits.core.validation import numbers, require
from jaxbandits.data.revenues import REVENUE_COLUMNS
from jaxbandits.data.scaling import SCALINGS
from jaxbandits.fitting.answers import OUTSIDE, Answers, read_answers
from jaxbandits.fitting.design import Design
from jaxbandits.fitting.identification import Identification, identify
from jaxbandits.fitting.logit import Optimum, maximize
from jaxbandits.fitting.uncertainty import standard_errors
from jaxbandits.io.tables import Source, named, plain_id
from jaxbandits.io.vectors import Vectors, read_vectors


@dataclasses.dataclass(frozen=True, eq=False)
class LogFit:
    """A fitted log. Its tables are in the units of the log's own features."""

    design: Design
    ridge: float
    optimum: Optimum
    identification: Identification

    @property
    def log_likelihood(self) -> float:
        return -float(self.optimum.loss_terms.losses.sum())

    def terms(self) -> pd.DataFrame:
        """A row for each term of each user. A group of items whose level is free has the mean 0."""
        design, groups = self.design, self.identification.references
        theta = design.in_given_units(self.optimum.theta)
        levels = pd.Series(theta).groupby(groups).transform("mean").where(groups != OUTSIDE, 0)
        columns = {"user": design.user_ids[design.users], "term": design.names[design.terms]}
        return pd.DataFrame(columns | {"estimate": theta - levels})

    def vectors(self) -> pd.DataFrame:
        """A row for each user, and a column for each term."""
        design = self.design
        size = 8 * len(design.user_ids) * len(design.names)
        limits.check_bytes(size, "The table of users × terms", "Give --pooled, or ask only for --estimates.")
        thetas = np.zeros((len(design.user_ids), len(design.names)))
        thetas[design.users, design.terms] = self.terms()["estimate"]
        return pd.DataFrame(thetas, design.user_ids.rename("user"), design.names, copy=False)

    def estimates(self) -> pd.DataFrame:
        design, at, references = self.design, self.optimum.loss_terms, self.identification.references
        theta = design.in_given_units(self.optimum.theta)
        return self.terms().assign(
            estimate=theta - np.where(references == OUTSIDE, 0, theta[references]),
            se=standard_errors(design, at, self.ridge, self.identification),
            log_likelihood=-at.losses[design.users],
            center=design.scaling.centers[design.terms],
            scale=design.scaling.scales[design.terms],
        )


def _term_names(answers: Answers, vectors: Vectors | None) -> pd.Index:
    features: list[object] = [*answers.feature_names]
    if vectors is not None:
        features = [*(vectors.names or range(vectors.values.shape[1])), *features]
    if len(features) not in range(vectors is not None, limits.DIMENSION + 1):
        source = answers.source if vectors is None else vectors.source
        raise InputError(
            f"{source} has {len(features)} columns of numbers, but must have 1 to {limits.DIMENSION}."
        )
    items = [] if answers.item_ids is None else answers.item_ids.tolist()
    limits.check_count(answers.source, len(items), "items", limits.VECTORS)
    names = pd.Index([*features, *items])
    if twice := [name for name in answers.feature_names if (names == name).sum() > 1]:
        raise InputError(f"The feature {twice[0]!r} is also an item, or in the item table. Rename one.")
    return names


def _reference(given: object, answers: Answers) -> str:
    name = plain_id(given)
    if answers.item_ids is None or answers.has_outside_option:
        raise InputError(
            f"The reference {name!r} is not needed: an item table or an outside option fixes the zero."
        )
    if name not in answers.item_ids:
        raise unknown("reference item", name, answers.item_ids[:20])
    return name


def fit_log(
    log: Source,
    items: Source | None,
    regularization: float,
    scaling: str,
    pooled: bool,
    columns: Mapping[str, str],
    features: Sequence[str],
    outside_option: bool | str | None,
    reference: object,
) -> LogFit:
    """Read and fit a log, and warn of what was guessed. The arguments are those of `fit_table`."""
    notes: list[str] = []
    ridge = numbers("regularization", regularization)
    require("regularization", ridge, ridge >= 0, "it must be at least 0")
    standardize = one_of(SCALINGS)("scaling", scaling) == "standard"
    has_outside = None if outside_option is None else yes_or_no("outside_option", outside_option)
    features = [features] if isinstance(features, str) else [str(name) for name in features]
    vectors = (
        None if items is None else read_vectors(*named(items, "items"), notes, never=REVENUE_COLUMNS[:1])
    )
    notes = [note for note in notes if "holds ids" not in note]  # the rows' order does not matter here
    answers = read_answers(log, vectors, columns, features, pooled, has_outside)
    names = _term_names(answers, vectors)
    design = Design(answers, vectors, names, standardize)
    if not (is_finite := np.isfinite(design.scaling.scales)).all():
        raise InputError(f"The feature {names[is_finite.argmin()]!r} is too large to be standardized.")
    identification = identify(design, None if reference is None else _reference(reference, answers))
    optimum = maximize(design, float(ridge))
    if not (converged := optimum.converged).all():
        failed = f"{(~converged).sum():,} of {len(converged):,} fits did not converge"
        example = f"such as that of {answers.user_ids[converged.argmin()]!r}"
        remedy = "Raise the regularization: without any, no estimate may exist."
        raise SimulationError(" ".join([f"{failed}, {example}.", remedy, *identification.warnings]))
    for note in notes + answers.notes + identification.warnings:
        warnings.warn(note, stacklevel=3)
    return LogFit(design, float(ridge), optimum, identification)


def fit_table(
    log: Source,
    *,
    items: Source | None = None,
    regularization: float = 1.0,
    scaling: str = "standard",
    pooled: bool = False,
    columns: Mapping[str, str] | None = None,
    features: Sequence[str] = (),
    outside_option: bool | None = None,
    estimates: bool = False,
    reference: object = None,
) -> pd.DataFrame:
    """Fit θ to logged duels or choices, as `jaxbandits fit` does. The result has a row for each user.

    It warns of each guess, of what it left out, and of terms that the log does not identify.

    Args:
        log: A table or its file. Duels have `winner` and `loser`, or `first`, `second` and `winner` or
            `result`. Choices have a row for each item shown, with `offer`, `item`, `chosen` and perhaps
            `available`. Both may have `user`, and `count` or `weight`.
        items: A table of `item` and numeric features. Without it, each item has a strength of its own.
        regularization: The ridge λ. It may be 0.
        scaling: With "standard" the ridge acts on standardized features, unless the given ones are of about
            unit length. With "none" it always acts on those. θ is in the given units either way.
        pooled: Fit one vector for all users, as happens without a column `user`.
        columns: The log's own names for those columns, as in {"user": "customer"}. "" leaves one out.
        features: Columns of numbers in the log itself. In a duel, each is the first item's less the second's.
        outside_option: Whether users could choose nothing. By default they could if some offer has no choice.
        estimates: Give a row for each user and term instead: `estimate`, `se` and `log_likelihood`.
        reference: The item from which those estimates measure strengths. By default the first by name.

    Raises:
        SimulationError: If a fit does not converge.
    """
    if reference is not None and not estimates:
        raise InputError(f"reference={reference!r} goes with estimates=True.")
    fit = fit_log(
        log, items, regularization, scaling, pooled, columns or {}, features, outside_option, reference
    )
    return fit.estimates() if estimates else fit.vectors()

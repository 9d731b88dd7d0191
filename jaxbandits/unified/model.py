"""The long- and short-term models as sums of terms, and their confidence widths."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.limits import check_bytes
from jaxbandits.core.pytree import Scalar, pytree, static
from jaxbandits.numerics.gram import whitener_of
from jaxbandits.numerics.kernels import Kernel, feature_map
from jaxbandits.unified.dual import DualProblem
from jaxbandits.unified.losses import SQUARED, Loss
from jaxbandits.unified.terms import Term, lay_out


class Variant(NamedTuple):
    summary: str
    terms: tuple[str, ...]  # "item" is θ_i·x, "user" is β_j·z, and "average" is w·z


MODELS = {
    "combined": Variant("θ_i·x + β_j·z + b_i: the session's context and the user's taste", ("item", "user")),
    "short": Variant("θ_i·x: the context alone, as in LinUCB", ("item",)),
    "short-avg": Variant("θ_i·x + w·z: the context and the average taste", ("item", "average")),
    "long": Variant("β_j·z: the user's taste alone", ("user",)),
    "long-avg": Variant("β_j·z + w·z: the user's and the average taste", ("user", "average")),
    "preferences": Variant("(w + β_j)·(z_i − z_k): learns from comparisons", ("user", "average")),
}
INTERCEPTS = ("item", "global", "penalized", "penalized+global", "none")
DEFAULT_INTERCEPTS = {  # of `combined`, by its use
    "fit": "item",  # the paper's free b_i
    "online": "penalized",  # it has a width, and is finite from the first row
    "ranking": "penalized+global",  # rare and new items fall back on the mean
}


def intercept_of(model: str, given: str | None, use: str) -> str:
    """Only `combined` has an intercept unless one is asked for: a free b_i cancels an average term."""
    if model == "preferences" and given not in (None, "none"):
        raise InputError(f"The intercept {given!r} would break the antisymmetry of the model 'preferences'.")
    return given or (DEFAULT_INTERCEPTS[use] if model == "combined" else "none")


def term_ridges(
    item: Scalar, user: Scalar, average: Scalar | None = None, intercept: Scalar | None = None
) -> dict[str, Scalar]:
    shared = {"average": average, "intercept": intercept}
    return {"item": item, "user": user} | {name: item if r is None else r for name, r in shared.items()}


@pytree
class Rows:
    """Who was shown what, in which context. An index of None takes its table's rows in order."""

    items: Any  # [T]
    users: Any  # [T]
    contexts: Any  # [n, d]
    item_features: Any  # [m, k]
    item_count: int = static()
    user_count: int = static()
    context_index: Any = None  # [T]
    feature_index: Any = None  # [T]
    rival_index: Any = None  # [T], the item that each row's item is compared with
    user_contexts: Any = None  # [user_count, c], a part of the context that follows from the user
    in_use: Array | None = None  # how many rows are not padding


@pytree
class UnifiedModel:
    """What `fit_unified`, the online policy and `rank` all fit."""

    name: str = static()
    intercept: str = static()
    loss: Loss = static()
    ridges: Mapping[str, Scalar]
    context_kernel: Kernel | None = None
    item_kernel: Kernel | None = None
    solver: str | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.solver == "conjugate-residuals" and self.loss is not SQUARED:
            raise InputError("The solver 'conjugate-residuals' needs the squared loss. Use 'nesterov'.")

    @property
    def block_names(self) -> tuple[str, ...]:
        """Of `blocks`. A penalised intercept joins the items' block, if there is one."""
        names = MODELS[self.name].terms
        return (*names, "intercept") if "penalized" in self.intercept and "item" not in names else names

    def ridge(self, term: str) -> Scalar:
        return self.ridges["item" if term == "user_context" else term]

    def constant(self, term: str) -> Scalar | None:
        """A penalised intercept enters A_i as this feature, scaled so that one ridge serves both."""
        joins = term == "item" and "penalized" in self.intercept
        return jnp.sqrt(self.ridges["item"] / self.ridges["intercept"]) if joins else None

    def terms(self, rows: Rows) -> dict[str, Term]:
        """The parts whose sum is the score, beside any free intercept."""
        by_item, by_user = (rows.items, rows.item_count), (rows.users, rows.user_count)
        user = Term(rows.item_features, *by_user, rows.feature_index, rows.rival_index, self.item_kernel)
        known = {
            "item": Term(rows.contexts, *by_item, rows.context_index, None, self.context_kernel),
            "user": user,
            "average": dataclasses.replace(user, groups=0 * rows.users, count=1),
        }
        terms = {name: known[name] for name in MODELS[self.name].terms}
        if rows.user_contexts is not None and "item" in terms:
            terms["user_context"] = Term(rows.user_contexts, *by_item, rows.users)
        if "penalized" in self.intercept:
            terms["intercept"] = Term(np.ones((1, 1)), *by_item, 0 * rows.items)
        return {name: dataclasses.replace(term, in_use=rows.in_use) for name, term in terms.items()}

    def blocks(self, rows: Rows) -> dict[str, Term]:
        """The terms as A_i and B_j see them: with random features for kernels, and with the constant."""
        blocks = {}
        for name, term in self.terms(rows).items():
            table, constant = feature_map(term.kernel, term.table), self.constant(name)
            table = table if constant is None else jnp.column_stack([table, jnp.full(len(table), constant)])
            if name != "intercept" or name in self.block_names:
                blocks[name] = dataclasses.replace(term, table=table, kernel=None)
        return blocks

    def problem(self, terms: Mapping[str, Term], rows: Rows, rewards: Any, counts: Any) -> DualProblem:
        """The dual of these rows' terms or blocks."""
        by_item = self.intercept == "item"
        groups = rows.items if by_item else 0 * rows.items if "global" in self.intercept else None
        return DualProblem(
            terms={name: lay_out(term) for name, term in terms.items()},
            ridges={name: jnp.asarray(self.ridge(name), float) for name in terms},
            rewards=jnp.asarray(rewards, float),
            counts=jnp.asarray(counts, float),
            intercept_groups=None if groups is None else jnp.asarray(groups, jnp.int32),
            intercept_count=rows.item_count if by_item else 1,
            loss=self.loss,
            solver=self.solver,
        )


@jax.jit
@jax.default_matmul_precision("highest")
def _whiteners(start: Array, table: Array, sides: list[Array], groups: Array, curvatures: Array) -> Array:
    slab = int(np.clip(2**20 // start[0].size, 1, len(groups)))  # bounds the outer products held at once

    def add_slab(grams: Array, rows: Any) -> tuple[Array, None]:
        sides, groups, curvatures = rows
        x = table[sides[0]] - table[sides[1]] if len(sides) == 2 else table[sides[0]]
        return grams.at[groups].add(curvatures[:, None, None] * x[:, :, None] * x[:, None, :]), None

    def in_slabs(column: Array) -> Array:
        return jnp.pad(column, (0, -len(column) % slab)).reshape(-1, slab)

    grams, _ = jax.lax.scan(add_slab, start, jax.tree.map(in_slabs, (sides, groups, curvatures)))
    return jax.vmap(whitener_of)(grams)


def group_whiteners(term: Term, curvatures: Array, ridge: Scalar) -> Array:
    """[groups, d, d], of ridge·I + Σ h·xxᵀ within each group. `term` is one of a model's blocks."""
    dimension = term.table.shape[1]
    check_bytes(24 * term.count * dimension**2, "The confidence widths", "Use fewer ids or features.")
    sides = [jnp.arange(len(term.groups)) if term.index is None else term.index]
    sides += [] if term.rivals is None else [term.rivals]
    start = jnp.broadcast_to(ridge * jnp.eye(dimension), (term.count, dimension, dimension))
    return _whiteners(start, jnp.asarray(term.table, float), sides, term.groups, curvatures)

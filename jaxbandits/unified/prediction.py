"""A fitted unified model: its weights, predictions and confidence widths."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import Scalar, pytree, static
from jaxbandits.core.validation import ids, numbers, same_length
from jaxbandits.numerics.kernels import Kernel, Numbers, feature_map, kernel_matrix

Query = tuple[Array, Array, Array | None]  # a term's groups [T], vectors [T, d] and rivals


def _rows_or(fill: Array | float, table: Array, index: Array) -> Array:
    """The rows table[index], with `fill` for an id past its end."""
    known = (index < len(table)).reshape(-1, *[1] * (table.ndim - 1))
    return jnp.where(known, table[jnp.minimum(index, len(table) - 1)], fill)


@pytree
class FittedWeights:
    """A term with explicit weights: on the plain features, or on random features for a kernel."""

    weights: Array  # [groups, features]
    whiteners: Array | None  # [groups, n, n], with n = features, + 1 if there is a constant
    kernel: Kernel | None
    ridge: Scalar
    constant: Scalar | None  # the constant feature of a penalised intercept

    def scores(self, groups: Array, vectors: Array) -> Array:
        """The term's share [T] of the score of vectors[T, d] in groups[T]. An unseen group gives 0."""
        return (_rows_or(0, self.weights, groups) * feature_map(self.kernel, vectors)).sum(1)

    @jax.jit
    def variances(self, groups: Array, vectors: Array, rivals: Array | None) -> Array:
        """The term's share xᵀA⁻¹x [T] of σ², where x is a vector less any rival. An unseen A is ridge·I."""
        if self.whiteners is None:
            raise InputError("This fit has no widths. Call fit_unified with widths=True.")
        x = feature_map(self.kernel, vectors)
        if rivals is not None:
            x = x - feature_map(self.kernel, rivals)
        if self.constant is not None:
            x = jnp.column_stack([x, jnp.full(len(x), self.constant)])
        whiteners = self.whiteners
        prior = jnp.eye(x.shape[1]) / jnp.sqrt(self.ridge)

        def variance(row: tuple[Array, Array]) -> Array:
            group, vector = row
            whitener = _rows_or(prior, whiteners, group[None])[0]
            whitened = (whitener * vector).sum(1)
            return (whitened**2).sum()

        return jax.lax.map(variance, (groups, x), batch_size=256)


@pytree
class FittedKernel:
    """The rows of a term with an exact kernel."""

    sides: Array  # [1, T, d], or [2, T, d] with the rivals
    groups: Array  # [T]
    dual: Array  # [T]
    curvatures: Array  # [T], h
    kernel: Kernel
    ridge: Scalar
    constant: Scalar | None

    def _between(self, left: Numbers, right: Numbers) -> Array:
        """The kernel [m, n] of two stacks of sides, where a rival counts with a minus sign."""
        pairs = ((i, j) for i in range(len(left)) for j in range(len(right)))
        return sum((-1) ** (i + j) * kernel_matrix(self.kernel, left[i], right[j]) for i, j in pairs)  # type: ignore[return-value]

    def scores(self, groups: Array, vectors: Array) -> Array:
        """The term's share Σ a·k(x, ·) / ridge [T] of the score, over the fitted rows of each group."""

        def score(row: tuple[Array, Array]) -> Array:
            group, vector = row
            similarities = self._between(self.sides, vector[None, None])[:, 0]
            return (similarities * jnp.where(self.groups == group, self.dual, 0)).sum() / self.ridge

        return jax.lax.map(score, (groups, vectors), batch_size=64)

    def variances(self, groups: Array, vectors: Array, rivals: Array | None) -> Array:
        """σ² = (k(x, x) − kᵀ(G + ridge·diag(1/h))⁻¹k) / ridge, on the host, since it needs float64."""
        queries = np.stack([vectors] if rivals is None else [vectors, rivals]).astype(np.float64)
        sides = np.asarray(self.sides, np.float64)
        curvatures = np.asarray(self.curvatures, np.float64)
        ridge = float(self.ridge)
        offset = 0.0 if self.constant is None else float(self.constant) ** 2  # the constant's own kernel
        variances = np.empty(len(groups))
        with jax.enable_x64(True):
            for group in np.unique(groups):
                asked = np.asarray(groups) == group
                fitted = np.asarray(self.groups) == group
                both = np.concatenate([sides[:, fitted], queries[:, asked]], axis=1)
                gram = np.asarray(self._between(both, both)) + offset
                roots = np.sqrt(curvatures[fitted])
                size = len(roots)
                across = roots[:, None] * gram[:size, size:]
                system = roots[:, None] * gram[:size, :size] * roots + ridge * np.eye(size)
                explained = (across * np.linalg.solve(system, across)).sum(0)
                variances[asked] = np.maximum(np.diagonal(gram)[size:] - explained, 0) / ridge
        return jnp.asarray(variances, float)


@pytree
class UnifiedFit:
    """What `fit_unified` returns. Under an exact kernel a term has no weights, and they are None."""

    theta: Array | None  # [item_count, d]; zero if the model has no such term
    beta: Array | None  # [user_count, k]
    average: Array | None  # [k], the w of the average models
    bias: Array  # [item_count], with any global intercept added
    dual: Array  # [T], a = α/C
    gap: Array  # the duality gap, in units of the summed loss
    steps: Array
    converged: Array
    _terms: dict[str, FittedWeights | FittedKernel]
    _new_bias: Array  # of an id past item_count
    _dimensions: tuple[int, int] = static()

    def _queries(
        self,
        items: ArrayLike,
        users: ArrayLike,
        contexts: ArrayLike,
        item_features: ArrayLike,
        rival_features: ArrayLike | None,
    ) -> tuple[dict[str, Query], Array]:
        """Each term's query, and where the ids are valid, which `jit` cannot require."""
        item_ids = ids("items", items)
        user_ids = ids("users", users)
        given = {"contexts": contexts, "item_features": item_features, "rival_features": rival_features}
        vectors = {name: numbers(name, array, "T", "d") for name, array in given.items() if array is not None}
        same_length(items=item_ids, users=user_ids, **vectors)
        context_dimension, item_dimension = self._dimensions
        for name, array in vectors.items():
            wanted = context_dimension if name == "contexts" else item_dimension
            if array.shape[1] != wanted:
                raise InputError(f"{name} has {array.shape[1]} columns, but the fit had {wanted}.")

        x = jnp.asarray(vectors["contexts"], float)
        z = jnp.asarray(vectors["item_features"], float)
        rivals = None if rival_features is None else jnp.asarray(vectors["rival_features"], float)
        by_item = jnp.asarray(item_ids)
        by_user = jnp.asarray(user_ids)
        queries: dict[str, Query] = {
            "item": (by_item, x, None),
            "intercept": (by_item, x[:, :0], None),
            "user": (by_user, z, rivals),
            "average": (0 * by_user, z, rivals),
        }
        return queries, (by_item >= 0) & (by_user >= 0)

    def predict(
        self,
        items: ArrayLike,
        users: ArrayLike,
        contexts: ArrayLike,
        item_features: ArrayLike,
        *,
        rival_features: ArrayLike | None = None,
    ) -> Array:
        """The scores y [T] of any rows; logits under logistic loss.

        An unseen id has zero weights. A negative or fractional one is refused, or under `jit` gives NaN.
        """
        return self._scores(*self._queries(items, users, contexts, item_features, rival_features))

    @jax.jit
    def _scores(self, queries: dict[str, Query], valid: Array) -> Array:
        scores = _rows_or(self._new_bias, self.bias, queries["item"][0])
        for name, term in self._terms.items():
            groups, vectors, rivals = queries[name]
            scores += term.scores(groups, vectors) - (0 if rivals is None else term.scores(groups, rivals))
        return jnp.where(valid, scores, jnp.nan)

    def width(
        self,
        items: ArrayLike,
        users: ArrayLike,
        contexts: ArrayLike,
        item_features: ArrayLike,
        *,
        rival_features: ArrayLike | None = None,
    ) -> Array:
        """The widths σ [T], with σ² = xᵀA_i⁻¹x + zᵀB_j⁻¹z. As in the paper, cross terms are ignored."""
        queries, valid = self._queries(items, users, contexts, item_features, rival_features)
        variances = sum(term.variances(*queries[name]) for name, term in self._terms.items())
        return jnp.where(valid, jnp.sqrt(variances), jnp.nan)

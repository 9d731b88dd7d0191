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
    weights: Array  # [groups, features]
    whiteners: Array | None  # [groups, n, n], with n = features, + 1 if there is a constant
    kernel: Kernel | None
    ridge: Scalar
    constant: Scalar | None  # the constant feature of a penalised intercept

    def scores(self, groups: Array, vectors: Array) -> Array:
        return (_rows_or(0, self.weights, groups) * feature_map(self.kernel, vectors)).sum(1)

    def variances(self, groups: Array, vectors: Array, rivals: Array | None) -> Array:
        if self.whiteners is None:
            raise InputError("This fit has no widths. Call fit_unified with widths=True.")
        x = feature_map(self.kernel, vectors) - (0 if rivals is None else feature_map(self.kernel, rivals))
        x = x if self.constant is None else jnp.column_stack([x, jnp.full(len(x), self.constant)])
        prior, whiteners = jnp.eye(x.shape[1]) / jnp.sqrt(self.ridge), self.whiteners

        def variance(row: tuple[Array, Array]) -> Array:
            return ((_rows_or(prior, whiteners, row[0][None])[0] * row[1]).sum(1) ** 2).sum()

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
        def score(row: tuple[Array, Array]) -> Array:
            similarities = self._between(self.sides, row[1][None, None])[:, 0]
            return (similarities * jnp.where(self.groups == row[0], self.dual, 0)).sum() / self.ridge

        return jax.lax.map(score, (groups, vectors), batch_size=64)

    def variances(self, groups: Array, vectors: Array, rivals: Array | None) -> Array:
        """σ² = (k(x, x) − kᵀ(G + ridge·diag(1/h))⁻¹k) / ridge, on the host, since it needs float64."""
        queries = np.stack([vectors] if rivals is None else [vectors, rivals]).astype(np.float64)
        sides, curvatures = np.asarray(self.sides, np.float64), np.asarray(self.curvatures, np.float64)
        ridge, offset = float(self.ridge), float(0 if self.constant is None else self.constant) ** 2
        variances = np.empty(len(groups))
        with jax.enable_x64(True):
            for group in np.unique(groups):
                asked, fitted = np.asarray(groups) == group, np.asarray(self.groups) == group
                both = np.concatenate([sides[:, fitted], queries[:, asked]], axis=1)
                gram, roots = np.asarray(self._between(both, both)) + offset, np.sqrt(curvatures[fitted])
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

    def _queries(self, *arrays: ArrayLike | None) -> tuple[dict[str, Query], Array]:
        """Each term's query, and where the ids are valid, which `jit` cannot require."""
        items, users = ids("items", arrays[0]), ids("users", arrays[1])
        names = ("contexts", "item_features", "rival_features")
        given = {n: numbers(n, a, "T", "d") for n, a in zip(names, arrays[2:], strict=True) if a is not None}
        same_length(items=items, users=users, **given)
        for name, array in given.items():
            if array.shape[1] != (wanted := self._dimensions[name != "contexts"]):
                raise InputError(f"{name} has {array.shape[1]} columns, but the fit had {wanted}.")
        x, z, *others = (jnp.asarray(array, float) for array in given.values())
        items, users, rivals = jnp.asarray(items), jnp.asarray(users), others[0] if others else None
        queries: dict[str, Query] = {"item": (items, x, None), "intercept": (items, x[:, :0], None)}
        queries |= {"user": (users, z, rivals), "average": (0 * users, z, rivals)}
        return queries, (items >= 0) & (users >= 0)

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
        queries, valid = self._queries(items, users, contexts, item_features, rival_features)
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

"""A prior on θ that is read from the catalogue, and whose scale is learnt from the answers.

Where arms and tastes are embedded together, tastes gather where arms do. So θ is a cluster's centre c_k plus
N(0, I/ridge). Given the fit with that ridge and the mean 0, the posterior is again a mixture. With
t_k = ridge·c_k, component k has the mean θ̂ + Σt_k and the weight π_k·exp(t_k·θ̂ + ½·t_kᵀΣt_k − ½·t_k·c_k).
"""

import dataclasses
from collections.abc import Mapping
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.limits import is_wide
from jaxbandits.core.pytree import PyTree, Scalar, pytree, static
from jaxbandits.core.records import Catalogue, Setup
from jaxbandits.core.settings import Number, Setting, yes_or_no
from jaxbandits.numerics.gram import inverse_of
from jaxbandits.policies.estimators.maximum_likelihood import FitState, MaximumLikelihood

TINY = 1e-20
_CLUSTERS, _ARMS_PER_CLUSTER, _SAMPLE, _LLOYD_STEPS = 32, 16, 2048, 8
_CLEAR_GAIN = 1 / 3  # clusters count in full once they are this much tighter than a Gaussian's
_SCALE_EVIDENCE = 1.5  # the given λ counts as so many well-measured directions

Resemblance = Annotated[
    float, Setting(Number(0, 0.9), "The most of a taste that voi expects the arms' clusters to explain")
]
LearnScale = Annotated[
    bool, Setting(yes_or_no, "Whether voi lowers λ if the answers show strong preferences")
]


@pytree
class Clusters:
    """The components of the prior's mixture."""

    centres: Array  # [k, d], in standard deviations of the rest of θ
    log_weights: Array  # [k], log π_k − ½‖centre‖²
    share: Array  # of θ's prior second moment


def check_resemblance(given: Mapping[str, object], dimension: int) -> None:
    """Refuse one that was given where the prior has no clusters for it to act on."""
    value = given.get("resemblance", 0.0)
    is_off = isinstance(value, float) and value == 0
    if is_wide(dimension) and not is_off:
        raise InputError(
            f"resemblance is {value}, but with {dimension} features the prior has no clusters, so it would "
            "have no effect. Leave it out, or use at most 24 features."
        )


def _spaced(rows: Array, count: int) -> Array:
    return rows[np.arange(count) * len(rows) // count]


def find_clusters(catalogue: Catalogue, resemblance: Scalar) -> Clusters:
    """By k-means. On Gaussian arms its error is at least d·(det C)^(1/d)·k^(−2/d), which earns no share."""
    arms = _spaced(jnp.asarray(catalogue.arms), min(len(catalogue.arms), _SAMPLE))
    count, dimension = min(max(len(arms) // _ARMS_PER_CLUSTER, 1), _CLUSTERS), arms.shape[1]

    def move(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        nearest = jnp.argmin((carry[0] ** 2).sum(1) - 2 * arms @ carry[0].T, 1)
        members = jax.nn.one_hot(nearest, count, dtype=arms.dtype)
        sizes = members.sum(0)
        return members.T @ arms / jnp.maximum(sizes, 1)[:, None], sizes / len(arms)

    start = _spaced(arms, count), jnp.zeros(count, arms.dtype)
    centres, weights = jax.lax.fori_loop(0, _LLOYD_STEPS, move, start)
    explained = weights @ (centres**2).sum(1)
    variance = jnp.exp(jnp.log((catalogue.arm_spread**2).sum(1)).mean())
    least = dimension * variance * count ** (-2 / dimension)
    gain = (least - jnp.maximum((arms**2).sum(1).mean() - explained, 0)) / (least + TINY)
    share = resemblance * jnp.clip(gain / _CLEAR_GAIN, 0, 1) * (len(arms) >= _ARMS_PER_CLUSTER)
    centres *= jnp.sqrt(dimension * share / (1 - share) / (explained + TINY) + TINY)
    return Clusters(centres, jnp.log(weights + TINY) - (centres**2).sum(1) / 2, share)


def _moments(theta: Array, whitener: Array, clusters: Clusters, ridge: Array) -> tuple[Array, Array]:
    """The mixture's mean and covariance."""
    covariance, tilts = inverse_of(whitener), clusters.centres.T * jnp.sqrt(ridge)  # [d, k]
    shifts = covariance @ tilts
    logits = clusters.log_weights + (tilts * (theta[:, None] + shifts / 2)).sum(0)
    odds = jnp.exp(logits - jax.lax.stop_gradient(logits.max()))
    weights = odds / odds.sum()
    shift = shifts @ weights
    spread = ((shifts - shift[:, None]) * (weights * jnp.sqrt(ridge))) @ clusters.centres
    return theta + shift, covariance + spread @ covariance


@pytree
class PriorState:
    """The fit under the mean 0, and the prior that turns it into the mixture's posterior."""

    fit: FitState
    precision: Array  # λ, which is d over θ's prior second moment
    clusters: Clusters | None  # None with many features, where the mixture would cost d³ a round

    @property
    def ridge(self) -> Array:
        """The precision of θ about its cluster's centre."""
        return self.precision if self.clusters is None else self.precision / (1 - self.clusters.share)

    def posterior(self) -> tuple[Array, tuple[Array, ...]]:
        """θ's mean, and its covariance as a product of [d, d] factors."""
        theta, whitener = self.fit.theta, self.fit.hessian_whitener
        if self.clusters is None:
            return theta, (whitener, whitener.T)
        mean, covariance = _moments(theta, whitener, self.clusters, self.ridge)
        return mean, (covariance,)


@pytree
class TastePrior:
    """The settings of the prior: the most that clusters may explain, and whether λ is learnt."""

    resemblance: Scalar
    learn_scale: bool = static()

    def init(self, fit: MaximumLikelihood, setup: Setup, capacity: int) -> PriorState:
        """Finds the arms' clusters, and starts the fit with the ridge that they leave."""
        clusters = None if is_wide(setup.dimension) else find_clusters(setup.catalogue, self.resemblance)
        state = PriorState(fit.init(setup, capacity), jnp.asarray(fit.regularization, float), clusters)
        return dataclasses.replace(state, fit=with_ridge_of(state, fit).init(setup, capacity))

    def refit(
        self, fit: MaximumLikelihood, state: PriorState, history: PyTree, count: Array, setup: Setup
    ) -> PriorState:
        """Lowers λ if the answers show strong preferences, and fits the history under it."""
        if self.learn_scale:  # MacKay's step: the directions that are well measured, over ‖θ‖²
            mean, factors = state.posterior()
            variance = jnp.trace(factors[0]) if len(factors) == 1 else (factors[0] ** 2).sum()
            measured = jnp.maximum(len(mean) - state.precision * variance, 0)
            learnt = (measured + _SCALE_EVIDENCE) / (mean @ mean + _SCALE_EVIDENCE / fit.regularization)
            state = dataclasses.replace(state, precision=jnp.minimum(learnt, fit.regularization))
        return dataclasses.replace(
            state, fit=with_ridge_of(state, fit).refit(state.fit, history, count, setup)
        )


def with_ridge_of(state: PriorState, fit: MaximumLikelihood) -> MaximumLikelihood:
    """The fit with the ridge that this state has come to."""
    return dataclasses.replace(fit, regularization=state.ridge)

"""The loss of one observation. An observation of all zeros says nothing, so it can pad a history."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import pytree, static
from jaxbandits.numerics.links import LINKS


class Terms(NamedTuple):
    loss: Array
    residuals: Array  # [r]; the gradient is residuals·design
    curvature: Array  # [r, d]; the Hessian is curvatureᵀ·curvature


class Likelihood(Protocol):
    def encode(self, shown: Array, mask: Array, chosen: Array) -> Any:
        """The observation that slot `chosen` of shown[q, d] was preferred."""

    def design(self, observation: Any) -> Array:
        """The rows [r, d] that the observation adds to the Gram matrix M."""

    def terms(self, theta: Array, observation: Any) -> Terms: ...


@pytree
class DuelLikelihood:
    """One term of Eq. 6. The observation is the winner's features minus the loser's."""

    link: str = static(default="sigmoid")

    def encode(self, shown: Array, mask: Array, chosen: Array) -> Array:
        return jnp.where(chosen == 0, shown[0] - shown[1], shown[1] - shown[0])

    def design(self, observation: Array) -> Array:
        return observation[None]

    def terms(self, theta: Array, observation: Array) -> Terms:
        link = LINKS[self.link]
        upset = -observation @ theta
        return Terms(
            loss=link.integral(upset),
            residuals=-link.probability(upset)[None],
            curvature=jnp.sqrt(link.slope(upset)) * observation[None],
        )


class Expansion(NamedTuple):
    """A loss to second order."""

    loss: Array
    gradient: Array  # [d]
    hessian: Array  # [d, d]


def expand(likelihood: Likelihood, theta: Array, observations: Any) -> Expansion:
    """The summed loss of observations that are stacked along their first axis."""
    terms = jax.vmap(likelihood.terms, in_axes=(None, 0))(theta, observations)
    rows = terms.curvature.reshape(-1, len(theta))
    design = jax.vmap(likelihood.design)(observations).reshape(-1, len(theta))
    return Expansion(terms.loss.sum(), terms.residuals.reshape(-1) @ design, rows.T @ rows)

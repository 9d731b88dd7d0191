"""ConDuel for a crowd: a fit for each user, under a prior N(μ, Σ) that can be learnt from them all."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import PyTree, pytree, record, static
from jaxbandits.core.records import Action, Belief, Context, Feedback, Setup
from jaxbandits.core.settings import built_on, choice
from jaxbandits.numerics import gram
from jaxbandits.numerics.indexing import take_clipped
from jaxbandits.numerics.newton import CONVERGED
from jaxbandits.policies.conduel import conduel
from jaxbandits.policies.estimation import FitState, MaximumLikelihood
from jaxbandits.policies.learner import Learner
from jaxbandits.preferences.history import SLAB

_EM_PERIOD = 50  # visits


def visitor_of(context: Context) -> Array:
    """Outside a crowd there is one user."""
    return jnp.int32(0) if context.offer.visit is None else context.offer.visit[0]


@pytree
class CrowdState:
    fits: FitState  # [users, …]
    mean: Array  # [d], μ
    precision: Array  # [d, d], Σ⁻¹
    unconverged_fits: Array

    def fit_of(self, user: Array) -> FitState:
        return jax.tree.map(lambda leaf: take_clipped(leaf, user), self.fits)


@pytree
class PersonalFits:
    """A visit touches the visitor's fit alone. Only the EM step and a refit touch everyone's."""

    fit: MaximumLikelihood
    learns_prior: bool = static()

    def init(self, setup: Setup, capacity: int) -> CrowdState:
        if self.fit.discount is not None:
            raise InputError("discount needs one learner for the whole crowd: sharing=pooled.")
        first = self.fit.init(setup, capacity)
        fits = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], max(setup.visitors, 1), 0), first)
        ridge = self.fit.regularization * jnp.eye(setup.dimension)
        return CrowdState(fits, first.theta, ridge, first.unconverged_fits)

    def belief(self, state: CrowdState, context: Context) -> Belief:
        return self.fit.belief(state.fit_of(visitor_of(context)), context)

    def observation(self, state: PyTree, context: Context, action: Action, feedback: Feedback) -> PyTree:
        return visitor_of(context), self.fit.encode(state, context, action, feedback)

    def update(self, state: CrowdState, context: Context, action: Action, feedback: Feedback) -> CrowdState:
        fit = self.fit.update(state.fit_of(user := visitor_of(context)), context, action, feedback)
        state = dataclasses.replace(state, fits=record(state.fits, user, fit))
        if not self.learns_prior or action.is_question:
            return state
        return jax.lax.cond(context.round % _EM_PERIOD == 0, self._em_step, lambda same: same, state)

    def _em_step(self, state: CrowdState) -> CrowdState:
        """μ = mean θ̂ᵤ and Σ = mean[(θ̂ᵤ − μ)(θ̂ᵤ − μ)ᵀ + Hᵤ⁻¹]. Then one Newton step under the new prior."""
        thetas, roots = state.fits.theta, state.fits.hessian_whitener
        mean = thetas.mean(0)
        rows = jnp.concatenate([thetas - mean, roots.reshape(-1, len(mean))])
        precision = gram.inverse_of(gram.whitener_of(rows.T @ rows / len(thetas)))
        gradients = (thetas - mean) @ precision - (thetas - state.mean) @ state.precision
        moved = jax.vmap(self.fit.reweighted, (0, None, None, 0))
        fits = moved(state.fits, 1.0, precision - state.precision, gradients)
        return CrowdState(fits, mean, precision, state.unconverged_fits)

    def _newton_step(
        self, state: CrowdState, thetas: Array, history: PyTree, count: Array
    ) -> tuple[Array, Array, Array]:
        """For all users in one pass: the new θ̂, the Hessians' whiteners, and the longest step's length."""
        likelihood = self.fit.likelihood

        def add(slab: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            users, rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, slab * SLAB, SLAB), history)
            _, residuals, curvature = jax.vmap(likelihood.terms)(thetas[users], rows)
            gradients = jnp.einsum("nr,nri->ni", residuals, jax.vmap(likelihood.design)(rows))
            hessians = jnp.einsum("nri,nrj->nij", curvature, curvature)
            return sums[0].at[users].add(gradients), sums[1].at[users].add(hessians)

        prior = (thetas - state.mean) @ state.precision, jnp.repeat(state.precision[None], len(thetas), 0)
        gradients, hessians = jax.lax.fori_loop(0 * count, -(-count // SLAB), add, prior)
        whiteners = jax.vmap(gram.whitener_of)(hessians)
        lengths = gram.lengths(jnp.einsum("uij,uj->ui", whiteners, gradients))  # in standard errors
        steps = jax.vmap(gram.solve)(whiteners, gradients) / jnp.maximum(lengths, 1)[:, None]
        return thetas - steps, whiteners, lengths.max()

    def refit(self, state: CrowdState, history: PyTree, count: Array, setup: Setup) -> CrowdState:
        steps, further = self.fit.steps
        _, thetas, whiteners, length = jax.lax.while_loop(
            lambda last: (last[0] <= steps) | (last[0] <= steps + further) & (last[3] > CONVERGED),
            lambda last: (last[0] + 1, *self._newton_step(state, last[1], history, count)),
            (jnp.int32(0), state.fits.theta, state.fits.hessian_whitener, jnp.zeros(())),
        )
        fits = dataclasses.replace(state.fits, theta=thetas, hessian_whitener=whiteners)
        return CrowdState(fits, state.mean, state.precision, state.unconverged_fits + ~(length <= CONVERGED))

    def residual(self, state: CrowdState, history: PyTree, count: Array, setup: Setup) -> Array:
        return self._newton_step(state, state.fits.theta, history, count)[2]


@pytree
class SharedFit(MaximumLikelihood):
    """The plain fit for one user, and `PersonalFits` for a crowd. Only the setup tells which it is."""

    learns_prior: bool = static(default=True)

    def _for(self, setup: Setup) -> MaximumLikelihood | PersonalFits:
        fit = MaximumLikelihood(**{key: value for key, value in vars(self).items() if key != "learns_prior"})
        return PersonalFits(fit, self.learns_prior) if setup.visitors else fit

    def init(self, setup: Setup, capacity: int) -> PyTree:
        return self._for(setup).init(setup, capacity)

    def belief(self, state: PyTree, context: Context) -> Belief:
        return self._for(context.setup).belief(state, context)

    def observation(self, state: PyTree, context: Context, action: Action, feedback: Feedback) -> PyTree:
        return self._for(context.setup).observation(state, context, action, feedback)

    def update(self, state: PyTree, context: Context, action: Action, feedback: Feedback) -> PyTree:
        return self._for(context.setup).update(state, context, action, feedback)

    def refit(self, state: PyTree, history: PyTree, count: Array, setup: Setup) -> PyTree:
        return self._for(setup).refit(state, history, count, setup)

    def residual(self, state: PyTree, history: PyTree, count: Array, setup: Setup) -> Array:
        return self._for(setup).residual(state, history, count, setup)


@built_on(conduel)
def sharing_conduel(
    policy: Learner,
    *,
    sharing: Annotated[
        str, choice(["none", "pooled", "hierarchical"], "What the users of a crowd learn from each other")
    ] = "hierarchical",
) -> Learner:
    """Asks about two spanner key-terms at random."""
    if sharing == "pooled":
        return policy
    fit = SharedFit(**vars(policy.estimator), learns_prior=sharing == "hierarchical")
    return dataclasses.replace(policy, estimator=fit)

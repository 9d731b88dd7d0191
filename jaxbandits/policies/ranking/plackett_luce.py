"""The plain extensions of the duel policies to rankings. They carry no paper's name.

Both fit θ̂ by the likelihood of the world's own feedback, so they also play a `FeedbackModel` of your own.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Scalar, pytree
from jaxbandits.core.records import Action, Belief, Context
from jaxbandits.feedback.likelihoods import DuelLikelihood
from jaxbandits.numerics import gram
from jaxbandits.numerics.sampling import split
from jaxbandits.policies.estimators.maximum_likelihood import ChoiceFitSettings, MaximumLikelihood, choice_fit
from jaxbandits.policies.learner import Learner
from jaxbandits.policies.selectors import RandomKeyTerms, SpannerKeyTerms
from jaxbandits.policies.settings import Exploration, Regularization


@pytree
class UpperBounds:
    """The arms with the largest x·θ̂ + α‖x − x̄‖_{M⁻¹}, where x̄ is the pool's mean."""

    def __call__(self, key: Array, belief: Belief, context: Context) -> Action:
        offer, model = context.offer, context.setup.feedback_model
        pool = offer.features
        if model.is_relative:
            pool -= jnp.mean(pool, 0, where=None if offer.usable is None else offer.mask[:, None])
        bounds = belief.theta @ pool.T + belief.radius * gram.widths(pool, belief.whitener)
        return model.greedy(key, bounds, offer)


@pytree
class OneDraw:
    """The arms with the largest x·θ, for one draw θ from N(θ̂, α²H⁻¹)."""

    def __call__(self, key: Array, belief: Belief, context: Context) -> Action:
        noise_key, tie_key = split(key)
        theta = belief.theta + belief.radius * gram.sample(noise_key, belief.posterior_whitener, 1)[0]
        return context.setup.feedback_model.greedy(tie_key, theta @ context.offer.features.T, context.offer)


@pytree
class KeyTermsToRank:
    """Spanner elements at random, or any key-terms if the spanner cannot fill a question."""

    def __call__(self, key: Array, belief: Belief, context: Context) -> Array:
        is_enough = len(context.setup.catalogue.spanner) >= context.setup.set_size
        selector = SpannerKeyTerms() if is_enough else RandomKeyTerms()
        return selector(key, belief, context)


def ranking_fit(
    exploration: Scalar, regularization: Scalar, keeps_gram: bool, **settings: ChoiceFitSettings
) -> MaximumLikelihood:
    """M starts at λ·I, and gains the arms shown less their mean."""
    fit = choice_fit(exploration, regularization, **settings)
    kappa = fit.kappa if keeps_gram else None
    return dataclasses.replace(fit, likelihood=DuelLikelihood(), kappa=kappa, takes_any_feedback=True)


def ucb_pl(
    *,
    exploration: Exploration = 4.0,
    regularization: Regularization = 10.0,
    **fit_settings: ChoiceFitSettings,
) -> Learner:
    """Shows the arms with the largest upper bounds.

    The bound is x·θ̂ + α‖x − x̄‖_{M⁻¹}. Only differences count, so the width is from the pool's mean x̄.

    Args:
        exploration: α, the factor on the width.
        regularization: λ, the ridge.
    """
    return Learner(
        ranking_fit(exploration, regularization, True, **fit_settings), UpperBounds(), KeyTermsToRank()
    )


def ts_pl(
    *,
    exploration: Exploration = 0.25,
    regularization: Regularization = 5.0,
    **fit_settings: ChoiceFitSettings,
) -> Learner:
    """Shows the best arms of one draw from the posterior.

    The draw is from the Laplace approximation N(θ̂, α²H⁻¹), where H is the Hessian of the penalised loss.

    Args:
        exploration: α, the factor on the draw's deviation.
        regularization: λ, the ridge.
    """
    return Learner(
        ranking_fit(exploration, regularization, False, **fit_settings), OneDraw(), KeyTermsToRank()
    )

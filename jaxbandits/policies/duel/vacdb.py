"""VACDB: layers l = 1, …, L of weighted fits, each of which resolves widths down to 2⁻ˡ."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Scalar, pytree, static
from jaxbandits.core.records import Action, Context, Feedback, Setup
from jaxbandits.core.settings import Setting, choice, one_of, whole
from jaxbandits.feedback.likelihoods import Duel, DuelLikelihood, Weighted
from jaxbandits.numerics import gram
from jaxbandits.numerics.pairs import Points
from jaxbandits.numerics.sampling import RandomOrder, categorical, is_largest, pick, split
from jaxbandits.policies.duel.conduel import Candidates
from jaxbandits.policies.duel.maxpair import most_promising
from jaxbandits.policies.estimators.maximum_likelihood import FitState, MaximumLikelihood
from jaxbandits.policies.learner import Learner
from jaxbandits.policies.settings import Exploration, NewtonSteps, RefitEvery, Regularization

_DUELS = DuelLikelihood()


@pytree
class Layers:
    """VACDB's belief: an estimate, a matrix M and a radius for each layer."""

    thetas: Array  # [layers, d]
    whiteners: Array  # [layers, d, d]
    resolutions: Array  # [layers], 2⁻ˡ
    radii: Array  # [layers], β_l

    @property
    def theta(self) -> Array:
        """The estimate [d] that is reported: the first layer's."""
        return self.thetas[0]


@pytree
class LayeredFit:
    """A weighted fit for each layer. Its state is a `FitState` with a leading axis of layers."""

    exploration: Scalar  # α
    regularization: Scalar  # layer l's ridge is this times 4⁻ˡ
    layers: int = static()
    refit_every: int | str = static()
    newton_steps: int | str = static()
    radius_rule: str = static()

    @property
    def _resolutions(self) -> Array:
        return 0.5 ** jnp.arange(1.0, self.layers + 1)

    def _fit(self, resolution: Array) -> MaximumLikelihood:
        ridge = self.regularization * resolution**2
        return MaximumLikelihood(
            Weighted(_DUELS), None, ridge, self.regularization, self.refit_every, self.newton_steps
        )

    def init(self, setup: Setup, capacity: int) -> FitState:
        """Empty fits, whose M is 4⁻ˡ·I."""
        return jax.vmap(lambda resolution: self._fit(resolution).init(setup, capacity))(self._resolutions)

    def _radii(self, context: Context) -> Array:
        if self.radius_rule == "constant":
            return self.exploration * self._resolutions
        horizon = context.known_horizon("vacdb's released radius")
        radius = self.exploration * jnp.sqrt(context.setup.dimension * jnp.log(horizon)) / 4
        return jnp.full(self.layers, radius)

    def belief(self, state: FitState, context: Context) -> Layers:
        """Each layer's θ̂ and M, with the β_l of the `radius_rule`."""
        return Layers(state.theta, state.gram_whitener, self._resolutions, self._radii(context))

    def diagnostics(self, state: FitState) -> dict[str, Array]:
        """The refits, of any layer, that ended short of the optimum."""
        return {"unconverged_fits": state.unconverged_fits.sum()}

    def observation(
        self, state: FitState, context: Context, action: Action, feedback: Feedback
    ) -> tuple[Duel, Array]:
        """The duel, and the root [layers] of its weight in each layer, which is 0 in all but one at most.

        A duel goes to the layer that asked for it. A question or a duel of the warm-up goes to the first
        layer in which it is too wide.
        """
        duel = _DUELS.encode(context.shown(action), action.mask, feedback)
        widths = gram.lengths(state.gram_whitener @ duel.difference)
        wanted = widths > self._resolutions if action.is_question or context.is_warm_up else action.note
        is_first = wanted & (jnp.cumsum(wanted) == 1)
        return duel, jnp.where(is_first, self._resolutions / widths, 0)

    def update(self, state: FitState, context: Context, action: Action, feedback: Feedback) -> FitState:
        """An online step in each layer, with the duel's weight there."""
        duel, roots = self.observation(state, context, action, feedback)

        def absorb(layer: FitState, resolution: Array, root: Array) -> FitState:
            return self._fit(resolution).absorb(layer, (duel, root))

        return jax.vmap(absorb)(state, self._resolutions, roots)

    def refit(self, state: FitState, history: tuple[Duel, Array], count: Array, setup: Setup) -> FitState:
        """Each layer's exact fit to the whole history, under its own weights."""
        duels, all_roots = history

        def refit(layer: FitState, resolution: Array, roots: Array) -> FitState:
            return self._fit(resolution).refit(layer, (duels, roots), count, setup)

        return jax.vmap(refit, (0, 0, 1))(state, self._resolutions, all_roots)


def _widest(key: Array, points: Points, reaches: Array, resolution: Array) -> Array:
    return points.farthest_pair(RandomOrder.of(key, len(reaches)), reaches)


def _any_wide(key: Array, points: Points, reaches: Array, resolution: Array) -> Array:
    """Each surviving pair that is wider than the resolution is equally likely."""
    kept = reaches >= 0
    first_key, second_key = split(key)

    def count_partners(arm: Array, distances: Array) -> Array:
        return jnp.where(kept & (distances > resolution), 1.0, 0.0).sum()

    partners = points.for_each(count_partners)
    # The widest pair always counts, so that rounding cannot leave none.
    first = categorical(first_key, jnp.log(jnp.maximum(kept * partners, is_largest(reaches))))
    distances = jnp.where(kept, points.distances(first), -1)
    second = pick(second_key, (distances > resolution) | is_largest(distances))
    return jnp.stack([first, second])


WIDE_PAIRS = {"widest": _widest, "random": _any_wide}


class _Verdict(NamedTuple):
    """What one layer makes of the arms that have survived the layers above it."""

    stops: Array  # whether the descent ends here
    explores: Array  # whether a surviving pair is wider than this layer resolves
    utilities: Array  # [pool]; −∞ for an arm that was dropped
    reaches: Array  # [pool], each survivor's largest distance to another; −∞ for the rest


@pytree
class LayeredPair:
    """Descend while all surviving pairs are narrow, dropping arms on the way; stop to explore or exploit.

    The action's note is the mask [layers] of the layer that is to learn from the duel.
    """

    wide_pair: str = static()

    def __call__(self, key: Array, belief: Layers, context: Context) -> Action:
        pool, belief = jax.lax.stop_gradient((context.offer.features, belief))
        finest = belief.resolutions[-1]

        def descend(carry: tuple[Array, Array], layer: Layers) -> tuple[tuple[Array, Array], _Verdict]:
            kept, stopped = carry
            reaches = Points.of(pool, layer.whiteners).reaches(kept)
            explores = reaches.max() > layer.resolutions
            exploits = reaches.max() <= finest
            utilities = jnp.where(kept, layer.thetas @ pool.T, -jnp.inf)
            survivors = utilities >= utilities.max() - layer.resolutions * layer.radii
            stops = (explores | exploits) & ~stopped
            return (survivors, stopped | stops), _Verdict(stops, explores, utilities, reaches)

        start = jnp.asarray(context.offer.mask), jnp.array(False)
        _, verdicts = jax.lax.scan(descend, start, belief)
        last = jnp.argmax(verdicts.stops)
        points = Points.of(pool, belief.whiteners[last])
        reaches = verdicts.reaches[last]

        wide = WIDE_PAIRS[self.wide_pair](key, points, reaches, belief.resolutions[last])
        survivors = Candidates(points, verdicts.utilities[last], belief.radii[last], reaches >= 0)
        pair = jnp.where(verdicts.explores[last], wide, most_promising(key, survivors))
        return Action.showing(pair, "pair", note=verdicts.stops & verdicts.explores)


def _radius_rule(key: str, value: object) -> str:
    """`published` is the other rivals' word for their authors' choice, so it stands for `released`."""
    name = one_of(["constant", "released", "published"])(key, value)
    return "released" if name == "published" else name


def vacdb(
    *,
    exploration: Exploration = 3.0,
    regularization: Regularization = 1.0,
    layers: Annotated[int, Setting(whole(1, 12), "vacdb's L")] = 3,
    wide_pair: Annotated[str, choice(WIDE_PAIRS, "The pair with which vacdb explores")] = "widest",
    radius_rule: Annotated[str, Setting(_radius_rule, "vacdb's β: constant, released")] = "constant",
    refit_every: RefitEvery = "doubling",
    newton_steps: NewtonSteps = "auto",
) -> Learner:
    """Eliminates in layers of weighted fits.

    VACDB of Di, Jin, Wu, Zhao, Farnoud and Gu, *Variance-Aware Regret Bounds for Stochastic Contextual
    Dueling Bandits*, 2024 (https://arxiv.org/abs/2310.00968). A round starts in layer l = 1 with all arms.
    If all widths are at most 2⁻ᴸ, it plays as `maxpair-ucb`. If they are at most 2⁻ˡ, it drops the arms that
    trail by over 2⁻ˡβ_l, and goes one layer down. Otherwise it plays a pair that is too wide, and layer l
    learns that duel with the weight (2⁻ˡ/width)².

    Args:
        exploration: α, the factor in β_l.
        regularization: λ. Layer l's ridge is λ·4⁻ˡ, and its M starts at 4⁻ˡ·I.
        layers: L.
        wide_pair: "widest", or "random" for any pair that is too wide, as in the authors' code.
        radius_rule: "constant" is β_l = α·2⁻ˡ. "released" is the authors' code's α·√(d·ln T)/4 in every
            layer, where they take α = 1/‖θ*‖.
        refit_every: Rounds between exact fits.
        newton_steps: The steps of an exact fit.
    """
    fit = LayeredFit(exploration, regularization, layers, refit_every, newton_steps, radius_rule)
    return Learner(fit, LayeredPair(wide_pair))

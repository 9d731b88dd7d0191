"""The multinomial logit, and the models of rankings and of ties that are made of it.

The simulator calls these functions on JAX arrays, and `fit` on NumPy's. The options lie along the first
axis. Any further axes hold other answers.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any  # JAX's or NumPy's

_LARGEST_EXPONENT = 30  # beyond it, 1 − exp(−y) is y or 1 to within rounding


class Chances(NamedTuple):
    """Those of each option in a choice, and of choosing none."""

    shown: Array  # [q], 0 in unused slots
    outside: Array
    log_total: Array  # log(1 + Σ exp(utility))


class Loss(NamedTuple):
    """An answer's negative log-likelihood, with its derivatives by the q numbers that it depends on."""

    value: Array
    gradient: Array  # [q]
    diagonal: Array  # [q], the curvature along each number, by which a solver can scale its steps
    hessian_times: Callable[[Array], Array]  # from [q] to [q]


def _constant(shift: Array) -> Array:
    """A shift that cancels needs no derivative. On a GPU, that of a maximum can be 0/0."""
    if shift.__array_namespace__().__name__ == "numpy":
        return shift
    import jax  # late, so that `fit` starts without it

    return jax.lax.stop_gradient(shift)


def choice_chances(utilities: Array, mask: Array) -> Chances:
    """softmax([utilities[q], 0]) over the slots in use."""
    xp = utilities.__array_namespace__()
    utilities = xp.where(mask, utilities, -xp.inf)
    shift = _constant(xp.maximum(utilities.max(0), 0))
    weights, outside = xp.exp(utilities - shift), xp.exp(-shift)
    weight = outside + weights.sum(0)
    return Chances(weights / weight, outside / weight, shift + xp.log(weight))


def choice_loss(gaps: Array, mask: Array) -> Loss:
    """The multinomial logit (McFadden 1974). With one rival it is Bradley and Terry's duel.

    Args:
        gaps: [q], each rival's utility less that of the option chosen.
    """
    xp = gaps.__array_namespace__()
    chances = choice_chances(gaps, mask)
    # 1 − p cancels when p is near 1, but cannot be less than the chosen option's chance.
    diagonal = chances.shown * xp.maximum(1 - chances.shown, chances.outside)

    def hessian_times(change: Array) -> Array:
        if len(gaps) == 1:
            return diagonal * change
        return chances.shown * (change - (chances.shown * change).sum(0))

    return Loss(chances.log_total, chances.shown, diagonal, hessian_times)


def ranking_loss(gaps: Array, mask: Array, ranked: int) -> Loss:
    """Plackett–Luce (Plackett 1975): a choice for each of the first `ranked` places, among the options left.

    The options below a place act as one rival, whose utility is their log-sum-exp. The work therefore grows
    with the number of options, and not with its square.

    Args:
        gaps: [q] for q + 1 options, of which the ranked ones come first, in order. From the second option
            on, each one's utility less that of the lowest ranked option above it.
        mask: [q]. Unused slots come before the ranked options, or after all.
    """
    if ranked == 1:
        return choice_loss(gaps, mask)
    xp = gaps.__array_namespace__()
    places = [slice(place, place + 1) for place in range(ranked - 1)] + [slice(ranked - 1, None)]

    choices, below = [], 0
    for place in reversed(places):
        choices.append(choice_loss(gaps[place] + below, mask[place]))
        below = choices[-1].value
    choices.reverse()

    # A choice's loss counts for itself, and once more in the rival of the place above.
    counts: list[Array] = [1]
    for choice in choices[:-1]:
        counts.append(1 + counts[-1] * choice.gradient[0])

    def hessian_times(change: Array) -> Array:
        moves, below = [], 0
        for place, choice in zip(reversed(places), reversed(choices), strict=True):
            moves.append(change[place] + below)
            below = (choice.gradient * moves[-1]).sum(0)
        products, above = [], 0
        for choice, count, move in zip(choices, counts, reversed(moves), strict=True):
            products.append(count * choice.hessian_times(move) + above * choice.gradient)
            above = products[-1][0]
        return xp.concat(products)

    return Loss(
        sum(choice.value for choice in choices),
        xp.concat([count * choice.gradient for count, choice in zip(counts, choices, strict=True)]),
        xp.concat([count * choice.diagonal for count, choice in zip(counts, choices, strict=True)]),
        hessian_times,
    )


def log_times(tied: int) -> list[float]:
    """The nodes of the trapezoid rule in `tied_loss`, whose peak narrows as more options are tied."""
    step = min(0.4, 0.75 / math.sqrt(tied + 1))
    first, last = -20, math.log(tied + 8 * math.sqrt(tied) + 16)
    return [first + step * node for node in range(math.ceil((last - first) / step) + 1)]


def _all_win_loss(gaps: Array, mask: Array) -> Loss:
    """That each of some options beats one rival. `gaps` is the rival's utility less each one's."""
    xp = gaps.__array_namespace__()
    nodes = xp.asarray(log_times(len(gaps))).reshape(-1, *[1] * (gaps.ndim - 1))
    exponents = nodes[:, None] - gaps
    rates = xp.exp(xp.clip(exponents, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    arrived = -xp.expm1(-rates)  # the chance that an option has come in by then
    logs = xp.where(mask, xp.log(arrived) + xp.minimum(exponents + _LARGEST_EXPONENT, 0), 0)
    slopes = xp.where(mask, rates * xp.exp(-rates) / arrived, 0)

    prior = nodes - xp.exp(nodes)
    joint = prior + logs.sum(1)
    weights = xp.exp(joint - joint.max(0))
    value = xp.log(xp.exp(prior).sum() / weights.sum(0)) - joint.max(0)
    weights = weights / weights.sum(0)

    # Louis's identity: the mean curvature given the rival's time, less the variance of the slopes.
    gradient = xp.einsum("t...,ti...->i...", weights, slopes)
    own = xp.einsum("t...,ti...->i...", weights, slopes * (slopes + rates - 1))
    deviations = (slopes - gradient) * xp.sqrt(weights)[:, None]
    shared = xp.einsum("ti...,tj...->ij...", deviations, deviations)
    diagonal = xp.maximum(own - xp.einsum("ii...->i...", shared), 0)
    return Loss(
        value, gradient, diagonal, lambda change: own * change - xp.einsum("ij...,j...->i...", shared, change)
    )


def tied_loss(gaps: Array, mask: Array, tied: int) -> Loss:
    """Plackett–Luce, where the best `tied` options are known, but not their order.

    The chance is the sum over all their orders. Let each option come in after an exponential time, at the
    rate exp(utility). The sum is then an integral over the time t of the first of the others:
    ∫ exp(−t) Π (1 − exp(−t·exp(utility − their log-sum-exp))) dt.

    Args:
        gaps: [q], q > tied. One of the others is the anchor. First come its utility less each tied option's,
            and then each further option's less its.
    """
    xp = gaps.__array_namespace__()
    others = choice_loss(gaps[tied:], mask[tied:])  # their log-sum-exp, less the anchor's utility
    wins = _all_win_loss(gaps[:tied] + others.value, mask[:tied])
    count = wins.gradient.sum(0)

    def hessian_times(change: Array) -> Array:
        of_tied = wins.hessian_times(change[:tied] + (others.gradient * change[tied:]).sum(0))
        return xp.concat(
            [of_tied, count * others.hessian_times(change[tied:]) + of_tied.sum(0) * others.gradient]
        )

    gradient = xp.concat([wins.gradient, count * others.gradient])
    return Loss(wins.value, gradient, xp.concat([wins.diagonal, count * others.diagonal]), hessian_times)


def _of_gap_and_tie(loss: Loss, by_gap: Array, by_tie: Array) -> Loss:
    """The loss of the numbers by_gap·gap + by_tie·tie [2], as a loss of the gap and the tie parameter."""
    xp = by_gap.__array_namespace__()

    def pulled_back(values: Array) -> Array:
        return xp.stack([(by_gap * values).sum(0), (by_tie * values).sum(0)])

    return Loss(
        loss.value,
        pulled_back(loss.gradient),
        xp.stack([(factors * loss.hessian_times(factors)).sum(0) for factors in (by_gap, by_tie)]),
        lambda change: pulled_back(loss.hessian_times(by_gap * change[0] + by_tie * change[1])),
    )


def davidson_loss(gap_and_tie: Array, is_tie: Array) -> Loss:
    """Davidson (1970): a choice among the two options and a tie, whose utility is their mean plus ln ν.

    Args:
        gap_and_tie: [2], the loser's utility less the winner's, or either way round in a tie; and ln ν.
    """
    xp = gap_and_tie.__array_namespace__()
    gap, tie = gap_and_tie
    # A winner's rivals are the loser and the tie. A tie's are the two options.
    by_gap = xp.stack([xp.where(is_tie, -0.5, 1.0), xp.full(is_tie.shape, 0.5)])
    by_tie = xp.stack([xp.where(is_tie, -1.0, 0.0), xp.where(is_tie, -1.0, 1.0)])
    return _of_gap_and_tie(choice_loss(by_gap * gap + by_tie * tie, True), by_gap, by_tie)


def rao_kupper_loss(gap_and_tie: Array, is_tie: Array) -> Loss:
    """Rao and Kupper (1967): a duel that must be won by the margin ln θ, and is otherwise a tie.

    A tie has the chance that neither option wins by that margin, times 1 − θ⁻².

    Args:
        gap_and_tie: [2], the loser's utility less the winner's, or either way round in a tie; and ln θ ≥ 0.
    """
    xp = gap_and_tie.__array_namespace__()
    gap, margin = gap_and_tie
    ones = xp.ones(is_tie.shape)
    by_gap, by_tie = xp.stack([ones, -ones]), xp.stack([xp.where(is_tie, -1.0, 1.0), -ones])
    duels = choice_loss((by_gap * gap + by_tie * margin)[None], xp.stack([ones > 0, is_tie])[None])

    twice = 2 * xp.where(margin > 0, margin, 1)
    factor = -xp.expm1(-twice)
    slope = xp.where(is_tie, -2 * xp.exp(-twice) / factor, 0)
    value = duels.value.sum(0) - xp.where(is_tie, xp.log(factor), 0)
    value = xp.where((margin < 0) | (is_tie & (margin == 0)), xp.inf, value)
    curvatures = duels.diagonal[0]
    loss = _of_gap_and_tie(
        Loss(value, duels.gradient[0], curvatures, lambda change: curvatures * change), by_gap, by_tie
    )
    factor_gradient = xp.stack([xp.zeros_like(slope), slope])
    factor_curvature = -2 * factor_gradient / factor
    return Loss(
        value,
        loss.gradient + factor_gradient,
        loss.diagonal + factor_curvature,
        lambda change: loss.hessian_times(change) + factor_curvature * change,
    )


TIE_LOSSES = {"davidson": davidson_loss, "rao-kupper": rao_kupper_loss}

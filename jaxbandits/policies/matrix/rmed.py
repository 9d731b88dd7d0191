"""Relative Minimum Empirical Divergence."""

import dataclasses
from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import pytree
from jaxbandits.core.records import Action, Context, Feedback, Setup
from jaxbandits.core.settings import NOT_NEGATIVE, Setting
from jaxbandits.numerics.sampling import pick_best, split
from jaxbandits.policies.matrix.tally import (
    Duel,
    MatrixPolicy,
    arm_count,
    divergence,
    showing,
    tallied,
    with_arms,
    with_pair,
)


class RMEDState(NamedTuple):
    """The tally, each arm's divergence from being the winner, and the two lists of arms."""

    wins: Array  # [K, K], W
    divergences: Array  # [K, K], each pair's `divergence`
    totals: Array  # [K], their sums I
    unmet: Array  # [K], the arms that each has yet to meet
    is_waiting: Array  # [K], the rest of the current list: the paper's L_R
    is_next: Array  # [K], the next list L_N


@pytree
class RMED1(MatrixPolicy):
    """Goes through the arms that could be the winner, each against an arm that likely beats it.

    RMED1 of Komiyama, Honda, Kashima and Nakagawa, *Regret Lower Bound and Optimal Algorithm in Dueling
    Bandit Problem*, 2015, Algorithms 1 and 2 (https://arxiv.org/abs/1506.02550).

    It first plays each pair once. I_i = Σ N·KL(W/N, ½) over the arms that i does not lead, and i* has the
    least. Each arm of a list then meets i* if it does not lead i*, or if it leads everyone. Any other meets
    the arm that it does worst against. An arm that is not waiting joins the next list if
    I_j − I_i* ≤ ln t + f(K).

    Args:
        slack: The c of f(K) = c·K^1.01.
    """

    _: dataclasses.KW_ONLY
    slack: Annotated[float, Setting(NOT_NEGATIVE, "The c of RMED's margin c·K^1.01")] = 0.3

    def init(self, key: Array, setup: Setup, capacity: int) -> RMEDState:
        """No duels, and all arms on the first list."""
        arms = arm_count(setup)
        pairs, everyone = jnp.zeros((arms, arms)), jnp.ones(arms, bool)
        return RMEDState(pairs, pairs, jnp.zeros(arms), jnp.full(arms, arms - 1), everyone, ~everyone)

    def select(self, key: Array, state: RMEDState, context: Context) -> Action:
        """A pair that has not met; once all have, the list's next arm and its target (Algorithm 2)."""
        leader_key, second_key = split(key)
        arms = jnp.arange(len(state.totals))
        is_opening = state.unmet.any()
        # The opening's pairs come at random, so that choices which await their answers seldom repeat.
        leader = pick_best(leader_key, jnp.where(is_opening, state.unmet > 0, -state.totals))
        first = jnp.where(is_opening, leader, state.is_waiting.argmax())

        lost = state.wins[:, first]
        duels = lost + state.wins[first]
        lost_shares = jnp.where(duels == 0, 2, lost / jnp.maximum(duels, 1))  # an unmet arm goes before all
        lost_shares = jnp.where(arms == first, -1, lost_shares)
        is_opponent = (2 * lost >= duels) & (arms != first)  # in counts, as a GPU's division is inexact
        meets_leader = (is_opponent & (arms == leader)).any() | ~is_opponent.any()
        second = jnp.where(meets_leader, leader, pick_best(second_key, lost_shares))
        return showing(context, first, second)

    def update(self, state: RMEDState, context: Context, action: Action, feedback: Feedback) -> RMEDState:
        """Tallies the duel, strikes its first arm off the list, and takes the next list after the last."""
        duel = Duel.of(context, action, feedback)
        wins, won, lost = tallied(state.wins, duel)
        divergences = with_pair(state.divergences, duel, divergence(won, lost), divergence(lost, won))
        totals = with_arms(state.totals, duel, divergences[duel.winner].sum(), divergences[duel.loser].sum())
        arms = jnp.arange(len(totals))
        has_played = (arms == duel.first) | (arms == duel.second)
        is_first_meeting = won + lost == 1
        unmet = state.unmet - (has_played & is_first_meeting)

        has_opened = ~state.unmet.any()
        margin = jnp.log(context.round.astype(float)) + self.slack * len(arms) ** 1.01
        is_waiting = state.is_waiting & ~(has_opened & (arms == duel.first))
        is_next = state.is_next | (~is_waiting & (totals - totals.min() <= margin))
        goes_on = is_waiting.any()
        is_waiting = jnp.where(goes_on, is_waiting, is_next)
        return RMEDState(wins, divergences, totals, unmet, is_waiting, is_next & goes_on)

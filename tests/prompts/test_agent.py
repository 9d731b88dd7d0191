"""`Agent.choose_batch`."""

import numpy as np
import pandas as pd
import pytest

from jaxbandits import Agent, InputError, SimulationError, asking_policy, make_policy
from tests.prompts import twins

PROBLEM = twins.small_prompts()
X, GROUPS = PROBLEM.arms, PROBLEM.groups


def pairs_of(duels):
    return [tuple(sorted(pair)) for pair in duels[["first", "second"]].to_numpy().tolist()]


def label(agent, duels):
    for ticket, first, second in duels[["ticket", "first", "second"]].to_numpy()[::-1]:
        agent.tell(int((X[first] - X[second]) @ PROBLEM.users[0] < 0), ticket)


@pytest.mark.parametrize("name", twins.TWINS)
@pytest.mark.thorough("d-optimal")
def test_each_duel_is_the_twins_best_given_all_that_was_asked(name, tmp_path):
    agent = Agent(make_policy(name, refit_every=1), dimension=6, scaling="none")
    answered = agent.choose_batch(X, GROUPS, 12)
    agent.save(tmp_path / "agent.npz")
    label(agent := Agent.load(tmp_path / "agent.npz"), answered)
    awaited, latest = agent.choose_batch(X, GROUPS, 5), agent.choose_batch(X, GROUPS, 9)
    assert agent.diagnostics["open_tickets"] == 14 and agent.rounds == 12

    asked = pairs_of(pd.concat([answered, awaited, latest]))
    z = np.array([X[first] - X[second] for first, second in asked])
    theta = twins.fitted(z[:12] * np.sign(z[:12] @ PROBLEM.users[0])[:, None], 1)
    np.testing.assert_allclose(agent.estimate, theta, atol=1e-3)
    for place in range(12, len(asked)):
        free = [pair for pair in twins.pairs_within(range(len(X)), GROUPS) if pair not in asked[12:place]]
        scores = twins.TWINS[name](np.array([X[a] - X[b] for a, b in free]), z[:place], theta, 1)
        assert scores[free.index(asked[place])] == pytest.approx(scores.max(), abs=2e-3)


def test_units_levels_and_the_order_of_named_columns_change_no_choice():
    names, levels = list("abcdef"), np.random.default_rng(0).normal(size=(40, 6))[GROUPS]
    tables = [pd.DataFrame(x, columns=names) for x in (X, (X + 300 * levels) * [1, 1000, 1, 0.01, 1, 1])]
    prompts, chosen = [f"prompt {group}" for group in GROUPS], []
    for table, order in zip(tables, (names, names[::-1]), strict=True):
        agent = Agent("d-optimal", dimension=6)
        label(agent, agent.choose_batch(table, prompts, 10))
        chosen.append(agent.choose_batch(table[order], prompts, 10))
    pd.testing.assert_frame_equal(*chosen)
    assert chosen[0]["group"].tolist() == [prompts[row] for row in chosen[0]["second"]]


@pytest.mark.parametrize(
    ("features", "groups", "count", "message"),
    [
        (X, GROUPS[1:], 3, r"groups has the shape \[119\]"),
        (X[:, 1:], GROUPS, 3, r"rows of 6 numbers, but has the shape \[120, 5\]"),
        (X[0], GROUPS, 3, r"must be \[responses, d\]"),
        (np.where(np.arange(120)[:, None] == 77, np.nan, X), GROUPS, 3, r"features\[77, 0\]"),
        (X, np.arange(120), 3, "only 0 pairs"),
        (X, GROUPS, 161, "only 160 pairs"),
        (X, GROUPS, 1001, "max_open_tickets is 1,000"),
        (X, GROUPS, 0, "count must be a whole number"),
    ],
)
def test_bad_input_is_refused_and_opens_no_ticket(features, groups, count, message):
    agent = Agent("d-optimal", dimension=6, scaling="none")
    with pytest.raises(InputError, match=message):
        agent.choose_batch(features, groups, count)
    assert agent.diagnostics["open_tickets"] == 0


def test_a_score_of_your_own_chooses_batches_and_single_duels():
    agent = Agent(asking_policy(lambda key, duels: -duels.squared_widths), dimension=6, scaling="none")
    nearest = min(
        twins.pairs_within(range(len(X)), GROUPS), key=lambda pair: np.linalg.norm(X[pair[0]] - X[pair[1]])
    )
    assert pairs_of(agent.choose_batch(X, GROUPS, 1)) == [nearest]
    assert sorted(agent.choose(X[[0]] * [[1], [5], [5.1]])) == [1, 2] and agent.choose(X[:1]).tolist() == [
        0,
        0,
    ]
    with pytest.raises(SimulationError, match="NaN"):
        Agent(asking_policy(lambda key, duels: duels.margins / 0), dimension=6).choose_batch(X, GROUPS, 1)
    with pytest.raises(InputError, match="needs a policy that scores duels"):
        Agent("uniform", dimension=6).choose_batch(X, GROUPS, 1)

"""An agent whose person ranks what is shown."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from jaxbandits import Agent, InputError, make_policy

TASTE = np.array([1.0, -2.0, 0.5])


def serve(agent, rounds, rng, unit=1.0):
    """What was shown, and the orders that were told. Pools and answers have all lengths."""
    log = []
    for _ in range(rounds):
        pool = rng.normal(size=(rng.integers(2, 9), 3))
        shown = pool[agent.choose(unit * pool)]
        order = np.argsort(-(shown @ TASTE + rng.gumbel(size=len(shown))))[: rng.integers(1, 4)]
        agent.tell(order[0] if len(order) == 1 else order)
        log.append((shown, order))
    return log


def test_its_estimate_maximises_the_likelihood_of_rankings_of_any_length():
    agent = Agent(make_policy("ucb-pl", regularization=2), dimension=3, set_size=3, scaling="none")
    log = serve(agent, 63, np.random.default_rng(0))
    agent.learn(log[0][0], [1, 0])
    log.append((log[0][0], [1, 0]))

    def loss(theta):
        total = theta @ theta
        for shown, order in log:
            left = list(range(len(shown)))
            for slot in order:
                total -= log_softmax(shown[left] @ theta)[left.index(slot)]
                left.remove(slot)
        return total

    np.testing.assert_allclose(agent.estimate, minimize(loss, np.zeros(3)).x, atol=2e-3)
    agent.choose(np.eye(3))
    for wrong in ([0, 0], [], [0, 3], [0, 1, 2, 0], None, "tie", [0.0], [[0, 1]]):
        with pytest.raises(InputError, match="up to 3 distinct slots from 0 to 2"):
            agent.tell(wrong)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["ts-pl", "greedy"])
def test_it_learns_in_any_units_asks_and_goes_on_after_a_reload(name, tmp_path):
    unit, rng = np.array([100, 1, 0.01]), np.random.default_rng(1)
    agent = Agent(name, dimension=3, set_size=3, key_terms=unit * rng.normal(size=(6, 3)))
    serve(agent, 200, rng, unit)
    taste = agent.estimate * unit
    assert taste @ TASTE > 0.97 * np.linalg.norm(taste) * np.linalg.norm(TASTE)
    if name == "ts-pl":
        assert len(set(agent.ask())) == 3
        agent.tell([2, 0, 1])
    agent.choose(unit * np.eye(3))
    agent.save(tmp_path / "agent.npz")
    both = agent, Agent.load(tmp_path / "agent.npz")
    for each in both:
        each.tell([1, 2])
        serve(each, 100, np.random.default_rng(2), 5 * unit)
    np.testing.assert_array_equal(both[0].estimate, both[1].estimate)


def test_a_policy_of_duels_is_refused_a_set_size():
    with pytest.raises(InputError, match="ranks set_size=3 arms, but its policy shows 'pair'"):
        Agent("maxinp", dimension=3, set_size=3)

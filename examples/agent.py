"""A policy in front of a person: it starts from a log, takes late answers, is saved, and goes on."""

import numpy as np

import jaxbandits

rng = np.random.default_rng(0)
taste = np.array([-0.02, 0.1, 1.0])  # stands in for the person


def hotels(count):
    """In their own units: a price, square metres, and whether there is breakfast."""
    return np.column_stack([rng.uniform(60, 300, count), rng.uniform(12, 50, count), rng.random(count) < 0.5])


def answer(first, second):
    lead = (first - second) @ taste + rng.logistic()
    return "tie" if abs(lead) < 0.2 else 0 if lead > 0 else 1


agent = jaxbandits.Agent("voi", dimension=3)
for _ in range(100):  # an old log
    pair = hotels(2)
    agent.learn(pair, answer(*pair))

for _ in range(10):  # days
    sent = {}
    for _ in range(20):
        pool = hotels(rng.integers(2, 30))  # of any size
        shown = agent.choose(pool)
        sent[agent.ticket] = pool[shown]
    agent.save("agent.npz")

    agent = jaxbandits.Agent.load("agent.npz")
    for ticket in rng.permutation(list(sent)):  # the answers come later, in any order
        agent.tell(answer(*sent[ticket]), ticket)

print(f"After {agent.rounds} duels the estimate is {agent.estimate.round(3)}")

import numpy as np
import pandas as pd
import pytest

from jaxbandits.papers import leaderboard, search


def test_the_search_finds_the_least_of_a_noisy_bowl_whatever_each_step_adds():
    random, steps = np.random.default_rng(0), np.arange(64) // 16
    places, wanted = random.uniform(-2, 2, (64, 2)), random.uniform(-2, 2, (2000, 2))
    values = ((places - [0.7, -0.4]) ** 2).sum(1) / 4 + random.normal(0, 0.1, 64) + steps / 5
    least = wanted[search.smoothed(places, steps, np.ones(64), values, wanted).argmin()]
    assert ((least - [0.7, -0.4]) ** 2).sum() / 4 < 0.05  # half the noise of one point


def test_a_step_of_many_runs_outweighs_noisy_ones():
    """The noisy steps alone would put the least at −1."""
    places = np.tile(np.linspace(-2, 2, 16), 3)[:, None]
    steps, runs = np.arange(3).repeat(16), np.repeat([3, 3, 48], 16)
    values = (places[:, 0] - np.where(runs == 3, -1, 1)) ** 2 / 10
    wanted = np.linspace(-2, 2, 81)[:, None]
    least = wanted[search.smoothed(places, steps, runs, values, wanted).argmin(), 0]
    assert 0.6 < least <= 1.1


@pytest.mark.thorough
def test_the_interval_covers_a_known_gap_as_often_as_it_says():
    random, index = np.random.default_rng(1), {"user": np.arange(60) // 2, "seed": np.arange(60) % 2}

    def covers():
        levels = random.uniform(1, 3, 30).repeat(2)
        runs = (pd.DataFrame(index | {"regret": f * levels * random.gamma(9, 1 / 9, 60)}) for f in (0.8, 1))
        gap, margin = leaderboard.relative_gap(*runs)
        return abs(gap + 20) <= margin

    assert 0.9 < np.mean([covers() for _ in range(200)]) < 0.99

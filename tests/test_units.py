"""No result depends on units: of a feature, of a pool's level or of the rewards, nor on one wild value."""

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from tests.agent.test_agent import logistic_fit

NAMES, GROUPS, SIZE = ["price", "rating", "flag"], 40, 8
TASTE = np.array([-1.0, 0.7, 0.8])
pytestmark = [pytest.mark.parametrize("seed", ["0", "1", "2", "3", "4"]), pytest.mark.thorough("0")]


class Shop:
    """Items in groups: `plain`, and `logged` in other units, from other origins, and with one wild value."""

    def __init__(self, seed, has_levels=True):
        self.rng = rng = np.random.default_rng(int(seed))
        self.groups = np.arange(GROUPS).repeat(SIZE)
        self.plain = rng.normal(size=(GROUPS * SIZE, 3))
        self.plain[:, 2] = self.plain[:, 2] > 1
        self.utilities = self.plain @ TASTE
        self.factors = 10 ** rng.uniform(-4, 6, 3) * rng.choice([-1, 1], 3)
        origins = 10 ** rng.uniform(0, 6, 3)
        levels = has_levels * 10 ** rng.uniform(1, 4, 3) * rng.normal(size=(GROUPS, 3))
        self.logged = (self.plain + origins + levels[self.groups]) * self.factors
        # The item is its feature's highest or lowest anyway: no rule could bring back a value that is lost.
        feature, sign = rng.integers(3), rng.choice([-1, 1])
        self.logged[np.argmax(sign * self.plain[:, feature]), feature] = sign * 1e9 * self.factors[feature]

    def versions(self):
        return [pd.DataFrame(features, columns=NAMES) for features in (self.plain, self.logged)]


def test_fit(seed):
    shop = Shop(seed)
    places = shop.rng.permuted(np.tile(np.arange(SIZE), (3000, 1)), axis=1)[:, :2]
    pairs = SIZE * shop.rng.integers(GROUPS, size=(3000, 1)) + places
    loser, winner = np.take_along_axis(
        pairs, (shop.utilities[pairs] + shop.rng.gumbel(size=pairs.shape)).argsort(), 1
    ).T
    log = pd.DataFrame({"winner": winner, "loser": loser})
    plain_items, logged_items = (items.rename_axis("item").reset_index() for items in shop.versions())
    plain = jaxbandits.fit_table(log, items=plain_items, estimates=True)
    with pytest.warns(UserWarning, match="far from all others"):
        logged = jaxbandits.fit_table(log, items=logged_items, estimates=True)
    assert (abs(logged["estimate"] * shop.factors - plain["estimate"]) < plain["se"] / 2).all()
    np.testing.assert_allclose(logged["se"] * abs(shop.factors), plain["se"], rtol=0.03)
    np.testing.assert_allclose(
        plain["estimate"], logistic_fit(shop.plain[winner] - shop.plain[loser], 0), 0.02
    )


@pytest.mark.thorough
def test_run(seed):
    shop = Shop(seed)
    problems = {
        name: jaxbandits.Problem(arms=arms, utilities=shop.utilities[None], groups=shop.groups)
        for name, arms in zip(["plain", "logged"], shop.versions(), strict=True)
    }
    sizes = {"seeds": 64, "horizon": 200, "progress": False}
    plain, logged = (
        jaxbandits.run("duel-synthetic", data={name: problem}, policies=["maxinp"], **sizes).summary.iloc[0]
        for name, problem in problems.items()
    )
    assert abs(logged["regret"] - plain["regret"]) < 3 * np.hypot(plain["regret_se"], logged["regret_se"])
    assert plain["regret_se"] < 0.05 * plain["regret"]


@pytest.mark.thorough
def test_evaluate(seed):
    shop = Shop(seed, has_levels=False)  # a click, unlike a duel, depends on the level
    rng, visits = shop.rng, np.arange(2000) % len(shop.plain)
    item = rng.integers(2, size=len(visits))
    click = shop.utilities[visits] * (2 * item - 1) > rng.logistic(size=len(visits))
    factor, origin = 10 ** rng.uniform(-3, 3), rng.uniform(-5, 5)
    options = {"context": NAMES, "policies": ["short", "linucb"], "settings": {"logger": "uniform"}}
    plain, logged = (
        jaxbandits.evaluate(contexts.iloc[visits].assign(item=item, reward=rewards), **options).summary
        for contexts, rewards in zip(shop.versions(), [click, factor * (origin + click)], strict=True)
    )
    # ips is the one estimator whose error grows with the rewards' distance from 0.
    errors = np.where(plain["estimator"] == "ips", 3.5 * logged["value_se"] / factor, plain["value_se"])
    assert (abs(logged["value"] / factor - origin - plain["value"]) < errors).all()
    assert (plain["value"] > 0.62).all()


@pytest.mark.thorough
def test_agent(seed):
    shop, regrets, estimates = Shop(seed), np.zeros((2, 8)), np.zeros((2, 8, 3))
    for version, person in np.ndindex(regrets.shape):
        rng, agent = np.random.default_rng(person), jaxbandits.Agent("maxinp", dimension=3, seed=person)
        for group in rng.permutation(np.arange(200) % GROUPS):
            is_offered = shop.groups == group
            shown = shop.utilities[is_offered][agent.choose((shop.plain, shop.logged)[version][is_offered])]
            agent.tell(np.argmax(shown + rng.gumbel(size=2)))
            regrets[version, person] += shop.utilities[is_offered].max() - shown.mean()
        estimates[version, person] = agent.estimate * (shop.factors if version else 1)
    for plain, logged in (regrets, estimates):
        errors = np.hypot(plain.std(0, ddof=1), logged.std(0, ddof=1)) / 8**0.5
        assert (abs(logged.mean(0) - plain.mean(0)) < 3 * errors).all()

"""Rankings, ties and clustered errors, against choix, statsmodels and SciPy."""

import itertools

import choix
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from jaxbandits import InputError, SimulationError, fit_table
from jaxbandits.logs.fit import uncertainty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rankings(rng, items, sizes):
    strengths, shown = rng.normal(size=items), [rng.permutation(items)[:size] for size in sizes]
    return [some[np.argsort(-strengths[some] - rng.gumbel(size=len(some)))].tolist() for some in shown]


def places(orders):
    rows = [(n, item, place) for n, order in enumerate(orders) for place, item in enumerate(order, 1)]
    return pd.DataFrame(rows, columns=["offer", "item", "rank"])


@pytest.mark.parametrize("seed", range(3))
def test_partial_rankings_agree_with_choix(seed):
    rng = np.random.default_rng(seed)
    orders = rankings(rng, 12, rng.integers(1, 13, 80))
    found = fit_table(places(orders).sample(frac=1, random_state=seed), regularization=0).loc["all"]
    np.testing.assert_allclose(found, choix.ilsr_rankings(12, orders, tol=1e-12), atol=1e-7)


def test_rankings_of_the_top_few_agree_with_choix():
    rng = np.random.default_rng(0)
    orders, tops = rankings(rng, 9, rng.integers(5, 10, 120)), rng.integers(1, 5, 120)
    log = places(orders)
    log["rank"] = log["rank"].where(log["rank"] <= tops[log["offer"]])
    choices = [
        (order[n], order[n + 1 :]) for order, top in zip(orders, tops, strict=True) for n in range(top)
    ]
    found = fit_table(log, regularization=0).loc["all"]
    np.testing.assert_allclose(found, choix.ilsr_top1(9, choices, tol=1e-12), atol=1e-7)


@pytest.mark.parametrize("items", [6, 30])  # the Hessian is built in one way for few terms, another for many
def test_the_errors_of_rankings_are_those_of_numerical_derivatives(items):
    rng = np.random.default_rng(1)
    orders = rankings(rng, items, [4] * 12 * items)
    log = places(orders).assign(price=rng.normal(size=4 * len(orders)), judge=lambda log: log["offer"] % 24)
    found = fit_table(log, features=["price"], regularization=0, estimates=True).drop(1)

    def losses(theta):
        utilities = theta[0] * log["price"].to_numpy().reshape(-1, 4) + np.append(0, theta[1:])[orders]
        by_order = (np.logaddexp.accumulate(utilities[:, ::-1], 1) - utilities[:, ::-1]).sum(1)
        return by_order.reshape(-1, 24).sum(0)

    theta = found["estimate"].to_numpy()
    inverse = np.linalg.inv(approx_hess(theta, lambda x: losses(x).sum(), epsilon=1e-3))
    scores = approx_fprime(theta, losses, centered=True)
    np.testing.assert_allclose(scores.sum(0), 0, atol=1e-4)
    np.testing.assert_allclose(found["se_independent"] ** 2, np.diag(inverse), rtol=1e-4)
    np.testing.assert_allclose(found["se"] ** 2, ((scores @ inverse) ** 2).sum(0) * 24 / 23, rtol=1e-4)


def test_tied_places_give_the_fit_and_errors_of_the_sum_over_their_orders():
    rng = np.random.default_rng(5)
    orders = rankings(rng, 6, rng.integers(3, 7, 30))
    log = places(orders).assign(rank=np.concatenate([np.sort(rng.integers(1, 4, len(o))) for o in orders]))
    found = fit_table(log, regularization=0, estimates=True)[1:]
    possible = []
    for _, offer in log.groupby("offer"):
        groups = (itertools.permutations(tied) for _, tied in offer.groupby("rank")["item"])
        possible.append(np.array([sum(parts, ())[::-1] for parts in itertools.product(*groups)]))

    def loss(theta):
        utilities = (np.append(0, theta)[worst_first] for worst_first in possible)
        return -sum(np.logaddexp.reduce((u - np.logaddexp.accumulate(u, 1)).sum(1)) for u in utilities)

    theta = found["estimate"].to_numpy()
    np.testing.assert_allclose(approx_fprime(theta, loss, centered=True), 0, atol=1e-5)
    np.testing.assert_allclose(found["se"] ** 2, np.diag(np.linalg.inv(approx_hess(theta, loss))), rtol=1e-4)
    assert found["log_likelihood"].iloc[0] == pytest.approx(-loss(theta), abs=1e-5)


def test_all_who_share_a_place_beat_all_below_it(recwarn):
    def fit(*others):
        log = places([list("abcd"), *others])
        log.loc[:3, "rank"] = [1, 1, 3, 3]
        return fit_table(log, regularization=0)

    fit(list("db"), list("ca"))
    assert not [warning for warning in recwarn if "never" in str(warning.message)]
    with pytest.raises(SimulationError, match=r"\{a, b\} never lost"):
        fit(list("ab"), list("ba"), list("cd"), list("dc"))


def tie_losses(model, gap, tie):
    """Of a win, a loss and a tie, where `gap` is the first item's lead."""
    if model == "davidson":
        logits = np.stack([gap / 2, -gap / 2, tie + 0 * gap])
        return logsumexp(logits, 0) - logits
    return -np.log([expit(gap - tie), expit(-gap - tie), 1 - expit(gap - tie) - expit(-gap - tie)])


@pytest.mark.parametrize("model", ["davidson", "rao-kupper"])
def test_each_users_ties_give_scipys_fit_as_tallies_and_as_duels(model):
    rng = np.random.default_rng(2)
    log = pd.DataFrame({"user": list("uv") * 4, "first": list("aabbccaa"), "second": list("bbccaacc")})
    log["home"], log[["wins", "losses", "draws"]] = rng.normal(size=8), rng.integers(1, 9, (8, 3))
    options = {"features": ["home"], "ties": model, "regularization": 0.5, "scaling": "none"}
    found = fit_table(log, estimates=True, **options)
    for user, own in log.groupby("user"):
        lead = pd.get_dummies(own["first"], dtype=float) - np.eye(3)[own["second"].map("abc".index)]

        def loss(theta, own=own, lead=lead.to_numpy()):  # noqa: B008
            losses = tie_losses(model, theta[0] * own["home"].to_numpy() + lead @ theta[2:], theta[1])
            return (own[["wins", "losses", "draws"]].to_numpy() * losses.T).sum() + theta @ theta / 4

        bounds = [(None, None), (0.01 if model == "rao-kupper" else None, None), *[(None, None)] * 3]
        theta = minimize(loss, np.ones(5), bounds=bounds, tol=1e-14).x
        contrast = np.eye(5) - np.outer([0, 0, 1, 1, 1], [0, 0, 1, 0, 0])
        variances = np.diag(contrast @ np.linalg.inv(approx_hess(theta, loss)) @ contrast.T)
        np.testing.assert_allclose(found["estimate"][found["user"] == user], contrast @ theta, atol=1e-5)
        np.testing.assert_allclose(found["se"][found["user"] == user] ** 2, variances, atol=1e-4)
    duels = log.melt(["user", "first", "second", "home"], var_name="result", value_name="count")
    duels["result"] = duels["result"].map({"wins": 1, "losses": 0, "draws": 0.5})
    pd.testing.assert_frame_equal(fit_table(duels, estimates=True, **options), found, atol=1e-7)


def test_a_tie_parameter_at_its_bounds():
    def fit(wins, ties, model):
        log = pd.DataFrame({"first": ["a"], "second": "b", "wins": 3 * wins, "losses": wins, "ties": ties})
        return fit_table(log, ties=model, regularization=0, estimates=True)["estimate"].tolist()

    with pytest.warns(UserWarning, match="No duel is a tie"):
        assert fit(1, 0, "rao-kupper") == pytest.approx([0, 0, -np.log(3)])
    assert fit(10**6, 1, "rao-kupper") == pytest.approx([2 / 3e6, 0, -np.log(3)], rel=1e-3)
    for wins, ties, model in ((1, 0, "davidson"), (0, 5, "davidson"), (0, 5, "rao-kupper")):
        with pytest.raises(SimulationError, match="duel is a tie"):
            fit(wins, ties, model)


@pytest.mark.parametrize("ties", ["half", "davidson", "rao-kupper"])
def test_both_ways_to_the_hessian_agree_in_parts_of_any_size(monkeypatch, ties):
    rng = np.random.default_rng(6)
    if ties == "half":
        log = places(rankings(rng, 7, rng.integers(2, 8, 24))).eval("user = offer % 4")
        log["rank"] = rng.integers(1, 5, len(log))
    else:
        log = pd.DataFrame(rng.integers(7, size=(40, 3)), columns=["first", "second", "user"])
        log["result"] = rng.integers(3, size=40) / 2
    log["x"] = rng.normal(size=len(log))
    dense = fit_table(log, features=["x"], ties=ties, estimates=True)
    monkeypatch.setattr(uncertainty, "_is_dense", lambda *_: False)
    monkeypatch.setattr(uncertainty, "_ENTRIES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(fit_table(log, features=["x"], ties=ties, estimates=True), dense, atol=1e-9)


def test_twenty_raters_have_the_error_of_twenty(cases, estimates_of):
    found, notes = estimates_of(f"{cases}/raters.csv --pooled")
    expected = [0.3228, 0.3598 * np.sqrt(20 / 19), 0.0716]
    assert found.loc["oak", ["estimate", "se", "se_independent"]].tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert found.at["oak", "high"] == pytest.approx(0.3228 + 2.093 * expected[1], abs=1e-3)
    assert "clustered by person, of whom there are 20" in notes


def votes(rng, users, each):
    """Each user has a taste of their own for two features."""
    people = np.arange(users).repeat(each)
    x, tastes = rng.normal(size=(len(people), 2)), rng.normal([0.5, -0.3], 0.7, (users, 2))
    result = (x * tastes[people]).sum(1) > rng.logistic(size=len(people))
    log = {"user": people, "first": "a", "second": "b", "result": 1.0 * result, "x": x[:, 0], "y": x[:, 1]}
    return pd.DataFrame(log)


def test_clustered_errors_and_covariances_agree_with_statsmodels():
    rng = np.random.default_rng(3)
    log = votes(rng, 25, rng.integers(1, 40, 25)).eval("x = 100 * x")
    options = {"features": ["x", "y"], "constants": False, "regularization": 0, "pooled": True}
    found = fit_table(log, estimates=True, covariance=True, **options)
    model = sm.Logit(log["result"], log[["x", "y"]])
    theirs = model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": log["user"], "use_correction": False})
    np.testing.assert_allclose(found["estimate"], theirs.params, rtol=1e-7)
    np.testing.assert_allclose(found["se"], theirs.bse * np.sqrt(25 / 24), rtol=1e-7)
    np.testing.assert_allclose(found[["cov_x", "cov_y"]], theirs.cov_params() * 25 / 24, rtol=1e-6)
    np.testing.assert_allclose(found["se_independent"], model.fit(disp=0).bse, rtol=1e-7)
    with pytest.raises(InputError, match="--covariance is of features"):
        fit_table(log, estimates=True, covariance=True)


@pytest.mark.parametrize("unevenness", [0, 1])
@pytest.mark.thorough
def test_clustered_intervals_cover_the_truth_with_twenty_users(unevenness):
    """Contests of two items that never meet the others are so many studies in one fit."""
    contests, users = np.divmod(np.arange(200 * 20), 20)
    log = pd.DataFrame({"user": users, "first": 2 * contests + 1, "second": 2 * contests})

    def fitted(rng):
        counts = np.ceil(40 * rng.lognormal(sigma=unevenness, size=20)).astype(int)[users]
        wins = rng.binomial(counts, rng.beta(3, 2, len(users)))
        tallies = log.assign(wins=wins, losses=counts - wins)
        return fit_table(tallies, pooled=True, regularization=0, estimates=True)[1::2]

    found, truth = pd.concat(fitted(np.random.default_rng(seed)) for seed in range(15)), np.log(3 / 2)
    assert 0.92 <= ((found["low"] < truth) & (truth < found["high"])).mean() <= 0.98
    assert (abs(found["estimate"] - truth) < 1.96 * found["se_independent"]).mean() < 0.7


@pytest.mark.parametrize("users", [["u"] * 6, list("uvwxyz"), [""] * 6])
def test_one_person_or_single_answers_are_not_clustered(users):
    log = pd.DataFrame({"user": users, "winner": list("aaaabb"), "loser": list("bbbbaa")})
    found = fit_table(log, pooled=True, regularization=0, estimates=True)
    assert "se_independent" not in found and found["se"][1] == pytest.approx(np.sqrt(1 / 4 + 1 / 2))


def test_an_item_that_one_person_met_gets_no_sure_result(cases):
    lone = pd.DataFrame(
        {"user": "rater0", "winner": ["yew", "elm"], "loser": ["elm", "yew"], "count": [3, 1]}
    )
    log = pd.concat([pd.read_csv(cases / "raters.csv"), lone])
    found = fit_table(log, pooled=True, regularization=0, estimates=True).set_index("term")
    assert found.at["yew", "se"] == pytest.approx(np.sqrt(1 / 3 + 1))

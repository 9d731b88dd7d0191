"""`rank`: its evaluator, its splits, its models and their files."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxbandits
from jaxbandits import InputError, Kernel, Recommender, SimulationError, fit_unified
from jaxbandits.logs.rank.baselines import factorize
from jaxbandits.logs.rank.experiment import Experiment
from jaxbandits.logs.rank.metrics import judge, summarize
from jaxbandits.logs.rank.reading import read_log
from jaxbandits.logs.rank.ridges import choose_ridges
from jaxbandits.logs.rank.sessions import Tally, find_sessions
from jaxbandits.logs.rank.shop import synthetic_log

LOG = synthetic_log()
SMALL = dataclasses.replace(LOG, events=LOG.events[LOG.events["user"].str.len() == 6])
ITEMS = LOG.attributes.rename_axis("item").reset_index()


def clicks_of(items, sessions=0):
    return pd.DataFrame({"user": 0, "previous": 0, "item": items, "session": sessions})


def test_ranks_are_mid_ranks_and_a_constant_scorer_gets_the_middle():
    constant = summarize(judge(lambda users, _: np.ones((len(users), 25)), clicks_of([0, 7, 24]), 25))
    assert constant["rank"] == pytest.approx(26 / 50) and constant["hit_rate"] == pytest.approx(10 / 25)
    scores = np.random.default_rng(0).integers(6, size=25).astype(float)
    judged = judge(lambda users, _: np.tile(scores, (len(users), 1)), clicks_of(range(25), range(25)), 25)
    np.testing.assert_allclose(judged["rank"], scipy.stats.rankdata(-scores) / 25)
    assert judged["hit"].sum() == pytest.approx(10)
    assert summarize(judged)["rank_se"] == pytest.approx(judged["rank"].sem())
    # Repeating each click within its session adds no evidence.
    assert summarize(pd.concat([judged] * 3))["rank_se"] == pytest.approx(judged["rank"].sem())
    with pytest.raises(SimulationError, match="not finite"):
        judge(lambda users, _: np.full((len(users), 25), np.nan), clicks_of([0]), 25)


def test_a_log_that_always_steps_to_the_next_item_gives_the_known_rank():
    rows = [
        (user, (user + day + step) % 11, 86_400 * day + step)
        for user in range(7)
        for day in range(5)
        for step in range(11)
    ]
    log = pd.DataFrame([*rows, (0, 0, 1e6), (99, 0, 0), (99, 1, 1)], columns=["user", "item", "time"])
    ranking = jaxbandits.rank(log, models=["popularity", "previous-item", "short"], settings={"ridge": 1})
    np.testing.assert_allclose(ranking.summary["rank"], [12 / 22, 1 / 11, 1 / 11])
    assert ranking.filters[["kept", "dropped"]].values.tolist() == [[387, 1], [385, 2], [70, 7], [70, 0]]
    assert ranking.models["short"].top(3, after=4)["item"][0] == "5"


@pytest.mark.parametrize("splitting", [{}, {"new_users": 0.2, "new_items": 0.2}])
def test_nothing_from_test_sessions_reaches_features_or_negatives(splitting):
    events = LOG.events.assign(event=np.resize(["view", "View", "cart", "purchase", "view"], len(LOG.events)))
    late = events["time"] >= 8 * 86_400
    changed = events.assign(
        item=events["item"].mask(late, "item-3"), event=events["event"].mask(late, "sale")
    )
    changed.loc[changed.index[late][::9], "item"] = "only-in-test"
    attributes = pd.concat(
        [LOG.attributes, pd.DataFrame({"brand": "new", "category": "0"}, ["only-in-test"])]
    )

    def training(events):
        experiment = Experiment(
            dataclasses.replace(LOG, events=events, attributes=attributes), {}, splitting, 0
        )
        return (
            experiment.training(experiment.split.train, 4),
            experiment.split.test,
            experiment.validation.test,
        )

    (first, test, validation), (second, other_test, other_validation) = training(events), training(changed)
    assert not test["item"].equals(other_test["item"])
    np.testing.assert_array_equal(first.features, second.features)
    np.testing.assert_array_equal(first.ratios, second.ratios)
    assert first.pairs.equals(second.pairs) and validation.equals(other_validation)
    assert not set(test["session"]) & {*validation["session"], *first.sessions.events["session"]}
    assert (first.pairs["item"] != first.pairs["rival"]).all()
    new_users, new_items = (test.loc[test[f"new_{name}"], name] for name in ("user", "item"))
    assert bool(len(new_users)) == bool(len(new_items)) == bool(splitting)
    assert not first.pairs["user"].isin(new_users).any()
    assert not first.pairs[["item", "previous", "rival"]].isin(set(new_items)).any(axis=None)


@pytest.mark.parametrize("unseen", ["drop", "keep"])
@pytest.mark.parametrize("seed", range(3))
def test_validation_keeps_each_rows_ids_after_items_are_held_out(unseen, seed):
    def ids(rows, sessions):
        rows = rows[rows["previous"] >= 0]
        return pd.DataFrame(
            {name: sessions.item_ids[rows[name]] for name in ("item", "previous")}, rows.index
        )

    experiment = Experiment(SMALL, {}, {"new_items": 0.3, "unseen": unseen}, seed)
    whole, part = experiment.split.train, experiment.validation
    found = ids(pd.concat([part.train.events, part.test]), part.train)
    pd.testing.assert_frame_equal(found, ids(whole.events, whole).loc[found.index])


@pytest.mark.parametrize(
    ("model", "settings", "options"),
    [
        ("combined", {"exploration": 0.5}, {"intercept": "penalized+global", "widths": True}),
        ("short-avg", {"loss": "logistic"}, {"loss": "logistic"}),
        (
            "preferences",
            {"item_bandwidth": 2, "kernel_features": "exact"},
            {"item_kernel": Kernel("rbf", 2.0)},
        ),
    ],
)
@pytest.mark.thorough("combined-settings0-options0")
def test_a_saved_model_scores_as_fit_unified_does_on_the_plain_rows(tmp_path, model, settings, options):
    cold = {"new_users": 0.1, "new_items": 0.1}
    settings = {"ridge": 3, "user_ridge": 5, "tolerance": 1e-5, **cold, **settings}
    ranking = jaxbandits.rank(SMALL.events, items=ITEMS, models=[model], settings=settings, out=tmp_path)
    assert len(ranking.cells) == 4 and ranking.cells["clicks"].sum() == ranking.summary["clicks"][0]

    experiment = Experiment(SMALL, {}, cold, 0)
    training = experiment.training(experiment.split.train, 4)
    z, rows = training.features, training.rewarded()
    if model == "preferences":
        rows = training.pairs.assign(reward=1)
        options = options | {"rival_features": z[rows["rival"]]}
    columns = rows["item"], rows["user"], z[rows["previous"]], z[rows["item"]], rows["reward"]
    fit = fit_unified(*columns, model=model, item_ridge=3, user_ridge=5, **options)
    saved, count = Recommender.load(tmp_path / "models" / f"{model}.npz"), len(z)
    for user, code in ((saved.users[2], 2), (None, 99)):
        queries = np.arange(count), np.full(count, code), z[[5] * count], z
        expected = fit.predict(*queries) + (0.5 * fit.width(*queries) if "exploration" in settings else 0)
        top = saved.top(user, after=saved.items[5], count=count)
        np.testing.assert_allclose(top.set_index("item")["score"][saved.items], expected, atol=1e-3)
        assert top["score"].is_monotonic_decreasing


@pytest.mark.thorough
def test_user_ratios_are_part_of_the_context():
    events = SMALL.events.assign(
        event=np.random.default_rng(0).choice(["view", "cart", "buy"], len(SMALL.events))
    )
    model = jaxbandits.rank(
        events, items=ITEMS, models=["short"], settings={"ridge": 1, "tolerance": 1e-5}
    ).models["short"]
    experiment = Experiment(dataclasses.replace(SMALL, events=events), {}, {}, 0)
    training = experiment.training(experiment.split.train, 4)
    own = training.sessions.events.query("user == 2")["event"].value_counts()
    np.testing.assert_allclose(training.ratios[2], [own["buy"] / own["view"], own["view"] / own.sum()])
    z, rows = training.features, training.rewarded()
    contexts = np.hstack([z[rows["previous"]], training.ratios[rows["user"]]])
    fit = fit_unified(
        rows["item"], rows["user"], contexts, contexts, rows["reward"], model="short", item_ridge=1
    )
    scores = model.top(model.users[2], after=model.items[5], count=999).set_index("item")["score"][
        model.items
    ]
    np.testing.assert_allclose(scores, fit.theta @ np.append(z[5], training.ratios[2]), atol=1e-3)


@pytest.mark.parametrize("factors", [4, 12])  # fewer than the users, and more
def test_the_factorization_is_a_stationary_point_of_its_objective(factors):
    rng = np.random.default_rng(0)
    users, items, counts = rng.integers(6, size=300), rng.integers(9, size=300), rng.integers(1, 4, 300)
    rewards = np.sign(rng.normal(size=(6, 2)) @ rng.normal(size=(2, 9)))[users, items]
    fit = factorize(users, items, rewards, counts, (7, 9), factors, 0.1)
    p, q = fit.users[users], fit.items[items]
    misses = fit.mean + (p * q)[:, :-1].sum(1) + p[:, -1] + q[:, -1] - rewards
    for ids, own, other in ((users, p, q), (items, q, p)):
        slopes = counts[:, None] * (
            misses[:, None] * np.column_stack([other[:, :-1], np.ones(300)]) + 0.1 * own
        )
        assert np.abs(np.eye(9)[ids].T @ slopes).max() < 1e-3 * counts.sum()
    assert fit.converged and np.abs(misses).mean() < 0.4 and not fit.users[6].any()


def test_the_ridge_search_finds_each_terms_best_and_ignores_noise():
    def search(signal, least=0.1):
        def validate(ridges):
            item, user = np.log10(list(ridges.values()))
            noise = np.random.default_rng(int(10 * item + user) + 99).normal(0, 0.1, 50)
            ranks = signal * (item**2 + (user - 3) ** 2) + noise - noise.mean()
            return pd.DataFrame({"rank": ranks, "session": range(50)})

        return choose_ridges({"item": least, "user": 0.1}, validate)

    assert search(1) == {"item": 1, "user": 1000} and search(0.001) == {"item": 10, "user": 10}
    assert search(1, least=100) == {"item": 100, "user": 1000}


@pytest.mark.thorough
def test_the_literal_replay_learns_from_its_own_pulls():
    rows = [
        (user, (day + step) % 4, 86_400 * day + step)
        for user in range(3)
        for day in range(10)
        for step in range(9)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    ranking = jaxbandits.rank(log, models=["short"], settings={"protocol": "replay", "refit_every": 4})
    hits = int(ranking.notes[-1].split("hit ")[1].split()[0])
    assert 192 / 2 < hits < 192 and ranking.summary["rank"][0] == 1 / 4


@pytest.mark.thorough
def test_the_command_on_the_generated_log(command):
    status, printed, _ = command(
        "rank --model combined --model long --model popularity --set seed=0,1 --set user_ridge=10"
    )
    folder = Path("results/rank-generated")
    summary = pd.read_csv(folder / "summary.csv")
    assert status == 0 and "sessions of one click" in printed
    assert {"model", "seed", "rank", "rank_se", "clicks", "seconds"} <= set(summary) and len(summary) == 6
    combined, long, popularity = summary.groupby("model", sort=False)["rank"].mean()
    assert combined + 0.05 < long < popularity
    assert json.loads((folder / "manifest.json").read_text())["format"] == 1
    status, printed, _ = command(f"recommend {folder}/models/combined.npz user-3 --after item-5 --count 4")
    assert status == 0 and printed.count("item-") == 4
    for arguments, message in {
        "models/long.npz user-x": "the user 'user-x'",
        "summary.csv": "not a saved model",
    }.items():
        status, _, error = command(f"recommend {folder}/{arguments}")
        assert status == 2 and message in error


@pytest.mark.parametrize(
    ("log", "items", "settings", "message"),
    [
        (SMALL.events[:0], None, {}, "is empty: it has no rows"),
        (SMALL.events.assign(session=range(len(SMALL.events))), None, {}, "sessions have one click"),
        (
            SMALL.events,
            ITEMS[ITEMS["item"] != SMALL.events["item"][0]],
            {},
            "lacks 1 of the log's items.*missing_items",
        ),
        (SMALL.events, None, {"min_sessions": 11}, "the most is 10"),
        (SMALL.events, None, {"new_users": 0.99}, "leaves 0 training clicks"),
        (SMALL.events, None, {"ridge": 1, "regularization": 1}, "not a mix"),
        (SMALL.events, None, {"rigde": 1}, "Did you mean 'ridge'"),
        (SMALL.events, None, {"factors": 5}, "applies to none"),
    ],
    ids=range(8),
)
def test_a_log_that_cannot_be_ranked_says_why(log, items, settings, message):
    with pytest.raises(InputError, match=message):
        jaxbandits.rank(log, items=items, models=["combined"], settings=settings)


def test_an_unconverged_solve_is_an_error():
    with pytest.raises(SimulationError, match="did not converge"):
        jaxbandits.rank(SMALL.events, items=ITEMS, models=["long"], settings={"ridge": 1e-9})


@pytest.mark.slow
def test_movielens_sessions_and_ranks(public_data):
    folder = public_data / "ml-latest-small"
    events = find_sessions(read_log(folder, None, {}, None), Tally(), np.random.default_rng(0)).events
    assert [*events[["user", "session"]].nunique(), len(events)] == [119, 3134, 51_509]
    ranking = jaxbandits.rank(folder, models=["combined", "popularity"], settings={"ridge": 10})
    combined, popularity = ranking.summary["rank"]
    assert combined <= 0.195 < popularity


def test_eshop_ranks(public_data, long_solves):
    ranking = jaxbandits.rank(
        public_data / "eshop", models=["short", "popularity", "previous-item"], settings={"ridge": 10}
    )
    assert 29_782 in ranking.filters["kept"].tolist()
    np.testing.assert_allclose(ranking.summary["rank"], [0.125, 0.336, 0.116], atol=0.003)


@pytest.mark.slow
def test_every_model_converges_on_the_eshop_at_its_defaults(public_data):
    ranks = jaxbandits.rank(public_data / "eshop").summary.set_index("model")["rank"]
    np.testing.assert_allclose(ranks[["combined", "long", "preferences"]], [0.127, 0.341, 0.336], atol=0.003)


@pytest.mark.slow
def test_float32_has_room_below_the_default_tolerance_on_the_eshop(public_data):
    settings = {"ridge": 10, "tolerance": 2e-4}
    ranking = jaxbandits.rank(public_data / "eshop", models=["long", "preferences"], settings=settings)
    np.testing.assert_allclose(ranking.summary["rank"], [0.341, 0.336], atol=0.003)


@pytest.mark.slow
def test_gradient_validation_moves_every_ridge_and_width_and_ranks_no_worse():
    start = {"context_bandwidth": 20, "item_bandwidth": 20, "kernel_features": 16}
    tuned, fixed = (
        jaxbandits.rank(SMALL.events, items=ITEMS, models=["combined"], settings=start | more).summary.iloc[0]
        for more in ({"validation": "gradient"}, {"ridge": 10})
    )
    assert (tuned[["item_ridge", "user_ridge", "intercept_ridge"]] != 10).all()
    assert (tuned[["tuned_context_bandwidth", "tuned_item_bandwidth"]] < 20).all()
    assert tuned["rank"] < fixed["rank"]

"""`rank` on logs with impressions, anonymous visitors and ties of time; grids; paths; `recommend`."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import InputError, Recommender
from jaxbandits.logs.rank.experiment import Experiment
from jaxbandits.logs.rank.reading import read_log

# Each session walks four steps round a circle of eleven items.
WALKS = pd.DataFrame(
    [
        (
            f"u{user}",
            f"s{user}-{day}",
            f"p{(2 * user + 3 * day + step) % 11}",
            1e9 + 86_400 * day + step,
            step,
        )
        for user in range(7)
        for day in range(5)
        for step in range(5)
    ],
    columns=["user", "session", "item", "time", "step"],
)
KNOWN_RANK = pytest.approx(1 / 11)


def ranked(log, **options):
    return jaxbandits.rank(log, **{"models": ["previous-item"]} | options)


def says(ranking, text):
    return any(text in note for note in ranking.notes)


def test_impressions_are_no_clicks_and_may_be_the_negatives():
    shown = WALKS.assign(item=np.roll(WALKS["item"], 7), time=WALKS["time"] - 0.5, click=0)
    log = pd.concat([WALKS.assign(click=1), shown], ignore_index=True)
    ranking = ranked(log)
    assert ranking.summary["rank"][0] == KNOWN_RANK
    assert ranking.filters.iloc[0].tolist() == ["impressions without a click", 175, 175]

    experiment = Experiment(read_log(log, None, {}, None), {}, {}, 0)
    train = experiment.split.train
    pairs = experiment.training(train, "impressions").pairs
    trains = (WALKS["step"] > 0) & ~WALKS["session"].str.endswith("-4") & (WALKS["item"] != shown["item"])
    found = zip(train.item_ids[pairs["item"]], train.item_ids[pairs["rival"]], strict=True)
    assert sorted(found) == sorted(zip(WALKS["item"][trains], shown["item"][trains], strict=True))
    with pytest.raises(InputError, match="needs a log with a column 'click'"):
        ranked(WALKS, models=["factorization"], settings={"negatives": "impressions"})


def test_an_order_breaks_ties_of_time_and_without_one_they_are_counted():
    log = WALKS.assign(time=WALKS["time"] - WALKS["step"]).sort_values("item")
    unordered, ordered = ranked(log), ranked(log, columns={"order": "step"})
    assert says(unordered, "140 of 140 steps have no known order") and says(unordered, "not used: 'step'")
    assert ordered.summary["rank"][0] == KNOWN_RANK != unordered.summary["rank"][0]
    assert not says(ordered, "no known order")


@pytest.mark.parametrize("ids", ["text", "numbers", "descending"])
def test_a_file_sorted_by_item_does_not_give_the_next_click_away(ids):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"session": np.arange(400).repeat(6), "time": "2024-03-04"})
    log["item"] = np.concatenate([rng.choice(30, 6, replace=False) for _ in range(400)])
    log["item"] = log["item"].astype(str) if ids == "text" else log["item"]
    ranking = ranked(log.sort_values(["session", "item"], ascending=[True, ids != "descending"]))
    rank, error = ranking.summary[["rank", "rank_se"]].iloc[0]
    assert abs(rank - 0.5) < 3 * error and says(ranking, "sorted by item, so they are shuffled")


def test_tied_clicks_keep_any_other_order_of_the_file():
    log = WALKS.assign(time=WALKS["time"] - WALKS["step"])
    assert ranked(log).summary["rank"][0] == KNOWN_RANK


def test_anonymous_visitors_are_not_one_user():
    log = WALKS.assign(user=WALKS["user"].replace(["u0", "u1"], "NA"))
    assert says(ranked(log), "The id 'NA', on 50 rows") and says(ranked(log), "anonymous=NA")
    ranking = ranked(log, settings={"anonymous": "NA"})
    assert ranking.cells.set_index("user")["clicks"].to_dict() == {"known": 20, "new": 8}
    assert ranking.models["previous-item"].users.tolist() == ["u2", "u3", "u4", "u5", "u6"]


def test_sessions_alone_are_split_by_time_and_need_a_model_without_users():
    summary = ranked(WALKS.drop(columns="user")).summary
    assert summary["rank"][0] == KNOWN_RANK and summary["clicks"][0] == 28
    with pytest.raises(InputError, match="no session has a known user"):
        ranked(WALKS.drop(columns="user"), models=["combined"])


@pytest.mark.thorough
def test_only_a_context_with_ids_tells_apart_items_of_the_same_attributes():
    items = pd.DataFrame({"item": WALKS["item"].unique(), "colour": "red"})
    ranking = ranked(WALKS, items=items, models=["short"], settings={"ridge": 1, "context_ids": [0, 11]})
    without, with_ids = ranking.summary["rank"]
    assert with_ids == KNOWN_RANK and without > 0.3
    assert ranking.models["short"].top(after="p4")["item"][0] == "p5"


def test_attributes_give_the_same_features_in_any_units():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": 1, "item": rng.integers(40, size=600), "time": 1e9 + 400 * np.arange(600)})
    log["session"] = log.index // 5
    items = pd.DataFrame({"item": range(40), "price": rng.normal(size=40), "size": rng.integers(3, size=40)})

    def features(items):
        experiment = Experiment(read_log(log, items, {}, None), {}, {}, 0)
        return experiment.training(experiment.split.train, 1).features

    assert features(items).shape == (40, 10 + 3 + 1)
    for scale, shift in ((1e-3, 20240302), (1e9, 1.7e12)):
        moved = items.assign(price=scale * items["price"] + shift, size=scale * items["size"] + shift)
        np.testing.assert_array_equal(features(moved), features(items))


def test_an_id_with_a_non_breaking_space_is_the_same_id():
    plain = WALKS.assign(item="red " + WALKS["item"])
    mixed = plain.assign(item=plain["item"].mask(plain.index % 3 == 0, "red\u00a0" + WALKS["item"]))
    ranking = ranked(mixed)
    assert ranking.summary["rank"][0] == KNOWN_RANK
    assert ranking.models["previous-item"].top(after="red\u00a0p4")["item"][0] == "red p5"


def test_a_grid_saves_the_point_that_is_best_on_validation_whatever_the_test_says():
    items = pd.DataFrame({"item": WALKS["item"].unique(), "colour": "red"})
    options = {"items": items, "models": ["short"]}
    best = ranked(WALKS, settings={"ridge": 1, "context_ids": 11}, **options).models["short"]
    # In the test sessions each click is on the item that this model expects least.
    log = WALKS.copy()
    for row in log.index[log["session"].str.endswith("-4") & (log["step"] > 0)]:
        log.loc[row, "item"] = best.top(after=log["item"][row - 1], count=11)["item"].iloc[-1]
    ranking = ranked(log, settings={"ridge": 1, "context_ids": [0, 11]}, **options)
    assert ranking.summary["rank"].idxmin() == 0 and ranking.summary["validation_rank"].idxmin() == 1
    assert says(ranking, "The saved model is short context_ids=11")
    pd.testing.assert_frame_equal(ranking.models["short"].top(after="p4"), best.top(after="p4"))


def test_recommend_leaves_out_what_was_seen_and_each_path_may_start_at_home(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    log = WALKS[(WALKS["user"] != "u0") | ~WALKS["item"].isin(["p2", "p7", "p10"])]
    log.to_csv(home / "log.csv", index=False)
    pd.DataFrame({"item": WALKS["item"].unique(), "colour": "red"}).to_csv(home / "items.csv", index=False)
    assert command("rank ~/log.csv --items ~/items.csv --model previous-item --out ~/a")[0] == 0
    status, printed, notes = command("recommend ~/a/models/previous-item.npz u0 --after p7 --unseen")
    assert status == 0 and sorted(word for word in printed.split() if word[0] == "p") == ["p10", "p2"]
    assert "Only 2 of the model's items are unseen" in notes

    ranking = ranked("~/log.csv", out="~/b")
    ranking.save("~/c")
    ranking.models["previous-item"].save("~/d.npz")
    assert {"b", "c", "d.npz"} < {path.name for path in home.iterdir()} and not Path("~").exists()
    with pytest.raises(InputError, match="format 1, which lacks"):
        dataclasses.replace(Recommender.load("~/d.npz"), _seen=None).top("u0", unseen=True)


@pytest.fixture
def rank_case(cases, command):
    def rank(arguments):
        status, _, notes = command(f"rank {cases}/{arguments} --model previous-item --out out")
        assert status == 0, notes
        return pd.read_csv("out/cells.csv"), notes

    return rank


@pytest.mark.parametrize(
    "arguments",
    [
        "clicks.csv",
        "clicks.csv.gz",
        "clicks.jsonl",
        "clicks-impressions.csv",
        "clicks-stray-quote.tsv",
        "clicks-gmt-offsets.csv",
        "clicks-compact-times.csv",
        "clicks-headerless.tsv --column user=1 --column item=2 --column time=3",
    ],
)
def test_each_form_of_one_log_gives_its_rank(rank_case, arguments):
    cells, _ = rank_case(arguments)
    assert cells[["rank", "clicks"]].iloc[0].tolist() == pytest.approx([0.2426, 72], abs=5e-5)


@pytest.mark.parametrize(
    ("arguments", "users", "note"),
    [
        ("clicks-anonymous.csv", ["known"], "--set anonymous=NA"),
        ("clicks-anonymous.csv --set anonymous=NA", ["known", "new"], ""),
        ("clicks-no-user.csv", ["new"], "no known user"),
        ("clicks-dates-only.csv", ["known"], "216 of 216 steps have no known order"),
    ],
)
def test_a_log_that_lacks_users_or_an_order_says_so(rank_case, arguments, users, note):
    cells, notes = rank_case(arguments)
    assert cells["user"].tolist() == users and note in notes

"""Rankings, tallies and wide tables, as people save them."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxbandits import InputError, fit_table
from jaxbandits.data.folders import read_problem_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TREES = {"birch": -0.9273, "cedar": -1.6771}
TRIPS, PLAIN = {"price": -0.4609, "time": -0.0750}, "--feature price --feature time --constants no"
CASES = {
    "orders.soc": (TREES, -29.2749),
    "places.csv": (TREES, -29.2749),
    "tie-counts.csv": ({"birch": -0.6459, "cedar": -0.9526}, None),
    "tie-counts.csv --ties davidson": ({"birch": -1.0138, "cedar": -1.4949, "tie": 0.1108}, -74.2848),
    "tie-counts.csv --ties rao-kupper": ({"birch": -0.7571, "cedar": -1.1069, "tie": 0.7830}, -74.1897),
    f"wide.csv {PLAIN}": (TRIPS, -31.4704),
    f"unlabelled.csv {PLAIN}": (TRIPS, -31.4704),
}
SAVINGS = {
    "as it is": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": str.upper,
    "a title": lambda text: f"Choice,,,\nSpring survey, wave 2\n\n{text}",
    "empty rows": lambda text: text.replace("\n", "\r\n\r\n,,\r\n"),
}


@pytest.mark.parametrize("arguments", CASES)
@pytest.mark.thorough
def test_each_case_gives_its_known_result_however_it_is_saved(cases, estimates_of, arguments):
    name, (expected, likelihood) = arguments.split()[0], CASES[arguments]
    for saving, save in SAVINGS.items():
        Path(name).write_text(save((cases / name).read_text()), newline="")
        found = estimates_of(arguments)[0].rename(str.lower)
        assert found["estimate"].drop("ash", errors="ignore").to_dict() == pytest.approx(
            expected, abs=1e-4
        ), saving
        assert likelihood is None or found["log_likelihood"].iloc[0] == pytest.approx(likelihood, abs=1e-4)


def test_an_item_table_of_ids_alone_is_said_to_hold_no_features(cases, command):
    status, _, error = command(f"fit {cases}/unlabelled.csv --items {cases}/ids-only.csv")
    assert status == 2 and "holds no features" in error


def test_netflix_gives_the_published_plackett_luce_fit(public_data):
    path = public_data / "choices/netflix.soc"
    found = fit_table(path, regularization=0, estimates=True, reference="Mean Girls").set_index("term")
    published = {"Beverly Hills Cop": 0.6708, "The Mummy Returns": -0.3140, "Mission: Impossible II": -0.4313}
    assert found["estimate"].to_dict() == pytest.approx({"Mean Girls": 0, **published}, abs=1e-3)
    assert found.loc["Beverly Hills Cop", ["estimate", "se"]].tolist() == pytest.approx(
        [0.6708, 0.0747], abs=1e-3
    )


def test_the_puddings_give_davidsons_estimates(public_data, estimates_of):
    columns = "first=i second=j wins=w_ij losses=w_ji ties=t_ij".replace(" ", " --column ")
    found, _ = estimates_of(f"{public_data}/choices/pudding.csv --column {columns} --ties davidson")
    published = dict(
        zip(["tie", *"123456"], [-0.2919, 0, 0.2202, 0.1530, 0.1753, 0.1339, 0.3771], strict=True)
    )
    assert found["estimate"].to_dict() == pytest.approx(published, abs=5e-4)


def test_the_train_survey_gives_the_published_estimates(public_data, estimates_of):
    features = "--feature price --feature time --feature change --feature comfort"
    found, notes = estimates_of(f"{public_data}/choices/train.csv {features} --constants no")
    estimates = found["estimate"][["time", "change", "comfort"]] * [60, 1, 1]
    assert estimates.tolist() == pytest.approx([-1.72055, -0.32634, -0.94573], abs=1e-4)
    assert found["log_likelihood"].iloc[0] == pytest.approx(-1724.150, abs=1e-3) and "rater=id" in notes


def test_the_baseball_season_is_read_as_it_is_saved(public_data, estimates_of):
    found, _ = estimates_of(f"{public_data}/choices/baseball.csv")
    assert found["estimate"][["Boston", "Toronto"]].tolist() == pytest.approx([1.1077, 1.2945], abs=1e-4)


def table(text):
    return pd.read_csv(io.StringIO(text.replace(" ", "\n")), dtype=str, keep_default_na=False)


def assert_same_fit(one, other):
    np.testing.assert_allclose(one[["estimate", "se"]], other[["estimate", "se"]], atol=1e-7)


@pytest.mark.parametrize("heading", ["{0}_{1}", "{0}.{1}", "{1}_{0}", "{1} {0}", "{0} ({1})", "{0}{1}"])
def test_a_wide_table_gives_the_fit_of_its_long_form(heading):
    """Tram is never chosen, bus is not always available, and some choose nothing."""
    rng, modes = np.random.default_rng(0), ["bus", "car", "tram"]
    long = pd.DataFrame({"offer": np.arange(90) // 3, "item": modes * 30, "price": rng.uniform(1, 9, 90)})
    long["time"], picks = rng.uniform(10, 50, 90), rng.choice(["bus", "car", "none"], 30)
    long["chosen"] = long["item"] == picks.repeat(3)
    long["available"] = long["chosen"] | (long["item"] != "bus") | (long["offer"] % 2 == 0)
    wide = long.assign(price=long["price"].where(long["available"]), time_lost=1.5)
    wide = wide.pivot(index="offer", columns="item", values=["price", "time", "available", "time_lost"])
    if heading == "{0}{1}":  # without a gap, timelostcar could be of the alternative lostcar
        wide = wide.drop(columns="time_lost")
    wide = wide.set_axis([heading.format(*name) for name in wide], axis=1).assign(choice=picks)
    found, expected = (fit_table(log, features=["price", "time"], estimates=True) for log in (wide, long))
    assert found["term"].tolist() == ["price", "time", *modes]
    assert_same_fit(found, expected)


@pytest.mark.parametrize("spelling", ["choice{}", "Alt {}", "{}.0", "{}E+00", "0{}"])
def test_a_numbered_alternative_may_be_spelt_in_several_ways(cases, spelling):
    wide = pd.read_csv(cases / "wide.csv")
    found = fit_table(wide.assign(choice=wide["choice"].map(spelling.format)), features=["price"])
    pd.testing.assert_frame_equal(found, fit_table(cases / "unlabelled.csv", features=["price"]))


def test_a_wide_table_may_name_the_item_in_each_place():
    wide = table("item1,item2,price1,price2,choice a,b,1,2,1 b,c,3,1,2 c,a,2,2,1")
    long = table("offer,item,price,chosen 1,a,1,1 1,b,2,0 2,b,3,0 2,c,1,1 3,c,2,1 3,a,2,0")
    pd.testing.assert_frame_equal(fit_table(wide, features=["price"]), fit_table(long, features=["price"]))
    pd.testing.assert_frame_equal(fit_table(wide), fit_table(long))
    arena = wide.set_axis(["model_a", "model_b", "price_a", "price_b", "choice"], axis=1)
    arena["choice"] = ["option_a", "B", "a"]
    pd.testing.assert_frame_equal(fit_table(arena, features=["price"]), fit_table(long, features=["price"]))


@pytest.mark.parametrize(
    ("text", "features", "message"),
    [
        ("choice,x1,x_1,x2 1,1,2,3 2,4,5,6", "x", "two ways: 'x1' and 'x_1'"),
        ("choice,x_a,a_x,x_b a,1,2,3 b,4,5,6", "x", "two ways: 'x_a' and 'a_x'"),
        ("choice,x,x1,x2 1,1,2,3 2,4,5,6", "x", "two ways: 'x' and 'x1'"),
        ("choice,x_y,y_x,x_x,y_y x,1,2,3,4 y,4,5,6,7", "x y", "two ways: 'x_y' and 'y_x'"),
        ("choice,x_a,x_b_a,x_b_b_a a,1,2,3 b_a,4,5,6", "x x_b", "two ways: 'x_b_a' could be the 'x' of"),
        ("choice,x1,x2,x3,y1,y2 1,1,2,3,4,5 2,4,5,6,7,8", "x y", "two ways: 'x3' could be of an alternative"),
        ("choice,x1,x2 1,1,2 0,4,5", "x", "'0' could stand for choosing nothing, or count"),
        ("choice,x1,x2 1,1,2 2,4,5 3,4,5", "x", "row 3, column 'choice': '3' is not among the alternatives"),
        ("choice,x_car,x_bus 1,1,2 2,4,5", "x", "'1' names none of the alternatives in 'x_car', 'x_bus'"),
        ("choice,x1,x2,y1 1,1,2,3 2,4,5,6", "x y", "no column of 'y' for the alternative '2'"),
        ("choice,x1,x2 1,1,2 2,4,5", "z", "no column of 'z'.*features look like: x"),
        ("choice,x1,x2,av1 1,1,2,0 2,4,5,1", "x", "is chosen, but not available"),
    ],
)
def test_a_wide_table_that_is_unclear_is_refused(text, features, message):
    with pytest.raises(InputError, match=message):
        fit_table(table(text), features=features.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "person,mode,choice,cost 1,1,0,5 1,2,1,7",
            "With 'choice', it looks like a log that lacks offer, item",
        ),
        ("team,a,b a,0,3 b,2,0", "looks like a matrix of wins"),
        ("rank1,rank2,rank3 a,b,c", "looks like rankings with a row for each"),
        ("user,item,rating u,a,5", "looks like ratings"),
        ("item,choice,x0,x1 a,0,1,2 b,1,3,4", "looks like a log that lacks offer"),
        ("mode,x_car,y_car,x_bus,y_bus car,1,2,3,4", "looks like a wide table"),
        ("i,j,w 1,2,3", "None of these is a name that `fit` knows"),
    ],
)
def test_an_unknown_layout_is_described_and_the_known_ones_are_listed(tmp_path, text, message):
    table(text).to_csv(tmp_path / "log.csv", index=False)
    for log in (table(text), tmp_path / "log.csv"):
        with pytest.raises(InputError, match=f"{message}.*wins and losses.*rank.*price1.*PrefLib"):
            fit_table(log)


HEADER = "".join(f"# ALTERNATIVE NAME {number}: {name}\n" for number, name in enumerate("abcd", 1))


def fit_orders(path, text, **options):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return fit_table(path, estimates=True, **options)


def test_tied_places_are_the_same_in_both_layouts(tmp_path):
    with pytest.warns(UserWarning, match="2 of 2 rankings have tied places"):
        tied = fit_orders(tmp_path / "a.toi", f"{HEADER}2: 4,{{1, 3}},2\n1: 2,{{1,4}}")
    places = "offer,item,place,count 1,d,1,2 1,c,2,2 1,a,2,2 1,b,4,2 2,b,1,1 2,a,,1 2,d,NA,1"
    assert_same_fit(tied, fit_table(table(places), estimates=True))


def test_a_ranking_with_one_place_is_counted(tmp_path):
    with pytest.warns(UserWarning, match="2 of 3 rankings have a single place"):
        fit_orders(tmp_path / "a.toi", f"{HEADER}1: 1,2\n1: 3\n1: {{3,4}}")


def test_a_total_beside_the_tallies_is_no_weight(cases):
    tallies = pd.read_csv(cases / "tie-counts.csv")
    pd.testing.assert_frame_equal(fit_table(tallies.eval("count = wins + losses + ties")), fit_table(tallies))


def test_unlisted_alternatives_are_absent_unless_they_are_said_to_come_last(tmp_path):
    short = f"{HEADER}3: 1,2\n2: 3,4\n1: 2,3"
    with pytest.warns(UserWarning, match="3 of 3 orders leave out alternatives.*--unlisted last"):
        absent = fit_orders(tmp_path / "a.soi", short)
    assert_same_fit(absent, fit_table(table("winner,loser,count a,b,3 c,d,2 b,c,1"), estimates=True))
    whole = fit_orders(tmp_path / "a.toc", f"{HEADER}3: 1,2,{{3,4}}\n2: 3,4,{{1,2}}\n1: 2,3,{{1,4}}")
    assert_same_fit(whole, fit_orders(tmp_path / "a.SOI.gz", short, unlisted="last"))


def test_preflibs_earlier_format_is_read(tmp_path):
    old = fit_orders(tmp_path / "a.toi", "4\n1,a \n2,b \n3,c \n4,d \n5,5,2\n3,1,{2,4},3\n2,3,1\n")
    pd.testing.assert_frame_equal(old, fit_orders(tmp_path / "b.toi", f"{HEADER}3: 1,{{2,4}},3\n2: 3,1"))


def test_a_preflib_file_that_was_cut_short_is_noted(tmp_path):
    with pytest.warns(UserWarning, match="header counts 9 voters, but its orders 3"):
        fit_orders(tmp_path / "a.soc", f"# NUMBER VOTERS: 9\n{HEADER}3: 1,2,3,4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}1: 1,2\n3: 1,5", "line 6: the alternative 5 is not named"),
        (f"{HEADER}3: 1,{{2,1}}", "line 5: the alternative 1 is listed twice"),
        (f"{HEADER}3: 1,{{2,3", "line 5: .* is not an order"),
        (f"{HEADER}3: {{1,2}}", "no offer in which one option was chosen over another"),
        (HEADER, "holds no order"),
        ("3\n1,a\n", "does not list its 3 alternatives"),
    ],
)
def test_a_bad_preflib_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fit_orders(tmp_path / "a.toi", text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("offer,item,rank 1,a,1 1,b,0", {}, "row 2, column 'rank': '0' is not a place"),
        ("offer,item,rank 1,a,1 1,a,2", {}, "is in this offer twice"),
        ("offer,item,rank 1,a,1 1,b,2", {"outside_option": True}, "rankings, which have no outside option"),
        ("offer,item,rank 1,a,1 1,b,2", {"ties": "davidson"}, "a model of drawn duels"),
        ("offer,item,rank 1,a,1 1,b,2", {"unlisted": "last"}, "is for PrefLib files"),
        ("offer,item,rank 1,a,1 1,b,2", {"constants": "no"}, "nothing to fit"),
        ("first,second,wins,losses a,b,1,-2", {}, "'-2' is below 0"),
        ("first,second,wins,losses a,b,1.250,20", {}, "decimal or a thousands mark"),
        ("first,second,wins,losses a,tie,1,2", {"ties": "davidson"}, "'tie' is a term of this model"),
        ("first,second,wins,losses a,b,1,2", {"ties": "coin"}, "Unknown ties 'coin'"),
    ],
)
def test_a_mistake_is_named(text, options, message):
    with pytest.raises(InputError, match=message):
        fit_table(table(text), **options)


def test_a_fit_of_choices_becomes_a_problem_with_its_intercept(command):
    Path("shop").mkdir()
    Path("shop/items.csv").write_text("item,size\n1,20.5\n2,30.5\n")
    Path("shop/links.csv").write_text("item,key_term\n1,x\n2,y\n")
    Path("log.csv").write_text("choice,note1,note2,count\n1,a,b,10\n2,a,b,20\nnone,a,b,40\n")
    assert command("fit log.csv --items shop/items.csv --regularization 0 --out shop/users.csv")[0] == 0
    problem = read_problem_folder(Path("shop"))
    np.testing.assert_allclose(problem.arms @ problem.users[0], np.log([1 / 4, 1 / 2]), atol=1e-5)


@pytest.mark.parametrize("arguments", ["orders.soc", "places.csv", "tie-counts.csv --ties davidson"])
def test_a_fit_becomes_the_users_of_a_problem(cases, command, arguments):
    Path("shop").mkdir()
    Path("shop/items.csv").write_text("item,tall,hard\nash,0.6,0.8\nbirch,1.0,0.0\ncedar,0.0,1.0\n")
    Path("shop/links.csv").write_text("item,key_term\nash,x\nbirch,y\ncedar,z\n")
    assert command(f"fit {cases}/{arguments} --items shop/items.csv --out shop/users.csv")[0] == 0
    problem = read_problem_folder(Path("shop"))
    assert np.argsort(-problem.arms @ problem.users[0]).tolist() == [0, 1, 2]

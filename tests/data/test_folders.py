"""Problem folders with ratings, groups and embeddings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import InputError, Problem
from jaxbandits.core import limits
from jaxbandits.data.folders import read_problem_folder
from jaxbandits.data.revenues import own_revenues

NAN = np.nan
EMBEDDINGS = np.random.default_rng(0).normal(size=(5, 4)).round(4)
ITEMS = pd.DataFrame({"item": list("edcba"), "title": "A film", "group": [7, 3, 7, 3, 7]})
RATINGS = "user,item,rating\n10,a,4.5\n2,b,-1\n10,c,0\n2,d,3\n10,e,2\n"
UTILITIES = [[NAN, -1, NAN, 3, NAN], [4.5, NAN, 0, NAN, 2]]


def as_array(folder, name="embeddings.npy"):
    np.save(folder / name, EMBEDDINGS)
    ITEMS.to_csv(folder / "items.csv", index=False)


def as_lists(folder, cells=tuple(EMBEDDINGS)):
    ITEMS.assign(year=1999, tags=[["old"]] * 5, embedding=cells).to_parquet(folder / "items.parquet")


def as_columns(folder):
    ITEMS.join(pd.DataFrame(EMBEDDINGS)).to_csv(folder / "items.csv", index=False)


LAYOUTS = {
    "embeddings.npy": as_array,
    "items.npy": lambda folder: as_array(folder, "items.npy"),
    "list column": as_lists,
    "numbered columns": as_columns,
    "JSON Lines": lambda folder: ITEMS.assign(vector=list(EMBEDDINGS)).to_json(
        folder / "items.jsonl.gz", orient="records", lines=True
    ),
    "workbook": lambda folder: (
        pd.DataFrame(EMBEDDINGS, columns=list("wxyz"))
        .join(ITEMS.rename(columns={"group": "Group ID"}))
        .to_excel(folder / "Items.xlsx", index=False)
    ),
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "films").mkdir()
    (folder / "ratings.csv").write_text(RATINGS)
    return folder


def says(result, text):
    return any(text in note for note in result.notes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_embeddings_gives_one_problem(folder, layout):
    LAYOUTS[layout](folder)
    problem = read_problem_folder(folder)
    np.testing.assert_array_equal(problem.arms, EMBEDDINGS[::-1])
    np.testing.assert_array_equal(problem.utilities, UTILITIES)
    assert problem.groups.tolist() == [0, 1, 0, 1, 0] and problem.users is problem.key_terms is None
    assert says(problem, "not used: 'title'") and says(problem, "no questions") and says(problem, "2 groups")


def test_without_ids_the_items_are_rows_and_without_users_there_is_one(folder):
    np.save(folder / "embeddings.npy", EMBEDDINGS)
    (folder / "ratings.csv").write_text("item;score\n4;0,5\n0;2\n")
    problem = read_problem_folder(folder)
    np.testing.assert_array_equal(problem.utilities, [[2, NAN, NAN, NAN, 0.5]])
    assert says(problem, "counted from 0") and says(problem, "3 of 5 items have no rating")
    (folder / "ratings.csv").write_text("item,score\n1,2\n5,1\n")
    with pytest.raises(InputError, match=r"line 3, column 'item': '5' is not a row of .* from 0 to 4"):
        read_problem_folder(folder)


@pytest.mark.parametrize(
    ("row", "note"),
    [
        ("2,a,", "1 of 6 rows have no rating"),
        ("2,a,NaN", "1 of 6 rows have no rating"),
        ("3,f,1", "are dropped; the first is line 7, with the item 'f'"),
        ("2,d,3.0", "1 of 6 rows repeat an earlier one"),
    ],
)
def test_a_rating_that_adds_nothing_is_dropped_and_counted(folder, row, note):
    as_array(folder)
    (folder / "ratings.csv").write_text(RATINGS + row)
    np.testing.assert_array_equal((problem := read_problem_folder(folder)).utilities, UTILITIES)
    assert says(problem, note)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ratings.csv", RATINGS + "2,a,inf", "line 7, column 'rating': 'inf' is not a finite number"),
        ("ratings.csv", RATINGS + "2,a,1e999", "'1e999' is not a finite number"),
        ("ratings.csv", RATINGS + "2,d,4", "line 7, column 'item': 'd' has an earlier, different rating"),
        ("ratings.csv", "user,item,rating\n1,A,2", "all rows name an item that is not in"),
        ("ratings.csv", "user,item,stars\n1,a,2", "no column 'rating'"),
        ("ratings.csv", "user,item,rating", "no rows below its header"),
        ("items.csv", "item\na\nb", r"has 2 rows, but .*embeddings.npy' has 5"),
        ("items.csv", "title\na\nb\nc\nd\ne", "no column 'item'"),
        ("items.csv", "item,group\na,1\nb,\nc,1\nd,1\ne,1", "line 3, column 'group': '' is empty"),
        ("users.csv", "1,2,3,4.5", "has users.csv and ratings.csv"),
    ],
    ids=range(10),
)
def test_a_table_that_cannot_be_used_is_named(folder, name, content, message):
    as_array(folder)
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_problem_folder(folder)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "row 1, column 'embedding' has 2 numbers, but most rows have 4"),
        (None, "row 1, column 'embedding' has 0 numbers"),
        ([1.0, 2.0, None, 4.0], "row 1, column 'embedding'.* not finite"),
        ([1.0, 2.0, np.inf, 4.0], "row 1, column 'embedding'.* not finite"),
    ],
)
def test_a_ragged_or_broken_embedding_is_named(folder, cell, message):
    as_lists(folder, [cell, *EMBEDDINGS[1:].tolist()])
    with pytest.raises(InputError, match=message):
        read_problem_folder(folder)


def test_groups_are_not_lost_or_split_without_a_word(folder):
    (folder / "items.csv").write_text("item,group,size\n,,cm\na,x,1.5\nb,x,2.5")
    with pytest.raises(InputError, match="line 2 is below the header, but has no number"):
        read_problem_folder(folder)
    (folder / "items.csv").write_text("item,group,size\na,x,1.5\nb,X,2.5")
    assert says(read_problem_folder(folder), "as 'x' and 'X', are two groups")


@pytest.mark.parametrize("top", ["size,mass\n(cm),(kg)", "Sizes\n\nsize,mass\n[cm],-"])
def test_a_row_of_units_does_not_pass_for_the_header(tmp_path, top):
    (tmp_path / "users.csv").write_text("size,mass\n0.5,2")
    (tmp_path / "items.csv").write_text(f"{top}\n1.5,3\n2.5,1")
    with pytest.raises(InputError, match="If it is a row of units, remove it"):
        read_problem_folder(tmp_path)
    (tmp_path / "items.csv").write_text("size,mass\ncm,kg\n1.5,3\n2.5,1")
    assert says(read_problem_folder(tmp_path), "line 2 is read as the header, and line 1 as a title")


@pytest.mark.parametrize("layout", ["columns", "lists", "array"])
def test_the_revenues_are_not_listed_as_unused(folder, layout):
    items = ITEMS.assign(Revenue=[5.0, 4, 3, 2, 1])
    if layout == "array":
        np.save(folder / "embeddings.npy", EMBEDDINGS)
    features = {"columns": {"size": EMBEDDINGS[:, 0]}, "lists": {"vector": list(EMBEDDINGS)}, "array": {}}
    items.assign(**features[layout]).to_parquet(folder / "items.parquet")
    problem = read_problem_folder(folder)
    assert says(problem, "columns not used: 'title'.") and says(problem, "'revenue' is no feature, but")
    assert own_revenues(problem).tolist() == [1, 2, 3, 4, 5]
    assert problem.arms.shape[1] == (1 if layout == "columns" else 4)


def test_a_table_past_the_limit_is_refused_with_its_size(folder, monkeypatch):
    as_array(folder)
    monkeypatch.setattr(limits, "UTILITIES", 9)
    with pytest.raises(InputError, match="2 users and 5 arms would take"):
        read_problem_folder(folder)


def test_a_group_is_a_feature_if_the_users_weigh_it(tmp_path):
    (tmp_path / "items.csv").write_text("item,size,group\na,0.5,1\nb,1.5,0")
    (tmp_path / "users.csv").write_text("group,size\n2.5,3")
    problem = read_problem_folder(tmp_path)
    assert problem.groups is None and (problem.users @ problem.arms.T).tolist() == [[4, 4.5]]


@pytest.mark.thorough
def test_a_run_counts_lone_arms_and_users_with_too_few_ratings(folder, command):
    as_array(folder)
    ITEMS.assign(group=[9, 3, 7, 3, 7]).to_csv(folder / "items.csv", index=False)
    (folder / "ratings.csv").write_text(RATINGS + "30,a,1")
    status, _, notes = command(f"run duel-synthetic --data {folder} --policy uniform --horizon 20 --out out")
    notes = " ".join(notes.split())
    assert status == 0 and "1 groups have one arm" in notes and "1 of 3 users have utilities for no" in notes

    problem = Problem(arms=EMBEDDINGS[::-1], utilities=UTILITIES, groups=[7, 3, 7, 3, 9])
    expected = jaxbandits.run("duel-synthetic", data=problem, policies=["uniform"], horizon=20).summary
    assert pd.read_csv(Path("out/summary.csv"))["regret"][0] == pytest.approx(expected["regret"][0]) != 0

"""The two studies of docs/embeddings.md, with their figures. It can be stopped and run again.

Usage: python scripts/films.py [FOLDER] [--out DIR] [--policy NAME]... [--horizon T]

With FOLDER, an unpacked ml-latest-small, it plays the films, and needs the package sentence-transformers.
Without, it plays the world of ideal points.
"""

import argparse
import importlib
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from matplotlib.figure import Figure

import jaxbandits
from jaxbandits.cli.runtime import shorten_tracing
from jaxbandits.data.problem import fingerprint
from jaxbandits.io.writing import write_atomically
from jaxbandits.policies.registry import DUEL_POLICIES
from jaxbandits.studies.results.comparisons import MARGIN
from jaxbandits.studies.results.panels import draw_curves, policy_curves, with_unit
from jaxbandits.studies.results.results import comparison_of
from jaxbandits.studies.results.styles import styles_of

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LEAST_RATINGS, LEAST_RATERS, COMPONENTS = 500, 3, 32
EXPLORATIONS = {
    "conduel": [0.1, 0.3, 1.0, 3.0],
    "voi": [0.1, 0.3, 1.0, 3.0],
    "double-ts": [0.03, 0.1, 0.3, 1.0],
    "neural-ucb": [0.1, 0.3, 1.0, 3.0],
}
RIDGES, TUNING_USERS = [0.1, 0.3, 1.0, 3.0], 11
SEEDS = 4
# Without key-terms these are conduel, conucb or linucb.
DIFFER_IN_QUESTIONS = ("conduel-random", "conduel-maxinp", "rconucb-", "conlinucb-")
LABEL = with_unit("Cumulative regret", "duel")
IDEAL_POINTS = np.random.RandomState(0).normal(0, 5**-0.5, (16, 5))


def embedded(texts: list[str], folder: Path) -> np.ndarray:
    """Rows of length 1. They are kept, since the model takes a minute."""
    path = folder / f"embeddings-{fingerprint(np.array([MODEL, *texts]))[:12]}.bin"
    if not path.exists():
        model = importlib.import_module("sentence_transformers").SentenceTransformer(MODEL)
        write_atomically(path, model.encode(texts, normalize_embeddings=True).astype("<f4").tobytes())
    return np.fromfile(path, "<f4").reshape(len(texts), -1)


def film_problem(data: Path, out: Path) -> jaxbandits.Problem:
    everything = pd.read_csv(data / "ratings.csv")
    ratings = everything[everything.groupby("userId")["rating"].transform("size") >= LEAST_RATINGS]
    ratings = ratings[ratings.groupby("movieId")["rating"].transform("size") >= LEAST_RATERS]
    table = ratings.pivot(index="userId", columns="movieId", values="rating")
    print(
        f"Kept {len(ratings):,} of {len(everything):,} ratings: {len(table)} users, {table.shape[1]:,} films"
    )
    films = pd.read_csv(data / "movies.csv", index_col="movieId").loc[table.columns]
    texts = films["title"] + ". " + films["genres"].str.replace("|", ", ")
    return jaxbandits.Problem(arms=embedded(texts.tolist(), out), utilities=table.to_numpy())


def shown(out: Path, **arguments: Any) -> jaxbandits.Results:
    results = jaxbandits.run("duel-synthetic", seeds=SEEDS, out=out, **arguments)
    print(out.name, results.table(), *results.notes, sep="\n", flush=True)
    return results


def films(data: Path, out: Path, policies: list[str], horizon: int = 1000) -> Figure:
    """Each policy takes the best point of its grid, on a few users, in the components and other seeds."""
    common: dict[str, Any] = {"data": film_problem(data, out), "horizon": horizon}
    grids = {name: {"exploration": EXPLORATIONS[name], "regularization": RIDGES} for name in policies}
    reduced = {"pool_size": 20, "components": COMPONENTS, "first_seed": SEEDS}
    tried = shown(out / "tuning", policies=policies, users=TUNING_USERS, settings=reduced | grids, **common)
    best = tried.summary.sort_values("regret").groupby("policy").head(1).set_index("policy")
    chosen = best[["exploration", "regularization"]].to_dict("index")
    settings = {"pool_size": 20, "components": [0, COMPONENTS], **chosen}
    results = shown(out / "films", policies=[*policies, "uniform"], settings=settings, **common)
    print(results.differences().round(1).to_string())
    figure = Figure(figsize=(10, 4.3), layout="constrained")
    titles = {0: "All 384 features", COMPONENTS: f"{COMPONENTS} principal components"}
    curves = comparison_of(results).curves
    for panel, (count, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        draw_curves(panel, policy_curves(curves[curves["components"] == count]), title, LABEL)
    return figure


def nearness(user: Array, round: Array, features: Array) -> Array:
    return -2 * ((features - jnp.asarray(IDEAL_POINTS)[user]) ** 2).sum(1)


def candidates(key: Array, round: Array) -> Array:
    return jax.random.normal(key, (20, 5)) / 5**0.5


def ideal_points(out: Path, policies: list[str], horizon: int = 2000) -> Figure:
    """Every policy at its defaults."""
    world = jaxbandits.utility_environment(nearness, candidates, users=len(IDEAL_POINTS))
    results = shown(out / "ideal-points", environment=world, policies=policies, horizon=horizon)
    print(results.differences().round(1).to_string())
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    comparison = comparison_of(results)
    ranked = comparison.summary.sort_values("regret")
    drawn = {*ranked["policy"][:2], "conduel", "voi", "double-ts", "uniform"}
    lines = policy_curves(comparison.curves[comparison.curves["policy"].isin(drawn)])
    draw_curves(curves, lines, "Ideal points", LABEL)
    styles = styles_of(drawn)
    colors = [styles[name]["color"] if name in drawn else "0.8" for name in ranked["policy"]]
    bars.barh(ranked["policy"], ranked["regret"], xerr=ranked[MARGIN], color=colors, ecolor="0.4")
    bars.set(xlabel=with_unit("Final regret", "duel"), ylim=(-0.7, len(ranked) - 0.3))
    bars.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("results/embeddings"))
    parser.add_argument("--policy", action="append", help="default: all of the study's")
    parser.add_argument("--horizon", type=int, help="default: the study's")
    options = parser.parse_args()
    rivals = (name for name in DUEL_POLICIES if name != "oracle" and not name.startswith(DIFFER_IN_QUESTIONS))
    usual = list(EXPLORATIONS if options.folder else dict.fromkeys(["neural-ucb", *rivals]))
    names = options.policy or usual
    strange = set(names) - set(usual)
    if strange:
        parser.error(f"this study has no policy {strange.pop()!r}; choose from {', '.join(usual)}")
    shorten_tracing()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        path = options.out / ("films.png" if options.folder else "ideal-points.png")
        study = partial(films, options.folder) if options.folder else ideal_points
        sizes = {} if options.horizon is None else {"horizon": options.horizon}
        study(options.out, names, **sizes).savefig(path, dpi=110)
    except (jaxbandits.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")
    print(f"Saved {path}")

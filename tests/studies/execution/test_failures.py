"""A run that breaks down fails its own grid point, and no other."""

import jax.numpy as jnp
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Action, Results, SimulationError, pick_best

SMALL = {"dimension": 2, "pool_size": 5, "arm_count": 20, "key_term_count": 6}
SIZES = {"users": 6, "seeds": 3, "horizon": 40}


@jaxbandits.pytree
class Growing:
    """Its state overflows if `growth` is large, but only for a user whose first arm wins round 1."""

    growth: float = 1.0

    def init(self, key, setup, capacity):
        return jnp.ones(setup.dimension)

    def select(self, key, theta, context):
        return Action.showing([0, pick_best(key, context.offer.features @ (theta - theta + 1))], "pair")

    def update(self, theta, context, action, feedback):
        is_calm = (context.round == 1) & (feedback.chosen == 1)
        return jnp.where(is_calm, 0, theta * self.growth)


def play(growth, **options):
    settings = SMALL | {"growth": growth}
    return jaxbandits.run("duel-synthetic", policies=[Growing], settings=settings, **SIZES | options)


@pytest.mark.thorough
def test_the_sound_points_are_stored_and_the_failed_one_is_empty(tmp_path):
    with pytest.raises(SimulationError, match=r"growth=10{10}.*the state is not finite.*: 1 of 3") as caught:
        play([0.5, 1e10, 1.0], out=tmp_path)
    assert "padded slot" not in str(caught.value)
    sound = play([0.5, 1.0])
    for summary in (
        caught.value.results.summary,
        Results.load(tmp_path).summary,
        pd.read_csv(tmp_path / "summary.csv"),
    ):
        assert summary["runs"].tolist() == [18, 0, 18] and summary["regret"].isna().tolist() == [
            False,
            True,
            False,
        ]
        assert summary["regret"].dropna().tolist() == pytest.approx(sound.summary["regret"].tolist())
    assert "the state is not finite" in jaxbandits.report(tmp_path).notes[0]
    assert "36 runs were already in the folder" in play([0.5, 1.0], out=tmp_path).notes[0]


def test_the_lucky_runs_of_a_failed_point_are_never_averaged(tmp_path):
    """With one user and many seeds, each run is a block, and those that stay finite are stored."""
    with pytest.raises(SimulationError) as caught:
        play(1e10, users=1, seeds=8, out=tmp_path)
    assert caught.value.results is None and list(tmp_path.glob("parts/*"))
    assert Results.load(tmp_path).runs.empty


def test_the_command_prints_the_rest_and_ends_with_status_1(command):
    sizes = " ".join(f"--set {key}={value}" for key, value in SMALL.items())
    line = f"run duel-synthetic --policy {__name__}:Growing --users 6 --seeds 3 --horizon 40 {sizes}"
    status, printed, errors = command(f"{line} --set growth=0.5,1e10 --out kept")
    assert status == 1 and "0.5" in printed
    assert "left empty: 1 of 2" in errors and "The other results are in kept" in errors and ".." not in errors

"""The steps of `tune`, on quadratic objectives whose minima are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from jaxbandits.tuning.descent import Disagreement, Stepper, penalised

USERS, STEPS = np.arange(50), 24


def descended(optima, noise, *, is_signed, leaves=None):
    """The last third's mean shift, where user u has the objective ½‖x − optima[u]‖²."""
    rng, size = np.random.default_rng(0), optima.shape[1]
    scales = SimpleNamespace(is_signed=np.full(size, is_signed))
    leaves = np.zeros(size, int) if leaves is None else leaves
    stepper = Stepper(SimpleNamespace(scales=scales, leaves=leaves), STEPS, 0.5)
    path = [
        stepper.step(USERS, stepper.shifts - optima + noise * rng.normal(size=(4, *optima.shape)))
        for _ in range(STEPS)
    ]
    return np.mean(path[16:], 0)


def test_the_variance_between_users_leaves_out_the_noise_of_their_runs():
    rng = np.random.default_rng(0)
    own, found = rng.normal(size=(400, 2)) * [2, 0], Disagreement(2)
    for step in range(60):  # the users take turns, and the mean gradient moves
        users = np.roll(np.arange(400), 100 * step)[:300]
        found.add(users, step + own[users] + 3 * rng.normal(size=(300, 2)))
    assert found.variance == pytest.approx(own.var(0), abs=0.15) and found.users == 400


@pytest.mark.parametrize("optimum", [-2, -0.3, 0.5, 3])
def test_the_penalised_gradient_vanishes_at_the_lassos_minimum_and_only_there(optimum):
    best = minimize_scalar(lambda x: (x - optimum) ** 2 / 2 + abs(x), bounds=(-5, 5), method="bounded").x
    places = round(best, 3) + np.array([-0.1, 0, 0.1])
    assert np.sign(penalised(places - optimum, places, np.ones(3))).tolist() == [-1, 0, 1]


def test_signed_numbers_follow_what_users_share_and_not_their_quirks():
    optima = np.random.default_rng(1).normal(size=(50, 10)) * ([0.1] + [3] * 9) + np.eye(10)[0]
    shifts = descended(optima, 0.5, is_signed=True)
    assert shifts[0] == pytest.approx(1, abs=0.15)
    assert np.linalg.norm(shifts[1:]) < 0.3 * np.linalg.norm(optima.mean(0)[1:])


@pytest.mark.parametrize("is_signed", [False, True])
def test_where_users_agree_and_gradients_are_clear_each_number_finds_its_own_minimum(is_signed):
    optimum = np.linspace(-2, 2, 10)
    assert descended(np.tile(optimum, (50, 1)), 0.1, is_signed=is_signed) == pytest.approx(optimum, abs=0.15)


def test_a_positive_array_with_a_noisy_gradient_moves_as_a_whole():
    optima = np.ones((50, 30))
    together, apart = (descended(optima, 30, is_signed=False, leaves=x) for x in (None, np.arange(30)))
    assert np.linalg.norm(together - 1) < 0.5 * np.linalg.norm(apart - 1)

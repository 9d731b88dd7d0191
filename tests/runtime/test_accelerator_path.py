"""The host's loop as an accelerator takes it, under XLA, on any device."""

import jax
import numpy as np
import pytest

from benchmarks.measuring import compiled, play
from jaxbandits.runtime import programs
from jaxbandits.studies.execution import simulation

SMALL = {"dimension": 2, "pool_size": 5, "arm_count": 20, "key_term_count": 6}  # they compile sooner
CASES = {
    "conduel": ("duel-synthetic", SMALL),
    "conmnl": ("assortment-synthetic", SMALL | {"assortment_size": 2, "revenue": "random"}),
}


@pytest.mark.thorough
@pytest.mark.parametrize("policy", CASES)
def test_few_calls_and_waits_give_the_numbers_of_the_cpus_path(policy, monkeypatch):
    study, settings = CASES[policy]
    # In float32 two programs may round differently, flip a near tie, and then go separate ways.
    settings = settings | {"precision": "float64"}
    by_default = play(compiled(study, policy, users=4, seeds=2, settings=settings))
    monkeypatch.setenv("JAXBANDITS_COMPILER", "xla")
    in_chunks = compiled(study, policy, users=4, seeds=2, settings=settings)

    # A wait is any read of a device's array that follows a call with no read since.
    events, array, call = [], type(jax.numpy.zeros(())), programs.Program.__call__

    def noting(event, function):
        return lambda *arguments, **options: (events.append(event), function(*arguments, **options))[1]

    monkeypatch.setattr(programs.Program, "__call__", noting("c", call))
    monkeypatch.setattr(array, "_value", property(noting("r", array._value.fget)))
    monkeypatch.setattr(array, "block_until_ready", noting("r", array.block_until_ready))
    # On a CPU, NumPy would read an array's memory unseen.
    by_run = simulation.Simulation._by_run
    monkeypatch.setattr(
        simulation.Simulation, "_by_run", lambda self, x: by_run(self, x) if type(x) is np.ndarray else None
    )
    found, history = play(in_chunks), "".join(events)

    rounds = in_chunks.batch.horizon * len(in_chunks.batch.blocks())
    assert 0 < history.count("c") <= rounds / 8 and 0 < history.count("cr") <= rounds / 256
    assert by_default.finals.min() > 0
    np.testing.assert_allclose(found.curves, by_default.curves, rtol=1e-6)

"""What is compiled when, and that a stored program is never a stale one."""

import os
import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxbandits
from jaxbandits._xla import Effort, compiler_options
from jaxbandits.core import limits
from jaxbandits.runtime import cache, programs


def doubled(x):
    return 2 * x


@pytest.fixture
def fresh(tmp_path, monkeypatch, compilations):
    """Calls `doubled` as a new process would, and says whether that compiled."""
    monkeypatch.setenv("JAXBANDITS_CACHE", str(tmp_path))
    monkeypatch.setattr(jaxbandits, "_IMPORTED_AT", np.inf)

    def call(size=3, has_user_code=False):
        monkeypatch.setattr(cache, "_in_memory", OrderedDict())
        cache._surroundings.cache_clear()
        before, x = len(compilations), np.ones(size, np.float32)
        program = programs.program_for(doubled, (x,), jax.devices()[0], has_user_code=has_user_code)
        assert program(x).tolist() == [2] * size
        return len(compilations) > before

    yield call
    cache._surroundings.cache_clear()


def test_an_edit_a_new_version_and_another_processor_each_miss(fresh, tmp_path, monkeypatch):
    source = shutil.copytree(cache._SOURCE / "core", tmp_path / "source")
    monkeypatch.setattr(cache, "_SOURCE", source)
    changes = [
        lambda: None,
        lambda: (source / "limits.py").write_text("edited"),
        lambda: monkeypatch.setattr(cache.importlib.metadata, "version", lambda name: "99"),
        lambda: monkeypatch.setattr(cache, "_processor", lambda: "another"),
        lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false"),
    ]
    for change in changes:
        change()
        assert (fresh(), fresh()) == (True, False)
    assert fresh(size=4) and fresh(has_user_code=True) and not fresh(has_user_code=True)
    monkeypatch.setattr(jaxbandits, "_IMPORTED_AT", 0)  # so what runs may not be what is on disk
    assert fresh()


@pytest.mark.parametrize(("folder", "mode"), [("programs", 0o777), ("programs", 0o770), (".", 0o777)])
def test_a_folder_that_others_can_write_to_is_not_read_and_is_named_once(fresh, tmp_path, folder, mode):
    assert (fresh(), fresh()) == (True, False)
    (tmp_path / folder).chmod(mode)
    with pytest.warns(UserWarning, match="can write to it") as caught:
        assert (fresh(), fresh()) == (True, True)
    assert len(caught) == 1


def test_what_is_somebody_elses_is_not_read(fresh, tmp_path, monkeypatch):
    fresh()
    (entry,) = tmp_path.glob("programs/*")
    entry.chmod(0o666)
    assert (fresh(), fresh()) == (True, False)
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="Someone else owns"):
        assert fresh()


def test_a_flag_with_log_inside_a_word_counts_and_one_for_logging_does_not(monkeypatch):
    def entry(**flags):
        with monkeypatch.context() as patch:
            patch.setattr(cache.jax, "config", SimpleNamespace(values=jax.config.values | flags))
            return cache.entry_for("a program", jax.devices()[0])

    monkeypatch.setattr(cache, "_surroundings", lambda: "unedited")
    assert entry(jax_use_logistic=True) != entry(jax_use_logistic=False)
    assert entry(jax_log_compiles=True) == entry(jax_log_compiles=False) is not None


def test_the_passes_that_a_user_turns_off_stay_off_on_a_gpu(monkeypatch):
    ours = compiler_options("gpu", Effort.FULL)
    monkeypatch.setenv(
        "XLA_FLAGS", "--xla_gpu_exclude_nondeterministic_ops=false --xla_disable_hlo_passes=mine,too"
    )
    options = programs._beside_users_flags(ours)
    assert options["xla_disable_hlo_passes"] == "mine,too," + ours["xla_disable_hlo_passes"]
    assert set(ours) - set(options) == {"xla_gpu_exclude_nondeterministic_ops"}


def test_a_truncated_entry_is_compiled_again_and_replaced(fresh, tmp_path):
    fresh()
    (entry,) = tmp_path.glob("programs/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (fresh(), fresh()) == (True, False)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_programs_level_off_in_memory_and_on_disk(fresh, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 50_000)
    monkeypatch.setattr(limits, "PROGRAMS", 8)
    monkeypatch.setattr(cache, "_in_memory", OrderedDict())
    mappings = []
    for size in range(1, 61):
        programs.program_for(doubled, (np.ones(size, np.float32),), jax.devices()[0], has_user_code=False)
        mappings.append(Path("/proc/self/maps").read_text().count("\n"))
    assert len(cache._in_memory) == limits.PROGRAMS and mappings[-1] - mappings[19] < 40
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("programs/*")) <= 50_000


@pytest.mark.parametrize(
    ("study", "policy"),
    [("duel", "conduel"), ("duel", "voi"), ("duel", "fgts-cdb"), ("assortment", "conmnl")],
)
@pytest.mark.thorough
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU pads small jobs to one size")
def test_another_size_of_a_small_job_compiles_nothing(study, policy, compilations):
    first = {"users": 10, "seeds": 1, "horizon": 100}
    jaxbandits.run(f"{study}-synthetic", policies=[policy], **first)
    compilations.clear()
    for change in ({"horizon": 17}, {"horizon": 900}, {"users": 1}, {"users": 40}, {"seeds": 5}):
        results = jaxbandits.run(f"{study}-synthetic", policies=[policy], **first | change)
        assert (
            compilations == [] and len(results.runs) == (first | change)["users"] * (first | change)["seeds"]
        )


def test_a_program_is_not_shared_by_arrays_of_other_shapes_that_it_ignores():
    for size in (2, 3):
        arguments = np.ones(2, np.float32), np.ones(size, np.float32)
        program = programs.program_for(lambda x, _: 2 * x, arguments, jax.devices()[0], has_user_code=True)
        assert program(*arguments).tolist() == [2, 2]


def test_a_size_is_worked_out_once_for_each_shape_and_again_if_its_entry_is_damaged(fresh, tmp_path):
    calls = []

    def size(array, rows):
        calls.append(rows)
        return array.nbytes * rows

    cases = [(np.ones(3), 2), (np.zeros(3), 2), (np.ones(4), 2), (np.ones(3, np.int8), 2), (np.ones(3), 5)]
    assert [cache.size_for(size, (array,), rows) for array, rows in cases] == [48, 48, 64, 6, 120]
    assert len(calls) == 4
    for entry in tmp_path.glob("programs/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.size_for(size, (np.ones(3),), 2) == 48 and len(calls) == 5

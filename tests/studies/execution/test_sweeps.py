"""However a sweep is cut up or cut short, it gives the numbers of one that ran through."""

import contextlib
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from jaxlib import xla_client

import jaxbandits
from jaxbandits import InputError, Problem, Results
from jaxbandits.cli import runtime
from jaxbandits.data.synthetic import synthetic_problem
from jaxbandits.io.progress import progress_bar
from jaxbandits.runtime import executor
from jaxbandits.studies.execution import batches, store
from jaxbandits.studies.execution.simulation import Simulation
from jaxbandits.studies.execution.sweep import Sweep
from jaxbandits.studies.running import prepare
from tests.helpers import has_lanes
from tests.studies.results.folders import crossed_error

STUDY = """
policies = ["conduel"]
users = 3
seeds = 6
horizon = 1990
[settings]
dimension = 2
arm_count = 41
key_term_count = 13
pool_size = 5
exploration = [0.5, 2]
"""
RUNS = 36
SIX_BLOCKS = (
    "from jaxbandits.studies.execution import batches; "
    "batches.block_shape = lambda _, columns, *rest: (1, columns)"
)


@pytest.fixture(scope="module", autouse=True)
def a_block_for_each_seed():
    """Whatever the device, as `SIX_BLOCKS` has it in another process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "block_shape", lambda _, columns, *rest: (1, columns))
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "small.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def whole(study):
    return jaxbandits.run(study, out=study.parent / "whole")


@pytest.fixture
def copy(study, whole, tmp_path):
    return shutil.copytree(study.parent / "whole", tmp_path / "copy")


@pytest.fixture
def played(monkeypatch):
    """The number of runs of each block that is finished from now on."""
    sizes, write = [], store.Store.write_part

    def counting(self, name, columns, curves):
        write(self, name, columns, curves)
        sizes.append(len(columns["seed"]))

    monkeypatch.setattr(store.Store, "write_part", counting)
    return sizes


def assert_same(folder, whole):
    """To the last bit, in the parts and in the tables beside them."""
    found = Results.load(folder)
    assert found.runs.equals(whole.runs) and found.curves.equals(whole.curves)
    saved = pd.read_csv(folder / "summary.csv")
    np.testing.assert_allclose(saved[["regret", "regret_se"]], whole.summary[["regret", "regret_se"]], 1e-14)


def launch(study, folder, *options, prelude="", **variables):
    code = f"{prelude}\n{SIX_BLOCKS}\nfrom jaxbandits.cli import main; main()"
    command = [sys.executable, "-c", code, "run", study, "--out", folder, *options]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def wait_for_a_new_checkpoint(process, folder):
    began = time.time()
    while process.poll() is None:
        try:
            if any(path.stat().st_mtime > began for path in folder.glob("checkpoints/*.npz")):
                return
        except FileNotFoundError:
            continue
        time.sleep(0.001)
    pytest.fail(f"It ended before a checkpoint: {process.stderr.read()}")


@pytest.mark.thorough
def test_killed_and_interrupted_at_random_moments_then_resumed(study, whole, tmp_path):
    rng = np.random.default_rng(0)
    # A slow disk keeps any machine from finishing first, and puts most blows in the middle of a write.
    # A shell that runs the tests in the background would hand down an ignored SIGINT.
    prelude = "import os, signal, time; os.fsync = lambda _: time.sleep(0.3)\n"
    prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)"
    for blow in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        with launch(study, tmp_path, "--checkpoint-seconds=0", prelude=prelude) as process:
            wait_for_a_new_checkpoint(process, tmp_path)
            time.sleep(rng.uniform(0, 0.4))
            process.send_signal(blow)
            message = process.communicate()[1]
        assert process.returncode == (130 if blow == signal.SIGINT else -blow)
    assert "Finished work is kept" in message and "Traceback" not in message
    assert list((tmp_path / "checkpoints").glob("*.npz")) and not (tmp_path / "summary.csv").exists()
    assert any("from their checkpoints" in note for note in jaxbandits.run(study, out=tmp_path).notes)
    assert_same(tmp_path, whole)
    assert not list((tmp_path / "checkpoints").glob("*.npz"))
    assert list(Path(os.environ["JAXBANDITS_CACHE"]).glob("programs/*"))


@pytest.mark.thorough
def test_shards_in_any_order_and_a_report_on_unfinished_work(study, whole, tmp_path, played):
    for index in (3, 1, 4):
        jaxbandits.run(study, out=tmp_path, shard=(index, 4))
    partial = jaxbandits.report(tmp_path)
    assert "12 of 36 runs are missing" in partial.notes[0]
    assert "conduel exploration=0.5 lacks 6 of 18 runs (seeds 1, 5)" in partial.notes[0]
    assert partial.summary[["runs", "missing_runs"]].values.tolist() == [[12, 6]] * 2
    assert "missing" in (tmp_path / "summary.md").read_text()
    jaxbandits.run(study, out=tmp_path, shard="2/4")
    assert_same(tmp_path, whole)
    assert sum(played) == RUNS and not (tmp_path / "summary.md").exists()


def test_a_shard_without_blocks_says_what_is_missing(study, tmp_path):
    assert "36 of 36 runs are missing" in jaxbandits.run(study, out=tmp_path, shard="9/9").notes[0]
    with pytest.raises(InputError, match="no finished run"):
        jaxbandits.report(tmp_path)


@pytest.mark.thorough
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares with the CPU's numbers")
def test_four_devices(study, whole, tmp_path):
    with launch(study, tmp_path, JAX_NUM_CPU_DEVICES="4") as process:
        assert process.wait() == 0, process.stderr.read()
    assert len(json.loads((tmp_path / "manifest.json").read_text())["devices"]) == 4
    assert_same(tmp_path, whole)


@contextlib.contextmanager
def two_processes(study, folder, *options, preludes=("", "")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        options += "--coordinator", f"127.0.0.1:{free.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        processes = []
        for index, prelude in enumerate(preludes, 1):
            processes.append(launch(study, folder, *options, "--process", f"{index}/2", prelude=prelude))
            stack.enter_context(processes[-1])
            stack.callback(processes[-1].kill)
        yield processes


# Preludes by which a process says that it is ready for a signal.
AT_ITS_END = "import atexit, sys, jax; atexit.register(print, 'ready', file=sys.stderr, flush=True)"
AT_ITS_FIRST_BLOCK = """
import sys, time
from jaxbandits.studies.execution.simulation import Simulation
def play(self, block, device, recipient, executor, original=Simulation.play):
    print("ready", file=sys.stderr, flush=True)
    executor.stopping.wait(200)
    time.sleep(1)  # as a slow disk would
    original(self, block, device, recipient, executor)
Simulation.play = play"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="distributed processes need an accelerator each")
@pytest.mark.parametrize("coordinator_is_done", [False, True])
@pytest.mark.thorough
def test_two_distributed_processes_save_on_sigterm_and_resume(study, whole, tmp_path, coordinator_is_done):
    if coordinator_is_done:
        jaxbandits.run(study, out=tmp_path, shard="1/2")
    preludes = AT_ITS_END if coordinator_is_done else AT_ITS_FIRST_BLOCK, AT_ITS_FIRST_BLOCK
    with two_processes(study, tmp_path, preludes=preludes) as processes:
        for process in processes:
            assert "ready\n" in process.stderr
        for process in processes:
            process.terminate()
        messages = [process.communicate(timeout=100)[1] for process in processes]
    assert [process.returncode for process in processes] == [0 if coordinator_is_done else 130, 130], messages
    assert len(list(tmp_path.glob("checkpoints/*.npz"))) >= 2 - coordinator_is_done

    if coordinator_is_done:
        assert any("from their checkpoints" in note for note in jaxbandits.run(study, out=tmp_path).notes)
    else:
        with two_processes(study, tmp_path) as processes:
            messages = [process.communicate(timeout=300)[1] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], messages
        assert all("from their checkpoints" in text and "Another process" not in text for text in messages)
    assert_same(tmp_path, whole)


def test_two_sweeps_on_one_folder(study, whole, tmp_path):
    late = prepare(study, tmp_path, "1/1")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: jaxbandits.run(study, out=tmp_path), range(2)))
    late.play(progress_bar(False), 60)
    assert "Another process stored 6 of these blocks first" in late.store.notes[0]
    assert_same(tmp_path, whole)


def test_a_study_that_is_started_meanwhile_keeps_the_tables(study, whole, tmp_path, monkeypatch):
    play = Sweep.play

    def interrupted(self, *arguments):
        monkeypatch.setattr(Sweep, "play", play)
        play(self, *arguments)
        jaxbandits.run(study, out=tmp_path, settings={"exploration": [1, 3]})

    monkeypatch.setattr(Sweep, "play", interrupted)
    results = jaxbandits.run(study, out=tmp_path)
    assert results.runs.equals(whole.runs) and any("Another study was started" in n for n in results.notes)
    assert pd.read_csv(tmp_path / "summary.csv")["exploration"].tolist() == [1, 3]


@pytest.mark.thorough
def test_only_new_work_is_played_and_only_a_new_shape_compiles(study, whole, copy, played, compilations):
    assert "36 runs were already in the folder" in jaxbandits.run(study, out=copy).notes[0] and not played
    other = jaxbandits.run(study, out=copy, settings={"exploration": [2, 1]})
    assert sum(played) == 18 and not compilations
    blocks = [block for work in prepare(study, copy, "1/1", seeds=8).work for block in work.blocks]
    more = jaxbandits.run(study, out=copy, seeds=8)
    assert not compilations
    assert sum(played) - 18 == 12 == sum(np.prod(block.shape) for block in blocks)
    assert sum(work.new_runs for work in prepare(study, copy, "1/1", users=4).work) == 12
    jaxbandits.run(study, out=copy / "wider", users=4, seeds=1)
    # Lanes play any number of groups. XLA needs a program for each shape.
    expected = [] if has_lanes() else ["play_chunk"]
    assert [name for name in compilations if "play" in name or name == "lanes"] == expected
    assert more.runs.query("seed < 6").reset_index(drop=True).equals(whole.runs)
    assert other.summary["regret"][0] == whole.summary["regret"][1] != other.summary["regret"][1]


@pytest.mark.thorough
def test_old_numbers_never_bear_a_new_name(study, whole, copy, played, monkeypatch):
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.normal(size=(rows, 2)) for name, rows in {"arms": 41, "users": 200, "key_terms": 13}.items()
    }
    changes = [{"settings": {"regularization": 4}}, {"settings": {"problem_seed": 1}}, {"horizon": 1991}]
    changes += [{"data": Problem(**arrays)}, {"data": Problem(**arrays | {"users": -arrays["users"]})}]
    regrets = [whole.summary["regret"][0]]
    for change in changes:
        regrets.append(jaxbandits.run(study, out=copy, **change).summary["regret"][0])
        assert Results.load(copy).summary["regret"][0] == regrets[-1]
    assert len(set(regrets)) == 6 and sum(played) == 5 * RUNS

    monkeypatch.setattr(Simulation, "play", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        jaxbandits.run(study, out=copy, settings={"regularization": 3})
    assert not list(copy.glob("*.csv")) and Results.load(copy).runs.empty
    jaxbandits.run(study, out=copy)
    assert_same(copy, whole)


def test_damaged_parts_are_named_and_made_again(study, whole, copy, played):
    truncated, flipped = sorted((copy / "parts").iterdir())[:2]
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    notes = " ".join(jaxbandits.report(copy).notes)
    assert truncated.name in notes and flipped.name in notes and "12 of 36 runs are missing" in notes
    assert truncated.name in " ".join(jaxbandits.run(study, out=copy).notes) and sum(played) == 12
    assert_same(copy, whole)


def test_a_full_disk_loses_nothing_and_a_damaged_checkpoint_is_not_used(
    study, whole, command, monkeypatch, tmp_path
):
    room = iter(range(20))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(executor, "core_count", lambda: 1)
        status, _, error = command(f"run {study} --out full --checkpoint-seconds 0")
    assert status == 1 and "No space left" in error and "Finished work is kept" in error
    folder = tmp_path / "full"
    assert 0 < len(Results.load(folder).runs) < RUNS and not list(folder.glob("**/.*"))
    checkpoint = next(folder.glob("checkpoints/*.npz"))
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert any(checkpoint.name in note for note in jaxbandits.run(study, out=folder).notes)
    assert_same(folder, whole)


def test_a_disk_that_is_too_small_is_refused_with_the_estimate(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(InputError, match=r"need about 4\.7 MiB.* 1\.0 MiB free"):
        jaxbandits.run("duel-synthetic", policies=["maxinp"], out=tmp_path / "new")


def test_a_dry_run_counts_one_compilation_for_equal_shapes(study, copy, command):
    grid = "--set problem_seed=0,1,2 --set questions=5,10 --set pool_size=5,6"
    status, printed, _ = command(f"run {study} --dry-run --out {copy} {grid}")
    assert status == 0 and "To play: 396 of 432 runs" in printed and "Compilations: 2" in printed
    assert json.loads((copy / "manifest.json").read_text())["swept"] == ["exploration"]


def test_tables_without_parts_are_moved_aside_and_newer_folders_are_left_alone(study, whole, tmp_path):
    whole.save(tmp_path)
    pd.testing.assert_frame_equal(Results.load(tmp_path).runs, whole.runs, check_dtype=False)
    jaxbandits.run(study, out=tmp_path)
    assert len(Results.load(tmp_path / "earlier/1").runs) == RUNS
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(InputError, match="has format 3"):
        jaxbandits.run(study, out=tmp_path)


def test_the_summary_is_that_of_the_runs(whole):
    grids = whole.runs["weak_regret"].to_numpy().reshape(2, 6, 3)  # by exploration, seed and user
    expected = [[grid.mean(), crossed_error(grid.T)[0]] for grid in grids]
    np.testing.assert_allclose(whole.summary[["weak_regret", "weak_regret_se"]], expected)
    assert whole.curves.query("round == 1000")["questions_asked"].tolist() == [200, 200]


@pytest.mark.thorough
def test_a_trace_is_the_run_of_the_sweep(study, whole):
    with pytest.raises(InputError, match="one value for: exploration"):
        jaxbandits.trace(study, "conduel")
    table = jaxbandits.trace(study, "conduel", user=2, seed=4, settings={"exploration": 2})
    plays = table[table["kind"] == "play"].set_index("round")
    (expected,) = whole.runs.query("exploration == 2 and user == 2 and seed == 4")["regret"]
    assert (len(plays), len(table)) == (1990, 1990 + 390) and plays["regret"].sum() == pytest.approx(expected)

    problem = synthetic_problem(dimension=2, arm_count=41, key_term_count=13)
    played_rows = (table["kind"] == "play").to_numpy()[:, None]
    first, second = (
        np.where(played_rows, problem.arms[ids], problem.key_terms[ids % 13])
        for ids in (table[name].to_numpy(int) for name in ("shown_1", "shown_2"))
    )
    # Round 1024 closes with a full fit, so the next row's estimate is the exact one.
    seen = table.index[table["round"] == 1025][0]
    wins = (table["chosen"] == table["shown_1"]).to_numpy(bool)
    fit = jaxbandits.fit_duels((first - second)[:seen], wins[:seen], regularization=5)
    assert table["estimation_error"][seen] == pytest.approx(
        np.linalg.norm(fit.theta - problem.users[2]), abs=1e-4
    )
    assert table["solver_residual"][seen] < 1e-3 < table["solver_residual"].max()
    assert (
        plays["candidates"][1] == 5
        and ((plays["candidates"] == 1) == (plays["shown_1"] == plays["shown_2"])).all()
    )


def test_blocks_that_outgrow_the_memory_are_cut_up_and_keep_that_shape(study, tmp_path, played, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Simulation, "working_bytes", lambda self, _: self.shape[1] * self.batch.budget // 4)
        jaxbandits.run(study, out=tmp_path, shard="1/2")
    jaxbandits.run(study, out=tmp_path)
    assert played == [3] * 12


def test_a_manifest_that_cannot_be_read_for_a_moment_is_not_taken_for_absent(study, whole, copy, monkeypatch):
    read, faults = Path.read_bytes, [errno.ESTALE, errno.ENOENT]

    def flaky(path):
        if path.name == "manifest.json" and faults:
            raise OSError(faults.pop(), "for a moment")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert store.Store(copy).current()["seeds"] == 6
    faults += [errno.ESTALE] * 99
    with pytest.raises(OSError, match="for a moment"):
        jaxbandits.run(study, out=copy)
    assert (copy / "summary.csv").exists() and not (copy / "earlier").exists()


@pytest.mark.thorough
def test_an_interrupt_inside_a_garbage_collection_callback_ends_the_run(study, tmp_path):
    prelude = """
import gc, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from jaxbandits.studies.execution.sweep import Sweep
def once(*_):
    gc.callbacks.remove(once)
    signal.raise_signal(signal.SIGINT)
def collect_and_play(*arguments, play=Sweep.play):
    gc.callbacks.append(once)
    gc.collect()
    play(*arguments)
Sweep.play = collect_and_play"""
    with launch(study, tmp_path, prelude=prelude) as process:
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and not (tmp_path / "summary.csv").exists()


def test_the_progress_display_says_what_it_compiles(study, tmp_path):
    bar, said = progress_bar(False), []
    bar.update = lambda _, description: said.append(description)
    prepare(study, tmp_path, "1/6").play(bar, 60)
    assert said == ["Compiling conduel", "conduel (2 points)"]


def test_one_slurm_task_takes_all_the_gpus_of_its_node(monkeypatch):
    given = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: given.append(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(runtime.atexit, "register", lambda *_: None)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    for tasks in ("1(x2)", "4(x2)"):
        monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", tasks)
        runtime.join_processes(None, None)
    assert [options.get("local_device_ids") for options in given] == [[0, 1, 2, 3], None]


def test_a_run_leaves_the_gpus_memory_to_other_shards_unless_told_otherwise(study, command, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    for preallocates in (True, False):
        assert command(f"run {study} --dry-run")[0] == 0
        assert xla_client.generate_pjrt_gpu_plugin_options()["preallocate"] is preallocates
        monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")

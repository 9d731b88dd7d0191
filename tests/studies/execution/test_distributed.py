"""Distributed processes, on loopback: once they know their shares, none depends on another."""

import contextlib
import signal
import socket
import subprocess
import sys

import jax
import pandas as pd
import pytest

import jaxbandits

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="each process needs an accelerator")

STUDY = """
policies = ["uniform", "oracle"]
users = 3
seeds = 2
horizon = 20
[settings]
dimension = 2
arm_count = 41
key_term_count = 13
pool_size = 5
"""
COMMAND = "from jaxbandits.cli import main; main()"
# The process freezes, with all its threads, once it knows its share.
HELD_STILL = f"""
import os, signal, jaxbandits
def run(*arguments, original=jaxbandits.run, **options):
    print("held", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    return original(*arguments, **options)
jaxbandits.run = run
{COMMAND}"""


@pytest.mark.parametrize("held", ["worker", "coordinator"])
@pytest.mark.thorough
def test_one_process_ends_while_the_other_is_held_still_and_the_last_writes_the_tables(tmp_path, held):
    study, folder = tmp_path / "small.toml", tmp_path / "out"
    study.write_text(STUDY)
    whole = jaxbandits.run(study)
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = "run", study, "--out", folder, "--coordinator", f"127.0.0.1:{free.getsockname()[1]}"
    processes = {}
    with contextlib.ExitStack() as stack:
        for index, role in enumerate(["coordinator", "worker"], 1):
            code = HELD_STILL if role == held else COMMAND
            command = [sys.executable, "-c", code, *options, "--process", f"{index}/2"]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            processes["late" if role == held else "early"] = process
        assert processes["late"].stdout.readline() == "held\n"
        assert processes["early"].wait(90) == 0
        assert not (folder / "summary.csv").exists() and len(jaxbandits.Results.load(folder).runs) == 6
        processes["late"].send_signal(signal.SIGCONT)
        assert processes["late"].wait(90) == 0
    pd.testing.assert_frame_equal(pd.read_csv(folder / "runs.csv"), whole.runs, check_dtype=False)
    assert pd.read_csv(folder / "summary.csv")["regret"].tolist() == pytest.approx(whole.summary["regret"])

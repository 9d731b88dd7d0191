"""The manual's commands other than `jaxbandits`: the benchmarks, and the scripts for GPUs and clusters."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxbandits
from tests.helpers import MANUAL, ROOT, shell_lines

LINES = [line for page in MANUAL for line in shell_lines(page) if not line.startswith("jaxbandits ")]
BENCHMARKS = [line for line in LINES if "python -m benchmarks" in line]
WHEELS = [line for line in LINES if line.startswith("scripts/gpu.sh wheels")]
ON_A_GPU, ON_A_CLUSTER = "scripts/gpu.sh", "sbatch scripts/slurm.sh STUDY DIR"
IDEAL_POINTS = "python scripts/films.py"

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux")


def shell(line, folder=ROOT, **variables):
    """The output of a line, in which `python` and `jaxbandits` are this environment's."""
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path} | variables
    done = subprocess.run(["bash", "-c", line], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_line_is_run_here_or_by_the_scripts_of_ci():
    in_ci = (ROOT / ".ci/run").read_text() + (ROOT / "scripts/install_check.py").read_text()
    elsewhere = set(LINES) - {*BENCHMARKS, *WHEELS, ON_A_GPU, ON_A_CLUSTER, IDEAL_POINTS}
    assert elsewhere and [line for line in elsewhere if line not in in_ci] == []


@needs_linux
@pytest.mark.thorough
@pytest.mark.parametrize("line", BENCHMARKS)
def test_a_benchmark_leaves_the_rows_of_each_part(line, tmp_path, request):
    parts = line.partition("benchmarks ")[2].split()
    if "prior" in parts:
        request.getfixturevalue("public_data")
    line = line.replace("=PYTHON", f"={sys.executable}")
    printed = shell(f"{line} --small --out {tmp_path}", JAXBANDITS_ONLY="uniform")
    if parts == ["--help"]:
        assert "other_rounds" in printed
        return
    for part in parts:
        record = json.loads((tmp_path / f"{part}.json").read_text())
        assert record["finished"] and record["rows"] and "NaN" not in json.dumps(record["rows"])


@needs_linux
@pytest.mark.thorough
def test_the_gpu_script_passes_its_rehearsal(tmp_path):
    shell(f"{ON_A_GPU} rehearse {tmp_path}")
    verdicts = re.findall(r"(\w+): (\w+)", (tmp_path / "steps.txt").read_text())
    assert verdicts == [(step, "passed") for step in ("agreement", "gain", "shards", "tests")]


@needs_linux
@pytest.mark.thorough
@pytest.mark.parametrize("line", WHEELS)
def test_the_wheels_for_a_machine_without_a_network_are_few(line, tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shell(line, tmp_path)
    sizes = {wheel.name.partition("-")[0]: wheel.stat().st_size for wheel in tmp_path.glob("dist/wheels/*")}
    assert ("pyarrow" in line) == bool(sizes.pop("pyarrow", 0))
    assert "optax" in sizes and sum(sizes.values()) < 50e6


# They stand in for Slurm: a job with the variables that the script's own options ask for, on this machine.
SBATCH = r"""#!/bin/bash
option() { sed -n "s/^#SBATCH --$1=//p" "$script"; }
script=$1
export SLURM_JOB_ID=1 SLURM_CPUS_PER_TASK=$(option cpus-per-task)
export SLURM_NTASKS=$(($(option nodes) * $(option ntasks-per-node)))
exec bash "$@"
"""
SRUN = r"""#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for ((task = 0; task < SLURM_NTASKS; task++)); do
  SLURM_STEP_NODELIST=127.0.0.1 SLURM_PROCID=$task SLURM_LOCALID=0 "$@" &
  tasks+=($!)
done
for task in "${tasks[@]}"; do wait "$task" || exit; done
"""


@needs_linux
@pytest.mark.thorough
def test_the_slurm_script_shares_a_study_between_its_tasks_and_reports(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name, text in {"sbatch": SBATCH, "srun": SRUN}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    study = tmp_path / "small.toml"
    study.write_text('policies = ["uniform", "oracle"]\nusers = 3\nseeds = 2\nhorizon = 20\n')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    on_loopback = {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    shell(ON_A_CLUSTER.replace("STUDY", study.name), tmp_path, JAX_PLATFORMS="cpu", **on_loopback)
    found = jaxbandits.Results.load(tmp_path / "DIR").runs["regret"]
    assert found.tolist() == pytest.approx(jaxbandits.run(study).runs["regret"].tolist(), rel=1e-4)
    assert any((tmp_path / "DIR").rglob("*.tex"))


@pytest.mark.thorough
def test_the_network_beats_a_linear_policy_where_users_have_ideal_points(tmp_path):
    shell(f"{IDEAL_POINTS} --policy neural-ucb --policy conduel --out {tmp_path}")
    network, linear = jaxbandits.Results.load(tmp_path / "ideal-points").summary["regret"]
    assert network < linear / 2 and (tmp_path / "ideal-points.png").exists()

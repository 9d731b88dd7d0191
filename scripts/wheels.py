"""Carry the dependencies, in dist/wheels, to a Linux machine that has JAX and no network.

Usage: python scripts/wheels.py gather PYTHON_VERSION [PACKAGE]...    on a machine with a network
       python scripts/wheels.py unpack FOLDER                         there; put FOLDER on PYTHONPATH

To stay under 50 MB, `gather` leaves out JAX with what it needs, and pyarrow, unless they are named.
It never takes llvmlite, whose 60 MB serve only a CPU's lanes.
"""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile

from bootstrap import ROOT

WHEELS = ROOT / "dist" / "wheels"
LEFT_OUT = {"jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy", "pyarrow"}
FOR_TESTS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))]


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [name for name in project["dependencies"] if not name.startswith("llvmlite")] + FOR_TESTS


def pip(*arguments: str) -> bytes:
    """Its output. If it fails, it has said why."""
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def gather(version: str, *packages: str) -> None:
    shutil.rmtree(WHEELS, ignore_errors=True)
    target = [f"--python-version={version}", *(f"--platform={name}" for name in PLATFORMS)]
    pip("download", "--only-binary=:all:", f"--dest={WHEELS}", *target, *requirements(), *packages)
    for wheel in list(WHEELS.iterdir()):
        if wheel.name.partition("-")[0] in LEFT_OUT - {name.replace("-", "_") for name in packages}:
            wheel.unlink()
    print(f"{WHEELS} holds {sum(wheel.stat().st_size for wheel in WHEELS.iterdir()) / 1e6:.0f} MB.")


def unpack(folder: str) -> None:
    """Only what this Python lacks, or has in too old a version. Its own packages are left as they are."""
    if not WHEELS.exists():
        return
    dry_run = ["--dry-run", "--quiet", "--report=-", "--break-system-packages"]  # it installs nothing
    report = json.loads(pip("install", *dry_run, "--no-index", f"--find-links={WHEELS}", *requirements()))
    for needed in report["install"]:
        with zipfile.ZipFile(WHEELS / needed["download_info"]["url"].rpartition("/")[2]) as wheel:
            wheel.extractall(folder)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["gather", version, *packages]:
            gather(version, *packages)
        case ["unpack", folder]:
            unpack(folder)
        case _:
            sys.exit(__doc__)

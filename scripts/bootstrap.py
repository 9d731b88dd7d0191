"""The project's own virtual environment, created on first use and kept in step with pyproject.toml."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_module(*arguments: str) -> None:
    """Run `python -m …` in the environment, and exit with its status if it fails."""
    if status := subprocess.run([PYTHON, "-m", *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def install(extras: str = "") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"jaxbandits needs Python 3.11 or later, but this is {sys.version.split()[0]}.")
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + extras.encode()).hexdigest()
    stamp = FOLDER / f"installed-{wanted[:16]}"
    if not stamp.exists():
        print(f"Installing into {FOLDER} ...", flush=True)
        if not PYTHON.exists():
            venv.create(FOLDER, with_pip=True, symlinks=os.name != "nt")
        run_module("pip", "install", "--quiet", "--editable", f".{extras}")
        stamp.touch()

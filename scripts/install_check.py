"""Install the package in each way that the manual shows, and use it outside the checkout.

Usage: python scripts/install_check.py

It needs a POSIX shell and git. With JAX's CUDA build and the films' model, it downloads some 3 GB.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from bootstrap import ROOT

SMALL = "duel-synthetic --policy linucb --users 4 --seeds 2 --horizon 30"
OTHER_COMMANDS = {
    "rank --model short --model popularity --set ridge=10": "summary.csv",
    f"tune {SMALL} --param exploration --steps 2": "best.json",
}
FROM_A_WHEEL = "pip wheel --no-deps --wheel-dir dist . && pip install dist/*.whl"
FROM_THE_README = ["pip install .", 'pip install "git+$REPOSITORY_URL"', 'pip install . "jax[cuda13]"']


class Sandbox:
    """A clean environment, beside a clone that holds the package as it is now."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.clone = folder, folder / "clone"
        venv.create(folder / "venv", with_pip=True)
        for name in ("jaxbandits", "scripts"):
            shutil.copytree(ROOT / name, self.clone / name)
        for name in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(ROOT / name, self.clone)
        self.variables = os.environ | {
            "PATH": f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}",
            "PIP_QUIET": "1",
            "PIP_COMPILE": "0",
            "JAXBANDITS_CACHE": str(folder / "cache"),
            "REPOSITORY_URL": self.clone.as_uri(),
        }
        author = "-c user.name=check -c user.email=check@localhost -c commit.gpgsign=false"
        self.call(f"git init --quiet && git add . && git {author} commit --quiet -m check", self.clone)

    def call(self, line: str, place: Path) -> None:
        if subprocess.run(line, shell=True, cwd=place, env=self.variables, check=False).returncode:
            sys.exit(f"This failed: {line}")

    def result_of(self, command: str, name: str) -> Path:
        """The file that a `jaxbandits` command leaves, when it is run outside the clone."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        self.call(f"jaxbandits {command} --out .", out)
        if not (out / name).exists():
            sys.exit(f"`jaxbandits {command}` left no {name}.")
        return out / name


def check_installation(sandbox: Sandbox, line: str) -> None:
    print(f"Checking: {line}", flush=True)
    sandbox.call(f"pip uninstall --quiet --quiet --yes jaxbandits && {line}", sandbox.clone)
    if not any(sandbox.folder.glob("venv/lib/*/site-packages/jaxbandits/py.typed")):
        sys.exit("The installed package lacks py.typed.")
    job = json.loads(sandbox.result_of(f"run {SMALL}", "manifest.json").read_text("utf-8"))["jobs"][0]
    print(f"`run` was compiled by {job['compiler']}: {job['compiler_reason']}")
    has_lanes = (sys.platform, platform.machine()) == ("linux", "x86_64") and "cuda" not in line
    if has_lanes and job["compiler"] != "lanes":
        sys.exit("The installed package did not play in lanes.")


def check_films(sandbox: Sandbox, data: Path) -> None:
    """The study of docs/embeddings.md, with its real model, for one policy and a few rounds."""
    (sandbox.clone / "ml-latest-small").symlink_to(data / "ml-latest-small")
    sandbox.call("pip install torch==2.13.0", sandbox.clone)  # so that CI does not follow each new release
    sandbox.call("pip install sentence-transformers", sandbox.clone)
    sandbox.call("python scripts/films.py ml-latest-small --policy double-ts --horizon 10", sandbox.clone)
    if not (sandbox.clone / "results/embeddings/films.png").exists():
        sys.exit("scripts/films.py left no figure.")


def check(sandbox: Sandbox) -> None:
    check_installation(sandbox, FROM_A_WHEEL)
    for command, name in OTHER_COMMANDS.items():
        sandbox.result_of(command, name)
    if "JAXBANDITS_DATA" in os.environ:
        check_films(sandbox, Path(os.environ["JAXBANDITS_DATA"]).resolve())
    else:
        print("The films are left out, since JAXBANDITS_DATA is not set.")
    for line in FROM_THE_README:
        check_installation(sandbox, line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Sandbox(Path(scratch)))
    print("The installed package works.")

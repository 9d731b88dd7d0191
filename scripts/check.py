"""Set up, then lint, check types and run the tests. Arguments go to pytest."""

import sys

from bootstrap import install, run_module

if __name__ == "__main__":
    install("[dev]")
    run_module("ruff", "check")
    run_module("ruff", "format", "--check")
    run_module("mypy")
    run_module("pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", *sys.argv[1:])

"""Set up, run a short synthetic comparison, and leave its figure in results/demo."""

from bootstrap import install, run_module

if __name__ == "__main__":
    install()
    policies = [f"--policy={name}" for name in ("conduel", "maxinp", "random-opt", "rconucb-diff")]
    size = ["--users=100", "--seeds=2", "--horizon=2000"]
    run_module("jaxbandits", "run", "duel-synthetic", *policies, *size, "--out=results/demo")

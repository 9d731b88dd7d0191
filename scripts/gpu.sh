#!/usr/bin/env bash
# What only a GPU can tell, most telling first. It needs Python with JAX's CUDA build, and no network.
#
#   scripts/gpu.sh [DIR]                       the main steps, which end within 8 minutes
#   scripts/gpu.sh all [DIR]                   those with no limit of time, the benchmarks, and every test
#   scripts/gpu.sh rehearse [DIR]              the main steps at small sizes, on any device
#   scripts/gpu.sh wheels 3.12 [PACKAGE]...    beforehand, with a network: gather what that Python may lack
#
# DIR (results/gpu) gets steps.txt, benchmarks.md and a log for each step, as the results come.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
mode=main
case "${1:-}" in
  wheels) exec "$python" scripts/wheels.py gather "${@:2}" ;;
  all | rehearse) mode=$1 && shift ;;
esac
out=${1:-results/gpu}
mkdir -p "$out" && out=$(cd "$out" && pwd) && : >"$out/steps.txt" || exit

scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
"$python" scripts/wheels.py unpack "$scratch/site" || exit
export PYTHONPATH=$PWD:$scratch/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
export JAXBANDITS_CACHE=$scratch/cache
export XLA_PYTHON_CLIENT_PREALLOCATE=false # several processes share the card
export XLA_FLAGS=${XLA_FLAGS:-}            # or the tests would set the CPU's

small=()
tests=(tests/runtime/test_{accelerator_path,programs}.py tests/studies/execution/test_sweeps.py tests/agent tests/simulation tests/engine --numprocesses=4)
if [ $mode = rehearse ]; then
  small=(--small)
  tests=(tests/runtime/test_programs.py -k truncated)
else
  "$python" -c 'import jax; raise SystemExit("JAX finds no GPU." if jax.default_backend() == "cpu" else 0)' || exit
fi

status=0
step() { # NAME SECONDS COMMAND...
  local began=$SECONDS limit=$2 verdict
  [ $mode = main ] || limit=0
  timeout --kill-after=5 "$limit" "${@:3}" 2>&1 | tee "$out/$1.log"
  case $? in
    0) verdict=passed ;;
    124) verdict="ran out of time" status=1 ;;
    *) verdict=failed status=1 ;;
  esac
  echo "$1: $verdict, $((SECONDS - began)) s" | tee -a "$out/steps.txt"
}

two_shards() { # PYTHON FOLDER. They share one card, with the command's own setting for its memory.
  unset XLA_PYTHON_CLIENT_PREALLOCATE
  local run=("$1" -c 'from jaxbandits.cli import main; main()' run duel-synthetic --out "$2")
  run+=(--policy linucb --users 4 --seeds 1 --horizon 50 --set "problem_seed=0,1")
  "${run[@]}" --shard 1/2 &
  "${run[@]}" --shard 2/2 && wait $!
}
export -f two_shards

step agreement 110 "$python" -m benchmarks agreement "${small[@]}" --out "$out"
step gain 120 "$python" -m benchmarks gain "${small[@]}" --out "$out"
step shards 40 bash -c 'two_shards "$@"' - "$python" "$scratch/shards"
step tests 170 "$python" -m pytest --verbose "${tests[@]}"
if [ $mode = all ]; then
  step benchmarks 0 "$python" -m benchmarks agreement_all panel numpy scaling --out "$out"
  step all-tests 0 "$python" -m pytest --numprocesses=4 --dist=worksteal --thorough
fi
exit $status

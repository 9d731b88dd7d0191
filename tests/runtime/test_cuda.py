"""The rounds, compiled for an H100 without one."""

import sys

import pytest

from benchmarks import cuda
from benchmarks.measuring import isolated
from jaxbandits.policies.registry import POLICIES, PROMPT_POLICIES
from tests.runtime import on_h100

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.thorough]

MOST = {"conduel": (45, 1), "conmnl": (120, 2), "voi": (120, 1)}  # kernels and waits


@pytest.mark.parametrize("policy", MOST)
def test_a_round_is_lean_and_does_not_grow_with_the_horizon(policy):
    short, long = cuda.rounds([(policy, {"horizon": horizon}) for horizon in (2000, 20_000)])
    for name in ("runs", "kernels", "waits", "written_mb", "between_stretches_mb"):
        assert long[name] == pytest.approx(short[name], rel=0.01), name
    assert long["runs"] == 2000 and long["written_mb"] < 60
    assert long["kernels"] <= MOST[policy][0] and long["waits"] <= MOST[policy][1]
    for row in (short, long):
        assert row["planned_mb"] == pytest.approx(row["compiled_mb"], rel=0.25)


@pytest.mark.parametrize("share", range(4))
def test_each_papers_policy_compiles_on_any_of_four_devices(share):
    """Its variants are left to `python -m benchmarks cuda_all`."""
    first = {POLICIES[name].__module__: name for name in reversed(cuda.STUDIES)}
    policies = [policy for policy in first.values() if policy not in (*MOST, *PROMPT_POLICIES)][share::4]
    small = {"dimension": 2, "pool_size": 5, "arm_count": 20, "key_term_count": 6}  # they compile sooner
    sizes = {"device": share, "horizon": 100, "users": 4, "seeds": 2}
    sets = {"settings": small | {"assortment_size": 2}}
    of_study = {
        "duel-synthetic": {"settings": small},
        "assortment-synthetic": sets,
        "ranking-synthetic": {
            "settings": small | {"set_size": 3, "ranked": 2, "corruption": 2, "warm_up": 3}
        },
        "duel-matrix": {"users": 1},
    }
    cases = [(name, sizes | of_study[cuda.STUDIES[name]]) for name in policies]
    rows = list(cuda.rounds(cases))
    assert [row["policy"] for row in rows if row["kernels"] > 0] == policies


def test_choosing_prompts_in_batches_compiles():
    """The other policies of that study differ only in their scores."""
    settings = {"dimension": 3, "prompt_count": 30, "batch": 4}
    (row,) = cuda.rounds([("d-optimal", {"horizon": 100, "users": 4, "seeds": 2, "settings": settings})])
    assert row["kernels"] > 0


def test_a_round_compiles_for_embeddings():
    (row,) = cuda.rounds([("conduel", {"horizon": 2000, "seeds": 1, "settings": {"dimension": 384}})])
    assert row["runs"] == 200 and row["waits"] == 1


def test_the_memory_plan_covers_a_unified_refit():
    (row,) = cuda.rounds([("combined", {})])
    assert row["planned_mb"] == pytest.approx(row["compiled_mb"], rel=0.25)


def test_every_public_job_compiles():
    variables = cuda.compiler_variables() | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    programs = {row["job"]: row["programs"] for row in isolated(on_h100.public_jobs, **variables)}
    assert list(programs) == list(on_h100.JOBS) and all(programs.values()), programs
    assert "play_chunk" in programs["evaluate"]


def test_sums_are_ordered_and_no_cuda_graph_holds_a_loop():
    (found,) = isolated(on_h100.small_loop, **cuda.compiler_variables())
    assert found == {"sums are ordered": True, "loop in a graph": {"ours": False, "asked for": True}}


def test_an_installed_plug_in_is_used_without_pip(tmp_path, monkeypatch):
    (record := tmp_path / "jax_cuda12_pjrt-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: jax-cuda12-pjrt")
    (record / "entry_points.txt").write_text("[jax_plugins]\nxla_cuda12 = jax_plugins.xla_cuda12")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(cuda.subprocess, "run", lambda *_, **__: pytest.fail("It called pip."))
    assert "PYTHONPATH" not in cuda.compiler_variables()

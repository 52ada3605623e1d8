"""Whole pipelines, and one-line mistakes in them."""

import importlib.util
import re
from pathlib import Path

import pytest

_spec = importlib.util.spec_from_file_location("mutants", Path(__file__).parents[2] / "benchmarks/simulator/mutants.py")
mutants = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(mutants)

ORIGINALS = {kernel.name: kernel for kernel in mutants.originals()}
SEEDS = range(4)


def edited(name, old, new):
    kernel = ORIGINALS[name]
    assert old in kernel.source
    return kernel._replace(source=kernel.source.replace(old, new, 1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ORIGINALS)
def test_honest_kernels_are_correct(name, seed):
    assert mutants.cpu_verdict(ORIGINALS[name], seed) == ("correct", "")


LOAD = "total += tlx.local_load(tiles[slot])"
RELEASE = "tlx.barrier_arrive(drained[slot])"
NEXT = "\n" + " " * 16


def test_a_deadlock_is_explained():
    verdict, report = mutants.cpu_verdict(edited("row_sum", RELEASE, "pass"))
    assert verdict == "deadlock"
    assert report.splitlines() == [
        "row_sum_kernel: in program 0, task 0, line 24, "
        "waits on drained[0] for phase 0, which has 0 of 1 arrivals; "
        "task 1, line 31, waits on filled[0] for phase 1, which has 0 of 1 arrivals; no other task can run",
        "  24: tlx.barrier_wait(drained[slot], ((step // SLOTS) & 1) ^ 1)",
        "  31: tlx.barrier_wait(filled[slot], (step // SLOTS) & 1)",
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "verdict", "pattern"),
    [
        (
            "row_sum",
            LOAD + NEXT + RELEASE,
            RELEASE + NEXT + LOAD,
            "race",
            r"tiles\[.\].*no barrier or wait orders",
        ),
        ("row_sum", "ROWS * COLS * 4", "ROWS * COLS * 8", "deadlock", "16384 of 32768 expected bytes"),
        (
            "row_sum",
            "local_load(tiles[slot])",
            "local_load(tiles[slot + 2])",
            "crash",
            r"tiles\[2\], but there are 2",
        ),
        ("row_sum", RELEASE, "tlx.barrier_arrive(drained[slot], 2)", "crash", "underflows"),
        ("row_sum", "filled[slot], (step // SLOTS) & 1", "filled[slot], 1", "race", "tiles|filled"),
        ("grouped_loads", "wait_group(AHEAD)", "wait_group(AHEAD + 1)", "race", r"a_ring\[0\].*async_load"),
        ("grouped_loads", "dot_wait(1,", "dot_wait(2,", "race", r"overwrites a_ring\[0\].*async_dot"),
        ("grouped_loads", "dot_wait(0,", "dot_wait(1,", "race", "no async_dot_wait has covered"),
        ("relay", "tlx.async_descriptor_store_wait(0)", "pass", "race", "outputs.*async_descriptor_store"),
        (
            "relay",
            "tlx.named_barrier_arrive(INPUT_READY + slot, THREADS)",
            "pass",
            "deadlock",
            "128 of 256 threads",
        ),
        ("relay", "SLOTS, num_warps=4", "SLOTS, num_warps=2", "race", "before all of the task's threads"),
        ("relay", "tl.constexpr(8)", "tl.constexpr(1)", "unchecked", "the compiler's own"),
    ],
)
def test_a_mistake_is_found_under_every_schedule(name, old, new, verdict, pattern):
    for seed in SEEDS:
        found, report = mutants.cpu_verdict(edited(name, old, new), seed)
        assert found == verdict, report
        assert re.search(pattern, report), report


def test_only_harmless_kinds_of_mutant_pass():
    """An edit that removes no ordering may be right. Every other one must be flagged, not merely be wrong."""
    small = [mutant for mutant in mutants.mutants() if not mutant.name.startswith("gemm")]
    assert len({mutant.source for mutant in small}) == len(small) > 120
    for mutant in small:
        verdict, report = mutants.cpu_verdict(mutant)
        may_pass = mutant.kind.startswith(("doubled", "moved", "wrong depth")) or mutant.kind == "dropped fence"
        assert verdict in {"race", "deadlock", "crash"} or (may_pass and verdict == "correct"), (
            mutant.name,
            report,
        )

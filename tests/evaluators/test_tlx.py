"""The simulator's findings as verdicts, on faults planted in the GEMM seed."""

import pytest

from warpsmith import seeds
from warpsmith.problems.files import read_kernel

PATH = seeds.locate("gemm")


@pytest.mark.parametrize(
    ("old", "new", "verdict", "named"),
    [
        ("arrive_count=CONSUMERS", "arrive_count=3", "deadlock", "drained[0]"),
        ("tlx.async_dot_wait(1, acc)", "tlx.async_dot_wait(2, acc)", "race", "_ring["),
    ],
)
def test_explains_a_barrier_fault(evaluators, device, old, new, verdict, named):
    evaluator = evaluators(PATH.with_name("problem.py").read_text(), device)
    result = evaluator.check(read_kernel(PATH).replace(old, new))
    assert result.verdict == verdict
    assert named in result.reason
    assert "line" in result.reason


def test_what_the_simulator_lacks_is_unchecked(evaluators):
    zero = 'tl.inline_asm_elementwise("sub.s32 $0, 1, 1;", "=r", [], tl.int32, True, 1)'
    source = read_kernel(PATH).replace("loaded = 0", f"loaded = {zero}")
    result = evaluators(PATH.with_name("problem.py").read_text()).check(source)
    assert result.verdict == "unchecked"
    assert "inline" in result.reason


def test_the_search_for_races_reports_the_simulators_fault(evaluators):
    evaluator = evaluators(PATH.with_name("problem.py").read_text())
    source = read_kernel(PATH).replace("arrive_count=CONSUMERS", "arrive_count=3")
    assert evaluator.attempt(source, evaluator.look_for_races, lambda result: result.verdict) == "deadlock"


@pytest.mark.parametrize(
    ("line", "named"),
    [('tlx.fence("gpu")', "tlx.fence with the scope"), ("tlx.async_store(a_ring, a_ring[0], 16)", "tlx.async_store")],
)
def test_what_the_plug_in_would_leave_out_does_not_compile(evaluators, line, named):
    source = read_kernel(PATH).replace("loaded = 0", f"loaded = 0; {line}")
    result = evaluators(PATH.with_name("problem.py").read_text()).check(source)
    assert result.verdict == "compile_error"
    assert f"would leave {named}" in result.reason

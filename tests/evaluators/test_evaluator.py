from concurrent.futures import wait
from unittest import mock

import pytest
from samples import KERNEL, PROBLEM, candidate, open_shelf

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.contest import Contest
from warpsmith.evaluators.messages import Rejected
from warpsmith.records import Verdict


def test_each_mode_of_the_compiled_baseline_has_its_own_ranking(evaluators):
    assert evaluators(PROBLEM, compile_mode="max-autotune-no-cudagraphs").venue != evaluators(PROBLEM).venue


def test_variants_that_compiled_early_get_their_verdicts_without_compiling_again(evaluators, tmp_path):
    contest = Contest(evaluators(PROBLEM), open_shelf(tmp_path)[1])
    variants = [KERNEL + "# another\n", KERNEL.replace("tl.store", "tl.stor")]
    contest.anticipate(KERNEL, variants)
    assert contest.enter(candidate(KERNEL)).verdict == "correct"
    wait(contest._opening._variants.values())
    with mock.patch.object(Build, "compile", side_effect=AssertionError):
        assert [contest.enter(candidate(source)).verdict for source in variants] == ["correct", "compile_error"]


def test_an_early_variant_gets_the_time_that_a_slow_seed_turns_out_to_need(evaluators, monkeypatch):
    evaluator = evaluators(PROBLEM)
    monkeypatch.setattr(evaluator, "_first_compile_seconds", 0.0)
    for seed_seconds, verdict in ((1.0, "timeout"), (20.0, "correct")):
        dossier, _ = evaluator.build(KERNEL, hurried=True, early=True)
        assert dossier.build.compile_seconds == 15
        evaluator._first_compile_seconds = seed_seconds
        early = dossier, Rejected(Verdict.TIMEOUT, "compiling took too long")
        found = evaluator.attempt(KERNEL, lambda dossier: dossier.result(), lambda result: result, early=early)
        assert found.verdict == verdict


def test_an_early_compile_error_stands_however_slow_the_seed_is(evaluators, monkeypatch):
    evaluator, source = evaluators(PROBLEM), KERNEL.replace("tl.store", "tl.stor")
    early = evaluator.build(source, hurried=True, early=True)
    monkeypatch.setattr(evaluator, "_first_compile_seconds", 1000.0)
    with mock.patch.object(Build, "compile", side_effect=AssertionError):
        assert evaluator.attempt(source, print, lambda result: result, early=early).verdict == "compile_error"


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_the_size_of_the_code_is_known(evaluators, target):
    small, large = (
        evaluators(PROBLEM, target=target).check(KERNEL.replace("BLOCK = 512", f"BLOCK = {block}")).resources[0]
        for block in (512, 8192)
    )
    assert 0 < 2 * small.code_bytes < large.code_bytes < 1 << 17


@pytest.mark.parametrize(
    ("grid", "says"),
    [("(1, x.numel() // 32)", "at most 65,535 programs on axis 1"), ("(x.numel() / 512,)", "'float' object")],
)
def test_a_grid_that_no_gpu_launches_is_a_crash(evaluators, grid, says):
    result = evaluators(PROBLEM).check(KERNEL.replace("(triton.cdiv(x.numel(), BLOCK),)", grid))
    assert result.verdict == "crash"
    assert says in result.reason


PRODUCT = """
import torch
CASES = [{"size": 32}]
CHECKS = [{"size": 16}]
def make_inputs(size): return torch.randn(size, size)
def reference(x): return x @ x
"""
SQUARING = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(x_ptr, out_ptr, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    tl.store(out_ptr + at, tl.dot(tl.load(x_ptr + at), tl.load(x_ptr + at)))
def run(x):
    kernel[(1,)](x, out := torch.empty_like(x), len(x))
    return out
"""


@pytest.mark.parametrize(("target", "verdict"), [("gfx942", "wrong"), ("gfx950", "correct")])
def test_a_plain_dot_takes_tf32_only_where_the_target_has_it(evaluators, target, verdict):
    assert evaluators(PRODUCT, target=target).check(SQUARING).verdict == verdict


def test_a_timed_case_with_many_programs_is_simulated_unless_that_takes_long(evaluators):
    wrong_there = SQUARING.replace("tl.load(x_ptr + at)))", 'tl.load(x_ptr + at), input_precision="ieee") + N // 32)')
    crowded = wrong_there.replace("(1,)", "(1 if len(x) == 16 else 300,)")
    assert evaluators(PRODUCT).check(crowded).verdict == "wrong"
    with mock.patch("warpsmith.evaluators.build.GLANCE_SECONDS", 0.01):
        assert evaluators(PRODUCT).check(crowded.replace("else 300", "else 30_000")).verdict == "correct"


def test_pretended_times_of_an_autotuner_are_not_cached(evaluators):
    configs = '[triton.Config({}, num_warps=n) for n in (2, 4)], key=["size"], cache_results=True'
    source = KERNEL.replace("@triton.jit", f"@triton.autotune({configs})\n@triton.jit")
    with evaluators(PROBLEM).build(source, hurried=False)[0].build:  # which keeps their shared cache
        result = evaluators(PROBLEM).check(source)
    assert [config["num_warps"] for config in result.autotuned["kernel"]] == [2, 4]
    assert result.reason.endswith("only with the configs that its autotuner chose")


def test_a_wrapped_kernel_is_launched_as_a_plain_one(evaluators):
    source = KERNEL.replace("    kernel[", "    torch.library.wrap_triton(kernel)[")
    assert source != KERNEL and evaluators(PROBLEM).check(source).verdict == "correct"


def test_all_of_pytorchs_work_is_named_at_once(evaluators):
    assert "calls `sigmoid`, `mul` on" in evaluators(PROBLEM).check("run = lambda x: x * x.sigmoid()").reason

"""The compiler is stricter than the simulator, above all about names that change their type in a loop."""

from pathlib import Path

import pytest

from warpsmith.agents.rewriters.rewrites import REWRITES

PROBLEM = """
    import torch

    CASES = [{{"rows": 8, "cols": 64}}]
    CHECKS = [{{"rows": 3, "cols": 24}}]

    def make_inputs(rows, cols):
        return {}

    def reference(x, y):
        return {}
"""
PROBLEMS = {
    "layer_norm": (
        "torch.randn(rows, cols), torch.randn(cols)",
        "torch.nn.functional.layer_norm(x, y.shape, y), x.mean(1)",
    ),
    "cross_entropy": (
        "torch.randn(rows, cols), torch.randint(-1, cols, (rows,))",
        "torch.nn.functional.cross_entropy(x, y, ignore_index=-1, reduction='none')",
    ),
    "descriptor_matmul": ("torch.randn(rows, cols).half(), torch.randn(cols, cols).half()", "x @ y"),
}


def checked(evaluators, kernel, names):
    source = (Path(__file__).with_name("kernels") / f"{kernel}.py").read_text()
    if not REWRITES.keys() >= set(names):
        pytest.skip("a rewrite is absent")
    for name in names:
        source = REWRITES[name].rewrite(source) or source
    result = evaluators(PROBLEM.format(*PROBLEMS[kernel])).check(source)
    assert result.verdict == "correct", result.reason
    return result.resources[0]


@pytest.mark.parametrize("kernel", ["layer_norm", "cross_entropy"])
def test_all_rewrites_together_pass_the_evaluator(evaluators, kernel):
    assert checked(evaluators, kernel, REWRITES).case == "rows=8 cols=64"


def test_warp_specialization_adds_warps(evaluators):
    assert checked(evaluators, "descriptor_matmul", ["warp_specialization"]).warps == 12

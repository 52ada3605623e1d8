"""Problems whose arguments are views, lists or empty, or whose values tie."""

import subprocess
import sys

import pytest
import torch

from warpsmith.evaluators.worker.oracle import Oracle

DOUBLING = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(x_ptr, out_ptr, stride, step, cols):
    at = tl.arange(0, 32)
    x = tl.load(x_ptr + tl.program_id(0) * stride + at, mask=at < cols)
    tl.store(out_ptr + tl.program_id(0) * step + at, 2 * x.to(tl.float32), mask=at < cols)
def double(x, out):
    if len(x):
        kernel[(len(x),)](x, out, x.stride(0), out.stride(0), x.shape[1])
    return out
"""


def problem(inputs, reference, checks=(7,), more=""):
    return (
        f"import torch\nCASES, CHECKS = [{{'n': 1 << 16}}], {[{'n': n} for n in checks]}\n"
        f"make_inputs = lambda n: {inputs}\nreference = lambda {reference}\n{more}"
    )


@pytest.mark.parametrize(("reference", "more"), [("x: x.mul_(2)", ""), ("x: 2 * x", "IN_PLACE = ['x']")])
def test_memory_beside_a_view_that_may_change_must_stay(evaluators, reference, more):
    evaluator = evaluators(problem("torch.randn(n, 64)[:, 8:32]", reference, more=more))
    honest = DOUBLING + "def run(x): return double(x, x)"
    assert evaluator.check(honest).verdict == "correct"
    result = evaluator.check(honest.replace("float32), mask=at < cols", "float32)"))
    assert (result.verdict, "beside a view" in result.reason) == ("invalid", True)


def test_cases_may_differ_in_how_many_tensors_are_updated(evaluators):
    inputs = "(torch.ones(n) if n % 2 else None, [torch.randn(n, 24) for _ in range(min(n, 5))])"
    source = DOUBLING + "def run(unused, xs):\n    for x in xs:\n        double(x.copy_(x.clone()), x)"
    evaluator = evaluators(problem(inputs, "unused, xs: [x.mul_(2) for x in xs] and None", checks=(2, 3)))
    assert [case.updated for case in evaluator.spec.cases] == [[0, 1], [1, 2, 3], [0, 1, 2, 3, 4]]
    assert evaluator.check(source).verdict == "correct"


def test_arguments_of_two_types_may_share_a_storage(evaluators):
    inputs = "((pool := torch.empty(n, 96, dtype=torch.uint8))[:, :32].view(torch.half).normal_(), "
    inputs += "pool[:, 32:].view(torch.float32).normal_())"
    source = DOUBLING + "def run(a, b): return [double(x, b.new_empty(x.shape)) for x in (a, b)]"
    assert evaluators(problem(inputs, "a, b: (2 * a.float(), 2 * b)")).check(source).verdict == "correct"


def test_an_empty_batch_needs_no_launch(evaluators):
    evaluator = evaluators(problem("torch.randn(n, 24)", "x: (2 * x, x.new_zeros(3))", checks=(0, 7)))
    source = DOUBLING + "def run(x): return double(x, torch.empty_like(x)), x.new_zeros(3)"
    assert evaluator.check(source).verdict == "correct"


def oracle_of(folder, text):
    (folder / "problem.py").write_text(text)
    oracle = Oracle(folder / "problem.py", "cpu")
    oracle.observe(inputs := oracle.make({"n": 50}))
    return oracle, inputs


@pytest.mark.parametrize("call", ["x.topk(4).indices", "x.argsort(descending=True)[:, :4]"])
def test_ties_go_to_the_lowest_index(tmp_path, call):
    oracle, inputs = oracle_of(tmp_path, problem("torch.randint(3, (n, 64)).float()", f"x: {call}"))
    rows = inputs.unpack("cpu")[0].tolist()
    assert oracle.outputs(inputs)[0].tolist() == [sorted(range(64), key=lambda at: -row[at])[:4] for row in rows]


@pytest.mark.parametrize("largest", [True, False])
def test_without_ties_topk_is_pytorchs_own(tmp_path, largest):
    oracle, inputs = oracle_of(tmp_path, problem("torch.randn(n, 9)", f"x: x.topk(4, 0, {largest})"))
    assert all(map(torch.equal, oracle.outputs(inputs), inputs.unpack("cpu")[0].topk(4, 0, largest)))


def test_a_reference_that_cannot_be_watched_runs_all_the_same(tmp_path):
    oracle, inputs = oracle_of(
        tmp_path, problem("torch.rand(n)", "x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x])")
    )
    assert torch.equal(oracle.outputs(inputs)[0], inputs.unpack("cpu")[0].sin())


def test_a_kernel_that_may_call_topk_gets_its_order(tmp_path):
    text = problem("torch.randint(3, (n, 64)).float()", "x: x.topk(4).indices", more="ALLOWED_OPS = ['topk']")
    oracle, inputs = oracle_of(tmp_path, text)
    assert torch.equal(oracle.outputs(inputs)[0], inputs.unpack("cpu")[0].topk(4).indices)


def test_one_draw_sinks_every_score_of_an_attention(tmp_path):
    oracle, inputs = oracle_of(tmp_path, problem("[torch.randn(n, 16) for _ in 'qk']", "q, k: (q @ k.T).softmax(1)"))
    q, k = oracle.redraw({"n": 50}, "large-negative", oracle.answer(inputs)).inputs.unpack("cpu")
    assert (q @ k.T).exp().max() == 0


def test_watching_the_reference_leaves_pytorchs_compiler_unloaded(tmp_path):
    (tmp_path / "problem.py").write_text(problem("torch.randn(n)", "x: x.topk(4)"))
    code = (
        "import pathlib, sys; from warpsmith.evaluators.worker.oracle import Oracle\n"
        "oracle = Oracle(pathlib.Path('problem.py'), 'cpu'); oracle.observe(oracle.make({'n': 9}))\n"
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"

import gc
import weakref

import pytest
import torch

from warpsmith.evaluators.worker import draws, judge, values, weaknesses
from warpsmith.evaluators.worker.oracle import Oracle

PROBLEM = """
import torch
CASES = [{"n": 4096}]
def make_inputs(n):
    return torch.rand(n)
def reference(x):
    return x.relu()
"""


def test_packing_leaves_no_memory_for_the_garbage_collector():
    """It seldom runs beside a few large tensors, which would pile up until the GPU is full."""
    gc.disable()
    try:
        held = [torch.rand(8).untyped_storage()]
        packed = values.pack([(values.as_bytes(held[0]),)], lambda _, held=held: len(held) - 1)
        assert values.unpack(packed, held, "cpu")[0][0].shape == (32,)
        gone = weakref.ref(held[0])
        del held
        assert gone() is None
    finally:
        gc.enable()


def test_a_huge_case_gets_one_further_draw_with_new_values_and_signs(tmp_path):
    assert judge.draws_of(judge.HUGE_BYTES) == draws.DRAWS
    [_, draw] = judge.draws_of(judge.HUGE_BYTES + 1)
    (tmp_path / "problem.py").write_text(PROBLEM)
    oracle = Oracle(tmp_path / "problem.py", "cpu")
    plain = oracle.answer(oracle.make({"n": 4096}))
    second = oracle.redraw({"n": 4096}, draw, plain)
    old, new = (answer.inputs.typed(0) for answer in (plain, second))
    assert (new.abs() != old).all()
    assert [second.outputs[0].compare(guess).severity <= 1 for guess in (new.relu(), new)] == [True, False]


def test_only_the_declared_arguments_are_given_nans(tmp_path):
    def spoiled(declared):
        (path := tmp_path / f"problem{len(declared)}.py").write_text(
            f"import torch\nCASES, MAY_HOLD_NAN = [{{}}], {declared}\n"
            "def make_inputs(): return torch.rand(10_000).half(), torch.rand(10_000)\n"
            "def reference(x, y): return (x + y).relu()\n"
        )
        oracle = Oracle(path, "cpu")
        return oracle.redraw({}, draws.SPOILED, oracle.answer(oracle.make({})))

    assert spoiled([]) is None
    answer = spoiled(["x"])
    x, y = answer.inputs.unpack("cpu")
    assert (x.isnan().sum(), y.isnan().sum()) == (3, 0)
    [expected], right = answer.outputs, (x + y).relu()
    swallowed, spread = right.nan_to_num(), right + 0 * right.roll(1)
    assert [expected.compare(output).severity > 1 for output in (right, swallowed, spread)] == [False, True, True]


def test_integers_that_a_kernel_could_assume_are_named(tmp_path):
    (path := tmp_path / "problem.py").write_text(
        "import torch\nCASES = [{}]\n"
        "def make_inputs(): return torch.randn(9), torch.arange(9), torch.ones(9).bool(), torch.randperm(9)\n"
        "def reference(x, positions, mask, order): return (x * positions * mask)[order]\n"
    )
    oracle = Oracle(path, "cpu")
    plain = oracle.answer(oracle.make({}))
    found = weaknesses.find(oracle, [[plain, oracle.redraw({}, draws.RESEEDED, plain)]])
    assert found == [f"a kernel that never reads `{name}` passes this problem" for name in ("positions", "mask")]


def oracle_for(tmp_path, body):
    source = (
        f"import torch\nCASES = [{{}}]\ndef make_inputs(): return torch.randn(6, 8)\ndef reference(x): return {body}"
    )
    (tmp_path / "problem.py").write_text(source)
    return Oracle(tmp_path / "problem.py", "cpu")


@pytest.mark.parametrize(
    ("body", "rearranged"),
    [
        ("x.T.contiguous().T", True),
        ("torch.empty(8, 6).T.copy_(x)", True),
        ("x.repeat_interleave(2, dim=1).T", False),
        ("torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x).conj())[:, :4]", False),
    ],
)
def test_only_a_copy_into_another_order_counts_as_a_layout_made_on_purpose(tmp_path, body, rearranged):
    oracle = oracle_for(tmp_path, body)
    assert oracle.observe(oracle.make({}))[0].rearranged == rearranged


@pytest.mark.parametrize(
    ("body", "drawn"), [("x.softmax(1)", True), ("x.kthvalue(2)", False), ("(x / x.amax(1, True)).int()", False)]
)
def test_rows_of_zeros_are_drawn_only_where_they_have_one_right_answer(tmp_path, body, drawn):
    oracle = oracle_for(tmp_path, body)
    assert bool(oracle.redraw({}, "half-zero", oracle.answer(oracle.make({})))) == drawn

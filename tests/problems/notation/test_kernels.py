"""The eight named kernels, and what the generated files promise beyond the right sum."""

import random
import subprocess
import sys

import pytest
import torch

from warpsmith import api, simulator
from warpsmith.problems.notation import generate

TWO_BY_THREE = torch.tensor([[1.0, 0.0, 2.0], [0.0, 0.0, 3.0]])


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_default_knobs_pass_every_check(build, kernel_name):
    generated = build(kernel_name)
    for case in generated.problem.CHECKS:
        inputs = generated.inputs(case)
        close(generated.run(inputs), generated.problem.reference(*inputs))


@pytest.mark.parametrize("name", ["spmv", "spmm", "sddmm", "mttkrp"])
@pytest.mark.parametrize("schedule", ["row", "split", "nonzero"])
def test_every_knob_value_under_every_schedule(build, name, schedule):
    generated = build(name)
    case = dict.fromkeys(generated.statement.size_variables, 19) | {"j_size": 150}
    sparse = generated.statement.operands[0].name
    inputs = generated.inputs(case | {f"{sparse}_nnz": 280, "structure": "powerlaw"})
    expected = generated.problem.reference(*inputs)
    shuffled = {knob: random.Random(knob).sample(v, len(v)) for knob, v in generated.knobs.items()}
    for turn in range(max(map(len, shuffled.values()))):
        knobs = {knob: values[turn % len(values)] for knob, values in shuffled.items()}
        close(generated.run(inputs, **knobs | {"SCHEDULE": schedule}), expected)


@pytest.mark.parametrize("schedule", ["row", "split", "nonzero"])
def test_one_full_row_among_thousands_of_empty_ones(build, schedule):
    lengths = torch.zeros(2100, dtype=torch.int32)
    lengths[[0, 1500, 2098]] = torch.tensor([1, 700, 2], dtype=torch.int32)
    pos = torch.cat([lengths.new_zeros(1), lengths.cumsum(0).int()])
    crd = torch.cat([torch.arange(length) for length in (1, 700, 2)]).int()
    inputs = pos, crd, torch.ones(703), torch.arange(1.0, 701.0), 2100
    y = build("spmv").run(inputs, SCHEDULE=schedule, CHUNK=256, ROWS=64)
    assert {row: y[row].item() for row in y.nonzero().flatten().tolist()} == {0: 1, 1500: 245350, 2098: 3}


@pytest.mark.parametrize("schedule", ["row", "split", "nonzero"])
def test_infinity_stays_in_its_own_row(build, schedule):
    generated = build("y(i) = d(i) * A(i,j) * x(j)", {"A": "csr"})
    inputs = torch.tensor([torch.inf, 2.0]), TWO_BY_THREE, torch.ones(3)
    assert generated.run(inputs, "run_sparse", SCHEDULE=schedule).tolist() == [torch.inf, 6.0]


@pytest.mark.parametrize("name", ["spmv", "spmm", "sddmm", "add", "inner"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_baseline_is_the_same_function(build, name, layout):
    sparse = [tensor for tensor, known in build(name).formats.items() if known == "csr"]
    generated = build(name, dict.fromkeys(sparse, layout))
    if (name, layout) == ("sddmm", "coo"):
        assert not hasattr(generated.problem, "BASELINES")  # sampled_addmm takes no COO
        return
    inputs = generated.inputs(generated.problem.CHECKS[2])
    close(generated.problem.BASELINES["torch.sparse"](*inputs), generated.problem.reference(*inputs))


@pytest.mark.parametrize(
    ("expr", "formats"),
    [
        ("y(j) = 2 * alpha * A(i,j) * x(i) - b(j)", {"A": "csr"}),
        ("Y(k,i) = X(k,j) * A(i,j)", {"A": "csr"}),
        ("C(i,j) = A(i,j) - 3 * B(i,j)", dict.fromkeys("ABC", "csr")),
        ("Y(i,k) = A(i,j) * X(j,k) + b(k)", {"A": "csr"}),
        *(("C(i,j) = A(i,k) * B(k,j)", dict.fromkeys("ABC", layout)) for layout in ("csr", "csc", "coo")),
        ("C(i,j) = B(j,k) * A(i,k)", {"A": "coo", "B": "csr", "C": "csr"}),
        *(("B(j,i) = 2 * A(i,j)", {"A": a, "B": b}) for a, b in (("csr", "csr"), ("csr", "coo"), ("coo", "csc"))),
    ],
)
def test_baseline_follows_transposes_and_scales(build, expr, formats):
    generated = build(expr, formats)
    inputs = generated.inputs(generated.problem.CHECKS[2])
    close(generated.problem.BASELINES["torch.sparse"](*inputs), generated.problem.reference(*inputs))


@pytest.mark.parametrize("stored", ["csr", "csc", "coo", "dcsr", "dcsc", "sd"])
def test_takes_torch_sparse_tensors_of_any_layout(build, stored):
    generated = build("spmv", {"A": stored})
    blocked = TWO_BY_THREE.to_sparse_bsr((1, 3))
    for matrix in (TWO_BY_THREE.to_sparse_csr(), TWO_BY_THREE.to_sparse_csc(), TWO_BY_THREE.to_sparse(), blocked):
        assert generated.run((matrix, torch.tensor([1.0, 10.0, 100.0])), "run_sparse").tolist() == [201, 300]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    ("operator", "stored", "expected"), [("+", 4, [[1, 5, 0], [0, 0, 3]]), ("*", 1, [[0, 0, -4], [0, 0, 0]])]
)
def test_sum_stores_the_union_and_product_the_intersection(build, layout, operator, stored, expected):
    generated = build(f"C(i,j) = A(i,j) {operator} B(i,j)", dict.fromkeys("ABC", layout))
    other = torch.tensor([[0.0, 5.0, -2.0], [0.0, 0.0, 0.0]])
    result = generated.run((TWO_BY_THREE.to_sparse(), other.to_sparse()), "run_sparse")
    assert result.layout == getattr(torch, f"sparse_{layout}")
    assert len(result.values()) == stored
    assert result.to_dense().tolist() == expected


@pytest.mark.parametrize("stored", ["csf", "coo"])
def test_patterns_with_more_places_than_32_bits_count(build, stored):
    generated = build("C(i,j,k) = A(i,j,k) + B(k,j,i)", dict.fromkeys("ABC", stored))
    inputs = generated.inputs(dict.fromkeys(["i_size", "j_size", "k_size"], 10**6) | {"A_nnz": 600, "B_nnz": 50})
    actual = generated.run(inputs)
    assert len(actual[-1]) == 650
    close(actual, generated.problem.reference(*inputs))


def test_prefix_sum_carries_across_tiles(build):
    values = torch.ones(20, dtype=torch.int32)
    with simulator.intercept():
        build("add").seed.cumsum_kernel[(1,)](values, 20, 8)
    assert values.tolist() == list(range(1, 21))


def test_sddmm_returns_the_pattern_of_its_operand(build):
    inputs = TWO_BY_THREE.to_sparse_csr(), torch.tensor([[1.0], [2.0]]), torch.tensor([[1.0, 10.0, 100.0]])
    assert build("sddmm").run(inputs, "run_sparse").to_dense().tolist() == [[1, 0, 200], [0, 0, 600]]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("a = x(i) * z(i) + 1", 12),
        ("a = (x(i) + 1) * (z(i) + 1)", 23),
        ("a = 2 * (x(i) + 1) - z(i)", 1),
        ("a = -x(i) * -z(j)", 21),
    ],
)
def test_an_index_is_summed_over_the_product_that_joins_its_uses(build, expr, expected):
    inputs = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])
    generated = build(expr, {})
    assert generated.run(inputs).item() == generated.problem.reference(*inputs).item() == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["spmm", "add"])
def test_half_precision_sums_in_float32(build, name, dtype):
    generated = build(name, dtype=dtype)
    inputs = generated.inputs(generated.problem.CHECKS[0])
    wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
    exact, actual = generated.problem.reference(*wide), generated.run(inputs)
    if name == "add":
        exact, actual = exact[-1], actual[-1]
    assert (exact.dtype, actual.dtype) == (torch.float64, getattr(torch, dtype))
    torch.testing.assert_close(actual, exact.to(actual.dtype))


def test_names_of_python_and_of_the_generated_code_are_free_to_use(build):
    generated = build("run(in) = mask(in,tl) * torch_(tl) + torch(in) + A_vals(in)", {"mask": "csr"})
    inputs = TWO_BY_THREE, torch.tensor([1.0, 10.0, 100.0]), torch.ones(2), torch.ones(2)
    assert generated.run(inputs, "run_sparse").tolist() == [203, 302]


def test_refuses_tensors_beyond_32_bit_offsets(build):
    with pytest.raises(ValueError, match="32-bit offsets"):
        build("spmv").seed.require_int32_offsets(torch.empty(2**31, device="meta"))


def test_generating_needs_no_torch_and_is_reproducible():
    arguments = "C(i,j) = A(i,k) * B(k,j) + D(j,i) * x(l) * z(m)", {"A": "csr", "B": "dcsc", "C": "coo"}
    script = (
        "import sys; from warpsmith.problems.notation import generate\n"
        f"print(generate(*{arguments})); assert 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout == f"{generate(*arguments)}\n"


def test_compiles_for_a_gpu_and_keeps_the_evaluators_rules(build):
    expr = "C(i,j) = A(i,j) * X(i,k) * Y(k,j) + B(i,j)"
    generated = build(expr, dict.fromkeys("ABC", "csr"), sizes={"i": 64, "j": 64})
    with (generated.folder / "problem.py").open("a") as file:
        file.write("del CASES[1:], CHECKS[:3]\n")  # the simulator has run the other checks above
    result = api.check(generated.folder / "seed.py", target="sm_90")
    assert result.verdict == "correct", result.reason


@pytest.mark.parametrize("stored", ["csr", "csc", "dcsr"])
@pytest.mark.parametrize("columns", [[2, 0, 1, 1], [0, 2, 2, 1], [0, 1, 2, 0]], ids=["unsorted", "repeated", "sorted"])
def test_rows_are_sorted_and_summed_where_pytorch_has_left_them_as_given(build, stored, columns):
    values = torch.tensor([1.0, 2.0, 3.0, 4.0])
    matrix = torch.sparse_csr_tensor([0, 3, 3, 4], columns, values, (3, 3), check_invariants=False)
    dense = torch.zeros(3, 3).index_put_((torch.tensor([0, 0, 0, 2]), torch.tensor(columns)), values, accumulate=True)
    generated = build("a = B(i,j) * C(i,j)", dict.fromkeys("BC", stored))
    assert [generated.run((matrix, matrix), "run_sparse").item() for _ in range(2)] == [dense.square().sum()] * 2
    changed = torch.sparse_csr_tensor([0, 3, 3, 4], [0, 1, 2, 0], values, (3, 3), check_invariants=False)
    assert generated.run((changed, changed), "run_sparse") == 30
    assert generated.run((changed.copy_(matrix), changed), "run_sparse") == dense.square().sum()


@pytest.mark.parametrize(
    ("matrix", "x", "says"),
    [
        (TWO_BY_THREE.to_sparse(), torch.ones(4), r"x must be torch.float32 of shape \(3,\)"),
        (TWO_BY_THREE.to_sparse(), torch.ones(3, 2), "x must be a dense tensor with 1 dimensions"),
        (TWO_BY_THREE.to_sparse(), 1.0, "x must be a dense tensor"),
        (TWO_BY_THREE.double().to_sparse(), torch.ones(3), "A must be torch.float32"),
        (TWO_BY_THREE.to_sparse(1), torch.ones(3), "hybrid"),
    ],
)
def test_operands_that_do_not_fit_are_refused(build, matrix, x, says):
    with pytest.raises(ValueError, match=says):
        build("spmv").run((matrix, x), "run_sparse")

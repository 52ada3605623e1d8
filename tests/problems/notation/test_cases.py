import pytest
import torch

from warpsmith.problems.notation.helpers.inputs import draw_pattern


def shapes(value):
    values = value if isinstance(value, tuple) else (value,)
    return [tensor.shape for tensor in values if torch.is_tensor(tensor)]


def test_named_kernels_are_timed_on_five_million_nonzeros_of_each_structure(build, kernel_name):
    cases = build(kernel_name).problem.CASES
    assert [case["structure"] for case in cases] == ["uniform", "banded", "powerlaw"]
    assert {count for case in cases for key, count in case.items() if key.endswith("_nnz")} == {5_120_000}


def test_the_seed_changes_the_pattern_but_no_shape(build, kernel_name):
    generated = build(kernel_name)
    leaf = len(generated.statement.operands[0].index_arrays()) - 1
    for case in generated.problem.CHECKS[:3]:
        one, other = generated.inputs(case, seed=0), generated.inputs(case, seed=1)
        assert not torch.equal(one[leaf], other[leaf])
        assert shapes(one) == shapes(other)
        assert shapes(generated.problem.reference(*one)) == shapes(generated.problem.reference(*other))


def test_checks_have_empty_rows_and_rows_longer_than_a_program(build):
    generated = build("spmm")
    lengths = torch.cat([generated.inputs(case)[0].diff() for case in generated.problem.CHECKS])
    assert lengths.min() == 0
    assert lengths.max() > generated.seed.CHUNK


@pytest.mark.parametrize(
    ("structure", "longest", "farthest"),
    [
        ("uniform", (16, 45), (950, 1000)),
        ("banded", (16, 33), (8, 17)),
        ("powerlaw", (800, 2000), (950, 1000)),
    ],
)
def test_structures(structure, longest, farthest):
    rows, columns = draw_pattern(structure, (2000, 2000), 32000, seed=0, shift=0.4)
    assert len((rows * 2000 + columns).unique()) == 32000
    assert longest[0] <= rows.bincount().max() <= longest[1]
    assert farthest[0] <= ((rows - columns + 1000) % 2000 - 1000).abs().max() <= farthest[1]


def test_sizes_set_extents_and_nonzeros(build):
    case = build("spmm", sizes={"i": 1000, "k": 8, "A": 12345}).problem.CASES[0]
    assert case == {"structure": "uniform", "i_size": 1000, "k_size": 8, "j_size": 160000, "A_nnz": 12345}


def test_sizes_shrink_until_a_dense_result_fits(build):
    case = build("add", {"C": "dense"}).problem.CASES[0]
    assert 2**26 < case["i_size"] * case["j_size"] <= 2**27


def test_given_nonzeros_shrink_only_the_dense_index(build):
    case = build("spmm", sizes={"A": 30_000_000}).problem.CASES[0]
    assert (case["i_size"], case["j_size"], case["k_size"], case["A_nnz"]) == (160000, 160000, 16, 30_000_000)


def test_a_sparse_product_gets_fewer_rows_of_the_same_length(build):
    case = build("C(i,j) = A(i,k) * B(k,j)", dict.fromkeys("ABC", "csr")).problem.CASES[0]
    assert (case["i_size"], case["A_nnz"]) == (20000, 640000)

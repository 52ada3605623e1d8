"""The named kernels against tensora, an independent compiler of the same notation."""

import pytest
import scipy.io
import scipy.sparse
import torch

tensora = pytest.importorskip("tensora")

# Large tiles, so that the simulator gets through a real matrix quickly.
KNOBS = {"SCHEDULE": "nonzero", "CHUNK": 8192, "BLOCK": 8192, "VECTOR": 4}


def to_tensora(tensor, kinds):
    entries = tensor.to_sparse().coalesce()
    coordinates, values = map(tuple, entries.indices().T.tolist()), entries.values().tolist()
    return tensora.Tensor.from_aos(list(coordinates), values, dimensions=tuple(tensor.shape), format=kinds)


def assert_agrees(generated, operands):
    statement = generated.statement
    theirs = {t.name: to_tensora(operands[t.name], t.format.kinds) for t in statement.operands}
    expected = tensora.evaluate(statement.text, statement.result.tensor.format.kinds, **theirs)
    keys, values = zip(*expected.to_dok().items(), strict=True)
    values = torch.tensor(values, dtype=torch.float64)

    actual = generated.run(operands.values(), "run_sparse", **KNOBS)
    if statement.result.tensor.format.kinds in ("ss", "ssd"):  # no torch layout: values, in tensora's order
        actual = actual.flatten()
    elif actual.ndim:
        entries = actual.to_sparse_coo().coalesce()
        stored = entries.values() != 0
        assert list(map(tuple, entries.indices().T[stored].tolist())) == list(keys)
        actual = entries.values()[stored]
    torch.testing.assert_close(actual.reshape(-1), values, rtol=1e-9, atol=1e-12 * values.abs().max())


def random_dense(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize("file", ["bcspwr10.mtx", "bcsstk13.mtx", "cryg2500.mtx"])
@pytest.mark.parametrize("name", ["spmv", "spmm", "sddmm", "add", "inner"])
def test_matrix_kernels(build, matrices, name, file):
    torch.manual_seed(0)
    read = scipy.io.mmread(matrices / file, spmatrix=False)
    matrix = torch.sparse_coo_tensor(torch.tensor([c.tolist() for c in read.coords]), read.data, read.shape)
    matrix, size = matrix.double().coalesce(), read.shape[0]
    # Moved by one column, the matrix overlaps itself in part.
    moved = (matrix.indices() + torch.tensor([[0], [1]])) % size
    other = torch.sparse_coo_tensor(moved, random_dense(moved.shape[1]), read.shape)
    operands = {
        "spmv": {"A": matrix, "x": random_dense(size)},
        "spmm": {"A": matrix, "X": random_dense(size, 3)},
        "sddmm": {"B": matrix, "C": random_dense(size, 3), "D": random_dense(3, size)},
        "add": {"A": matrix, "B": other},
        "inner": {"B": matrix, "C": other},
    }
    assert_agrees(build(name, dtype="float64"), operands[name])


@pytest.mark.parametrize("name", ["ttv", "ttm", "mttkrp"])
def test_tensor_kernels(build, name):
    generated = build(name, dtype="float64")
    case = {"i_size": 31, "j_size": 23, "k_size": 47, "B_nnz": 2000, "structure": "powerlaw"}
    case |= {} if name == "ttv" else {"l_size": 5}
    assert_agrees(generated, generated.dense_operands(case, generated.inputs(case)))

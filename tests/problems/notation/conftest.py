import itertools
import math
import re
from pathlib import Path

import pytest
import torch

from warpsmith import simulator
from warpsmith.problems.definition import import_file
from warpsmith.problems.notation import generate
from warpsmith.problems.notation.plan import make_plan
from warpsmith.problems.notation.statement import analyse
from warpsmith.problems.notation.syntax import parse

NAMED = {
    "spmv": ("y(i) = A(i,j) * x(j)", {"A": "csr"}),
    "spmm": ("Y(i,k) = A(i,j) * X(j,k)", {"A": "csr"}),
    "sddmm": ("A(i,j) = B(i,j) * C(i,k) * D(k,j)", {"A": "csr", "B": "csr"}),
    "ttv": ("A(i,j) = B(i,j,k) * c(k)", {"A": "dcsr", "B": "csf"}),
    "ttm": ("A(i,j,l) = B(i,j,k) * C(k,l)", {"A": "ssd", "B": "csf"}),
    "mttkrp": ("A(i,l) = B(i,j,k) * C(j,l) * D(k,l)", {"B": "csf"}),
    "add": ("C(i,j) = A(i,j) + B(i,j)", {"A": "csr", "B": "csr", "C": "csr"}),
    "inner": ("a() = B(i,j) * C(i,j)", {"B": "csr", "C": "csr"}),
}


class Generated:
    """A generated folder, imported, with a reading of the storage formats that shares no code with it."""

    def __init__(self, folder, expr, formats, **options):
        self.folder, self.formats = folder, formats
        self.files = generate(expr, formats, **options)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        self.problem = import_file(folder / "problem.py", "notation_problem")
        self.seed = import_file(folder / "seed.py", "notation_seed")
        self.plan = make_plan(analyse(parse(expr), formats, options.get("dtype", "float32")))
        self.statement = self.plan.statement
        tunable = re.findall(r"^(\w+) = .*  # tune: (.*)$", self.files["seed.py"].decode(), re.MULTILINE)
        self.knobs = {name: eval(f"[{choices}]") for name, choices in tunable}

    def inputs(self, case, seed=0):
        torch.manual_seed(seed)
        return self.problem.make_inputs(**case)

    def run(self, inputs, entry="run", **knobs):
        vars(self.seed).update(knobs)
        # An element that the kernel fails to write is then NaN.
        torch.use_deterministic_algorithms(True)
        try:
            with simulator.intercept():
                return getattr(self.seed, entry)(*inputs)
        finally:
            torch.use_deterministic_algorithms(False)

    def dense_operands(self, case, inputs):
        arrays = dict(zip(self.statement.parameters, inputs, strict=True))
        return {tensor.name: _densify(tensor, arrays, case) for tensor in self.statement.operands}

    def dense_result(self, case, inputs, outputs):
        result = self.statement.result.tensor
        arrays = dict(zip(self.statement.parameters, inputs, strict=True))
        if self.plan.lender:
            lent = [arrays[name] for name in self.plan.lender.tensor.index_arrays()]
            arrays |= zip(result.index_arrays(), lent, strict=False)
        arrays |= zip(self.plan.outputs, outputs if isinstance(outputs, tuple) else [outputs], strict=True)
        return _densify(result, arrays, case)


def _densify(tensor, arrays, case):
    values = arrays[tensor.values].double()
    if not tensor.sparse:
        return values
    shape = [case[size] for size in tensor.stored_shape]
    lists = iter([arrays[name].tolist() for name in tensor.index_arrays()])
    entries = [()]
    for kind, size in zip(tensor.format.kinds[: tensor.format.sparse_depth], shape, strict=False):
        if kind == "c":
            entries = list(zip(*lists, strict=True))
            break
        if kind == "d":
            entries = [(*above, index) for above in entries for index in range(size)]
        else:
            segments, crd = itertools.pairwise(next(lists)), next(lists)
            pairs = zip(entries, segments, strict=True)
            entries = [(*above, index) for above, (start, stop) in pairs for index in crd[start:stop]]
    assert entries == sorted(set(entries))
    assert len(entries) == len(values)
    dense = torch.zeros(shape, dtype=torch.float64)
    if math.prod(values.shape):
        dense[tuple(torch.tensor(entries).T)] = values
    return dense.permute([tensor.format.modes.index(mode) for mode in range(len(shape))])


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Generates and imports an expression with its formats, or one of the named kernels."""

    def build(expr, formats=None, **options):
        expr, named_formats = NAMED.get(expr, (expr, {}))
        return Generated(tmp_path_factory.mktemp("notation"), expr, named_formats | (formats or {}), **options)

    return build


@pytest.fixture(params=NAMED)
def kernel_name(request):
    return request.param


@pytest.fixture
def matrices():
    folder = Path(__file__).parents[4] / "shared" / "matrices"
    if not folder.is_dir():
        pytest.skip("../shared/matrices is absent")
    return folder

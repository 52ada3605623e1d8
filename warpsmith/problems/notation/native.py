"""Bridges to `torch.sparse`: a baseline for the problem, and an entry to the seed for its tensors."""

from warpsmith.problems.notation.plan import Plan
from warpsmith.problems.notation.reference import define
from warpsmith.problems.notation.source import Source, as_tuple, listed
from warpsmith.problems.notation.statement import Access, Tensor, Term

_ACCESSORS = {"csr": ("crow_indices", "col_indices"), "csc": ("ccol_indices", "row_indices")}


def write_sparse_entry(plan: Plan) -> list[str]:
    statement, result = plan.statement, plan.statement.result.tensor
    sparse = [tensor for tensor in statement.operands if tensor.sparse]
    if not sparse:
        return []
    source = Source()
    source.open(f"def run_sparse({listed(tensor.name for tensor in statement.operands)}):")
    source.add(
        f'"""`run` for {listed(tensor.name for tensor in sparse)} given as torch.sparse. '
        'Any other layout than the stored one is converted."""'
    )
    body = Source(depth=1)
    for tensor in statement.operands:
        source.add(f'require_kind("{tensor.name}", {tensor.name}, {len(tensor.shape)}, dense={not tensor.sparse})')
        body.add(f'require_operand("{tensor.name}", {tensor.name}, {as_tuple(tensor.shape)}, torch.{statement.dtype})')
    for tensor in sparse:
        name, layout = tensor.name, tensor.format.torch_layout
        if layout in _ACCESSORS:
            pos, crd = (f"{name}.{accessor}().int()" for accessor in _ACCESSORS[layout])
            body.add(f"{name} = sorted_matrix({name}, torch.sparse_{layout})")
            arrays = f"{pos}, {crd}, {name}.values()"
        else:
            body.add(f"{name} = sorted_entries({name})")
            arrays = pack_call(tensor, f"{name}.indices()", f"{name}.values()")
        body.add(f"{listed(tensor.arrays)} = {arrays}")
    call = f"run({listed(statement.parameters)})"
    if result.format.torch_layout:
        body.add(f"{listed(plan.outputs)} = {call}")
        pattern = (plan.lender.tensor if plan.lender else result).index_arrays()
        call = _construct(result, pattern[: len(result.index_arrays())])
    body.add(f"return {call}")
    sizes = statement.size_sources(statement.operands)
    source.add(f"{listed(sizes)} = {listed(sizes.values())}")
    return [f"{source}\n{body}"]


def pack_call(tensor: Tensor, coordinates: str, values: str) -> str:
    """Code for the arrays of a sparse tensor, from code for its entries with a row for each mode."""
    modes = list(tensor.format.modes)
    reorder = "" if modes == sorted(modes) else f"[{modes}]"
    shape = as_tuple(tensor.stored_shape)
    return f'pack_entries("{tensor.format.kinds}", {shape}, {coordinates}{reorder}, {values})'


def write_baseline(plan: Plan) -> str | None:
    """The expression as one `torch.sparse` operation, where PyTorch has one for these formats."""
    statement = plan.statement
    # PyTorch's sparse operations support half precision only in part, and differently on each device.
    if statement.half_precision or any(t.sparse and not t.format.torch_layout for t in statement.operands):
        return None
    for match in (_times_dense, _sampled, _elementwise, _sparse_matrix):
        if lines := match(plan):
            body = Source(depth=1)
            for tensor in statement.operands:
                if tensor.sparse:
                    body.add(f"{tensor.name} = {_construct(tensor, tensor.index_arrays())}")
            body.add(*lines)
            return define(statement, "with_torch_sparse", body)
    return None


def _construct(tensor: Tensor, pattern: list[str]) -> str:
    layout, rest = (
        tensor.format.torch_layout,
        f"{tensor.values}, {as_tuple(tensor.shape)}, check_invariants=False",
    )
    if layout == "coo":
        return f"torch.sparse_coo_tensor(torch.stack([{listed(pattern)}]), {rest}, is_coalesced=True)"
    return f"torch.sparse_{layout}_tensor({listed(pattern)}, {rest})"


def _split(term: Term) -> tuple[list[Access], list[Access]]:
    """The sparse factors, and the dense ones that are not scalars."""
    tensors = [factor for factor in term.factors if factor.indices]
    return [f for f in tensors if f.tensor.sparse], [f for f in tensors if not f.tensor.sparse]


def _scaled(term: Term, code: str) -> str:
    return term.product([code, *(factor.tensor.name for factor in term.factors if not factor.indices)])


def _matrix(access: Access, rows: str) -> str:
    return access.tensor.name + (".t()" if access.indices[0] != rows else "")


def _times_dense(plan: Plan) -> list[str] | None:
    """Sums of SpMV, SpMM and dense terms that broadcast to the result."""
    result, parts = plan.statement.result, []
    if result.tensor.sparse or not any(nest.sparse for nest in plan.nests):
        return None
    for term in plan.statement.terms:
        match _split(term), term.summed:
            case ([], [dense]), () if dense.indices == result.indices[-len(dense.indices) :]:
                code = dense.tensor.name
            case ([sparse], [dense]), (inner,) if len(sparse.indices) == 2 and len(dense.indices) <= 2:
                axes = [index for index in (*sparse.indices, *dense.indices) if index != inner]
                if inner not in sparse.indices or inner not in dense.indices:
                    return None
                if sorted(axes) != sorted(result.indices):
                    return None
                code = f"{_matrix(sparse, axes[0])} @ {_matrix(dense, inner)}"
                code = code if tuple(axes) == result.indices else f"({code}).t()"
            case _:
                return None
        parts.append(_scaled(term, code))
    return [f"return {' + '.join(parts)}"]


def _sampled(plan: Plan) -> list[str] | None:
    """SDDMM."""
    term, *others = plan.statement.terms
    lender = plan.lender
    if others or not lender or lender.tensor.format.torch_layout not in _ACCESSORS:
        return None
    match _split(term), term.summed:
        case ([_], dense), (inner,) if len(dense) == 2 and not plan.statement.result.trailing:
            sides = {frozenset(factor.indices): factor for factor in dense}
            left, right = (sides.get(frozenset((index, inner))) for index in lender.keyed)
            if left and right:
                rows, columns = lender.keyed
                # Like the seed, it gets both operands contiguous along the summed index.
                operands = f"{_matrix(left, rows)}.contiguous(), {_matrix(right, columns)}.contiguous().t()"
                return [
                    f"result = torch.sparse.sampled_addmm({_matrix(lender, rows)}, {operands}, beta=0.0)",
                    f"return {_scaled(term, f'result.values() * {lender.tensor.values}')}",
                ]
    return None


def _elementwise(plan: Plan) -> list[str] | None:
    """The sum of operands that are stored like the result, and the inner product of two stored alike."""
    result, terms = plan.statement.result, plan.statement.terms
    factors = [factor for term in terms for factor in term.factors]
    first = factors[0]
    if any(not f.tensor.sparse or (f.indices, f.levels) != (first.indices, first.levels) for f in factors):
        return None
    names = [_matrix(f, f.keyed[0]) for f in factors]  # CSC is the transpose of CSR, which has more operations
    if not result.indices and len(terms) == 1 and len(factors) == 2:
        return [f"return {_scaled(terms[0], f'({names[0]} * {names[1]}).values().sum()')}"]
    alike = (result.indices, result.levels) == (first.indices, first.levels)
    if not plan.assembled or not alike or any(len(term.factors) != 1 for term in terms):
        return None
    total = _scaled(terms[0], names[0])
    for term, name in zip(terms[1:], names[1:], strict=True):
        total = f"torch.add({total}, {name}, alpha={term.coefficient!r})"
    return _return_sparse(result.tensor, total)


def _sparse_matrix(plan: Plan) -> list[str] | None:
    """SpGEMM, transposition and a change of format."""
    result = plan.statement.result
    term, *others = plan.statement.terms
    layout = result.tensor.format.torch_layout
    if others or not plan.assembled or not layout:
        return None
    if any(not access.tensor.sparse or len(access.indices) != 2 for access in (result, *term.factors)):
        return None
    rows, columns = result.keyed
    match term.factors, term.summed:
        case (only,), ():
            return _return_sparse(result.tensor, _scaled(term, _convert(only, rows, layout)))
        case (one, other), (inner,):
            left, right = (one, other) if rows in one.indices else (other, one)
            if {*left.indices} == {rows, inner} and {*right.indices} == {inner, columns}:
                product = f"{_convert(left, rows, layout)} @ {_convert(right, inner, layout)}"
                lines = _return_sparse(result.tensor, _scaled(term, f"({product})"))
                if layout != "coo":
                    order = "result if result.is_cuda else result.to_sparse_csc().to_sparse_csr()"
                    lines.insert(1, f"result = {order}  # MKL leaves the rows unsorted")
                return lines
    return None


def _convert(access: Access, rows: str, layout: str) -> str:
    return f"{_matrix(access, rows)}.to_sparse_{'coo' if layout == 'coo' else 'csr'}()"


def _return_sparse(result: Tensor, code: str) -> list[str]:
    if result.format.torch_layout == "coo":
        return [f"result = ({code}).coalesce()", "return *result.indices().int(), result.values()"]
    return [
        f"result = {code}",
        "return result.crow_indices().int(), result.col_indices().int(), result.values()",
    ]

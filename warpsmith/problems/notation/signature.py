"""Explains the arguments and the result, for the docstrings of both generated files."""

from warpsmith.problems.notation.plan import Plan
from warpsmith.problems.notation.source import as_tuple, listed
from warpsmith.problems.notation.statement import Tensor

_STORAGE = (
    "Index arrays are int32. In a compressed level, crd[pos[p]:pos[p + 1]] are the sorted coordinates under "
    "position p of the level above. COO entries are sorted and distinct."
)


def describe(plan: Plan) -> list[str]:
    statement, result = plan.statement, plan.statement.result.tensor
    lines = [_describe_tensor(tensor, tensor.arrays) for tensor in statement.operands]
    lines.append(f"{_describe_tensor(result, plan.outputs)}, returned")
    if plan.lender:
        lines[-1] += f"; its index arrays are the leading ones of {plan.lender.tensor.name}"
    storage = [_STORAGE] if any(tensor.sparse for tensor in (result, *statement.operands)) else []
    return [f"{statement.text}, in {statement.dtype}.", "\n".join(lines), *storage]


def _describe_tensor(tensor: Tensor, arrays: list[str]) -> str:
    held = f": {listed(arrays)}" if tensor.sparse else ""
    return f"{tensor.name} is {tensor.format} with shape {as_tuple(tensor.shape)}{held}"

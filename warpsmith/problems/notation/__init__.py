"""Turns an assignment in tensor index notation, with a format for each tensor, into a problem and a seed."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from warpsmith.errors import InputError
from warpsmith.problems.notation.cases import check_cases, timed_cases
from warpsmith.problems.notation.datafiles import Entries, read_entries
from warpsmith.problems.notation.plan import make_plan
from warpsmith.problems.notation.problem import write_problem
from warpsmith.problems.notation.seed import write_seed
from warpsmith.problems.notation.statement import Statement, Tensor, analyse
from warpsmith.problems.notation.syntax import parse

__all__ = ["generate"]


def generate(
    expr: str,
    formats: Mapping[str, str],
    data: Mapping[str, Path] = MappingProxyType({}),
    sizes: Mapping[str, int] = MappingProxyType({}),
    dtype: str = "float32",
) -> dict[str, bytes]:
    """The files of a problem folder, by name: `problem.py`, `seed.py` and the data that the problem loads.

    A tensor with no format is dense. `data` names a Matrix Market or FROSTT file for an operand. `sizes`
    gives the extent of an index, or the number of non-zeros of a sparse operand, in the timed cases.
    """
    statement = analyse(parse(expr), formats, dtype)
    plan = make_plan(statement)
    entries = _read_data(statement, data)
    cases = timed_cases(plan, _resolve_sizes(statement, sizes, entries), entries)
    return {
        "problem.py": write_problem(plan, cases, check_cases(plan), entries).encode(),
        "seed.py": write_seed(plan).encode(),
        **{read.file_name: read.archive for read in entries.values()},
    }


def _operands(statement: Statement) -> dict[str, Tensor]:
    """The operands under the user's names."""
    originals = {name: original for original, name in statement.names.items()}
    return {originals[tensor.name]: tensor for tensor in statement.operands}


def _read_data(statement: Statement, data: Mapping[str, Path]) -> dict[Tensor, Entries]:
    operands, entries = _operands(statement), {}
    for name, path in data.items():
        if name not in operands:
            raise InputError(f"data is given for {name!r}, but the operands are {', '.join(operands)}")
        entries[operands[name]] = read_entries(Path(path), name, len(operands[name].shape), statement.dtype)
    return entries


def _resolve_sizes(statement: Statement, sizes: Mapping[str, int], data: Mapping[Tensor, Entries]) -> dict[str, int]:
    """The user's sizes under the keys that a case has for them."""
    keys = {given: statement.size[name] for given, name in statement.names.items() if name in statement.size}
    for given, tensor in _operands(statement).items():
        if tensor.sparse and tensor not in data:
            keys[given] = f"{tensor.name}_nnz"
    resolved: dict[str, int] = {}
    for name, size in sizes.items():
        if name not in keys:
            raise InputError(f"a size is given for {name!r}, but only these take one: {', '.join(keys) or 'none'}")
        if not 0 < size < 2**31:
            raise InputError(f"the size of {name} is {size}; it must be from 1 to 2**31 - 1")
        if (other := resolved.setdefault(keys[name], size)) != size:
            raise InputError(f"the size of {name} is {size}, but it shares a mode with an index of size {other}")
    return resolved

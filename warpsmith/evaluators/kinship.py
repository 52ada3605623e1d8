"""Which candidates may share a compile cache, so that a variant compiles only the kernels that its knobs change.

Kin run the same code, so none can plant a binary for another that it could not plant for itself. They differ only in
literals that no kernel reads. Those reach a kernel as launch arguments, which are part of Triton's own cache key;
not every global that a kernel reads is.
"""

import ast
import re

from warpsmith.errors import InputError
from warpsmith.problems.files import names_in, parse
from warpsmith.records import digest

LITERAL = (ast.Constant, ast.Tuple, ast.List, ast.UnaryOp, ast.unaryop, ast.Load)
# A kernel that is not made by a decorator at the top level, or a function that changes a global.
UNFOLLOWED = re.compile(r"^[^@#\n]*\b(jit|constexpr_function)\b|^[ \t]+(@|global [\w, ]+$)", re.MULTILINE)


def _read_by_kernels(tree: ast.Module) -> set[str]:
    """Errs on the side of too many."""
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for statement in tree.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
    }
    read, functions, others = set[str](), dict[str, ast.AST](), list[set[str]]()
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(decorator_list=[_, *_]):
                passed = [statement.args.args, statement.args.kwonlyargs, statement.args.posonlyargs]
                own = {parameter.arg for parameters in passed for parameter in parameters}
                read |= names_in(*statement.body) - own | names_in(statement.args, statement.decorator_list[-1])
            case ast.FunctionDef(name):
                functions[name] = statement
            case ast.ClassDef():
                read |= names_in(statement)
            case _:
                others.append(names_in(statement) - imported)
    while True:
        linked = [names for names in others if names & read]
        more = read.union(*linked, names_in(*(functions[name] for name in read & functions.keys())))
        if more == read:
            return read
        read = more


def kin_of(source: str) -> str:
    try:
        tree = parse(source, "the kernel")
    except InputError:  # its worker will say so
        return digest(source)
    if UNFOLLOWED.search(source):
        return digest(source)
    read, lines = _read_by_kernels(tree), source.encode().splitlines()
    for statement in reversed(tree.body):
        match statement:
            case ast.Assign([ast.Name(name)], value) if name not in read and value.lineno == value.end_lineno:
                if all(isinstance(node, LITERAL) for node in ast.walk(value)):
                    line = lines[value.lineno - 1]
                    lines[value.lineno - 1] = line[: value.col_offset] + b"..." + line[value.end_col_offset :]
    return digest(b"\n".join(lines).decode())

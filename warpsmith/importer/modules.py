"""One source file to be bundled: what makes each of its globals, and the text of each statement."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from warpsmith.agents import text
from warpsmith.importer import scopes
from warpsmith.problems.files import parse

# Calls that bind no name, yet change how kernels run.
SETS_UP = re.compile(r"set_allocator|os\.environ|os\.putenv|triton\.knobs")
REGISTERS = re.compile(r"torch\.library\.|\.(define|impl)$|(custom|triton)_op$")
CALLS_OPERATOR = re.compile(r"torch\.ops\.(?!aten\b)")
DEMO = re.compile(r"test|bench|main")
Import = ast.Import | ast.ImportFrom


@dataclass(eq=False)
class Module:
    path: Path
    source: str
    tree: ast.Module = field(init=False)

    def __post_init__(self) -> None:
        self.tree = parse(self.source, str(self.path))

    @functools.cached_property
    def imports(self) -> list[tuple[Import, ast.alias]]:
        return [(node, alias) for node in ast.walk(self.tree) if isinstance(node, Import) for alias in node.names]

    @functools.cached_property
    def makers(self) -> dict[str, list[ast.stmt]]:
        """For each global, the statements that bind or change it, themselves or through a function they call."""
        functions = {node.name: node for node in self.tree.body if isinstance(node, ast.FunctionDef)}
        found: dict[str, list[ast.stmt]] = {}
        for statement in filter(lambda statement: not is_main_guard(statement), self.tree.body):
            nodes = list(scopes.within_scope(statement))
            names = {*scopes.bound(iter(nodes)), *scopes.changed(iter(nodes))}
            for callee in (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)):
                if (function := functions.get(callee)) and isinstance(statement, ast.Expr):
                    shared = {name.id for name, _ in scopes.global_names(function)}
                    names |= scopes.declared_global(function) | (shared & set(scopes.changed(ast.walk(function))))
            for name in names:
                found.setdefault(name, []).append(statement)
        return found


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def setup_of(module: Module) -> Iterator[ast.stmt]:
    """The statements that stay although nothing names them."""
    functions = {node.name: node for node in module.tree.body if isinstance(node, ast.FunctionDef)}
    by_name = CALLS_OPERATOR.search(module.source)  # which no global leads to
    for statement in module.tree.body:
        match statement:
            case ast.Expr(ast.Call(target)) | ast.FunctionDef(decorator_list=[ast.Call(target), *_]) if (
                by_name and REGISTERS.search(ast.unparse(target))
            ):
                yield statement
            case ast.ImportFrom("__future__") | ast.ImportFrom(names=[ast.alias("*")]):
                yield statement
            case ast.Expr(ast.Call(ast.Name(name))) if name in functions:
                if SETS_UP.search(ast.unparse(functions[name])) and not DEMO.match(name):
                    yield statement
            case ast.Expr(ast.Call(target)) | ast.Assign([target]) if SETS_UP.search(ast.unparse(target)):
                yield statement


def excerpt(module: Module, statement: ast.stmt, edits: Iterable[text.Splice]) -> str:
    """A statement with the comments and the blank lines above it, and the comment after it."""
    lines, body = module.source.encode().splitlines(keepends=True), module.tree.body
    at = body.index(statement)
    first, (last, end) = (
        min(n.lineno for n in [statement, *getattr(statement, "decorator_list", [])]),
        text.end_of(statement),
    )
    floor = text.end_of(body[at - 1])[0] if at else first - 1
    start = first
    while start - 1 > floor and lines[start - 2].lstrip().startswith(b"#"):
        start -= 1
    spaced = isinstance(statement, ast.FunctionDef | ast.ClassDef) or (start > 1 and not lines[start - 2].strip())
    shares_line = at + 1 < len(body) and body[at + 1].lineno == last
    cuts = [
        text.Splice((1, 0), (start, statement.col_offset), ""),
        text.Splice((last, end if shares_line else len(lines[last - 1])), (len(lines), len(lines[-1])), ""),
    ]
    gap = "\n\n" if isinstance(statement, ast.FunctionDef | ast.ClassDef) else "\n" * spaced
    return gap + text.splice(module.source, [cuts[0], *edits, cuts[1]]).rstrip() + "\n"


def preface(module: Module) -> str:
    """The comments and the docstring on top, which may hold a licence or the features that it needs."""
    if not module.tree.body:
        return ""
    (first, *rest), lines = module.tree.body, module.source.split("\n")
    if ast.get_docstring(module.tree) and rest and isinstance(rest[0], Import):
        return "\n".join(lines[: max(text.end_of(first)[0], rest[0].lineno - 1)]).strip()
    start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])])
    return "\n".join(lines[: text.end_of(first)[0] if ast.get_docstring(module.tree) else start - 1]).strip()


def title(module: Module, main: Module, several: bool) -> str:
    if module is main:
        return "# ---- The main file ----\n\n" if several else ""
    notices = [line for line in preface(module).splitlines() if re.search(r"(?i)copyright|licen[sc]e", line)]
    return "".join([f"# ---- From {module.path.name} ----\n", *(f"# {line.lstrip('# ')}\n" for line in notices), "\n"])

"""Reads kernel and problem files as text. Nothing here runs them."""

import ast
import hashlib
import re
import tokenize
from collections.abc import Iterator, Mapping
from pathlib import Path

from warpsmith.errors import HostError, InputError
from warpsmith.limits import NESTING_LEVELS, SOURCE_BYTES
from warpsmith.records import Record, digest

CODING = re.compile(r"^[ \t\f]*#.*?coding[:=].*")

# By suffix, so that a problem that opens `.env` or `keys.json` does not have that copied or sent.
DATA = (".npz", ".npy", ".pt", ".pth", ".safetensors", ".mtx", ".tns", ".csv", ".bin")
DATA_END_BYTES = 4 << 20


class Problem(Record):
    name: str
    path: Path
    source: str
    digest: str  # of its code, and of the modules and data beside it; comments and layout do not count
    code_digest: str  # without the data, which it may itself write as it loads

    def vet_unchanged(self) -> None:
        """After a worker has loaded it. Verdicts would otherwise be stored under another version."""
        if read_problem(self.path).code_digest != self.code_digest:
            raise HostError(f"{self.path} has changed since this run began; run it again")


def read_source(path: Path) -> str:
    try:
        if path.stat().st_size > SOURCE_BYTES:
            raise InputError(f"{path} is larger than the limit of {SOURCE_BYTES >> 20} MiB for a source file")
        with tokenize.open(path) as file:
            return file.read(SOURCE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def parse(source: str, name: str) -> ast.Module:
    if len(source.encode(errors="replace")) > SOURCE_BYTES:
        raise InputError(f"{name} is larger than the limit of {SOURCE_BYTES >> 20} MiB for a source file")
    try:
        tree = ast.parse(source, name)
    except SyntaxError as error:
        raise InputError(f"{name}, line {error.lineno or 1}: syntax error: {error.msg}") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} cannot be parsed: {error}") from error
    level: list[ast.AST] = [tree]
    for _ in range(NESTING_LEVELS):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    for line in (node.lineno for node in level if isinstance(node, ast.expr | ast.stmt)):
        raise InputError(f"{name}, line {line}: this nests deeper than the limit of {NESTING_LEVELS} levels; split it")
    return tree


def names_in(*nodes: ast.AST) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def top_level_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.alias():
                yield node.asname or node.name
            case _:
                yield from top_level_names(node)


def imported_modules(tree: ast.AST) -> Iterator[str]:
    nodes = [tree]
    for node in nodes:  # as `ast.walk`, less the expressions, which are most of the work
        nodes += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=str(module), names=aliases):
                yield module
                yield from (f"{module}.{alias.name}" for alias in aliases)


def structure(node: object) -> str:
    """Like `ast.dump`, without docstrings, and the same under every version of Python."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return ""
        case ast.JoinedStr(values=[*parts, ast.Constant(value="")]):  # as early 3.12 ends a nested format
            return structure(ast.JoinedStr(parts))
        case ast.AST():
            fields = (structure(value) for _, value in ast.iter_fields(node) if value is not None)
            return f"{type(node).__name__}({','.join(filter(None, fields))})"
        case list():
            items = ",".join(filter(None, map(structure, node)))
            return items and f"[{items}]"
    return repr(node)


def language(source: str) -> str:
    parts = {part for module in imported_modules(ast.parse(source)) for part in module.split(".")}
    return "tlx" if parts & {"tlx", "utlx", "utlx_plugin"} else "gluon" if "gluon" in parts else "triton"


def spaced(text: str) -> str:
    """Indented with spaces, as are the lines that agents add. Python refuses a mix."""
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), text)


def vet_kernel(source: str, name: str, entry: str = "run") -> str:
    """The source as it is stored: it parses, defines `run`, is indented with spaces, and ends in one newline."""
    source = spaced(source)
    tree = parse(source, name)
    if entry not in top_level_names(tree):
        raise InputError(f"{name} defines no function `{entry}`")
    if any(module.split(".")[0] == "warpsmith" for module in imported_modules(tree)):
        raise InputError(f"{name} imports warpsmith; a kernel must run without it")
    # It is UTF-8 from here on, whatever its first two lines declare.
    source = "\n".join(CODING.sub("#", line) if n < 2 else line for n, line in enumerate(source.split("\n", 2)))
    return source.rstrip() + ("\n" if entry == "run" else f"\n\n\nrun = {entry}\n")


def read_kernel(path: Path, entry: str = "run") -> str:
    return vet_kernel(read_source(path), str(path), entry)


def modules(path: Path) -> dict[Path, ast.Module]:
    """A file, and those beside it that it imports."""
    trees, waiting = {path: parse(read_source(path), str(path))}, [path]
    while waiting:
        for module in imported_modules(trees[waiting.pop()]):
            stem = path.parent.joinpath(*module.split("."))
            for helper in (stem.with_suffix(".py"), stem / "__init__.py"):
                if helper not in trees and helper.is_file():
                    trees[helper] = parse(read_source(helper), str(helper))
                    waiting.append(helper)
    return trees


def data_files(path: Path, trees: Mapping[Path, ast.Module] | None = None) -> set[Path]:
    """Those under a file's folder whose every part it or its `modules` spell out, in one string or in several."""
    nodes = (node for tree in (trees or modules(path)).values() for node in ast.walk(tree))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    words = {word for text in texts for word in text.split("/")}
    found = [path.parent] if any(word.endswith(DATA) for word in words) else []
    for folder in found:
        if not (folder.is_symlink() and folder.resolve() in map(Path.resolve, folder.parents)):  # or it would loop
            found += [entry for entry in folder.glob("*") if entry.name in words]
    return {entry for entry in found if entry.name.endswith(DATA) and entry.is_file()}


def ends_of(path: Path) -> str:
    """Tells versions of a data file apart without reading all of a large one."""
    try:
        with path.open("rb") as file:
            start, size = file.read(DATA_END_BYTES), path.stat().st_size
            file.seek(max(file.tell(), size - DATA_END_BYTES))
            return f"{size} {hashlib.sha256(start + file.read()).hexdigest()}"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def belongings(path: Path) -> set[Path]:
    """The file, the modules and packages that it imports from beside it, and their data files."""
    folder, imported = path.parent, modules(path)
    packages = {folder / module.relative_to(folder).parts[0] for module in imported if module.parent != folder}
    return {
        *imported,
        *(module for package in packages for module in package.rglob("*.py")),
        *data_files(path, imported),
    }


def read_problem(path: Path) -> Problem:
    path = (path / "problem.py" if path.is_dir() else path).resolve()
    source, trees = read_source(path), modules(path)
    code, data = [*map(structure, trees.values())], map(ends_of, sorted(data_files(path, trees)))
    try:
        str(path).encode()
    except UnicodeError as error:
        raise InputError(f"the path {str(path)!a} is not UTF-8; rename it, or use a UTF-8 locale") from error
    name = path.parent.name if path.name == "problem.py" else path.stem
    return Problem(name=name, path=path, source=source, digest=digest(*code, *data), code_digest=digest(*code))

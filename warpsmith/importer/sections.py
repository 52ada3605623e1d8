"""Puts several source files into one module, each whole and under names of its own, and takes a kernel out again."""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from warpsmith.agents import text
from warpsmith.importer import scopes
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.modules import is_main_guard

INDENT = " " * 4
KERNEL_ENTRY = re.compile("run(_[0-9a-f]{6})")
DEFINES_OPERATOR = re.compile(r"""(?:custom_op|triton_op|library\.define|Library)\(\s*(?:\w+=)?f?["'](\w+)""")


def _kept_flush(node: ast.AST) -> Iterator[int]:
    """The lines that go on a string, whose value would change. Triton dedents a kernel's text by itself."""
    match node:
        case ast.Expr(ast.Constant()):
            pass
        case ast.FunctionDef() if any("jit" in ast.unparse(decorator) for decorator in node.decorator_list):
            pass
        case ast.Constant() | ast.JoinedStr():
            yield from range(node.lineno + 1, text.end_of(node)[0] + 1)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _kept_flush(child)


def indented(source: str) -> str:
    source = source.strip()
    flush, lines = set(_kept_flush(ast.parse(source))), enumerate(source.split("\n"), 1)
    return "".join(f"{INDENT * bool(line and number not in flush)}{line}\n" for number, line in lines)


class Section(Bundle):
    def __init__(self, source: str) -> None:
        super().__init__(Path("section.py"), source, {})
        for name in scopes.declared_global(self.main.tree):
            self.main.makers.setdefault(name, [])

    def meanings(self) -> dict[str, object]:
        return {name: self._identity((self.main, name)) for name in self.main.makers}

    def renamed(self, names: Mapping[str, str]) -> str:
        symbols = {(self.main, name): names.get(name, name) for name in self.main.makers}
        edits: list[text.Splice] = []
        for statement in self.main.tree.body:
            list(self._keep(self.main, statement))
            edits += self._edits(self.main, statement, symbols)
        return text.splice(self.main.source, edits)


class Namespace:
    """The globals of the joined module. A name stays with the first section that has it."""

    def __init__(self, reserved: list[str]) -> None:
        self._owners: dict[str, object] = dict.fromkeys([*vars(builtins), *reserved])
        self.futures: set[str] = set()

    def embeddable(self, source: str) -> str:
        """Without what only a file of its own can have."""
        source, cuts = re.sub("\r\n?", "\n", source), []
        for statement in ast.parse(source).body:
            if future := isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
                self.futures.add(ast.unparse(statement))
            if future or is_main_guard(statement):
                cuts.append(text.replace(statement, ""))
        return text.splice(source, cuts).strip() + "\n"

    def admit(self, source: str, suffix: str) -> tuple[str, dict[str, str]]:
        """The source with the suffix on each global that is taken, and what each global is called now."""
        section, names = Section(self.embeddable(source)), {}
        for name, meaning in section.meanings().items():
            names[name] = name if self._owners.get(name, meaning) == meaning else name + suffix
            self._owners[names[name]] = meaning
        return section.renamed(names), names


def entry_of(id: str) -> str:
    return f"run_{id[:6]}"


def with_own_operators(source: str, suffix: str) -> str:
    """Under their first names, a kernel's operators would replace those of the project that it came from."""
    for space in set(DEFINES_OPERATOR.findall(source)) - {"aten"}:
        source = re.sub(rf"""((?:torch\.ops\.|Library\(\s*["']){space}\b|["']{space}(?=::))""", rf"\1{suffix}", source)
    return source


def guarded_kernel(namespace: Namespace, id: str, source: str) -> str:
    """The namespace must have reserved `run`."""
    suffix = entry_of(id).removeprefix("run")
    source, _ = namespace.admit(with_own_operators(source, suffix), suffix)
    return (
        f"try:\n{indented(source)}\n"
        "except Exception as load_error:  # such as where there is no TLX, or no GPU\n"
        f"    {entry_of(id)} = load_error.with_traceback(None)\n"
    )


def exported_kernels(source: str, tree: ast.Module) -> dict[str, str]:
    """By their entries, with their own names back. There are none unless the source is an export."""
    kernels = {}
    for statement in tree.body:
        match statement:
            case ast.Try(handlers=[ast.ExceptHandler(name="load_error", body=[ast.Assign([ast.Name(entry)])]) as end]):
                if found := KERNEL_ENTRY.fullmatch(entry):
                    flush = set(_kept_flush(statement))
                    lines = list(enumerate(source.split("\n"), 1))[statement.lineno : end.lineno - 1]
                    body = "\n".join(line if number in flush else line.removeprefix(INDENT) for number, line in lines)
                    kernels[entry] = re.sub(rf"{found[1]}\b", "", body).strip() + "\n"
    return kernels

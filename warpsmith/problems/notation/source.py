"""Builds Python source: indentation, fresh names, and the helper functions that the text calls."""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

LINE_LENGTH = 110
_INDENT = "    "
_IMPORTS = (
    {
        "hashlib": "import hashlib",
        "math": "import math",
        "Callable": "from collections.abc import Callable",
        "Path": "from pathlib import Path",
    },
    {
        "np": "import numpy as np",
        "torch": "import torch",
        "triton": "import triton",
        "tl": "import triton.language as tl",
    },
)


class Source:
    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self._lines: list[str] = []
        self._names: Counter[str] = Counter()

    def add(self, *lines: str) -> None:
        for line in lines:
            self._lines.extend(_wrap(_INDENT * self.depth, line) if line else [""])

    def open(self, header: str) -> None:
        """Starts a block, which lasts until the enclosing `scope` ends."""
        self.add(header)
        self.depth += 1

    @contextmanager
    def scope(self, header: str | None = None) -> Iterator[None]:
        depth = self.depth
        if header:
            self.open(header)
        yield
        self.depth = depth

    def fresh(self, stem: str) -> str:
        """A new name. Triton would carry a name that is assigned again from one iteration to the next."""
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem]}"

    def __str__(self) -> str:
        return "\n".join(self._lines)


def _wrap(indent: str, line: str) -> list[str]:
    """Breaks a long line after the commas inside its brackets."""
    if len(indent + line) <= LINE_LENGTH or line.startswith("#"):
        return [indent + line]
    lines, depth = [indent], 0
    for piece in re.split(r"(?<=, )", line):
        if depth and len(lines[-1] + piece.rstrip()) > LINE_LENGTH:
            lines.append(indent + _INDENT * (2 if line.endswith(":") else 1))
        lines[-1] += piece
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
    return [wrapped.rstrip() for wrapped in lines]


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def as_tuple(items: Sequence[object]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({listed(items)})"


def unpacking(names: Sequence[str]) -> str:
    return listed(names) if len(names) > 1 else as_tuple(names)


def times(factors: Iterable[str]) -> str:
    return " * ".join(factors) or "1"


def strided(indices: Sequence[str], sizes: Sequence[str]) -> list[str]:
    """What each index adds to a row-major offset. The first size plays no part."""
    return [times([index, *sizes[axis + 1 :]]) for axis, index in enumerate(indices)]


def permuted(tensor: str, axes: Sequence[int]) -> str:
    return tensor if list(axes) == sorted(axes) else f"{tensor}.permute({listed(axes)})"


def inverse(axes: Sequence[int]) -> list[int]:
    return [axes.index(axis) for axis in range(len(axes))]


def words(code: str) -> set[str]:
    """The variables that `code` mentions outside comments."""
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"#.*", "", code)))


def module(docstring: Sequence[str], constants: str, functions: Sequence[str]) -> str:
    """A whole file, with the helpers that `functions` need ahead of them and the imports of both."""
    helpers, needed = _helpers(), words("\n".join(functions))
    while more := {word for name in needed & helpers.keys() for word in words(helpers[name])} - needed:
        needed |= more
    definitions = [*(text for name, text in helpers.items() if name in needed), *functions]

    imports = ["\n".join(line for name, line in group.items() if name in needed) for group in _IMPORTS]
    paragraphs = [text if "\n" in text else textwrap.fill(text, LINE_LENGTH - 3) for text in docstring]
    head = ['"""' + "\n\n".join(paragraphs) + '\n"""', *filter(None, imports), constants]
    return "\n\n\n".join(["\n\n".join(head), *definitions]) + "\n"


@cache
def _helpers() -> dict[str, str]:
    """The text of each function in `helpers/`. It is read, not imported, which would load PyTorch."""
    found = {}
    for name in ("tensors", "inputs", "operands", "search", "patterns"):
        text = (files(__package__) / "helpers" / f"{name}.py").read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef):
                start = node.lineno - len(node.decorator_list)
                found[node.name] = "\n".join(lines[start - 1 : node.end_lineno])
    return found

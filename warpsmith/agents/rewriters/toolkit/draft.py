"""Collects the edits of one rewrite, and lays out what they add."""

import ast
import io
import itertools
import textwrap
import tokenize
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from warpsmith.agents import knobs, text
from warpsmith.agents.rewriters.toolkit.layout import STEP, wrap
from warpsmith.agents.rewriters.toolkit.syntax import names
from warpsmith.problems.files import top_level_names

IMPORTS = {"torch": "import torch", "triton": "import triton", "tl": "import triton.language as tl"}


def start_of(node: ast.expr | ast.stmt) -> text.Place:
    return node.lineno, node.col_offset


def first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


class Draft:
    def __init__(self, source: str) -> None:
        self.source = source if source.endswith("\n") else source + "\n"
        self.tree = ast.parse(self.source)
        self.lines = [line.decode() for line in self.source.encode().splitlines()]
        self.edits: list[text.Splice] = []
        self.globals = set(top_level_names(self.tree))
        self.mentions = Counter(name.id for name in names(self.tree))
        self.taken = self.globals | self.mentions.keys()
        self.taken |= {node.arg for node in ast.walk(self.tree) if isinstance(node, ast.arg)}
        self._knobs: dict[str, str] = {}
        self._definitions: list[str] = []
        self._helpers: dict[str, tuple[str, str]] = {}
        self._appended: dict[ast.Call | ast.FunctionDef, list[str]] = {}

    def imported_from(self, *packages: str) -> set[str]:
        """The names bound by imports that have one of these words in their path."""
        return {name for name, path in self._imports if not path.isdisjoint(packages)}

    @cached_property
    def _imports(self) -> list[tuple[str, set[str]]]:
        return [
            (alias.asname or alias.name.partition(".")[0], {*f"{getattr(node, 'module', '')}.{alias.name}".split(".")})
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]

    def fresh(self, wanted: str, scope: set[str] | None = None) -> str:
        """A name that nothing in the scope has, which is the whole file unless one is given."""
        taken = self.taken if scope is None else scope
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        taken.add(name := next(n for n in itertools.chain([wanted], numbered) if n not in taken))
        return name

    def knob(self, wanted: str, value: object, choices: Sequence[object], *, host: bool = False) -> str:
        """Defines a knob once. Kernels may read only globals that are `tl.constexpr`."""
        if wanted not in self._knobs:
            name = self._knobs[wanted] = self.fresh(wanted)
            spelled = knobs.spell(value) if host else f"tl.constexpr({knobs.spell(value)})"
            self._definitions.append(f"{name} = {spelled}  # tune: {', '.join(map(knobs.spell, choices))}\n")
        return self._knobs[wanted]

    def helper(self, wanted: str, returned: str) -> str:
        """Defines a host function without parameters once."""
        if wanted not in self._helpers:
            self._helpers[wanted] = self.fresh(wanted), returned
        return self._helpers[wanted][0]

    def replace(self, node: ast.expr | ast.stmt, new: str) -> None:
        self.edits.append(text.replace(node, new))

    def surround(self, node: ast.expr, before: str, after: str) -> None:
        self.edits += [text.insert(start_of(node), before), text.insert(text.end_of(node), after)]

    def append(self, to: ast.Call | ast.FunctionDef, item: str) -> None:
        """Adds a last argument or parameter."""
        self._appended.setdefault(to, []).append(item)

    def margin(self, line: int) -> str:
        content = self.lines[line - 1]
        return content[: len(content) - len(content.lstrip())]

    def top(self, statement: ast.stmt) -> int:
        """Its first line, counting the comments directly above it."""
        line = first_line(statement)
        while line > 1 and self.lines[line - 2].lstrip().startswith("#"):
            line -= 1
        return line

    def precede(self, statement: ast.stmt, lines: Iterable[str]) -> None:
        margin = self.margin(statement.lineno)
        self.edits.append(text.insert((self.top(statement), 0), "".join(f"{margin}{n}\n" for n in lines)))

    def excerpt(self, start: text.Place, end: text.Place, edits: Iterable[text.Splice] = ()) -> str:
        """A stretch of the source, with those of the edits that lie in it."""
        inside = sorted((edit for edit in edits if start <= edit.start and edit.end <= end), key=extent)
        marked = text.splice(self.source, [text.insert(start, "\0"), *inside, text.insert(end, "\0")])
        return marked.split("\0")[1]

    def quote(self, node: ast.expr) -> str:
        spelled = self.excerpt(start_of(node), text.end_of(node))
        return ast.unparse(node) if "\n" in spelled else spelled

    def result(self) -> str | None:
        """None if nothing was edited."""
        edits = self.edits + [edit for to, items in self._appended.items() for edit in self._extend(to, items)]
        if not edits:
            return None
        edited = text.splice(self.source, sorted(self._preamble(edits) + edits, key=extent))
        return wrap(edited, set(self.lines))

    def _preamble(self, edits: list[text.Splice]) -> list[text.Splice]:
        """New constants join those at the head of the file, and new helpers follow them."""
        code = (node for node in self.tree.body if any(map(is_definition, ast.walk(node))))
        head = self.tree.body[: self.tree.body.index(next(code))]
        helpers = "".join(f"\n\ndef {name}():\n{STEP}return {value}\n" for name, value in self._helpers.values())
        added = "".join([*self._definitions, helpers, *(edit.text for edit in edits)])
        bound = set(top_level_names(ast.Module(head, [])))
        imports = "".join(f"{line}\n" for name, line in IMPORTS.items() if f"{name}." in added and name not in bound)
        gap = "\n" if self._definitions and head and isinstance(head[-1], ast.Import | ast.ImportFrom) else ""
        line = text.end_of(head[-1])[0] + 1 if head else 1
        return [text.insert((line, 0), imports + gap + "".join(self._definitions) + helpers)]

    @cached_property
    def _tokens(self) -> list[tuple[str, text.Place, text.Place]]:
        def place(line: int, column: int) -> text.Place:
            return line, len(self.lines[line - 1][:column].encode())

        tokens = tokenize.generate_tokens(io.StringIO(self.source).readline)
        meant = (token for token in tokens if token.string.strip() and token.type != tokenize.COMMENT)
        return [(token.string, place(*token.start), place(*token.end)) for token in meant]

    def _closing_bracket(self, node: ast.Call | ast.FunctionDef) -> int:
        if isinstance(node, ast.Call):
            return [end for _, _, end in self._tokens].index(text.end_of(node))
        depth = 0
        for number, (token, start, _) in enumerate(self._tokens):
            if start > start_of(node):
                depth += (token == "(") - (token == ")")
                if token == ")" and not depth:
                    return number
        raise AssertionError("a function has a list of parameters")

    def _extend(self, node: ast.Call | ast.FunctionDef, items: list[str]) -> list[text.Splice]:
        number = self._closing_bracket(node)
        (last, _, last_end), (_, bracket, _) = self._tokens[number - 1 : number + 1]
        comma, added = "" if last in ("(", ",") else ",", ", ".join(items)
        if bracket[0] == last_end[0]:
            return [text.insert(bracket, f"{comma}{'' if last == '(' else ' '}{added}")]
        line = f"{self.margin(last_end[0])}{added},\n"
        return [text.insert(last_end, comma), text.insert((bracket[0], 0), line)]


def extent(edit: text.Splice) -> tuple[text.Place, text.Place]:
    """Orders an insertion before a replacement that starts at the same place."""
    return edit.start, edit.end


def is_definition(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.ClassDef)


def indent(block: str) -> str:
    return textwrap.indent(block, STEP)

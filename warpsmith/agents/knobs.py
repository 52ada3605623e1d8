"""Knobs are module constants with a list of choices: `BLOCK = 128  # tune: 64, 128, 256`."""

import ast
import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from warpsmith.agents import text
from warpsmith.errors import InputError
from warpsmith.problems.files import structure
from warpsmith.records import digest

type Value = object  # any literal
REMEMBERED = 256  # sources; parsing one holds up every exchange with the GPU
COMMENT = re.compile(r"\s*#\s*tune\s*:(.*)")


@dataclass(frozen=True)
class Knob:
    name: str
    choices: tuple[str, ...]  # as source text, which tells 1 from True
    ordered: bool
    value: str = field(compare=False)
    node: ast.expr = field(compare=False)


def spell(value: Value) -> str:
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


def constants(tree: ast.Module) -> Iterator[tuple[str, ast.stmt, ast.expr]]:
    """Each module constant's name, statement and value. The value of `tl.constexpr(8)` is its 8."""
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                match value:
                    case ast.Call(ast.Attribute(attr="constexpr"), [inner]):
                        value = inner
                yield name, statement, value


def find(source: str) -> list[Knob]:
    return list(_found(source))


@functools.lru_cache(REMEMBERED)
def _found(source: str) -> tuple[Knob, ...]:
    lines, knobs = source.encode().splitlines(), {}
    for name, statement, node in constants(ast.parse(source)):
        line, column = text.end_of(statement)
        if comment := COMMENT.match(lines[line - 1][column:].decode()):
            try:
                value, choices = ast.literal_eval(node), ast.literal_eval(f"[{comment[1]}\n]")
            except (ValueError, SyntaxError, TypeError) as error:
                raise InputError(
                    f"line {line}: the knob {name} needs literal values, as in `8  # tune: 4, 8`"
                ) from error
            ordered = all(type(choice) in (int, float) for choice in [*choices, value])
            choices = sorted([*choices, value]) if ordered else [*choices, value]
            knobs[name] = Knob(name, tuple(dict.fromkeys(map(spell, choices))), ordered, spell(value), node)
    return tuple(knobs.values())


def assign(source: str, values: Mapping[str, str]) -> str:
    changed = [knob for knob in find(source) if values.get(knob.name, knob.value) != knob.value]
    return text.splice(source, [text.replace(knob.node, values[knob.name]) for knob in changed])


def family(source: str) -> str:
    """The same for sources that differ only in knob values, comments and layout."""
    return _digest_of(assign(source, {knob.name: "..." for knob in find(source)}))


@functools.lru_cache(REMEMBERED)
def _digest_of(source: str) -> str:
    return digest(structure(ast.parse(source)))

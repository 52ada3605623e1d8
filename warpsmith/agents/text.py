"""Edits source text at the places of syntax nodes, which keeps its comments and layout."""

import ast
import itertools
from collections.abc import Iterable
from typing import NamedTuple

type Place = tuple[int, int]  # as `ast` counts: a line from 1, and a byte in it


class Splice(NamedTuple):
    start: Place
    end: Place
    text: str


def end_of(node: ast.expr | ast.stmt | ast.keyword) -> Place:
    assert node.end_lineno is not None and node.end_col_offset is not None
    return node.end_lineno, node.end_col_offset


def replace(node: ast.expr | ast.stmt, text: str) -> Splice:
    return Splice((node.lineno, node.col_offset), end_of(node), text)


def insert(place: Place, text: str) -> Splice:
    return Splice(place, place, text)


def splice(source: str, edits: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    data = source.encode()
    starts = [0, 0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
    for start, end, text in sorted(edits, key=lambda edit: edit.start)[::-1]:
        data = data[: starts[start[0]] + start[1]] + text.encode() + data[starts[end[0]] + end[1] :]
    return data.decode()

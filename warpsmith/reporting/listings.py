"""Sources and diffs as lines to colour, cut to a size that a page can carry."""

from typing import NamedTuple

from warpsmith.archive.history import diff
from warpsmith.display import clip
from warpsmith.records import Candidate

MOST_LINES = 500
MOST_COLUMNS = 240
MOST_COMPARED = 100_000  # characters; the time that a diff takes can grow with their square
KINDS = {"+": "added", "-": "removed", "@": "hunk"}


class Listing(NamedTuple):
    lines: list[tuple[str, str]]  # each with its kind, which is empty for a plain one
    left_out: int
    added: int
    removed: int


def _listing(lines: list[tuple[str, str]]) -> Listing:
    kinds = [kind for kind, _ in lines]
    shown = [(kind, clip(text, MOST_COLUMNS)) for kind, text in lines[:MOST_LINES]]
    return Listing(shown, len(lines) - len(shown), kinds.count("added"), kinds.count("removed"))


def of_source(candidate: Candidate) -> Listing:
    return _listing([("", line) for line in candidate.source.rstrip("\n").split("\n")])


def of_change(before: Candidate, after: Candidate) -> Listing | None:
    """None where the sources are too long to compare."""
    if max(len(before.source), len(after.source)) > MOST_COMPARED:
        return None
    lines = diff(before, after).rstrip("\n").split("\n")[2:]
    return _listing([(KINDS.get(line[:1], ""), line) for line in lines])

"""The leaderboard as tables: the cells that all formats share, CSV and Markdown."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from warpsmith.archive import Row, Winners
from warpsmith.display import visible

EMPTY = "No candidate has passed yet."
UNTIMED = "No candidate has been timed yet, which takes a GPU."
type Quote = Callable[[str], str]  # for the text that users and models have a say in


class Table(NamedTuple):
    title: str
    heads: list[str]
    numeric: list[str]  # the heads of the columns to set flush right
    cells: list[list[str]]


def places(rows: list[Row]) -> list[str]:
    """The ranks at one venue, with `=` before a shared one."""
    sharing = Counter(row["rank"] for row in rows)
    return [f"{'=' * (sharing[row['rank']] > 1)}{row['rank']}" if row["rank"] else "-" for row in rows]


def _title(row: Row, quote: Quote) -> str:
    problem, target = quote(row["problem"]), quote(row["target"])
    if not row["device"]:
        return f"{problem} for {target}, unmeasured"
    return f"{problem} on {quote(row['device'])} ({target}; {quote(row['toolchain'] or '')})"


def _figures(row: Row) -> list[str]:
    if not row["rank"]:
        return ["-"] * 3
    return [f"{row['time_us']:.2f}", f"{row['speedup']:.3f}x", f"{row['speedup_low']:.3f}-{row['speedup_high']:.3f}"]


def _share(row: Row) -> str:
    return "-" if row["own_share"] is None else f"{row['own_share']:.0%}"


class Ranking(NamedTuple):
    """A table for each problem and venue."""

    rows: list[Row]

    @property
    def shipped(self) -> bool:
        return any(row["shipped"] for row in self.rows)

    @property
    def absence(self) -> str:
        """What stands in for no table."""
        return EMPTY

    def records(self) -> tuple[list[str], Iterable[Iterable[object]]]:
        return list(Row.__annotations__), (row.values() for row in self.rows)

    def tables(self, quote: Quote = str) -> Iterator[Table]:
        for _, group in itertools.groupby(self.rows, itemgetter("problem", "target", "device", "toolchain")):
            rows = list(group)
            shares = any(row["own_share"] is not None for row in rows)
            heads = ["rank", "id", "time us", "speed-up", "95% interval", *["own kernels"] * shares]
            cells = [
                [
                    *(place, quote(row["id"]), *_figures(row), *[_share(row)] * shares),
                    *(row["verdict"], row["standing"], quote(row["agent"])),
                ]
                for place, row in zip(places(rows), rows, strict=True)
            ]
            numeric = ["rank", "time us", "speed-up", "own kernels"]
            yield Table(_title(rows[0], quote), [*heads, "verdict", "standing", "agent"], numeric, cells)


class Grid(NamedTuple):
    """One table of problems against devices."""

    rows: list[Winners]

    @property
    def devices(self) -> list[str]:
        return list(self.rows[0]["devices"]) if self.rows else []

    @property
    def shipped(self) -> bool:
        return any(champion and champion["shipped"] for row in self.rows for champion in row["devices"].values())

    @property
    def absence(self) -> str:
        return UNTIMED if self.rows else EMPTY

    def records(self) -> tuple[list[str], Iterable[Iterable[object]]]:
        columns = list(itertools.product(self.devices, ("time_us", "speedup")))
        return ["problem", *map(" ".join, columns)], (
            [row["problem"], *((best := row["devices"][device]) and best.get(field) for device, field in columns)]
            for row in self.rows
        )

    def tables(self, quote: Quote = str) -> Iterator[Table]:
        def cell(champion: Row | None) -> str:
            if not champion:
                return "-"
            time_us, speedup, _ = _figures(champion)
            own = "" if champion["own_share"] is None else f" ({_share(champion)} own kernels)"
            return f"{time_us} us, {speedup}{own}"

        if self.devices:
            devices = [*map(quote, self.devices)]
            cells = [[quote(row["problem"]), *map(cell, row["devices"].values())] for row in self.rows]
            yield Table("Champions by device", ["problem", *devices], devices, cells)


def _inert(value: object) -> object:
    """A spreadsheet reads a cell that starts with an apostrophe as text. Some take full-width signs for formulas."""
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(layout: Ranking | Grid) -> str:
    """All text is quoted, so that it stays one cell where the separator is a semicolon too."""
    file = io.StringIO()
    heads, records = layout.records()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, record) for record in [heads, *records])
    return file.getvalue()


def _code(text: str) -> str:
    """A code span. Unlike backslashes, it also stops bare addresses and @names from becoming links."""
    text = visible(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"


def _line(row: Iterable[str]) -> str:
    """A bar gets an odd number of backslashes, which every parser reads as an escape."""
    return "| " + " | ".join(re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in row) + " |"


def markdown(table: Table) -> str:
    rule = ["--:" if head in table.numeric else "---" for head in table.heads]
    return "\n".join([f"### {table.title}", "", *map(_line, [table.heads, rule, *table.cells])])


def as_markdown(layout: Ranking | Grid) -> str:
    return "\n\n".join([*map(markdown, layout.tables(_code))] or [layout.absence]) + "\n"

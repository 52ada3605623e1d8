"""The leaderboard as tables: the cells that all formats share, CSV and Markdown."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from warpsmith.archive import Row
from warpsmith.display import visible

HEADS = ("rank", "id", "time us", "speed-up", "95% interval", "verdict", "standing", "agent")
NUMERIC = ("rank", "time us", "speed-up")
EMPTY = "No candidate has passed yet."


def by_venue(rows: list[Row]) -> Iterator[list[Row]]:
    for _, group in itertools.groupby(rows, lambda r: (r["problem"], r["target"], r["device"], r["toolchain"])):
        yield list(group)


def title(row: Row, quote: Callable[[str], str] = str) -> str:
    problem, target = quote(row["problem"]), quote(row["target"])
    if not row["device"]:
        return f"{problem} for {target}, unmeasured"
    return f"{problem} on {quote(row['device'])} ({target}; {quote(row['toolchain'] or '')})"


def places(rows: list[Row]) -> list[str]:
    """The ranks at one venue, with `=` before a shared one."""
    sharing = Counter(row["rank"] for row in rows)
    return [f"{'=' * (sharing[row['rank']] > 1)}{row['rank']}" if row["rank"] else "-" for row in rows]


def cells(rows: list[Row], quote: Callable[[str], str] = str) -> list[list[str]]:
    """One venue's rows, under `HEADS`."""

    def figures(row: Row) -> list[str]:
        if not row["rank"]:
            return ["-"] * 3
        return [
            f"{row['time_us']:.2f}",
            f"{row['speedup']:.3f}x",
            f"{row['speedup_low']:.3f}-{row['speedup_high']:.3f}",
        ]

    return [
        [place, quote(row["id"]), *figures(row), row["verdict"], row["standing"], quote(row["agent"])]
        for place, row in zip(places(rows), rows, strict=True)
    ]


def _inert(value: object) -> object:
    """A spreadsheet reads a cell that starts with an apostrophe as text. Some take full-width signs for formulas."""
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(rows: list[Row]) -> str:
    """All text is quoted, so that it stays one cell where the separator is a semicolon too."""
    file = io.StringIO()
    writer = csv.DictWriter(file, list(Row.__annotations__), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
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


def as_markdown(rows: list[Row]) -> str:
    rule = ["--:" if head in NUMERIC else "---" for head in HEADS]
    tables = [
        "\n".join([f"### {title(group[0], _code)}", "", *map(_line, [HEADS, rule, *cells(group, _code)])])
        for group in by_venue(rows)
    ]
    return "\n\n".join(tables or [EMPTY]) + "\n"

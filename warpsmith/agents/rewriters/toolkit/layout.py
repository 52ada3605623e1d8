"""Breaks the lines that a rewrite has made too long."""

import io
import itertools
import tokenize
from collections.abc import Container, Iterator
from tokenize import TokenInfo

WIDTH = 110
STEP = "    "
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


def wrap(source: str, untouched: Container[str]) -> str:
    lines, depth = io.StringIO(source).readlines(), 0
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    for number, group in itertools.groupby(tokens, key=lambda token: token.start[0]):
        row = list(group)
        code = [token for token in row if token.string.strip() and token.type != tokenize.COMMENT]
        if code and code[-1].end[0] == number and code[-1].end[1] > WIDTH:
            line = lines[number - 1]
            if line.rstrip() not in untouched and not line[: code[0].start[1]].strip():
                lines[number - 1] = refill(line, code, bracketed=depth > 0)
        depth += sum(map(nesting, code))
    return "".join(lines)


def nesting(token: TokenInfo) -> int:
    return (token.string in OPENING) - (token.string in CLOSING) if token.type == tokenize.OP else 0


def refill(line: str, code: list[TokenInfo], *, bracketed: bool) -> str:
    """Breaks at commas: those of the line itself if it is within brackets, else those in its widest pair."""
    margin = line[: code[0].start[1]]
    if bracketed:
        return fill(line, code, margin) + line[code[-1].end[1] :]
    opening, closing = max(pairs(code), key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if not (inner := code[opening + 1 : closing]):
        return line
    return (
        f"{line[: code[opening].end[1]]}\n{fill(line, inner, margin + STEP)}\n{margin}{line[code[closing].start[1] :]}"
    )


def pairs(code: list[TokenInfo]) -> Iterator[tuple[int, int]]:
    opened = []
    for number, token in enumerate(code):
        if nesting(token) > 0:
            opened.append(number)
        elif nesting(token) < 0:
            yield opened.pop(), number


def fill(line: str, code: list[TokenInfo], margin: str) -> str:
    depths = itertools.accumulate(map(nesting, code))
    commas = [token.end[1] for token, depth in zip(code, depths, strict=True) if token.string == "," and not depth]
    cuts = sorted({code[0].start[1], *commas, code[-1].end[1]})
    rows: list[str] = []
    for start, end in itertools.pairwise(cuts):
        if rows and len(rows[-1]) + end - start <= WIDTH:
            rows[-1] += line[start:end]
        else:
            rows.append(margin + line[start:end].lstrip())
    return "\n".join(rows)

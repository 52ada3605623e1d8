"""Printing. Text from kernels and models must not be able to steer the terminal."""

import re
from collections.abc import Sequence

import click
from pydantic_core import to_json

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def tame(text: str) -> str:
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", *, error: bool = False, colour: str | None = None, bold: bool = False) -> None:
    click.secho(tame(text), err=error, fg=colour, bold=bold or None)


def emit(value: object) -> None:
    click.echo(to_json(value, inf_nan_mode="strings"))


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str] = ()) -> None:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    layout = "  ".join(
        f"{{:{'>' if head in right else '<'}{width}}}" for head, width in zip(heads, widths, strict=True)
    )
    say(layout.format(*heads).rstrip(), bold=True)
    say("\n".join(layout.format(*row).rstrip() for row in rows))

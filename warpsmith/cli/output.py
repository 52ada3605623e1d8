"""Printing. Text from kernels and models must not be able to steer the terminal."""

from collections.abc import Sequence

import click
from pydantic_core import to_json

from warpsmith.display import visible


def tame(text: str) -> str:
    return visible(text, keep="\n\t")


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

"""Printing. Text from kernels and models must not be able to steer the terminal."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import click
from pydantic_core import to_json

from warpsmith.display import visible
from warpsmith.settings import Settings


def tame(text: str) -> str:
    return visible(text, keep="\n\t")


def say(text: str = "", *, error: bool = False, colour: str | None = None, bold: bool = False) -> None:
    click.secho(tame(text), err=error, fg=colour, bold=bold or None)


def emit(value: object) -> None:
    click.echo(to_json(value, ensure_ascii=True, inf_nan_mode="strings"))


def command_line(archive: str | Path | None, *words: str) -> str:
    """For the user to type next. It names the archive unless the settings do."""
    named = [] if archive is None or Path(archive) == Settings.load().archive else ["--archive", str(archive)]
    return shlex.join(["warpsmith", *words, *named])


def module_for(problem: str) -> str:
    """A file name that can be imported."""
    return "fast_" + re.sub(r"\W", "_", problem) + ".py"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str] = ()) -> None:
    heads, right, *rows = ([*map(visible, cells)] for cells in (heads, right, *rows))  # a line break would fake a row
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    layout = "  ".join(
        f"{{:{'>' if head in right else '<'}{width}}}" for head, width in zip(heads, widths, strict=True)
    )
    say(layout.format(*heads).rstrip(), bold=True)
    say("\n".join(layout.format(*row).rstrip() for row in rows))

"""`merge`."""

from typing import Any

import click

from warpsmith import api
from warpsmith.cli import completion, options
from warpsmith.cli.output import emit, say


@click.command()
@click.argument("other", required=False, shell_complete=completion.path)
@click.option("--shipped", is_flag=True, help="instead of OTHER, the shipped winners, for `evolve` to start from")
@options.settings("archive")
@options.as_json
def merge(other: str | None, as_json: bool, **settings: Any) -> None:
    """Copy all that the archive OTHER holds into this one."""
    added = api.merge(other, **settings)
    if as_json:
        emit(added)
    else:
        say(f"Added {', '.join(f'{count} {name}' for name, count in added.items())}.")

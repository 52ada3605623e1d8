"""`report`, which writes the archive as an HTML page."""

from typing import Any

import click

from warpsmith import api
from warpsmith.cli import completion, options
from warpsmith.cli.output import emit, say


@click.command()
@click.argument("problem", required=False, shell_complete=completion.offering(completion.problems))
@options.output("page")
@options.shipped
@options.settings("archive", "target")
@options.as_json
def report(output: str, as_json: bool, **how: Any) -> None:
    """Write one HTML page on all problems, or on PROBLEM. It works offline."""
    path = api.report(output, **how)
    if as_json:
        emit({"path": output})
    else:
        say(f"Wrote {output}. Open {path.absolute().as_uri()} in a browser.")

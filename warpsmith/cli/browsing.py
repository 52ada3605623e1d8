"""`leaderboard`, `show` and `seeds`, which run no kernel."""

from typing import Any

import click

from warpsmith import api
from warpsmith.archive.history import Appearance
from warpsmith.cli import options
from warpsmith.cli.output import emit, say, table
from warpsmith.reporting import tables
from warpsmith.seeds import bundled

SHOWN = 10
FORMATS = {"csv": tables.as_csv, "markdown": tables.as_markdown}
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("problem", required=False)
@click.option(
    "--top",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"rows for each device (default: {SHOWN}; all in JSON and CSV)",
)
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="print it for a spreadsheet or a document")
@options.settings("archive", "target")
@options.as_json
def leaderboard(problem: str | None, top: int | None, form: str | None, as_json: bool, **settings: Any) -> None:
    """Rank the candidates of each problem and device."""
    if form and as_json:
        raise click.UsageError("pass either --format or --json")
    rows = api.leaderboard(problem, top=top or (None if as_json or form == "csv" else SHOWN), **settings)
    if as_json:
        emit(rows)
    elif form:
        say(FORMATS[form](rows).rstrip("\n"))
    elif not rows:
        say(tables.EMPTY)
    else:
        for group in tables.by_venue(rows):
            say(tables.title(group[0]), colour="cyan")
            table(tables.HEADS, tables.cells(group), right=tables.NUMERIC)
            say()


def print_appearance(appearance: Appearance) -> None:
    venue, result = appearance.venue, appearance.result
    standing = (
        "stale: the problem has changed" if appearance.stale else "champion" if appearance.champion else result.standing
    )
    say(f"\n{venue.device or 'No GPU'} ({venue.target}; {venue.toolchain}): {standing}", colour="cyan")
    say(f"{result.verdict}: {result.reason}")
    if result.twin:
        say(f"It has the binaries and launches of {result.twin}, whose result this is.")
    if result.accuracy and not result.verdict.rejected:
        say(f"Worst error: {result.accuracy}")
    gains = {"the edit": appearance.edit_gain, "tuning": appearance.tuning_gain}
    for line in [*appearance.evidence, *(f"Gain from {name}: {gain:.3f}x" for name, gain in gains.items() if gain)]:
        say(line)


@click.command()
@click.argument("id")
@click.option("--exchange", is_flag=True, help="also print the prompt and the reply behind it")
@options.settings("archive")
@options.as_json
def show(id: str, exchange: bool, as_json: bool, **settings: Any) -> None:
    """Print one candidate's source, diff, lineage and evidence."""
    shown = api.show(id, **settings)
    if as_json:
        emit(shown.model_dump(exclude={"candidate"}) | shown.candidate.model_dump())
        return
    say(shown.candidate.source)
    for line in shown.diff.splitlines():
        say(line, colour=DIFF_COLOURS.get(line[:1]))
    for said in shown.exchanges if exchange else []:
        say(f"\nPrompt:\n{said.prompt}\nReply:\n{said.reply}")
    say(f"\nLineage of {shown.id}, for {shown.candidate.problem}", colour="cyan")
    table(["id", "agent", "note"], [[step.id, step.agent, step.note] for step in shown.lineage])
    for appearance in shown.appearances:
        print_appearance(appearance)


@click.command()
@options.as_json
def seeds(as_json: bool) -> None:
    """List the bundled seeds."""
    if as_json:
        emit(bundled())
    else:
        rows = [[s.name, s.language, ", ".join(s.needs), " ".join(s.targets), str(s.path)] for s in bundled()]
        table(["name", "language", "needs", "targets", "path"], rows)

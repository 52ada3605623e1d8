"""`leaderboard`, `show` and `seeds`, which run no kernel."""

from typing import Any

import click

from warpsmith import api
from warpsmith.archive.history import Appearance
from warpsmith.archive.shipped import NOTICE
from warpsmith.cli import completion, options
from warpsmith.cli.output import emit, say, table
from warpsmith.reporting import tables
from warpsmith.seeds import FOLDER, bundled

SHOWN = 10
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("problem", required=False, shell_complete=completion.offering(completion.problems))
@click.option(
    "--top",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"rows for each device (default: {SHOWN}; all in JSON and CSV)",
)
@click.option("--by-device", is_flag=True, help="one row a problem, with its champion on each device")
@click.option(
    "--format", "form", type=click.Choice(["csv", "markdown"]), help="print it for a spreadsheet or a document"
)
@options.shipped
@options.settings("archive", "target")
@options.as_json
def leaderboard(top: int | None, by_device: bool, form: str | None, as_json: bool, **how: Any) -> None:
    """Rank the candidates of each problem and device."""
    if form and as_json:
        raise click.UsageError("pass either --format or --json")
    layout: tables.Ranking | tables.Grid
    if by_device:
        layout = tables.Grid(api.leaderboard(by_device=True, top=top, **how))
    else:
        layout = tables.Ranking(api.leaderboard(top=top or (None if as_json or form == "csv" else SHOWN), **how))
    if as_json:
        emit(layout.rows)
    elif form:
        say((tables.as_csv if form == "csv" else tables.as_markdown)(layout).rstrip("\n"))
    elif not (parts := list(layout.tables())):
        say(layout.absence)
    else:
        for part in parts:
            say(part.title, colour="cyan")
            table(part.heads, part.cells, right=part.numeric)
            say()
    if layout.shipped:
        say(NOTICE, error=as_json or bool(form), colour="yellow")


def print_appearance(appearance: Appearance) -> None:
    venue, result = appearance.venue, appearance.result
    standing = (
        "stale: the problem has changed" if appearance.stale else "champion" if appearance.champion else result.standing
    )
    say(f"\n{venue.device or 'No GPU'} ({venue.target}; {venue.toolchain}): {standing}", colour="cyan")
    if appearance.shipped:
        say(NOTICE, colour="yellow")
    say(f"{result.verdict}: {result.reason}")
    if result.twin:
        say(f"It has the binaries and launches of {result.twin}, whose result this is.")
    if result.accuracy and not result.verdict.rejected:
        say(f"Worst error: {result.accuracy}")
    if result.own_share is not None:
        say(f"Its own kernels take {result.own_share:.0%} of its time, and library calls the rest.")
    gains = {"the edit": appearance.edit_gain, "tuning": appearance.tuning_gain}
    for line in [*appearance.evidence, *(f"Gain from {name}: {gain:.3f}x" for name, gain in gains.items() if gain)]:
        say(line)


@click.command()
@click.argument("id", shell_complete=completion.offering(completion.ids))
@click.option("--exchange", is_flag=True, help="also print the prompt and the reply behind it")
@options.shipped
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
        rows = [[s.name, s.language, s.path.name, ", ".join(s.needs), " ".join(s.targets)] for s in bundled()]
        table(["name", "language", "file", "needs", "targets"], rows)
        say(f"\nEach problem has its folder in {FOLDER}")

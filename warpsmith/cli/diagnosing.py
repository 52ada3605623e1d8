"""`doctor`."""

from typing import Any

import click

from warpsmith.cli import options
from warpsmith.cli.output import emit, say
from warpsmith.settings import Settings

COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command()
@click.option(
    "--trials", type=click.IntRange(0), default=2, show_default=True, help="of the timing self-test, for each size"
)
@options.settings("target", "python", "memory_gib", "sandbox")
@options.as_json
def doctor(trials: int, as_json: bool, **settings: Any) -> int:
    """Try out this host's tool chain, sandbox, GPU and timing."""
    from warpsmith.evaluators.doctor import examine

    findings = []
    for finding in examine(Settings.load(**settings), trials):
        findings.append(finding)
        if not as_json:
            say(f"{finding.status:<6} {finding.name:<18} {finding.detail}", colour=COLOURS[finding.status])
    if as_json:
        emit(findings)
    return 2 if any(finding.status == "fault" for finding in findings) else 0

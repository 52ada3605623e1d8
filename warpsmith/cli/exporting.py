"""`export`."""

import keyword
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from warpsmith import api
from warpsmith.archive.shipped import NOTICE
from warpsmith.cli import completion, options
from warpsmith.cli.output import emit, module_for, say

NEEDED = {"torch", "triton", "numpy", *sys.stdlib_module_names}


def fault_of_name(path: Path) -> str:
    if path.suffix != ".py" or not path.stem.isidentifier() or keyword.iskeyword(path.stem):
        return f"`import` cannot name {path.name}"
    return f"{path.name} clashes with the module `{path.stem}`" if path.stem in NEEDED else ""


@click.command(short_help="Write winners as a standalone module.")
@click.argument("problem_or_id", shell_complete=completion.offering(completion.problems, completion.ids))
@options.output("module")
@click.option("--model-new", is_flag=True, help="also define KernelBench's ModelNew")
@click.option("--bare", is_flag=True, help="write one kernel alone, with no guards, fallback, operator or test")
@options.shipped
@options.settings("archive", "target")
@options.as_json
def export(problem_or_id: str, output: str, as_json: bool, **how: Any) -> None:
    """Write a problem's winners, or the candidate with that id, as a standalone module."""
    chosen = api.export(problem_or_id, output, **how)
    measured = any(appearance.result.measurements and not appearance.stale for appearance in chosen.appearances)
    if as_json:
        emit({"id": chosen.id, "problem": chosen.candidate.problem, "path": output, "measured": measured})
    else:
        say(f"Wrote {chosen.id} to {output}{'' if measured else ', unmeasured'}. Import it and call `run`.")
        if not how["bare"]:
            say(f"To check and time it again: {shlex.join(['python', output])}")
    if chosen.appearances and all(appearance.stale for appearance in chosen.appearances):
        advice = "It was checked against another version of the problem only; `warpsmith evolve` checks it again."
        say(advice, error=True, colour="yellow")
    if fault := fault_of_name(Path(output)):
        say(f"{fault}; rename it, as to {module_for(chosen.candidate.problem)}.", error=True, colour="yellow")
    if measured and all(appearance.shipped for appearance in chosen.appearances if appearance.result.measurements):
        say(NOTICE, error=as_json, colour="yellow")

"""`evolve` and `check`."""

import functools
import signal
from pathlib import Path
from typing import Any

import click

from warpsmith import api, evidence
from warpsmith.cli import completion, options
from warpsmith.cli.live import Live, duration, figures, place, tally
from warpsmith.cli.output import command_line, emit, module_for, say
from warpsmith.errors import Interrupted
from warpsmith.records import Entry, Result
from warpsmith.search.progress import INTERRUPTED, Front, Progress
from warpsmith.settings import Settings
from warpsmith.targets import backend_named, named


def facts(result: Result) -> dict[str, Any]:
    speedup = result.speedup
    return result.model_dump() | {"time_us": result.time_us, "speedup": speedup and speedup.value}


def brief(entry: Entry | None) -> dict[str, Any] | None:
    return {"id": entry.id, "agent": entry.candidate.agent, **facts(entry.result)} if entry else None


def briefly(run: Progress | Front) -> dict[str, Any]:
    return run.model_dump(exclude={"latest", "share_done"}) | {"seed": brief(run.seed), "best": brief(run.best)}


def print_verdict(result: Result) -> None:
    say(f"{result.verdict}: {result.reason}", colour="red" if result.verdict.rejected else "green")
    if result.accuracy and not result.verdict.rejected:
        say(f"worst error: {result.accuracy}")
    for kernel in result.resources:
        say(f"{kernel.kernel} on {kernel.case}: {evidence.describe_needs(kernel)}")
    for case in result.measurements:
        say(f"{case.case}: {evidence.describe_case(case)}")


def print_winner(seed: Entry, best: Entry, where: str) -> None:
    say(f"seed  {seed.id}  {figures(seed)}")
    say(f"best  {best.id}  {figures(best)}, on {where}", colour="green")
    for case in best.result.measurements:
        say(f"  {case.case}: {evidence.describe_case(case)}")
    if best.id == seed.id:
        say("Nothing has beaten the seed yet.")
    elif best.result.speedup and seed.result.speedup:
        say(f"The best is {best.result.speedup.value / seed.result.speedup.value:.3f}x as fast as the seed.")
    if best.result.speedup and best.result.speedup.high < 1:
        say("It is still slower than the baseline.", colour="yellow")


def can_be_timed(name: str) -> bool:
    target = named(Settings(target=name))
    return not target or backend_named(target.backend).timed


def print_summary(run: Progress, seed: str, problem: str | None, entry: str) -> None:
    command = functools.partial(command_line, run.archive)
    module = module_for(run.problem)
    made = f"{run.new_candidates} new candidate{'s' * (run.new_candidates != 1)}"
    say(f"{run.problem}: {made} in {duration(run.seconds)} ({tally(run)}); {run.ended}.", bold=True)
    if len(devices := [device for front in run.fronts for device in front.devices]) > 1:
        say(
            f"Evaluated on {len(devices)} devices: "
            + ", ".join(f"{len(f.devices)} x {place(f, run)}" for f in run.fronts)
        )
    if not any(front.best for front in run.fronts):
        targets = " or ".join(dict.fromkeys(front.venue.target for front in run.fronts))
        given = [*(["--problem", problem] if problem else []), *(["--entry", entry] if entry != "run" else [])]
        say(
            f"All results are unmeasured, as there is no {targets} GPU here: "
            "candidates were compiled, and checked on the CPU."
        )
        luggage = f"{run.archive}{' and your own files' * any(Path(name).exists() for name in (seed, problem) if name)}"
        where = "that GPU" if can_be_timed(run.fronts[0].venue.target) else f"an NVIDIA GPU ({targets} cannot be timed)"
        say(f"To time and rank them, copy {luggage} to a machine with {where} and run:")
        say(f"  {command('evolve', seed, *given)}")
        say(f"To list them here, and to export one by its id:\n  {command('leaderboard', run.problem)}")
        say(f"  {command('export', run.seed.id if run.seed else 'ID', '-o', module)}")
        return
    for front in run.fronts:
        if front.seed and front.best:
            print_winner(front.seed, front.best, place(front, run))
    say(f"Next: {command('export', run.problem, '-o', module)}")
    say(f"  or: {command('report', run.problem, '-o', 'report.html')}")


@click.command(short_help="Search for faster variants of a kernel.")
@click.argument("seed", shell_complete=completion.kernel)
@options.problem
@options.entry
@options.settings(*Settings.model_fields)
@options.as_json
def evolve(seed: str, problem: str | None, entry: str, as_json: bool, **settings: Any) -> int:
    """Search for faster variants of SEED, a kernel file or a bundled name. Running it again continues."""
    with Live() as live:
        try:
            run = api.evolve(seed, problem, entry=entry, listener=live, **settings)
        except Interrupted as interruption:
            run = interruption.result
    if as_json:
        emit(briefly(run) | {"fronts": list(map(briefly, run.fronts))})
    else:
        print_summary(run, seed, problem, entry)
    return 128 + signal.SIGINT if run.ended == INTERRUPTED else 0


@click.command()
@click.argument("kernel", shell_complete=completion.kernel)
@options.problem
@options.entry
@click.option("--time", "timed", is_flag=True, help="also measure it against the baselines")
@options.settings(*options.EVALUATION)
@options.as_json
def check(kernel: str, as_json: bool, **how: Any) -> int:
    """Give one verdict on KERNEL."""
    with Live() as live:
        result = api.check(kernel, listener=live, **how)
        if how["timed"] and not (result.measurements or result.verdict.rejected):
            live.warn("nothing was timed, as the target's GPU is not here")
    if as_json:
        emit(facts(result))
    else:
        print_verdict(result)
    return int(result.verdict.rejected)

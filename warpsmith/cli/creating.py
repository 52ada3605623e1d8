"""`new` and `suite`, which start from a model or an expression where there is no kernel yet."""

import signal
from typing import TYPE_CHECKING, Any

import click

from warpsmith import api
from warpsmith.cli import completion, options
from warpsmith.cli.live import Live
from warpsmith.cli.output import command_line, emit, say, table
from warpsmith.errors import Interrupted
from warpsmith.settings import Settings

if TYPE_CHECKING:
    from warpsmith.importer.scores import Report

precision = click.option("--precision", "--dtype", metavar="TYPE", help="of all floats: fp32, fp16, bf16 or fp64")


def pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in given:
        name, _, value = (part.strip() for part in item.partition("="))
        if not (name and value) or (option.name == "sizes" and not value.isdecimal()):
            raise click.BadParameter(f"{item!r} is not of the form {option.metavar}")
        if name in found:
            raise click.BadParameter(f"{name} is given twice")
        found[name] = int(value) if option.name == "sizes" else value
    return found


@click.command(short_help="Make a problem and a seed from a model or an expression.")
@click.argument("folder", metavar="DIR", shell_complete=completion.path)
@click.option(
    "--from",
    "model",
    metavar="FILE",
    shell_complete=completion.path,
    help="a file that defines `Model` and `get_inputs`, as in KernelBench",
)
@click.option("--expr", metavar="TEXT", help='tensor index notation, such as "y(i) = A(i,j) * x(j)"')
@click.option("--format", "formats", multiple=True, callback=pairs, metavar="TENSOR=FORMAT", help="such as A=csr")
@click.option("--data", multiple=True, callback=pairs, metavar="TENSOR=FILE", help="a Matrix Market or FROSTT file")
@click.option("--size", "sizes", multiple=True, callback=pairs, metavar="NAME=NUMBER", help="a size of the timed case")
@precision
@click.option("--eval", "evaluating", is_flag=True, help="put the model in evaluation mode")
@click.option(
    "--vendor/--no-vendor",
    default=None,
    help="leave the model's matrix products and convolutions to PyTorch (default: unless it has nothing else)",
)
@options.settings("target")
@click.option("--force", is_flag=True, help="overwrite the files in DIR")
@options.as_json
def new(folder: str, as_json: bool, **how: Any) -> None:
    """Write a problem and a seed into DIR, from a PyTorch model or from an expression."""
    with Live():
        paths = api.new(folder, **how)
    if as_json:
        emit({"problem": paths[0], "seed": paths[1], "files": paths})
    else:
        say(f"Wrote {', '.join(map(str, paths))}.\nNext: {command_line(None, 'evolve', str(paths[1]))}")


def print_report(report: "Report") -> None:
    if not report.outcomes:
        say("Interrupted before any problem was finished. Running it again continues.")
        return
    names, rows = list(report.baselines), []
    for outcome in report.outcomes:
        ratios = [f"{outcome.speedups[name].value:.3f}x" if name in outcome.speedups else "-" for name in names]
        own = "" if outcome.own_share is None else f"; {outcome.own_share:.0%} of its time in our kernels"
        rows.append([outcome.name, outcome.candidate or "-", *ratios, outcome.cause[:160] or f"correct{own}"])
    table(["problem", "id", *names, "verdict"], rows, right=names)
    correct = sum(outcome.correct for outcome in report.outcomes)
    say(f"\n{correct} of {len(rows)} correct{'; interrupted before the rest' * report.interrupted}.", bold=True)
    if faults := sum(outcome.host_fault for outcome in report.outcomes):
        say(f"{faults} failed through a fault of the host. Running it again tries those.")
    for name, summary in report.baselines.items():
        shares = ", ".join(f"fast_{p:g} {share:.0%}" for p, share in summary.fast.items())
        say(f"Against {name}: {shares}; faster with 95% confidence {summary.surely_faster:.0%}")
        say(f"  geometric mean {summary.geometric_mean:.3f}x over the {summary.measured} measured")
    if correct and not names:
        say("Nothing was timed, so there is no fast_p: that takes a GPU.")


@click.command()
@click.argument("folder", shell_complete=completion.path)
@click.option("--sample", type=int, metavar="N", help="draw so many of the problems at random")
@click.option("--seed", type=int, default=0, metavar="N", help="of that draw (default: 0)")
@precision
@click.option(
    "--work",
    metavar="DIR",
    shell_complete=completion.path,
    help="for the problems and seeds (default: named after the archive)",
)
@click.option("--retry", is_flag=True, help="try the problems again that have failed")
@options.settings(*Settings.model_fields)
@options.as_json
def suite(folder: str, as_json: bool, **how: Any) -> int:
    """Evolve each problem in FOLDER, and report fast_p. Budgets are per problem. Running again resumes."""
    with Live() as live:
        try:
            report = api.suite(folder, listener=live, **how)
        except Interrupted as interruption:
            report = interruption.result
    if as_json:
        emit(report)
    else:
        print_report(report)
    return 128 + signal.SIGINT if report.interrupted else 2 * any(outcome.host_fault for outcome in report.outcomes)

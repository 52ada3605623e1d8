"""`ask` and `tell`, with which a person or another program is the mutator."""

from typing import Any, BinaryIO

import click

from warpsmith import api
from warpsmith.cli import completion, options
from warpsmith.cli.live import Live
from warpsmith.cli.output import command_line, emit, say
from warpsmith.cli.searching import brief, print_verdict
from warpsmith.errors import InputError
from warpsmith.limits import REPLY_BYTES

parent = click.option(
    "--parent", metavar="ID", shell_complete=completion.offering(completion.ids), help="the candidate to start from"
)


@click.command(short_help="Print a prompt for a model or a person to answer.")
@click.argument(
    "seed",
    required=False,
    shell_complete=completion.offering(completion.problems, completion.bundled_seeds, files=True),
)
@options.problem
@options.entry
@click.option("--role", type=click.Choice(["edit", "repair", "cross", "port"]), help="what to ask for")
@parent
@click.option("--brief", is_flag=True, help="leave out the notes and the history")
@options.settings("archive", *options.EVALUATION)
@options.as_json
def ask(seed: str | None, as_json: bool, **how: Any) -> None:
    """Print the next prompt for SEED or a problem in the archive; by default, for the latest problem."""
    with Live() as live:
        exchange = api.ask(seed, listener=live, **how)
    if as_json:
        emit({"ticket": exchange.id, "role": exchange.role, "parent": exchange.parent, "prompt": exchange.prompt})
    else:
        say(exchange.prompt.rstrip())
        answer = command_line(how["archive"], "tell", "FILE", "--ticket", str(exchange.id))
        say(f"Hand in the reply with: {answer}", error=True)


@click.command(short_help="Hand in the reply to a prompt, or a whole kernel.")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--ticket", type=click.IntRange(1, 10**9), help="the prompt that it answers (default: the latest)")
@parent
@click.option("--defer", is_flag=True, help="only store it, for the next `evolve` to take up")
@options.settings("archive", *options.EVALUATION)
@options.as_json
def tell(file: BinaryIO, as_json: bool, **how: Any) -> int:
    """Hand in a reply or a whole kernel, from FILE or standard input."""
    if len(data := file.read(REPLY_BYTES + 1)) > REPLY_BYTES:
        raise InputError(f"the reply is larger than the limit of {REPLY_BYTES >> 20} MiB")
    try:
        reply = data.decode("utf-8-sig")
    except UnicodeError as error:
        raise InputError("the reply is not UTF-8 text; save it as UTF-8") from error
    with Live() as live:
        entry = api.tell(reply, listener=live, **how)
    if as_json:
        emit(brief(entry))
    else:
        say(f"candidate {entry.id}", bold=True)
        print_verdict(entry.result)
        repair = command_line(how["archive"], "ask", "--parent", entry.id)
        say(f"`{repair}` asks for a repair." if entry.result.verdict.rejected else "`warpsmith evolve` tunes it next.")
    return int(entry.result.verdict.rejected)

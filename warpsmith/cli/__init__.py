"""The `warpsmith` command. Exit status: 0 done, 1 kernel rejected, 2 bad usage or input."""

import io
import os
import signal
import sys
from typing import Any, NoReturn

import click

from warpsmith.cli import authoring, browsing, creating, diagnosing, exporting, merging, reporting, searching
from warpsmith.cli.output import emit, say
from warpsmith.errors import HostError, InputError, SeedRejected

COMMANDS = [
    searching.evolve, searching.check, browsing.leaderboard, browsing.show, exporting.export, browsing.seeds,
    creating.new, creating.suite, authoring.ask, authoring.tell, merging.merge, reporting.report, diagnosing.doctor,
]  # fmt: skip


def drop_output() -> None:
    """Or Python would try to write what is left once more as it ends, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would end with 1, which means a rejected kernel
            drop_output()
            return 128 + signal.SIGPIPE


@click.group(
    cls=InOrder, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="warpsmith")
def program() -> None:
    """Evolves TLX and Triton GPU kernels. Start with `warpsmith evolve softmax`."""


def fail(cause: str, status: int) -> NoReturn:
    say(f"warpsmith: {cause}", error=True)
    if "--json" in sys.argv:
        emit({"error": cause})
    sys.exit(status)


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(program.main(prog_name="warpsmith", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        fail(error.format_message(), 2)
    except SeedRejected as error:
        fail(str(error), 1)
    except (InputError, HostError) as error:
        fail(" ".join(str(error).splitlines()), 2)
    except OSError as error:
        drop_output()
        fail(str(error), 2)
    except click.Abort:
        fail("interrupted", 128 + signal.SIGINT)

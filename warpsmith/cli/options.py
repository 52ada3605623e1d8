"""Command-line options, made from the fields of `Settings`."""

import typing
from collections.abc import Callable
from typing import Any

import click

from warpsmith.cli import completion
from warpsmith.settings import Settings

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]
EVALUATION = ("target", "python", "timeout", "memory_gib", "sandbox", "compile_mode")

as_json = click.option("--json", "as_json", is_flag=True, help="print one JSON value")
shipped = click.option(
    "--shipped/--no-shipped",
    default=None,
    help="read the winners that ship with Warpsmith (default: only where you have no archive)",
)
problem = click.option(
    "--problem",
    metavar="FILE",
    help="a problem file or bundled name (default: problem.py beside the kernel)",
    shell_complete=completion.offering(completion.bundled_problems, files=True),
)
entry = click.option("--entry", default="run", metavar="NAME", help="the kernel's function, if it is not `run`")
COMPLETERS = {
    "archive": completion.path,
    "python": completion.path,
    "target": completion.offering(completion.target_names),
}


def output(what: str) -> Decorator:
    path = click.option(
        "-o", "--output", required=True, metavar="FILE", shell_complete=completion.path, help=f"the {what} to write"
    )
    force = click.option("--force", is_flag=True, help="overwrite that file")
    return lambda command: path(force(command))


def setting(name: str) -> Decorator:
    """Its value stays text, and None where not given. `Settings.load` checks it."""
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    if field.annotation is bool:
        text = f"{field.description} (default: {'on' if field.default else 'off'})"
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    several = typing.get_origin(field.annotation) is list
    kind = typing.get_args(field.annotation)[0] if several else field.annotation
    choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
    default = ",".join(field.default) if several else field.default
    return click.option(
        f"--{flag}",
        metavar="|".join(choices) or field.title,
        help=f"{field.description}" + (f" (default: {default})" if default else ""),
        multiple=several,
        callback=(lambda _, __, given: ",".join(given) if given else None) if several else None,
        shell_complete=COMPLETERS.get(name, completion.offering(lambda _: choices)),
    )


def settings(*names: str) -> Decorator:
    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = setting(name)(command)
        return command

    return decorate

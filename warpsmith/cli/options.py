"""Command-line options, made from the fields of `Settings`."""

import typing
from collections.abc import Callable
from typing import Any, TypeVar

import click

from warpsmith.settings import Settings

Command = TypeVar("Command", bound=Callable[..., Any])
EVALUATION = ("target", "python", "timeout", "memory_gib", "sandbox", "compile_mode")

as_json = click.option("--json", "as_json", is_flag=True, help="print one JSON value")
shipped = click.option(
    "--shipped/--no-shipped",
    default=None,
    help="read the winners that ship with Warpsmith (default: only where you have no archive)",
)
problem = click.option(
    "--problem", metavar="FILE", help="a problem file or bundled name (default: problem.py beside the kernel)"
)
entry = click.option("--entry", default="run", metavar="NAME", help="the kernel's function, if it is not `run`")


def settings(*names: str) -> Callable[[Command], Command]:
    """Values stay text, and None where not given. `Settings.load` checks them."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            field, flag = Settings.model_fields[name], name.replace("_", "-")
            default = ",".join(field.default) if isinstance(field.default, list) else field.default
            how: dict[str, Any] = {"help": f"{field.description}" + (f" (default: {default})" if default else "")}
            if field.annotation is bool:
                option = click.option(f"--{flag}/--no-{flag}", default=None, **how)
            elif typing.get_origin(field.annotation) is list:
                option = click.option(
                    f"--{flag}", multiple=True, callback=lambda _, __, given: ",".join(given) or None, **how
                )
            else:
                option = click.option(f"--{flag}", metavar="VALUE", **how)
            command = option(command)
        return command

    return decorate

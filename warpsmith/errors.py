"""The failures that reach the user. Each has a message that names its cause."""

import difflib
from collections.abc import Iterable
from typing import Any


def suggestion(mistyped: str, known: Iterable[str], form: str = "{}", likeness: float = 0.6) -> str:
    """The end of a message that names the closest known word, or nothing if none is close."""
    close = difflib.get_close_matches(mistyped, list(known), n=1, cutoff=likeness)
    return f"; did you mean {form.format(close[0])}?" if close else ""


class InputError(Exception):
    """The user's input cannot be used."""


class HostError(Exception):
    """This machine failed at something that no candidate is to blame for."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` is what the call would have returned for the work so far."""

    def __init__(self, result: Any) -> None:
        self.result = result

    def __str__(self) -> str:
        return "every finished result is stored"


class SeedRejected(InputError):
    """The seed is itself faulty, so there is nothing to evolve."""

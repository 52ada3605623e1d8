"""The failures that reach the user. Each has a message that names its cause."""

import difflib
from collections.abc import Iterable


def suggestion(mistyped: str, known: Iterable[str], form: str = "{}") -> str:
    """The end of a message that names the closest known word, or nothing if none is close."""
    close = difflib.get_close_matches(mistyped, list(known), n=1)
    return f"; did you mean {form.format(close[0])}?" if close else ""


class InputError(Exception):
    """The user's input cannot be used."""


class HostError(Exception):
    """This machine failed at something that no candidate is to blame for."""


class SeedRejected(InputError):
    """The seed is itself faulty, so there is nothing to evolve."""

"""Warpsmith evolves GPU kernels. `docs/python.md` describes this interface."""

import importlib
from typing import TYPE_CHECKING

from warpsmith.errors import HostError, InputError, Interrupted, SeedRejected

__all__ = [
    "Entry", "Exchange", "History", "HostError", "InputError", "Interrupted", "Listener", "Live", "Progress", "Result",
    "Row", "SeedRejected",
    "ask", "check", "evolve", "export", "leaderboard", "merge", "new", "report", "show", "suite", "tell",
]  # fmt: skip

if TYPE_CHECKING:
    from warpsmith.api import ask, check, evolve, export, leaderboard, merge, new, report, show, suite, tell
    from warpsmith.archive import Row
    from warpsmith.archive.history import History
    from warpsmith.cli.live import Live
    from warpsmith.records import Entry, Exchange, Result
    from warpsmith.search.progress import Listener, Progress
else:  # hidden from type checkers, which would let any name pass

    def __getattr__(name: str) -> object:
        """Loads on first use, since every worker imports this package and needs none of it."""
        if name not in __all__:
            raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
        return getattr(importlib.import_module("warpsmith.cli.live" if name == "Live" else "warpsmith.api"), name)

    def __dir__() -> list[str]:
        return __all__

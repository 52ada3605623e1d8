"""Warpsmith evolves GPU kernels. `docs/python.md` describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

from warpsmith.errors import HostError, InputError, SeedRejected

if TYPE_CHECKING:
    from warpsmith.api import ask, check, evolve, export, leaderboard, merge, new, report, show, suite, tell
    from warpsmith.search.progress import Listener

__all__ = [
    "HostError", "InputError", "Listener", "SeedRejected",
    "ask", "check", "evolve", "export", "leaderboard", "merge", "new", "report", "show", "suite", "tell",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Loads on first use, since every worker imports this package and needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
    return getattr(importlib.import_module("warpsmith.api"), name)

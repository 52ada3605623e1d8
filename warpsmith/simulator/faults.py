"""What a simulated launch can end in."""

from typing import Literal

Verdict = Literal["deadlock", "race", "crash", "unchecked"]


class Fault(Exception):
    """A launch that did not finish cleanly. `str(fault)` is the report."""

    def __init__(self, verdict: Verdict, report: str) -> None:
        super().__init__(verdict, report)
        self.verdict = verdict
        self.report = report

    def __str__(self) -> str:
        return self.report


class Unsupported(Exception):
    """The simulator lacks the named operation. The scheduler adds who needed it, and where."""


class Trap(Exception):
    """The running task did what stops a GPU. The text is a predicate: "reads past the end of x"."""

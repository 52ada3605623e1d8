"""A run's progress on standard error: one live line on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING, Self

from warpsmith.cli.output import say, tame
from warpsmith.display import clip, visible
from warpsmith.records import Entry, Venue
from warpsmith.search.progress import Front, Listener, Progress

if TYPE_CHECKING:
    from rich.status import Status

PLAIN_SECONDS = 10.0


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 300 else f"{seconds / 60:.0f} min"


def figures(entry: Entry) -> str:
    speedup = entry.result.speedup
    if not speedup:
        return f"{entry.result.verdict}, unmeasured"
    baselines = "/".join(dict.fromkeys(case.baseline for case in entry.result.measurements))
    return f"{entry.result.time_us:.1f} us, {speedup.value:.3f}x [{speedup.low:.3f}, {speedup.high:.3f}] of {baselines}"


def tally(progress: Progress) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in progress.verdicts.items()) or "none evaluated"
    cost = f" costing {progress.cost:.4f}" if progress.cost else ""
    return counts + (f"; {progress.tokens} tokens{cost}" if progress.tokens else "")


def place(front: Front, progress: Progress) -> str:
    """Its device, and its tool chain too where that alone tells it from another."""
    names = [one.venue.device or one.venue.target for one in (front, *progress.fronts)]
    return names[0] + (f" with {front.venue.toolchain}" if names.count(names[0]) > 2 else "")


class Live(Listener):
    """Outside a `with` block it prints plain lines, even on a terminal."""

    def __init__(self) -> None:
        self._status: Status | None = None
        self._printed = time.monotonic()
        self._leaders: dict[Venue, str] = {}
        self._warned: set[str] = set()
        self._stack = contextlib.ExitStack()
        self._first: Progress | None = None

    def __enter__(self) -> Self:
        # Standard output is for the result. Ray would print a node's death there, whatever it is told.
        self._stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        if sys.stderr.isatty():
            from rich.console import Console

            console = Console(stderr=True, markup=False, emoji=False, highlight=False)
            self._status = self._stack.enter_context(console.status(""))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _keep(self, line: str) -> None:
        if self._status:
            self._status.console.print(tame(line), soft_wrap=True)
        else:
            say(line, error=True)

    def step(self, doing: str) -> None:
        if self._status:
            from rich.text import Text

            self._status.update(Text(tame(doing)))
        else:
            self._printed = time.monotonic()
            say(doing, error=True)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._keep(f"warning: {message}")

    def _time_left(self, now: Progress) -> str:
        """From the pace since the first result, as loading and the seed take far longer than what follows."""
        if not (self._first and self._first.share_done):
            self._first = now
        if (done := now.share_done - self._first.share_done) <= 0:
            return ""
        return f"{duration((now.seconds - self._first.seconds) * (1 - now.share_done) / done)} left; "

    def update(self, progress: Progress) -> None:
        clock, left = f"[{duration(progress.seconds):>6}]", self._time_left(progress)
        leads = []
        for front in progress.fronts:
            if (best := front.best) and best.result.speedup:
                where = f" on {place(front, progress)}" if progress.fronts[1:] else ""
                leads.append(f"{best.result.speedup.value:.3f}x{where}")
                if best.id != self._leaders.get(front.venue):
                    self._leaders[front.venue] = best.id
                    who = f"{best.id} by {best.candidate.agent}{where}"
                    self._keep(
                        f"{clock} leader {who}: {figures(best)}  {visible(clip(best.candidate.note, 100))}".rstrip()
                    )
        if self._status or time.monotonic() > self._printed + PLAIN_SECONDS:
            lead = f"best {', '.join(leads)}" if leads else "unmeasured"
            self.step(f"{clock} {left}{lead}; {tally(progress)}")

"""Warpsmith's side: `evolve` with every default check, and a clock on its results."""

import contextlib
import sys
from collections import Counter
from pathlib import Path

import warpsmith
from peers import age
from warpsmith import targets
from warpsmith.archive import Archive
from warpsmith.problems.files import read_problem
from warpsmith.records import Candidate, Venue, digest
from warpsmith.settings import Settings


class Clock(warpsmith.Listener):
    """Counts the results of `window` seconds, which begin after those of the seed and of `skipped` candidates."""

    def __init__(self, window, skipped):
        self.window, self.skipped, self.seed_at, self.opened_at, self.seconds = window, skipped, None, None, 0.0
        self.seen, self.results, self.champions = set(), {}, {}

    def warn(self, message):
        print(message, file=sys.stderr)

    def update(self, progress):
        now, best, latest = age(), progress.best, progress.latest
        self.seed_at = self.seed_at or now
        if best and best.id not in self.champions:
            Path(f"found_{best.id}.py").write_text(best.candidate.source)
            self.champions[best.id] = {"id": best.id, "at": now, "time_us": best.result.time_us}
        if self.opened_at and latest.id not in self.seen:
            self.results[latest.id] = latest.result
        self.seen.add(latest.id)
        if len(self.seen) > self.skipped:
            self.opened_at = self.opened_at or now
            self.seconds = now - self.opened_at
        if self.seconds > self.window:
            raise KeyboardInterrupt


def leave_waiting(problem, kernels):
    """As `tell --defer` does."""
    with Archive(Settings().archive, create=True) as archive:
        venue = Venue(target=targets.DEFAULT, device="", toolchain="")
        shelf = archive.open_shelf(read_problem(Path(problem)), venue, targets.find(venue.target))
        for source in (Path(kernel).read_text() for kernel in kernels):
            shelf.add(Candidate(problem=shelf.problem, source=source, agent="tell", family=digest(source)))


def search(seed, problem, window, waiting=(), skipped=0, **settings):
    if waiting:
        leave_waiting(problem, waiting)
    clock = Clock(window, skipped)
    with contextlib.suppress(warpsmith.Interrupted):  # by the clock
        warpsmith.evolve(seed, problem, listener=clock, minutes=60, **settings)
    yield {
        "seed_at": clock.seed_at,
        "seconds": clock.seconds,
        "settled": len(clock.results),
        "timed": sum(bool(result.measurements) and not result.twin for result in clock.results.values()),
        "verdicts": Counter(result.verdict for result in clock.results.values()),
        "champions": list(clock.champions.values()),
    }

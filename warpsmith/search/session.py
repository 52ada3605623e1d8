"""What `evolve`, `ask` and `tell` share: an evaluator, a shelf of the archive, and the contest between them."""

import contextlib
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from warpsmith.agents import knobs
from warpsmith.archive import Archive, Shelf
from warpsmith.errors import InputError
from warpsmith.evaluators.contest import Contest
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.problems.files import Problem
from warpsmith.records import Candidate, Entry, Result, Venue
from warpsmith.search.progress import Listener
from warpsmith.settings import Settings
from warpsmith.targets import Target


def vet_archive(path: Path) -> None:
    """Finds a bad archive at once, yet makes no new one until the problem has loaded."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot make the archive {path}: there is no such folder")
    if path.exists():
        Archive(path, create=True).database.close()


def as_seed(shelf: Shelf, source: str) -> Candidate:
    return Candidate(problem=shelf.problem, source=source, agent="seed", family=knobs.family(source))


def passed(shelf: Shelf, source: str) -> Entry | None:
    """A seed that needs no new evaluation. A rejection may have been the settings' doing."""
    known = shelf.entry(shelf.id_for(source))
    return known if known and not known.result.verdict.rejected else None


class Session:
    """Entering it only starts torch's import, so that the caller can do its own slow imports meanwhile."""

    def __init__(
        self, problem: Problem, settings: Settings, listener: Listener, nursery: Nursery | None = None
    ) -> None:
        self._shared = nursery
        self.problem, self.settings, self.listener = problem, settings, listener
        self.began = time.monotonic()
        self._stack, self._workers = contextlib.ExitStack(), contextlib.ExitStack()
        self._archives: dict[Path, Archive] = {}

    def __enter__(self) -> Self:
        vet_archive(self.settings.archive)
        if not self.settings.ray:
            _ = self.evaluator
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()  # first, so that no lane has a result for an archive that is closed
        self._stack.close()

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """For this machine's first GPU."""
        self.listener.step("loading PyTorch and the problem")
        return self._workers.enter_context(Evaluator(self.problem, self.settings, self.listener.warn, self._shared))

    def open(self) -> None:
        self.evaluator.start()
        self.use(self.settings.archive)

    def use(self, path: Path) -> None:
        self.shelf = self.open_shelf(path, self.evaluator.venue, self.evaluator.target)
        self.contest = Contest(self.evaluator, self.shelf)

    def open_shelf(self, path: Path, venue: Venue, target: Target) -> Shelf:
        if path not in self._archives:
            self._archives[path] = self._stack.enter_context(Archive(path, create=True))
        return self._archives[path].open_shelf(self.problem, venue, target)

    def plant(self, source: str) -> Entry:
        return passed(self.shelf, source) or self.try_seed(source, self.shelf, self.contest.enter, self.evaluator.venue)

    def try_seed(self, source: str, shelf: Shelf, enter: Callable[[Candidate], Result], venue: Venue) -> Entry:
        seed = as_seed(shelf, source)
        self.listener.step("checking the seed" + (" and timing it against the baselines" if venue.device else ""))
        return Entry(candidate=seed, result=enter(seed))

"""What `evolve`, `ask` and `tell` share: an evaluator, a shelf of the archive, and the contest between them."""

import contextlib
import time
from collections import Counter
from pathlib import Path
from typing import Self

from warpsmith.agents import knobs, lifting
from warpsmith.archive import Archive
from warpsmith.errors import InputError
from warpsmith.evaluators.contest import Contest
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.problems.files import Problem
from warpsmith.records import Candidate, Entry, Verdict
from warpsmith.search.progress import Listener
from warpsmith.settings import Settings


def vet_archive(path: Path) -> None:
    """Finds a bad archive at once, yet makes no new one until the problem has loaded."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot make the archive {path}: there is no such folder")
    if path.exists():
        Archive(path, create=True).database.close()


class Session:
    """Entering it only starts torch's import, so that the caller can do its own slow imports meanwhile."""

    def __init__(
        self, problem: Problem, settings: Settings, listener: Listener, nursery: Nursery | None = None
    ) -> None:
        self._shared = nursery
        self.problem, self.settings, self.listener = problem, settings, listener
        self.began = time.monotonic()
        self.verdicts = Counter[Verdict]()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        vet_archive(self.settings.archive)
        self.listener.step("loading PyTorch and the problem")
        self.evaluator = Evaluator(self.problem.path, self.settings, self.listener.warn, self._shared)
        return self

    def __exit__(self, *_: object) -> None:
        self.evaluator.__exit__()  # first, so that no lane has a result for an archive that is closed
        self._stack.close()

    def open(self) -> None:
        self.evaluator.start()
        self.use(self.settings.archive)

    def use(self, path: Path) -> None:
        archive = self._stack.enter_context(Archive(path, create=True))
        self.shelf = archive.open_shelf(self.problem, self.evaluator.venue, self.evaluator.target)
        self.contest = Contest(self.evaluator, self.shelf)

    def seed(self, source: str) -> Candidate:
        return Candidate(problem=self.shelf.problem, source=source, agent="seed", family=knobs.family(source))

    def pinned(self, source: str) -> str:
        """A seed whose autotuners are held to their first config that fits. Finding that takes no GPU."""
        configs = self.evaluator.attempt(source, lambda dossier: dossier.build.recording.autotuned, lambda _: {})
        return lifting.tunable(source, configs) if configs else source

    def plant(self, source: str) -> Entry:
        """Evaluates a seed, unless it has passed here before. A rejection may have been the settings' doing."""
        known = self.shelf.entry(self.shelf.id_for(source))
        if known and not known.result.verdict.rejected:
            return known
        seed = self.seed(source)
        self.listener.step("checking the seed" + (" and timing it against the baselines" if self.evaluator.gpu else ""))
        entry = Entry(candidate=seed, result=self.contest.enter(seed))
        self.verdicts[entry.result.verdict] += 1
        return entry

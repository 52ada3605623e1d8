"""One run of `evolve`."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from warpsmith.agents.base import Agent
from warpsmith.agents.llm.meter import Meter
from warpsmith.agents.rewriters import Rewriter
from warpsmith.agents.tuner import RandomSearch, Tuner
from warpsmith.errors import HostError, SeedRejected
from warpsmith.evaluators import profiler
from warpsmith.records import Entry
from warpsmith.search.casting import cast
from warpsmith.search.loop import Budget, Search
from warpsmith.search.progress import INTERRUPTED, Progress
from warpsmith.search.session import Session

# With no budget given, a run lasts so long on a GPU, and makes so many candidates without one.
DEFAULT_MINUTES, DEFAULT_UNTIMED_CANDIDATES = 2.0, 12
AGENTS: dict[str, Callable[[], Agent]] = {"tuner": Tuner, "rewriter": Rewriter, "random": RandomSearch}


class Run:
    def __init__(self, session: Session) -> None:
        self.session, self.settings, self.listener = session, session.settings, session.listener
        self.meter = Meter(self.settings)
        self.seed: Entry | None = None
        self.latest: Entry | None = None
        self._can_profile = profiler.available()

    def _authors(self, stack: contextlib.ExitStack) -> list[Agent]:
        settings = self.settings
        if not (settings.model or settings.agent_command):
            return []
        from warpsmith.agents.llm.author import Author
        from warpsmith.agents.llm.writers import Command, Model, Writer

        writers: list[Writer] = [Model(model, settings, self.meter) for model in dict.fromkeys(settings.model)]
        writers += [Command(settings.agent_command)] if settings.agent_command else []
        return [
            Author(stack.enter_context(contextlib.closing(w)), settings.concurrency, self.listener.warn)
            for w in writers
        ]

    def _budget(self) -> Budget:
        candidates, minutes = self.settings.candidates, self.settings.minutes
        if candidates is None and minutes is None:
            candidates, minutes = (
                (None, DEFAULT_MINUTES) if self.session.evaluator.gpu else (DEFAULT_UNTIMED_CANDIDATES, None)
            )
        return Budget(math.inf if candidates is None else candidates, self.session.began + 60 * (minutes or math.inf))

    def evolve(self, source: str, *further_seeds: str, understudies: Sequence[str] = ()) -> Progress:
        session = self.session
        with contextlib.ExitStack() as stack:
            authors = self._authors(stack)
            session.open()
            self.budget = self._budget()
            for weakness in session.evaluator.prepare_for_search():
                self.listener.warn(f"{weakness}; give it inputs that tell right from wrong")
            source = cast(source, [*understudies, *further_seeds], session.evaluator.target, self.listener.warn)
            self.seed = self.latest = session.plant(source if self.settings.autotune else session.pinned(source))
            if (result := self.seed.result).verdict.rejected:
                raise SeedRejected(f"the seed is rejected as {result.verdict}: {result.reason}")
            for further in further_seeds:
                session.shelf.add(session.seed(further))
            self._report(None)
            agents = authors + [AGENTS[name]() for name in dict.fromkeys(self.settings.agents)]
            # Lanes beyond the cores keep the compilers at work while candidates wait for the GPU or a model.
            lanes = session.evaluator.cores * 3 // 2 + sum(author.most_at_once for author in authors)
            chore = self._profile if session.evaluator.gpu else None
            try:
                ended = Search(session.shelf, session.contest, agents, self.budget, lanes, self._report, chore).run()
            except KeyboardInterrupt:
                ended = INTERRUPTED
            return self._progress(ended)

    def _profile(self) -> None:
        try:
            if self._can_profile:
                self.session.contest.profile_champion()
        except HostError as error:
            self._can_profile = False
            self.listener.warn(f"Nsight Compute does not work here, so leaders have no stall reasons: {error}")

    def _report(self, entry: Entry | None) -> None:
        if entry:
            self.latest = entry
            self.session.verdicts[entry.result.verdict] += 1
        self.listener.update(self._progress())

    def _progress(self, ended: str = "") -> Progress:
        session, budget, now = self.session, self.budget, time.monotonic()
        by_time = (now - session.began) / (budget.deadline - session.began)
        by_count = min(budget.made, session.verdicts.total()) / max(budget.candidates, 1)
        return Progress(
            problem=session.shelf.problem,
            venue=session.evaluator.venue,
            archive=self.settings.archive,
            seconds=now - session.began,
            share_done=min(1.0, max(by_time, by_count)),
            new_candidates=budget.made,
            verdicts=dict(session.verdicts),
            tokens=self.meter.tokens,
            cost=self.meter.cost,
            seed=(self.seed and session.shelf.entry(self.seed.id)) if ended else self.seed,
            best=session.shelf.champion(),
            latest=self.latest,
            ended=ended,
        )

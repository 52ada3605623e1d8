"""One run of `evolve`."""

import contextlib
import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from warpsmith.agents import lifting
from warpsmith.agents.base import Agent
from warpsmith.agents.llm.meter import Meter
from warpsmith.agents.llm.writers import Writer
from warpsmith.agents.rewriters import Rewriter
from warpsmith.agents.tuner import RandomSearch, Tuner
from warpsmith.evaluators.opening import STARTING_CORES
from warpsmith.fleet.connection import connected
from warpsmith.fleet.crews import Crew
from warpsmith.fleet.luggage import Luggage
from warpsmith.fleet.muster import Fleet
from warpsmith.fleet.posts import LocalPost, Post, local_posts
from warpsmith.records import Entry, Venue, Verdict
from warpsmith.search.casting import cast
from warpsmith.search.loop import Budget, Chore, Loop, Search
from warpsmith.search.progress import INTERRUPTED, Front, Progress
from warpsmith.search.session import Session, as_seed, passed
from warpsmith.settings import Settings

# With no budget given, a run lasts so long on a GPU, and makes so many candidates without one.
DEFAULT_MINUTES, DEFAULT_UNTIMED_CANDIDATES = 2.0, 12
OPENING_PER_CORE = 3
# The profiler holds the GPU, and only prompts and `show` use what it finds.
PROFILING_SECONDS, PROFILING_SECONDS_WITHOUT_MODELS = 20.0, 100.0
SPECIALIST_SECONDS = 20.0  # between their audits, which take a few seconds each
AGENTS: dict[str, Callable[[], Agent]] = {"tuner": Tuner, "rewriter": Rewriter, "random": RandomSearch}


def writers_for(settings: Settings, meter: Meter) -> list[Writer]:
    if not (settings.model or settings.agent_command):
        return []
    from warpsmith.agents.llm.command import Command
    from warpsmith.agents.llm.model import Model

    writers: list[Writer] = [Model(model, settings, meter) for model in dict.fromkeys(settings.model)]
    return [*writers, Command(settings.agent_command)] if settings.agent_command else writers


class Run:
    def __init__(self, session: Session) -> None:
        self.session, self.settings, self.listener = session, session.settings, session.listener
        self.meter = Meter(self.settings)
        self.latest: Entry | None = None
        self._searches: dict[Crew, Search] = {}
        self._agents = defaultdict[Crew, dict[str, Agent]](
            lambda: {name: AGENTS[name]() for name in self.settings.agents}
        )
        self._verdicts = defaultdict[Crew, Counter[Verdict]](Counter)

    def _authors(self, stack: contextlib.ExitStack) -> list[Agent]:
        if not (writers := writers_for(self.settings, self.meter)):
            return []
        from warpsmith.agents.llm.author import Author

        return [
            Author(stack.enter_context(contextlib.closing(w)), self.settings.concurrency, self.listener.warn)
            for w in writers
        ]

    def _budget(self, venue: Venue) -> Budget:
        candidates, minutes = self.settings.candidates, self.settings.minutes
        if candidates is None and minutes is None:
            candidates, minutes = (None, DEFAULT_MINUTES) if venue.device else (DEFAULT_UNTIMED_CANDIDATES, None)
        return Budget(math.inf if candidates is None else candidates, self.session.began + 60 * (minutes or math.inf))

    def _waves(self, stack: contextlib.ExitStack) -> list[list[Post]]:
        """This machine's further GPUs start after the seed's result, so that they do not delay it."""
        session, settings = self.session, self.settings
        if not settings.ray:
            first, *further = local_posts(session.evaluator)
            return [[first], further]
        luggage = Luggage.pack(session.problem.path, settings)
        session.problem.vet_unchanged()
        stack.enter_context(connected(settings.ray))
        from warpsmith.fleet.cluster import remote_posts

        posts = remote_posts(luggage, settings.workers, self.listener.warn)
        self.listener.step("loading PyTorch and the problem on the cluster")
        return [posts]

    def _open_early(self, source: str, crew: Crew) -> None:
        """The baselines take seconds to compile, in which the tuner's first candidates can compile and race."""
        agents, settings = self._agents[crew], self.settings
        post, tuner = next(iter(crew.posts), None), agents.get("tuner")
        if not (crew.venue.device and isinstance(post, LocalPost) and isinstance(tuner, Tuner)):
            return
        seed = as_seed(crew.shelf, source)
        # One that waits may depose the seed, and make those races vain. A timeout is meant for the seed alone.
        if settings.timeout or any(waiting.id != seed.id for waiting in crew.shelf.backlog()):
            return
        if settings.autotune and lifting.autotunes(source):  # its variants depend on what it will choose
            return
        most = OPENING_PER_CORE * (post.evaluator.cores - STARTING_CORES)
        count = most if settings.candidates is None else min(most, settings.candidates // len(agents))
        post.contest.anticipate(source, tuner.foresee(seed, count))

    def _plant(self, source: str, further_seeds: Sequence[str], understudies: Sequence[str], crew: Crew) -> Entry:
        source = cast(source, [*understudies, *further_seeds], crew.facts.target, self.listener.warn)
        if not self.settings.autotune and (configs := crew.first_configs(source)):
            source = lifting.tunable(source, configs)
        if not (entry := passed(crew.shelf, source)):
            self._open_early(source, crew)
            entry = self.session.try_seed(source, crew.shelf, crew.enter, crew.venue)
            self._verdicts[crew][entry.result.verdict] += 1
        for further in further_seeds if not entry.result.verdict.rejected else ():
            crew.shelf.add(as_seed(crew.shelf, further))
        return entry

    def evolve(self, source: str, *further_seeds: str, understudies: Sequence[str] = ()) -> Progress:
        with contextlib.ExitStack() as stack:
            self.authors = self._authors(stack)
            waves = self._waves(stack)
            self.fleet = Fleet(
                lambda facts: self.session.open_shelf(self.settings.archive, facts.venue, facts.target),
                functools.partial(self._plant, source, further_seeds, understudies),
                self.listener.warn,
            )
            stack.callback(self.fleet.close)
            for posts in waves:
                self.fleet.enlist(posts)
            first = self.fleet.review()[0][0]
            self.budget, self.latest = self._budget(first.venue), first.seed
            self.loop = Loop(self.budget, self._review)
            self._review()
            try:
                ended = self.loop.run()
            except KeyboardInterrupt:
                ended = INTERRUPTED
            capped = "; no further call fitted under the cap on tokens or cost"
            return self._progress(ended + capped if self.meter.has_refused and ended != INTERRUPTED else ended)

    def _review(self) -> bool:
        """Gives each venue a search, with lanes for the devices that it has now."""
        crews, expecting = self.fleet.review()
        for crew in crews:
            if crew not in self._searches:
                agents = [*self.authors, *self._agents[crew].values()]
                report = functools.partial(self._report, crew)
                self._searches[crew] = Search(crew.shelf, crew, agents, self.budget, 0, report, self._chores(crew))
                self.loop.add(self._searches[crew])
                report(None)
            lanes = crew.lanes
            self._searches[crew].lanes = lanes and lanes + sum(author.most_at_once for author in self.authors)
        return expecting

    def _chores(self, crew: Crew) -> list[Chore]:
        profiling = PROFILING_SECONDS if self.authors else PROFILING_SECONDS_WITHOUT_MODELS
        chores = [
            Chore("profiler", crew.profile_champion, profiling),
            Chore("specialists", crew.audit_specialist, SPECIALIST_SECONDS, to_the_end=True),
        ]
        return chores if crew.venue.device else []

    def _report(self, crew: Crew, entry: Entry | None) -> None:
        if entry:
            self.latest = entry
            self._verdicts[crew][entry.result.verdict] += 1
        self.listener.update(self._progress())

    def _front(self, crew: Crew, *, final: bool) -> Front:
        seed = crew.shelf.entry(crew.seed.id) if final and crew.seed else crew.seed
        verdicts = dict(self._verdicts[crew])
        return Front(venue=crew.venue, devices=crew.names, verdicts=verdicts, seed=seed, best=crew.shelf.champion())

    def _progress(self, ended: str = "") -> Progress:
        session, budget, now = self.session, self.budget, time.monotonic()
        fronts = [self._front(crew, final=bool(ended)) for crew in self._searches]
        verdicts = sum((Counter(front.verdicts) for front in fronts), Counter[Verdict]())
        by_time = (now - session.began) / (budget.deadline - session.began)
        by_count = min(budget.made, verdicts.total()) / max(budget.candidates, 1)
        return Progress(
            problem=self.loop.searches[0].shelf.problem,
            venue=fronts[0].venue,
            archive=self.settings.archive,
            seconds=now - session.began,
            share_done=min(1.0, max(by_time, by_count)),
            new_candidates=budget.made,
            verdicts=dict(verdicts),
            tokens=self.meter.tokens,
            cost=self.meter.cost,
            seed=fronts[0].seed,
            best=fronts[0].best,
            latest=self.latest,
            fronts=fronts,
            ended=ended,
        )

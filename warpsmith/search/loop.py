"""The LangGraph loop: hand free lanes to agents, collect what they find, and stop when the budget is spent.

Each attempt runs in a lane, a thread that mostly waits: for a model, for a compiler, or for the GPU.
"""

import math
import queue
import random
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypedDict

from langgraph.graph import END, START, StateGraph

from warpsmith.agents.base import Agent, Spent, offspring
from warpsmith.agents.tuner import SHORT_TUNING
from warpsmith.archive import Shelf
from warpsmith.fleet.crews import Lost
from warpsmith.graphs import run_privately
from warpsmith.records import TUNERS, Candidate, Entry, Result
from warpsmith.search.bandit import Bandit

TICK_SECONDS = 0.25
BACKLOG = "backlog"


class Chore(NamedTuple):
    name: str
    work: Callable[[], bool | None]  # tells whether there was anything to do
    every_seconds: float  # while candidates are under way
    to_the_end: bool = False  # once none is, it is repeated until nothing is left to do

    def attempt(self, _: object) -> bool:
        return bool(self.work())


@dataclass
class Budget:
    candidates: float
    deadline: float  # on the monotonic clock
    ids: set[str] = field(default_factory=set)  # of the new candidates, which count once however many venues try them
    reserved: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def made(self) -> int:
        return len(self.ids)

    @property
    def free(self) -> float:
        return self.candidates - self.made - self.reserved


@dataclass
class Attempt:
    """The lab that an agent works in."""

    search: "Search"
    agent: str
    reserved: int
    epoch: int
    began: float = field(default_factory=time.monotonic)
    tokens: int = 0
    fruitful: bool = True
    error: BaseException | None = None

    @property
    def shelf(self) -> Shelf:
        return self.search.shelf

    def charge(self, tokens: int) -> None:
        self.tokens += tokens

    def reserve(self) -> bool:
        budget = self.search.budget
        with budget.lock:
            if not self.reserved and budget.free >= 1:
                self.reserved, budget.reserved = 1, budget.reserved + 1
        return bool(self.reserved)

    def trial(
        self, source: str, parent: Entry, agent: str, note: str = "", other_parent: Entry | None = None
    ) -> Entry | None:
        candidate = offspring(source, parent, agent, note, other_parent)
        if not self.reserve():
            raise Spent
        with (budget := self.search.budget).lock:
            if not self.search.admit(candidate):
                return None
            self.reserved, budget.reserved = self.reserved - 1, budget.reserved - 1
            budget.ids.add(candidate.id)
        familiar = agent in TUNERS and not parent.result.verdict.rejected
        return self.search.evaluate(candidate, self.agent, familiar=familiar)


class Entrance(Protocol):
    """A contest, or the crew of a venue."""

    def enter(self, candidate: Candidate, *, familiar: bool = False) -> Result: ...


class Search:
    """At one venue."""

    loop: "Loop"

    def __init__(
        self,
        shelf: Shelf,
        contest: Entrance,
        agents: Sequence[Agent],
        budget: Budget,
        lanes: int,
        on_news: Callable[[Entry | None], None],
        chores: Sequence[Chore] = (),
    ) -> None:
        self.shelf, self.contest, self.budget, self.lanes, self.on_news = shelf, contest, budget, lanes, on_news
        self.agents = {agent.name: agent for agent in agents}
        self._chores_began = dict.fromkeys(chores, time.monotonic())
        self.bandit = Bandit(random.Random())
        self.backlog = deque(shelf.backlog())
        self.running = Counter[str]()
        self.champion = shelf.champion()
        self._admitted = {candidate.id for candidate in self.backlog}
        self._epoch = 0  # counts results
        self._idle_since: dict[str, int] = {}
        self._founders: dict[str, tuple[str, int]] = {}  # by family: its author, and its results so far

    def admit(self, candidate: Candidate) -> bool:
        """One that was timed only elsewhere, or before the problem changed, counts as new here."""
        if candidate.id in self._admitted or self.shelf.result(candidate.id):
            return False
        self._admitted.add(candidate.id)
        self.shelf.add(candidate)
        return True

    def evaluate(self, candidate: Candidate, agent: str, *, familiar: bool = False) -> Entry:
        entry = Entry(candidate=candidate, result=self.contest.enter(candidate, familiar=familiar))
        self.loop.news.put(lambda: self._hear_result(agent, entry))
        return entry

    def run(self) -> str:
        """With no other venue beside it."""
        loop = Loop(self.budget)
        loop.add(self)
        return loop.run()

    def fill_lane(self) -> bool:
        if self.running.total() >= self.lanes or time.monotonic() >= self.budget.deadline:
            return False
        if candidate := self._foreign_winner() or (self.backlog.popleft() if self.backlog else None):
            self._start(BACKLOG, 0, lambda _: bool(self.evaluate(candidate, BACKLOG)))
        elif agent := self._next_agent():
            with self.budget.lock:
                reserved = int(min(agent.candidates_per_attempt, self.budget.free))
                self.budget.reserved += reserved
            self._start(agent.name, reserved, agent.attempt)
        else:
            return False
        return True

    def do_chores(self) -> None:
        now = time.monotonic()
        busy = self.running.total() > sum(self.running[chore.name] for chore in self._chores_began)
        for chore, began in self._chores_began.items():
            left_over = chore.to_the_end and self._idle_since.get(chore.name) != self._epoch
            if not self.running[chore.name] and (now > began + chore.every_seconds if busy else left_over):
                self._chores_began[chore] = now
                self._start(chore.name, 0, chore.attempt)

    def _foreign_winner(self) -> Candidate | None:
        winners = (other.champion.candidate for other in self.loop.searches if other is not self and other.champion)
        with self.budget.lock:
            return next(filter(self.admit, winners), None)

    def _next_agent(self) -> Agent | None:
        able = [
            name
            for name, agent in self.agents.items()
            if sum(search.running[name] for search in self.loop.searches) < agent.most_at_once
            and self._idle_since.get(name) != self._epoch
        ]
        # A counted budget would be gone before the agents knew what the backlog is worth.
        if not able or self.budget.free < 1 or (self.running[BACKLOG] and math.isfinite(self.budget.candidates)):
            return None
        # Every agent keeps one lane, so that none is judged on old evidence alone.
        return self.agents[next((name for name in able if not self.running[name]), None) or self.bandit.choose(able)]

    def _start(self, agent: str, reserved: int, work: Callable[[Attempt], bool]) -> None:
        attempt = Attempt(self, agent, reserved, self._epoch)

        def lane() -> None:
            try:
                attempt.fruitful = work(attempt)
            except Spent:
                attempt.fruitful = False
            except Lost:
                pass
            except BaseException as error:
                attempt.error = error
            self.loop.news.put(lambda: self._hear_end(attempt))

        self.running[agent] += 1
        threading.Thread(target=lane, daemon=True).start()

    def _hear_result(self, agent: str, entry: Entry) -> None:
        self._epoch += 1
        self._credit(agent, entry)
        self.on_news(entry)

    def _hear_end(self, attempt: Attempt) -> None:
        if attempt.error:
            raise attempt.error
        self.running[attempt.agent] -= 1
        with self.budget.lock:
            self.budget.reserved -= attempt.reserved
        self.bandit.charge(attempt.agent, time.monotonic() - attempt.began, attempt.tokens)
        if not attempt.fruitful:
            self._idle_since[attempt.agent] = attempt.epoch

    def _credit(self, agent: str, entry: Entry) -> None:
        """What a new structure gains in its short tuning goes to the agent that made the structure."""
        founder, results = self._founders.get(entry.candidate.family, (agent, 0))
        self._founders[entry.candidate.family] = founder, results + 1
        if entry.result.standing == "confirmed" and (champion := self.shelf.champion()):
            before, after = self.champion.result.speedup if self.champion else None, champion.result.speedup
            if champion.id == entry.id and before and after:
                self.bandit.credit(founder if results <= SHORT_TUNING else agent, math.log(after.value / before.value))
                self.champion = champion


class State(TypedDict):
    ended: str


class Loop:
    """Runs the searches of all venues on one budget."""

    def __init__(self, budget: Budget, review: Callable[[], bool] = lambda: False) -> None:
        """`review` comes before each round. It may add searches, and tells whether to wait for more."""
        self.budget, self.review = budget, review
        self.searches: list[Search] = []
        self._queue: list[Search] = []
        self.news = queue.SimpleQueue[Callable[[], None]]()

    def add(self, search: Search) -> None:
        search.loop = self
        self.searches.append(search)
        self._queue.insert(0, search)

    def run(self) -> str:
        """Gives the reason why it ended. Candidates still under way then wait in the archive for the next run."""
        graph = StateGraph(State)
        graph.add_node("dispatch", self._dispatch)
        graph.add_node("collect", self._collect)
        graph.add_edge(START, "dispatch")
        graph.add_conditional_edges("dispatch", lambda state: END if state["ended"] else "collect")
        graph.add_conditional_edges("collect", lambda state: END if state["ended"] else "dispatch")
        ended: str = run_privately(graph.compile(), {"ended": ""}, most_steps=sys.maxsize)["ended"]
        return ended

    def _dispatch(self, state: State) -> State:
        expecting = self.review()
        # The venue that has waited longest goes first, so that all get their share of the budget and of the models.
        while served := next(filter(Search.fill_lane, self._queue), None):
            self._queue.remove(served)
            self._queue.append(served)
        if time.monotonic() >= self.budget.deadline:
            return {"ended": "the time is up"}
        for search in self.searches:
            search.do_chores()
        if expecting or any(search.running.total() for search in self.searches):
            return {"ended": ""}
        return {
            "ended": "the budget of candidates is spent"
            if self.budget.free < 1
            else "the agents have nothing left to try"
        }

    def _collect(self, state: State) -> State:
        try:
            hear = self.news.get(timeout=min(TICK_SECONDS, max(0.0, self.budget.deadline - time.monotonic())))
        except queue.Empty:
            self.searches[0].on_news(None)
        else:
            hear()
        while not self.news.empty():
            self.news.get()()
        return {"ended": "the time is up" if time.monotonic() >= self.budget.deadline else ""}

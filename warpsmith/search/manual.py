"""`tell`: makes candidates of replies that were written outside the loop."""

from dataclasses import dataclass

from warpsmith.agents.base import offspring
from warpsmith.agents.llm import tasks, tickets
from warpsmith.archive import Shelf
from warpsmith.errors import InputError
from warpsmith.evaluators.contest import Contest
from warpsmith.records import Entry, Exchange, Result, Verdict


@dataclass
class Desk:
    """A lab with no budget. Without a contest, candidates are stored for the next run to take up."""

    shelf: Shelf
    contest: Contest | None

    def trial(
        self, source: str, parent: Entry, agent: str, note: str = "", other_parent: Entry | None = None
    ) -> Entry | None:
        candidate = offspring(source, parent, agent, note, other_parent)
        if known := self.shelf.entry(candidate.id):
            return known
        self.shelf.add(candidate)
        waiting = Result(verdict=Verdict.UNCHECKED, reason="stored for the next run of `evolve`")
        return Entry(candidate=candidate, result=self.contest.enter(candidate) if self.contest else waiting)

    def reserve(self) -> bool:
        return True

    def charge(self, tokens: int) -> None:
        pass


def tell(desk: Desk, exchange: Exchange, reply: str) -> Entry:
    if exchange.reply is not None:  # a second reply to one prompt is a new exchange
        exchange = exchange.model_copy(update={"id": None, "candidate": None, "fault": ""})
    exchange = exchange.model_copy(update={"reply": reply})
    exchange = exchange.model_copy(update={"id": desk.shelf.log(exchange)})
    entry, repair = tasks.settle(desk, tickets.task_of(desk.shelf, exchange), exchange)
    if not entry:
        assert repair
        raise InputError(repair.failure)
    return entry

"""What an agent is, and what the search lets it do."""

from typing import Protocol

from warpsmith.agents import knobs
from warpsmith.archive import Shelf
from warpsmith.records import Candidate, Entry


class Spent(Exception):
    """The budget allows no more."""


class Lab(Protocol):
    """Serves one attempt, in a thread of its own."""

    @property
    def shelf(self) -> Shelf: ...

    def trial(
        self, source: str, parent: Entry, agent: str, note: str = "", other_parent: Entry | None = None
    ) -> Entry | None:
        """Stores a candidate and waits for its result. None if it is no new one."""

    def reserve(self) -> bool:
        """Makes sure of room in the budget for one more trial, before anything is paid for it."""

    def charge(self, tokens: int) -> None:
        """Counts towards the cost of this attempt."""


class Agent(Protocol):
    name: str
    most_at_once: int
    candidates_per_attempt: int  # set aside for it, so that a slow agent is not starved by a quick one

    def attempt(self, lab: Lab) -> bool:
        """Proposes and learns. False if it has nothing to try until the archive changes."""


def offspring(source: str, parent: Entry, agent: str, note: str, other_parent: Entry | None) -> Candidate:
    return Candidate(
        problem=parent.candidate.problem,
        source=source,
        agent=agent,
        parent=parent.id,
        other_parent=other_parent.id if other_parent else None,
        note=note,
        family=knobs.family(source),
    )

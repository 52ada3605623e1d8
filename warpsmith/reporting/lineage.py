"""The family tree of a few leaders, in which long runs of steps are folded."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from warpsmith.archive import Shelf
from warpsmith.archive.shelf import read_candidate
from warpsmith.records import TUNERS, Candidate, Result, Verdict
from warpsmith.reporting import listings
from warpsmith.reporting.listings import Listing

MOST_EDITS = 12  # shown besides the seeds, the leaders and the forks between them


@dataclass(frozen=True)
class Step:
    id: str
    candidate: Candidate
    result: Result | None
    speedup: float | None
    rejection: Verdict | None  # here, or on another machine with this target
    since: str | None  # the nearest ancestor that is shown, with which `listing` compares it
    folded: int  # the steps between the two
    listing: Listing | None
    other_children: int  # those that lead to no leader
    branches: list[list["Step"]]  # the lines that fork off here


class Pedigree:
    """Who descends from whom, among all candidates of one problem."""

    def __init__(self, shelf: Shelf) -> None:
        self._database = shelf.database
        rows = shelf.database.query("SELECT id, parent, agent FROM candidates WHERE +problem = ?", shelf.problem)
        self.agents: dict[str, str] = {id: agent for id, _, agent in rows}
        self._parents: dict[str, str] = {id: parent for id, parent, _ in rows if parent in self.agents}
        self._children = Counter(self._parents.values())

    def _ancestry(self, leaders: list[str]) -> list[str]:
        """The first leader and its ancestors, the nearest first, and then what each further leader adds."""
        seen: dict[str, None] = {}
        for leader in leaders:
            id: str | None = leader
            while id and id not in seen:
                seen[id] = None
                id = self._parents.get(id)
        return list(seen)

    def lines(self, leaders: list[str], shelf: Shelf | None, ceiling: float | None = None) -> list[list[Step]]:
        """A line from each seed towards its foremost leader. Results come from `shelf`; none exceeds `ceiling`."""
        ancestry = self._ancestry(leaders)
        heirs = Counter(self._parents.get(id) for id in ancestry)
        shown = {*leaders, *(id for id in ancestry if heirs[id] > 1 or id not in self._parents)}
        shown.update([id for id in ancestry if id not in shown and self.agents[id] not in TUNERS][:MOST_EDITS])

        below: dict[str | None, list[tuple[str, int]]] = defaultdict(list)
        for id in filter(shown.__contains__, ancestry):
            above, folded = self._parents.get(id), 0
            while above and above not in shown:
                above, folded = self._parents.get(above), folded + 1
            below[above].append((id, folded))

        def line(id: str, folded: int, before: Candidate | None) -> list[Step]:
            candidate, result = read_candidate(self._database, id), shelf.result(id) if shelf else None
            verdict = shelf.known(id).result.verdict if shelf else Verdict.UNCHECKED
            speedup = result.speedup if result and not verdict.rejected else None
            onward = [line(*heir, candidate) for heir in below[id]]
            step = Step(
                id=id,
                candidate=candidate,
                result=result,
                speedup=min(speedup.value, ceiling) if speedup and ceiling else None,
                rejection=verdict if verdict.rejected else None,
                since=before.id if before else None,
                folded=folded,
                listing=listings.of_change(before, candidate) if before else listings.of_source(candidate),
                other_children=self._children[id] - heirs[id],
                branches=onward[1:],
            )
            return [step, *(onward[0] if onward else [])]

        return [line(*seed, None) for seed in below[None]]

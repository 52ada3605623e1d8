"""One candidate in full: where it comes from, and what every venue found."""

import difflib

from warpsmith import evidence
from warpsmith.archive import Archive
from warpsmith.records import TUNERS, Candidate, Exchange, Record, Result, Venue


class Appearance(Record):
    venue: Venue
    stale: bool  # the problem has changed since, so this holds no more
    shipped: bool  # measured on the project's device, and not by the user
    champion: bool
    result: Result
    evidence: list[str]
    edit_gain: float | None  # of the latest edit in its lineage, before any tuning
    tuning_gain: float | None  # since that edit


class Ancestor(Record):
    id: str
    agent: str
    note: str


class History(Record):
    id: str
    candidate: Candidate
    lineage: list[Ancestor]  # from the seed to the candidate
    diff: str  # from its parent
    appearances: list[Appearance]
    exchanges: list[Exchange]


def diff(parent: Candidate, child: Candidate) -> str:
    before, after = (candidate.source.splitlines(keepends=True) for candidate in (parent, child))
    return "".join(difflib.unified_diff(before, after, parent.id, child.id))


def history(archive: Archive, prefix: str) -> History:
    candidate = archive.candidate(prefix)
    line = archive.lineage(candidate)
    edit = max(at for at, ancestor in enumerate(line) if at == 0 or ancestor.agent not in TUNERS)
    appearances = []
    for contest in archive.contests(candidate.problem):
        shelf = archive.shelf(contest)
        if result := shelf.result(candidate.id):
            speedups = [found.speedup if (found := shelf.result(ancestor.id)) else None for ancestor in line]
            timed = [speedup.value for speedup in speedups[:edit] if speedup]  # passes over a repaired draft
            untuned, tuned = speedups[edit], speedups[-1]
            appearances.append(
                Appearance(
                    venue=Venue(target=contest.target, device=contest.device, toolchain=contest.toolchain),
                    stale=not contest.current,
                    shipped=contest.shipped,
                    champion=contest.current and contest.champion == candidate.id,
                    result=result,
                    evidence=evidence.describe(result, shelf.setting()[1]) if result.resources else [],
                    edit_gain=untuned.value / timed[-1] if untuned and timed else None,
                    tuning_gain=tuned.value / untuned.value if tuned and untuned and edit < len(line) - 1 else None,
                )
            )
    return History(
        id=candidate.id,
        candidate=candidate,
        lineage=[Ancestor(id=ancestor.id, agent=ancestor.agent, note=ancestor.note) for ancestor in line],
        diff=diff(line[-2], candidate) if len(line) > 1 else "",
        appearances=appearances,
        exchanges=[exchange for _, exchange in archive.exchanges("candidate = ?", candidate.id)],
    )

"""Gathers what the page shows. Its size does not grow with the number of candidates."""

import itertools
from dataclasses import dataclass

from warpsmith import evidence
from warpsmith.archive import Archive, ContestRow, Row, Shelf, ranking
from warpsmith.archive.shelf import read_candidate
from warpsmith.records import Result
from warpsmith.reporting import census, course, listings
from warpsmith.reporting.lineage import Pedigree, Step

MOST_ROWS = 10
MOST_STRUCTURES = 4  # whose best join the leaders in the tree
MOST_CHAPTERS = 12


@dataclass(frozen=True)
class Board:
    """The measured results on one device."""

    contest: ContestRow
    rows: list[Row]  # the champion first
    champion: Result
    seed: Result | None  # the one that the champion descends from, if that was timed here
    diagnosis: evidence.Diagnosis
    source: listings.Listing
    course: course.Course
    lineage: list[list[Step]]


@dataclass(frozen=True)
class Chapter:
    """One problem for one target."""

    boards: list[Board]
    untimed: list[Row]
    more_untimed: int
    lineage: list[list[Step]]  # of untimed candidates, where there is no board
    census: census.Census


@dataclass(frozen=True)
class Topic:
    """A problem and target in the overview."""

    problem: str
    target: str
    champions: list[Row]
    stale: bool  # it has no champion, and has changed since its last run or its last champion
    chapter: Chapter | None  # for those run most lately


def _board(shelf: Shelf, contest: ContestRow, pedigree: Pedigree) -> Board:
    rows = ranking.measured(shelf.database, contest, MOST_ROWS - 1)
    first, champion = rows[0], shelf.result(rows[0]["id"])
    assert champion and first["time_us"]
    leaders = [row["id"] for row in rows] + shelf.elites()[:MOST_STRUCTURES]
    lineage = pedigree.lines(leaders, shelf, first["speedup"])
    seed = lineage[0][0]
    return Board(
        contest=contest,
        rows=rows,
        champion=champion,
        seed=seed.result if seed.speedup and seed.id != first["id"] else None,
        diagnosis=evidence.diagnose(champion, shelf.setting()[1]),
        source=listings.of_source(read_candidate(shelf.database, first["id"])),
        course=course.trace(shelf, first["id"], first["time_us"]),
        lineage=lineage,
    )


def _chapter(archive: Archive, contests: list[ContestRow], ranked: list[ContestRow]) -> Chapter:
    untimed = ranking.unmeasured(archive.database, contests, -1)
    pedigree = Pedigree(archive.shelf(contests[0]))
    lineage = []
    if not ranked:
        former = [contest.champion for contest in contests if contest.champion][:1]
        current = next((archive.shelf(contest) for contest in contests if contest.current), None)
        lineage = pedigree.lines(former + [row["id"] for row in untimed[:MOST_ROWS]], current)
    return Chapter(
        boards=[_board(archive.shelf(contest), contest, pedigree) for contest in ranked],
        untimed=untimed[:MOST_ROWS],
        more_untimed=max(0, len(untimed) - MOST_ROWS),
        lineage=lineage,
        census=census.take(archive.database, contests, pedigree.agents),
    )


def gather(archive: Archive, problem: str | None, target: str | None) -> list[Topic]:
    grouped = itertools.groupby(archive.contests(problem, target), lambda contest: (contest.problem, contest.target))
    groups = {key: list(contests) for key, contests in grouped}
    latest = sorted(groups, key=lambda key: -groups[key][0].opened)[:MOST_CHAPTERS]
    topics = []
    for key, contests in groups.items():
        crowned = [contest for contest in contests if contest.champion]
        champions = {
            one: rows[0] for one in crowned if one.current and (rows := ranking.measured(archive.database, one, 0))
        }
        stale = not champions and not all(contest.current for contest in [contests[0], *crowned])
        chapter = _chapter(archive, contests, list(champions)) if key in latest else None
        topics.append(Topic(*key, list(champions.values()), stale, chapter))
    return topics

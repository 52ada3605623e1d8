"""All candidates in sum: what each agent's came to, and why those that failed did."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from pydantic_core import from_json

from warpsmith.archive import ContestRow
from warpsmith.archive.database import Database
from warpsmith.archive.shelf import ACCEPTED

MOST_CAUSES = 8
MOST_AGENTS = 12
CAUSE_LETTERS = 160
NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)\b")
NO_KERNEL = "no kernel"


class Tally(NamedTuple):
    agent: str
    tried: int
    rejected: int


class Cause(NamedTuple):
    verdict: str
    cause: str  # the reason's first line, without the numbers in which its instances differ
    times: int
    candidate: str | None  # the first instance
    reason: str


class Census(NamedTuple):
    tried: int
    rejected: int
    agents: list[Tally]
    causes: list[Cause]
    other_failures: int  # those with a rarer cause


def _shared(lines: list[str]) -> str:
    """What lines that differ only in their numbers have in common."""
    columns = zip(*map(NUMBER.findall, set(lines)), strict=False)
    common = (numbers[0] if len(set(numbers)) == 1 else "…" for numbers in columns)
    return NUMBER.sub(lambda _: next(common, "…"), lines[0])


def _causes(failures: list[tuple[str, str | None, str]]) -> list[Cause]:
    groups = defaultdict(list)
    for verdict, candidate, reason in failures:
        line = reason.strip().partition("\n")[0][:CAUSE_LETTERS]
        groups[verdict, NUMBER.sub("", line)].append((line, candidate, reason))
    commonest = sorted(groups.items(), key=lambda item: -len(item[1]))[:MOST_CAUSES]
    return [
        Cause(verdict, _shared([line for line, _, _ in group]), len(group), *group[0][1:])
        for (verdict, _), group in commonest
    ]


def take(database: Database, contests: list[ContestRow], agents: dict[str, str]) -> Census:
    """Of one problem and target. A candidate counts once, and stale and shipped results do not count."""
    current = ", ".join(str(contest.id) for contest in contests if contest.current and not contest.shipped)
    results = database.query(
        f"""SELECT candidate, verdict, iif(verdict IN {ACCEPTED}, NULL, evidence) FROM results
        WHERE contest IN ({current}) ORDER BY finished"""
    )
    # SQLite's own JSON functions refuse the NaN that a wrong result may hold.
    rejected = {id: (verdict, id, from_json(evidence)["reason"]) for id, verdict, evidence in results if evidence}
    tried = Counter(agents[id] for id in dict.fromkeys(id for id, _, _ in results) if id in agents)
    failed = Counter(agents[id] for id in rejected if id in agents)

    tallies = [Tally(agent, count, failed[agent]) for agent, count in tried.most_common()]
    if len(tallies) > MOST_AGENTS:
        rest = tallies[MOST_AGENTS - 1 :]
        others = Tally(f"{len(rest)} others", sum(one.tried for one in rest), sum(one.rejected for one in rest))
        tallies[MOST_AGENTS - 1 :] = [others]

    faults = database.query("SELECT fault FROM exchanges WHERE problem = ? AND fault != ''", contests[0].problem)
    failures = [*rejected.values(), *((NO_KERNEL, None, fault) for (fault,) in faults)]
    causes = _causes(failures)
    return Census(tried.total(), failed.total(), tallies, causes, len(failures) - sum(one.times for one in causes))

"""The leaderboard. Its rows are plain dictionaries, as there may be a hundred thousand."""

import math
from typing import NamedTuple, TypedDict

from pydantic_core import from_json

from warpsmith.archive.database import Database
from warpsmith.archive.shelf import ACCEPTED
from warpsmith.records import Z95

SHIPPED = "; shipped with Warpsmith"  # ends the tool chain of a shipped contest, which no run can then enter


class Row(TypedDict):
    id: str
    problem: str
    target: str
    device: str | None
    toolchain: str | None
    agent: str
    verdict: str
    standing: str  # champion, confirmed, screened, unmeasured, or stale
    rank: int | None  # shared by candidates that the measurements cannot tell apart
    time_us: float | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    own_share: float | None  # of its time, where it leaves the rest to a vendor library
    shipped: bool  # measured on the project's device, and not by the user


class Winners(TypedDict):
    problem: str
    devices: dict[str, Row | None]  # the champion on each device that any problem has one on


class ContestRow(NamedTuple):
    id: int
    problem: str
    target: str
    device: str
    toolchain: str
    champion: str | None
    opened: float
    current: bool  # held under the problem as it is now

    @property
    def shipped(self) -> bool:
        return self.toolchain.endswith(SHIPPED)


def _own_share(database: Database, contest: ContestRow, id: str) -> float | None:
    """SQLite's own JSON functions refuse the NaN that evidence may hold."""
    [(evidence,)] = database.query("SELECT evidence FROM results WHERE candidate = ? AND contest = ?", id, contest.id)
    share: float | None = from_json(evidence).get("own_share")
    return share


def measured(database: Database, contest: ContestRow, most: int) -> list[Row]:
    """The champion first. No other row claims more than the champion has proved, whatever it screened at."""
    select = f"""SELECT candidate, agent, verdict, standing, time_us, speedup, speedup_error FROM results
        JOIN candidates INDEXED BY candidates_by_agent ON candidates.id = candidate
        WHERE contest = ? AND speedup NOT NULL AND verdict IN {ACCEPTED}"""
    found = database.query(f"{select} AND candidate = ?", contest.id, contest.champion)
    found += database.query(
        f"{select} AND candidate != ? ORDER BY speedup DESC LIMIT ?", contest.id, contest.champion, most
    )
    rows: list[Row] = []
    rank, group_low, shipped = 0, math.inf, contest.shipped
    for place, (id, agent, verdict, standing, time_us, speedup, error) in enumerate(found, 1):
        spread = math.exp(Z95 * error)
        shown = min(speedup, found[0][5])
        if speedup * spread < group_low:
            rank, group_low = place, shown / spread
        rows.append(
            {
                "id": id,
                "problem": contest.problem,
                "target": contest.target,
                "device": contest.device,
                "toolchain": contest.toolchain,
                "agent": agent,
                "verdict": verdict,
                "standing": standing if rows else "champion",
                "rank": rank,
                "time_us": time_us if shown == speedup else found[0][4],
                "speedup": shown,
                "speedup_low": shown / spread,
                "speedup_high": speedup * spread,
                "own_share": _own_share(database, contest, id) if standing == "confirmed" else None,
                "shipped": shipped,
            }
        )
    return rows


def by_device(database: Database, contests: list[ContestRow]) -> list[Winners]:
    """Where a device has been used with several tool chains, its latest run with a champion counts."""
    champions = {
        (contest.problem, contest.device + ", shipped" * contest.shipped): row
        for contest in sorted(contests, key=lambda contest: contest.opened)
        if contest.current and contest.champion
        for row in measured(database, contest, 0)
    }
    devices = sorted({device for _, device in champions})
    return [
        {"problem": problem, "devices": {device: champions.get((problem, device)) for device in devices}}
        for problem in dict.fromkeys(contest.problem for contest in contests)
    ]


def unmeasured(database: Database, contests: list[ContestRow], most: int) -> list[Row]:
    """Those of one problem and target with no time that still holds, and no rejection that does."""
    current = ", ".join(str(contest.id) for contest in contests if contest.current)
    untimed = ", ".join(str(contest.id) for contest in contests if not (contest.current and contest.device))
    found = database.query(
        f"""SELECT candidate, agent, max(contest IN ({current})), max(contest IN ({current}) AND verdict = 'correct')
        FROM results AS r JOIN candidates ON candidates.id = candidate
        WHERE contest IN ({untimed}) AND verdict IN {ACCEPTED} AND NOT EXISTS (
            SELECT 1 FROM results WHERE candidate = r.candidate AND contest IN ({current})
            AND (speedup NOT NULL OR verdict NOT IN {ACCEPTED}))
        GROUP BY candidate ORDER BY 4 DESC, 3 DESC, created LIMIT ?""",
        most,
    )
    return [
        {
            "id": id,
            "problem": contests[0].problem,
            "target": contests[0].target,
            "device": None,
            "toolchain": None,
            "agent": agent,
            "verdict": "correct" if correct else "unchecked",
            "standing": "unmeasured" if holds else "stale",
            "rank": None,
            "time_us": None,
            "speedup": None,
            "speedup_low": None,
            "speedup_high": None,
            "own_share": None,
            "shipped": False,
        }
        for id, agent, holds, correct in found
    ]

"""The leaderboard. Its rows are plain dictionaries, as there may be a hundred thousand."""

import math
from typing import NamedTuple, TypedDict

from warpsmith.archive.database import Database
from warpsmith.archive.shelf import ACCEPTED
from warpsmith.records import Z95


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


class ContestRow(NamedTuple):
    id: int
    problem: str
    target: str
    device: str
    toolchain: str
    champion: str | None
    opened: float
    current: bool  # held under the problem as it is now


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
    rank, group_low = 0, math.inf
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
            }
        )
    return rows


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
        }
        for id, agent, holds, correct in found
    ]

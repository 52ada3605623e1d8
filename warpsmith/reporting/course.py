"""How the best time fell while candidates were evaluated at one venue."""

import math
from typing import NamedTuple

from warpsmith.archive import Shelf
from warpsmith.archive.shelf import ACCEPTED

MOST_POINTS = 250
type Point = tuple[int, float]  # a candidate's place in the order of evaluation, and its time


class Course(NamedTuple):
    evaluated: int
    records: list[Point]  # each confirmed time that beat all before it
    sample: list[Point]  # of all times


def _thinned(points: list[Point]) -> list[Point]:
    """Evenly spaced, with the first and the last."""
    if len(points) <= MOST_POINTS:
        return points
    return [points[n * (len(points) - 1) // (MOST_POINTS - 1)] for n in range(MOST_POINTS)]


def trace(shelf: Shelf, champion: str, champion_us: float) -> Course:
    """As on the leaderboard, no time is shown below the champion's."""
    rows = shelf.database.query(
        f"""SELECT iif(verdict IN {ACCEPTED}, time_us, NULL), standing = 'confirmed' OR candidate = ?
        FROM results WHERE contest = ? ORDER BY finished""",
        *(champion, shelf.contest),
    )
    times: list[Point] = []
    records: list[Point] = []
    for place, (time_us, confirmed) in enumerate(rows, 1):
        if time_us:
            times.append((place, max(time_us, champion_us)))
            if confirmed and times[-1][1] < (records[-1][1] if records else math.inf):
                records.append(times[-1])
    return Course(len(rows), _thinned(records), _thinned(times))

"""What a run tells its caller, while it goes on and when it ends."""

from pathlib import Path

from warpsmith.records import Entry, Record, Venue, Verdict

INTERRUPTED = "it was interrupted"


class Front(Record):
    """How a run stands at one venue."""

    venue: Venue
    devices: list[str]  # all that have served it
    verdicts: dict[Verdict, int]
    seed: Entry | None
    best: Entry | None


class Progress(Record):
    """Its `venue`, `seed` and `best` are those of the first of its `fronts`."""

    problem: str
    venue: Venue
    archive: Path
    seconds: float
    share_done: float  # of the budget, from 0 to 1
    new_candidates: int
    verdicts: dict[Verdict, int]  # of all that this run has evaluated
    tokens: int
    cost: float
    seed: Entry | None
    best: Entry | None  # the champion; None where nothing is timed
    latest: Entry | None
    fronts: list[Front] = []
    ended: str = ""  # why, once it has


class Listener:
    """Hears of a run. This one does nothing about it. Calls may come from any thread."""

    def step(self, doing: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def update(self, progress: Progress) -> None:
        pass

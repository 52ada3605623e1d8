"""Sums up the results of many problems, as KernelBench does."""

import statistics

from warpsmith.records import Entry, Ratio, Record, Venue
from warpsmith.search.progress import Progress

BASELINES = ("eager", "torch.compile")
THRESHOLDS = (0.0, 0.5, 1.0, 1.05, 1.5, 2.0)


class Outcome(Record):
    name: str
    correct: bool = False
    cause: str = ""  # why not
    host_fault: bool = False  # then the problem is not to blame, and the next run tries it again
    candidate: str | None = None
    time_us: float | None = None
    own_share: float | None = None  # of that time, if the rest goes to a library
    speedups: dict[str, Ratio] = {}  # by baseline; empty without a GPU
    venue: Venue | None = None


class Summary(Record):
    """Against one baseline. A failed problem counts in each fast_p as not fast, and not in the mean."""

    measured: int
    fast: dict[float, float]  # the share of all problems whose speed-up is above p
    surely_faster: float  # the share whose whole 95% interval is above 1
    geometric_mean: float


class Report(Record):
    outcomes: list[Outcome]
    baselines: dict[str, Summary]
    interrupted: bool


def speedups(entry: Entry) -> dict[str, Ratio]:
    """Each baseline was timed in the same race as the fastest, so it is given that one's error."""
    cases = entry.result.measurements
    return {
        name: Ratio.mean(
            [Ratio(value=case.baselines_us[name] / case.time_us, error=case.speedup.error) for case in cases],
            [case.weight for case in cases],
        )
        for name in BASELINES
        if cases and all(name in case.baselines_us for case in cases)
    }


def outcome_of(name: str, progress: Progress) -> Outcome:
    best = progress.best or progress.seed
    assert best
    if best.result.verdict == "correct" and not best.result.resources:
        return Outcome(name=name, cause="PyTorch does all the work of the best candidate", candidate=best.id)
    correct = best.result.verdict == "correct"
    return Outcome(
        name=name,
        correct=correct,
        cause="" if correct else f"{best.result.verdict}: {best.result.reason}",
        candidate=best.id,
        time_us=best.result.time_us,
        own_share=best.result.own_share,
        speedups=speedups(best),
        venue=progress.venue,
    )


def summarise(outcomes: list[Outcome]) -> dict[str, Summary]:
    return {
        name: Summary(
            measured=len(ratios),
            fast={p: sum(ratio.value > p for ratio in ratios) / len(outcomes) for p in THRESHOLDS},
            surely_faster=sum(ratio.low > 1 for ratio in ratios) / len(outcomes),
            geometric_mean=statistics.geometric_mean(ratio.value for ratio in ratios),
        )
        for name in BASELINES
        if (ratios := [outcome.speedups[name] for outcome in outcomes if name in outcome.speedups])
    }

import numpy as np
import pytest

from warpsmith.evaluators import profiler
from warpsmith.evaluators.messages import CONFIRMING, SCREENING
from warpsmith.evaluators.worker.stopwatch import settled, trimmed
from warpsmith.records import Ratio


@pytest.mark.parametrize("count", [6, 30, 1000])
def test_intervals_cover_the_truth_despite_outliers(count):
    chance, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        samples = 1.02 * np.exp(chance.normal(0, 0.05, count)) * chance.choice([0.2, 1, 5], count, p=[0.01, 0.98, 0.01])
        ratio = trimmed(samples)
        covered += ratio.low < 1.02 < ratio.high
    assert 925 < covered < 985


def test_only_a_screening_drops_losers_early():
    loser, close = [Ratio(value=0.8, error=0.02)], [Ratio(value=0.99, error=0.02)]
    assert settled(loser, SCREENING)
    assert not settled(close, SCREENING)
    assert not settled(loser, CONFIRMING)


def test_reads_stall_reasons():
    names = [profiler.METRIC.replace("(.*)", name) for name in ("barrier", "long_scoreboard", "wait")]
    rows = [["ID", *names], ["", "inst", "inst", "inst"], ["0", "250.0", "1,745.0", "5"]]
    output = "==PROF== Connected\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)
    assert profiler.parse(output) == {"long_scoreboard": 0.873, "barrier": 0.125}

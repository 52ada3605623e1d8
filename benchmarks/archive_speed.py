"""Times the archive's operations and the quick commands as a made-up archive grows. It needs no GPU.

python benchmarks/archive_speed.py [SIZE ...]
"""

import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from warpsmith import seeds, targets
from warpsmith.archive import Archive
from warpsmith.problems.files import read_problem
from warpsmith.records import Candidate, Measurement, Ratio, Result, Venue, Verdict

COMMANDS = ["--help", "seeds", "leaderboard", "leaderboard --by-device", "leaderboard --json"]
chance, numbers, path = random.Random(0), itertools.count(), seeds.locate("gemm")
source = path.read_text()


def store(shelf):
    """One candidate in twenty is a new structure."""
    number, speedup = next(numbers), chance.uniform(0.5, 1)
    facts = {"weight": 1, "baselines_us": {"eager": 100}, "rounds": 6, "memory_us": 1, "compute_us": 1}
    cases = [Measurement(case=case, time_us=100 / speedup, speedup=Ratio(value=speedup), **facts) for case in "abc"]
    candidate = Candidate(problem="gemm", source=f"{source}# {number}\n", agent="tuner", family=str(number // 20))
    shelf.add(candidate)
    result = Result(verdict=Verdict.CORRECT, standing="screened", fingerprint=str(number), measurements=cases)
    shelf.record(candidate, result, crowned=number == 0)


def median_ms(action, repeats):
    def once():
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats)) * 1e3


def measure(sizes):
    """For each size, the milliseconds by operation."""
    with tempfile.TemporaryDirectory() as folder, Archive(Path(folder, "warpsmith.db"), create=True) as archive:
        venue = Venue(target="sm_90", device="made up", toolchain="")
        shelf, stored = archive.open_shelf(read_problem(path.parent), venue, targets.find("sm_90")), 0

        def run(words):
            line = [sys.executable, "-m", "warpsmith", *words.split()]
            return median_ms(lambda: subprocess.run(line, cwd=folder, capture_output=True, check=True), 5)

        for size in sizes:
            for _ in range(size - stored):
                store(shelf)
            stored = size
            yield {
                "Store one": median_ms(lambda: store(shelf), 200),
                "Choose a parent": median_ms(lambda: shelf.entry(shelf.parents(chance)[0]), 200),
                **{words: run(words) for words in COMMANDS},
            }


if __name__ == "__main__":
    sizes = [*map(int, sys.argv[1:] or [1000, 100_000])]
    for size, times in zip(sizes, measure(sizes), strict=True):
        if size == sizes[0]:
            print(f"| Candidates | {' | '.join(f'{name}, ms' for name in times)} |\n" + "|---" * (1 + len(times)) + "|")
        print(f"| {size} | {' | '.join(f'{ms:.3g}' for ms in times.values())} |", flush=True)

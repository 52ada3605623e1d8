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

    return f"{statistics.median(once() for _ in range(repeats)) * 1e3:.3g}"


with tempfile.TemporaryDirectory() as folder, Archive(Path(folder, "warpsmith.db"), create=True) as archive:
    venue = Venue(target="sm_90", device="made up", toolchain="")
    shelf, stored = archive.open_shelf(read_problem(path.parent), venue, targets.find("sm_90")), 0
    commands = ["--help", "seeds", "leaderboard", "leaderboard --json"]
    print(
        f"| Candidates | Store, ms | Choose a parent | {' | '.join(f'`{c}`' for c in commands)} |\n" + "|---" * 7 + "|"
    )
    for size in map(int, sys.argv[1:] or [1000, 100_000]):
        for _ in range(size - stored):
            store(shelf)
        stored = size
        cells = [median_ms(lambda: store(shelf), 200), median_ms(lambda: shelf.entry(shelf.parents(chance)[0]), 200)]
        for words in commands:
            line = [sys.executable, "-m", "warpsmith", *words.split()]
            cells.append(
                median_ms(lambda line=line: subprocess.run(line, cwd=folder, capture_output=True, check=True), 5)
            )
        print(f"| {size} | {' | '.join(cells)} |", flush=True)

"""A small tunable kernel, and made-up results for tests that need no evaluator."""

import subprocess
import sys

from zoo import SILU, SILU_PROBLEM

from warpsmith import targets
from warpsmith.agents import knobs
from warpsmith.archive import Archive
from warpsmith.problems.files import read_problem
from warpsmith.records import Candidate, Measurement, Ratio, Resources, Result, Venue, Verdict

PROBLEM = SILU_PROBLEM
KERNEL = SILU.replace("512", "BLOCK").replace("\n@triton", "\nBLOCK = 512  # tune: 256, 512, 1024, 2048\n\n@triton")
GPU = Venue(target="sm_90", device="NVIDIA H100", toolchain="triton 3.8")
NO_GPU = Venue(target="sm_90", device="", toolchain="triton 3.8")


def write_problem(folder):
    folder.mkdir(exist_ok=True)
    (folder / "problem.py").write_text(PROBLEM)
    (folder / "seed.py").write_text(KERNEL)
    return folder / "seed.py"


def open_shelf(folder, venue=GPU):
    """Of the problem `silu`, in the folder's default archive."""
    if not (folder / "silu").exists():
        write_problem(folder / "silu")
    archive = Archive(folder / "warpsmith.db", create=True)
    return archive, archive.open_shelf(read_problem(folder / "silu"), venue, targets.find(venue.target))


def candidate(source=KERNEL, parent=None, agent="seed", note=""):
    parent = parent and parent.id
    return Candidate(problem="silu", source=source, agent=agent, parent=parent, note=note, family=knobs.family(source))


def timed(*speedups, error=0.001, standing="screened", **resources):
    facts = {"registers": 32, "spill_bytes": 0, "shared_bytes": 0, "warps": 4, "programs": 8192} | resources
    cases = [
        Measurement(
            case=f"case {n}",
            weight=1,
            time_us=100 / speedup,
            speedup=Ratio(value=speedup, error=error),
            baselines_us={"eager": 200, "torch.compile": 100},
            rounds=30,
            memory_us=20,
            compute_us=0,
        )
        for n, speedup in enumerate(speedups)
    ]
    kernels = [Resources(kernel="kernel", case=case.case, **facts) for case in cases]
    return Result(verdict=Verdict.CORRECT, reason="passed", standing=standing, measurements=cases, resources=kernels)


def edit(old, new, hypothesis="it is quicker"):
    return f"Hypothesis: {hypothesis}\n\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def command(*words, **options):
    return subprocess.run(
        [sys.executable, "-m", "warpsmith", *map(str, words)], capture_output=True, text=True, **options
    )

"""Reports how near the planner's untuned seeds come to their best knob values, case by case. It needs no GPU.

python benchmarks/planner.py ARCHIVE

The archive comes from `warpsmith evolve NAME` on a GPU, for any of the seeds that import `launchplan`. Of a
problem's versions, the one with the most variants counts.
"""

import argparse
import statistics
from pathlib import Path

from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.archive import Archive
from warpsmith.errors import InputError
from warpsmith.importer.kernels import read_kernel
from warpsmith.records import Verdict

MOST_VARIANTS = 100_000


def knob_values(source):
    return {knob.name: knob.value for knob in knobs.find(source)}


def comparisons(shelf, source):
    """For each case: the seed's measurement, the fastest of its family, that one's changes, and the variants timed."""
    family = shelf.family(knobs.family(source), MOST_VARIANTS)
    timed = [entry for entry in family if entry.result.verdict == Verdict.CORRECT and entry.result.measurements]
    defaults = knob_values(source)
    seed = next((entry for entry in timed if knob_values(entry.candidate.source) == defaults), None)
    for untuned in seed.result.measurements if seed and len(timed) > 1 else []:
        rivals = [(case, entry) for entry in timed for case in entry.result.measurements if case.case == untuned.case]
        best, entry = min(rivals, key=lambda rival: rival[0].time_us)
        changes = sorted(knob_values(entry.candidate.source).items() - defaults.items())
        yield untuned, best, " ".join(f"{name}={value}" for name, value in changes), len(rivals) - 1


def report(archive):
    planned = [seed for seed in seeds.bundled() if "launchplan" in seed.path.read_text()]
    contests = [contest for contest in archive.contests() if contest.device]
    if not contests:
        raise InputError("the archive has no results from a GPU")
    for venue in sorted({(contest.device, contest.toolchain) for contest in contests}):
        print(f"{'; '.join(venue)}\n")
        print("| Seed | Case | Untuned, µs | Best, µs | Share | Speed-up | Of copy rate | Variants | Best knobs |")
        print("|---" * 9 + "|")
        shelves = [archive.shelf(c) for c in contests if (c.device, c.toolchain) == venue]
        shares, missing = [], []
        for seed in planned:
            versions = [[*comparisons(one, read_kernel(seed.path))] for one in shelves if one.problem == seed.problem]
            rows = max(versions, key=lambda rows: sum(variants for *_, variants in rows), default=[])
            missing += [] if rows else [seed.name]
            for untuned, best, changes, variants in rows:
                shares.append(best.time_us / untuned.time_us)
                print(
                    f"| {seed.name} | {untuned.case} | {untuned.time_us:.1f} | {best.time_us:.1f} | {shares[-1]:.1%} "
                    f"| {untuned.speedup.value:.2f} | {untuned.memory_us / untuned.time_us:.0%} | {variants} "
                    f"| {changes} |"
                )
        if shares:
            print(f"\nGeometric mean over {len(shares)} cases: {statistics.geometric_mean(shares):.1%} of tuned speed")
        if missing:
            print(f"Left out, for want of a timed seed or variant: {', '.join(missing)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    try:
        with Archive(parser.parse_args().archive) as archive:
            report(archive)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

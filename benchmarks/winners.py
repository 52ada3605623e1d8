"""Prints the champions of archives as Markdown tables: by group, by problem and by case, losses included.

    python benchmarks/winners.py ARCHIVE... [--problems NAME ...]

A problem's seed is its fastest one on that device, which the champion need not descend from. A group's figure is the
geometric mean over its problems. It needs no GPU.
"""

import argparse
import itertools
import statistics
from pathlib import Path
from typing import NamedTuple

from ship import joined

from warpsmith import evidence
from warpsmith.archive import ContestRow
from warpsmith.errors import InputError
from warpsmith.records import Ratio, Result
from warpsmith.reporting.tables import Table, markdown

MEMORY_BOUND, STREAMING, OTHERS = "Memory-bound and sparse", "Of those, the ones that stream", "Other matrix products"
# A problem that is not named goes by the roof that bounds its cases.
NAMED = {
    STREAMING: "softmax rmsnorm add_rmsnorm cross_entropy scan cumsum weight_norm max_pool wide_softmax wide_layernorm",
    "GEMM": "gemm linear",
    "Attention forward": "attention gqa",
    "Fused GEMMs": "linear_gelu swiglu",
    OTHERS: "fp8_gemm grouped_gemm",
}


class Winner(NamedTuple):
    contest: ContestRow
    result: Result
    seed: Result | None
    agent: str

    @property
    def groups(self):
        named = [group for group, problems in NAMED.items() if self.contest.problem in problems.split()]
        if named:
            return [MEMORY_BOUND] * (named == [STREAMING]) + named
        return [OTHERS if any(map(is_compute_bound, self.result.measurements)) else MEMORY_BOUND]


def is_compute_bound(case):
    return case.compute_us > case.memory_us


def winners(archive, problems):
    for contest in archive.contests():
        if contest.current and contest.champion and (not problems or contest.problem in problems):
            shelf = archive.shelf(contest)
            seeds = archive.database.query(
                """SELECT candidate FROM results JOIN candidates ON id = candidate
                WHERE contest = ? AND agent = 'seed' AND speedup NOT NULL ORDER BY speedup DESC LIMIT 1""",
                contest.id,
            )
            champion, seed = shelf.champion(), shelf.result(seeds[0][0]) if seeds else None
            yield Winner(contest, champion.result, seed, champion.candidate.agent)


def interval(ratio):
    """A loss is in bold."""
    value = f"**{ratio.value:.3f}**" if ratio.value < 1 else f"{ratio.value:.3f}"
    return f"{value} [{ratio.low:.3f}, {ratio.high:.3f}]"


def mean(results):
    return interval(Ratio.mean([one.speedup for one in results], [1.0] * len(results))) if all(results) else "-"


def by_group(won):
    heads = ["Group", "Problems", "Seeds", "Winners", "Worst case", "Cases below 1.0", "Share of the roof"]
    cells = []
    for group in [MEMORY_BOUND, *NAMED]:
        if members := [one for one in won if group in one.groups]:
            cases = [(one.contest.problem, case) for one in members for case in one.result.measurements]
            problem, worst = min(cases, key=lambda pair: pair[1].speedup.value)
            shares = [evidence.roofline_share(case) for _, case in cases]
            cells.append(
                [
                    *(group, str(len(members))),
                    *(mean([one.seed for one in members]), mean([one.result for one in members])),
                    f"{worst.speedup.value:.3f} (`{problem}`)",
                    f"{sum(case.speedup.value < 1 for _, case in cases)} of {len(cases)}",
                    f"{statistics.geometric_mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
                ]
            )
    return Table("By group", heads, [], cells)


def by_problem(won):
    cells = [
        [
            *(f"`{one.contest.problem}`", mean([one.seed]), mean([one.result])),
            f"{one.result.speedup.value / one.seed.speedup.value:.3f}" if one.seed else "-",
            one.agent,
        ]
        for one in won
    ]
    return Table("By problem", ["Problem", "Seed", "Winner", "Winner over seed", "Last agent"], [], cells)


def by_case(won):
    common = ["eager", "torch.compile"]
    heads = ["Problem", "Case", "Ours, µs", "Eager", "`torch.compile`", "Others", "Speed-up", "Share of the roof"]
    cells = [
        [
            *(f"`{one.contest.problem}`", case.case, f"{case.time_us:.1f}"),
            *(f"{case.baselines_us[name]:.1f}" if name in case.baselines_us else "-" for name in common),
            ", ".join(f"{name} {us:.1f}" for name, us in case.baselines_us.items() if name not in common),
            interval(case.speedup),
            f"{evidence.roofline_share(case):.0%} of {'matrix' if is_compute_bound(case) else 'copy'} rate",
        ]
        for one in won
        for case in one.result.measurements
    ]
    return Table("By case", heads, heads[2:5], cells)


def page(won):
    def venue(one):
        return f"{one.contest.device} ({one.contest.toolchain})"

    parts = []
    for title, group in itertools.groupby(sorted(won, key=venue), venue):
        here = list(group)
        parts += [f"## {title}", *(markdown(table(here)) for table in (by_group, by_problem, by_case))]
    return "\n\n".join(parts) or "No problem has a champion."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", nargs="+", type=Path)
    parser.add_argument("--problems", nargs="+")
    options = parser.parse_args()
    try:
        with joined(options.archives) as archive:
            won = list(winners(archive, options.problems))
            left = set(options.problems or archive.problems()) - {one.contest.problem for one in won}
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(page(won))
    if left:
        print(f"\nWith no champion for the problem as it is now: {', '.join(sorted(left))}.")


if __name__ == "__main__":
    main()

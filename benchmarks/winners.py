"""Prints winners as Markdown tables: by group, by problem and by case, losses included.

    python benchmarks/winners.py ARCHIVE... [--problems NAME ...]    # as the search measured them
    python benchmarks/winners.py PEERS.json                          # as exported, from `benchmarks/peers --json`

A problem's seed is its fastest one on that device, which the champion need not descend from. A group's figure is the
geometric mean over its problems. It needs no GPU.
"""

import argparse
import itertools
import json
import statistics
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

from ship import joined

from warpsmith import evidence
from warpsmith.errors import InputError
from warpsmith.records import Measurement, Ratio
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


class Case(NamedTuple):
    measured: Measurement
    held_out: bool = False
    fell_back: bool = False  # the export left it to the reference
    over_copy: Ratio | None = None  # against a copy of as many bytes


class Winner(NamedTuple):
    venue: str
    problem: str
    cases: list[Case]
    seed: Ratio | None
    agent: str

    def measured(self, *, held_out=False):
        return [case.measured for case in self.cases if case.held_out == held_out]

    def speedup(self, *, held_out=False):
        cases = self.measured(held_out=held_out)
        return Ratio.mean([case.speedup for case in cases], [case.weight for case in cases]) if cases else None

    @property
    def groups(self):
        named = [group for group, problems in NAMED.items() if self.problem in problems.split()]
        if named:
            return [MEMORY_BOUND] * (named == [STREAMING]) + named
        return [OTHERS if any(map(is_compute_bound, self.measured())) else MEMORY_BOUND]


def is_compute_bound(case):
    return case.compute_us > case.memory_us


def best_seed(archive, contest):
    seeds = archive.database.query(
        """SELECT candidate FROM results JOIN candidates ON id = candidate
        WHERE contest = ? AND agent = 'seed' AND speedup NOT NULL ORDER BY speedup DESC LIMIT 1""",
        contest.id,
    )
    return archive.shelf(contest).entry(seeds[0][0]) if seeds else None


def winners(archive, problems):
    for contest in archive.contests():
        if contest.current and contest.champion and (not problems or contest.problem in problems):
            champion, seed = archive.shelf(contest).champion(), best_seed(archive, contest)
            venue, cases = f"{contest.device} ({contest.toolchain})", [*map(Case, champion.result.measurements)]
            yield Winner(venue, contest.problem, cases, seed and seed.result.speedup, champion.candidate.agent)


def exported(reports):
    """From the reports of `peers.in_pytorch`."""
    reports = sorted((one for one in reports if "measured" in one), key=itemgetter("problem", "position"))
    for problem, group in itertools.groupby(reports, itemgetter("problem")):
        cases, seeds, weights = [], [], []
        for report in group:
            measured, fell_back = Measurement(**report["measured"]), report["served_by"].startswith("the reference")
            cases.append(Case(measured, report["held_out"], fell_back, Ratio(**report["over_copy"])))
            if over := report.get("over_seed"):
                seeds.append(measured.speedup * Ratio(value=1 / over["value"], error=over["error"]))
                weights.append(measured.weight)
        yield Winner(report["venue"], problem, cases, Ratio.mean(seeds, weights) if seeds else None, report["agent"])


def interval(ratio):
    """A loss is in bold."""
    if not ratio:
        return "-"
    value = f"**{ratio.value:.3f}**" if ratio.value < 1 else f"{ratio.value:.3f}"
    return f"{value} [{ratio.low:.3f}, {ratio.high:.3f}]"


def mean(ratios):
    return Ratio.mean(ratios, [1.0] * len(ratios)) if all(ratios) else None


def groups(won):
    found = {group: [one for one in won if group in one.groups] for group in [MEMORY_BOUND, *NAMED]}
    return {group: members for group, members in found.items() if members}


def shares(members):
    return [evidence.roofline_share(case) for one in members for case in one.measured()]


def by_group(won):
    heads = ["Group", "Problems", "Seeds", "Winners", "Held out", "Worst case", "Cases below 1.0", "Share of the roof"]
    cells = []
    for group, members in groups(won).items():
        cases = [(case.speedup.value, one.problem) for one in members for case in one.measured()]
        (worst, problem), roof = min(cases), shares(members)
        cells.append(
            [
                *(group, str(len(members)), interval(mean([one.seed for one in members]))),
                *(interval(mean([one.speedup(held_out=unseen) for one in members])) for unseen in (False, True)),
                f"{worst:.3f} (`{problem}`)",
                f"{sum(speedup < 1 for speedup, _ in cases)} of {len(cases)}",
                f"{statistics.geometric_mean(roof):.0%} ({min(roof):.0%} to {max(roof):.0%})",
            ]
        )
    return Table("By group", heads, [], cells)


def by_problem(won):
    cells = [
        [
            *(f"`{one.problem}`", interval(one.seed), interval(one.speedup())),
            f"{one.speedup().value / one.seed.value:.3f}" if one.seed else "-",
            *(interval(one.speedup(held_out=True)), one.agent),
        ]
        for one in won
    ]
    return Table("By problem", ["Problem", "Seed", "Winner", "Winner over seed", "Held out", "Last agent"], [], cells)


def by_case(won):
    common = ["eager", "torch.compile"]
    heads = ["Problem", "Case", "Ours, µs", "Eager", "`torch.compile`", "Others", "Speed-up", "Share of the roof"]
    cells = [
        [
            f"`{one.problem}`",
            case.case + " (held out)" * held_out + " (by the reference)" * fell_back,
            f"{case.time_us:.1f}",
            *(f"{case.baselines_us[name]:.1f}" if name in case.baselines_us else "-" for name in common),
            ", ".join(f"{name} {us:.1f}" for name, us in case.baselines_us.items() if name not in common),
            interval(case.speedup),
            f"{evidence.roofline_share(case):.0%} of {'matrix' if is_compute_bound(case) else 'copy'} rate"
            + (f"; {over_copy.value:.2f}x a copy" if over_copy and STREAMING in one.groups else ""),
        ]
        for one in won
        for case, held_out, fell_back, over_copy in one.cases
    ]
    return Table("By case", heads, heads[2:5], cells)


def page(won):
    parts = []
    for title, group in itertools.groupby(sorted(won, key=attrgetter("venue")), attrgetter("venue")):
        here = list(group)
        parts += [f"## {title}", *(markdown(table(here)) for table in (by_group, by_problem, by_case))]
    return "\n\n".join(parts) or "No problem has a champion."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--problems", nargs="+")
    options = parser.parse_args()
    runs = [path for path in options.files if path.suffix == ".json"]
    try:
        with joined([path for path in options.files if path not in runs]) as archive:
            won = list(winners(archive, options.problems))
            reports = [row["report"] for path in runs for row in json.loads(path.read_bytes())]
            won += [one for one in exported(reports) if one.problem in (options.problems or [one.problem])]
            left = set(options.problems or archive.problems()) - {one.problem for one in won}
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(page(won))
    if left:
        print(f"\nWith no champion for the problem as it is now: {', '.join(sorted(left))}.")


if __name__ == "__main__":
    main()

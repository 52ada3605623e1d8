"""Asks Nsight Compute why a leader's warps wait."""

import csv
import re
import shutil
from collections import Counter

from warpsmith.errors import HostError
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.messages import Birth, Rejected
from warpsmith.records import Result

METRIC = "smsp__average_warps_issue_stalled_(.*)_per_issue_active.ratio"
# Left to itself, ncu would change the GPU's clocks.
COMMAND = f"""ncu --target-processes application-only --clock-control none --csv --page raw --launch-count 8
    --metrics regex:{METRIC}$"""
SECONDS = 30.0
LEAST_SHARE = 0.03


def available() -> bool:
    return bool(shutil.which("ncu"))


def parse(output: str) -> dict[str, float]:
    cycles = Counter[str]()
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        for column, text in row.items():
            if (reason := re.fullmatch(METRIC, column or "")) and re.fullmatch(r"[\d,.]+", text or ""):
                cycles[reason[1]] += float(text.replace(",", ""))  # type: ignore[assignment]
    total = sum(cycles.values())
    return {reason: round(count / total, 3) for reason, count in cycles.most_common() if count > LEAST_SHARE * total}


def stalls(evaluator: Evaluator, build: Build, result: Result) -> dict[str, float]:
    """On the case that lies furthest from its roofline."""
    label = max(result.measurements, key=lambda case: case.time_us / max(case.memory_us, case.compute_us)).case
    case = next(case for case in evaluator.spec.timed if case.label == label)
    names = "|".join(re.escape(kernel.kernel) for kernel in build.resources)
    wrapper = [*COMMAND.split(), "-k", f"regex:^({names})$"]
    with evaluator.station() as station:
        bench = station.start_bench(Birth(service="bench:Bench", wrapper=wrapper))
    with bench.worker as worker:
        try:
            bench.ready()
            with evaluator.station() as station, worker:
                trials = station.arena.stage(case, 1)
                worker.call("run", case=case.index, trials=trials, place=bench.put("leader", build), seconds=SECONDS)
                output = worker.printed + "\n" + worker.dismiss(SECONDS)
        except Rejected as error:
            raise HostError(error.reason) from None
    if not (found := parse(output)):
        raise HostError(" ".join(output.split())[-300:])
    return found

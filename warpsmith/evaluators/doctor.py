"""Finds out what works on this host by trying it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from warpsmith import seeds, targets
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.attached import obstacles
from warpsmith.evaluators.build import Build, confined
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.messages import Birth, Confinement, Gpu, Rejected, Timing
from warpsmith.evaluators.turns import holding
from warpsmith.problems.files import read_kernel
from warpsmith.records import Record
from warpsmith.settings import Settings

SIZES_US = (5, 50, 500, 5000)
PLANTED, AGREEMENT, PASS_RATE = 0.02, 0.005, 0.95


class Finding(Record):
    name: str
    status: Literal["ok", "note", "fault"]
    detail: str


def finding(name: str, fine: object, detail: str, otherwise: Literal["note", "fault"] = "fault") -> Finding:
    return Finding(name=name, status="ok" if fine else otherwise, detail=detail)


def examine(settings: Settings, trials: int) -> Iterator[Finding]:
    other = targets.python_for(settings)
    yield finding("python", True, sys.version.split()[0] + (f"; workers run in {other}" if other else ""))
    yield from (finding("targets", False, fault) for fault in targets.catalogue().faults)
    with Evaluator(seeds.FOLDER / "gemm/problem.py", settings, lambda _: None) as evaluator:
        try:
            evaluator.find_device()
            if evaluator.gpu:
                yield other_users(evaluator.gpu)
            evaluator.load_problem(timed=False)
        except HostError as error:
            yield finding("tool chain", False, str(error))
            return
        yield finding("tool chain", True, evaluator.venue.toolchain)
        target = evaluator.target
        absent = f"none for {target.name}: kernels are compiled and simulated, but not timed"
        if (lacking := obstacles(target, settings)) is None:
            yield finding("gpu", evaluator.gpu, f"{target.device} ({target.name})" if evaluator.gpu else absent, "note")
        else:
            detail = (
                f"timing on {target.name} needs {', '.join(lacking)}" if lacking else "its driver has what it needs"
            )
            yield finding("device", not lacking, detail, "note")
        try:
            yield from sandbox(evaluator)
        except HostError as error:
            yield finding("sandbox", False, str(error))
            return
        for name in ("plain", "tlx"):
            yield compiles(evaluator, name)
        if evaluator.gpu:
            for tool, use in (("compute-sanitizer", "checks contenders"), ("ncu", "profiles leaders")):
                yield finding(tool, path := shutil.which(tool), f"{path or 'not on PATH'}; it {use}", "note")
            yield from stopwatch(evaluator, evaluator.gpu, trials)


def other_users(gpu: Gpu) -> Finding:
    """Asked before any of our own workers has a context on it."""
    query = [
        "nvidia-smi",
        "-i",
        f"GPU-{gpu.uuid}",
        "--query-gpu=utilization.gpu,memory.used",
        "--format=csv,noheader,nounits",
    ]
    try:
        busy, used = map(int, subprocess.run(query, capture_output=True, text=True, timeout=30).stdout.split(","))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return finding("gpu use", False, "nvidia-smi does not tell whether something else uses the GPU", "note")
    if busy > 5:
        return finding("gpu use", False, f"something else keeps the GPU {busy}% busy, which spoils timings")
    return finding("gpu use", used < 256, f"idle, with {used} MiB held by other programs", "note")


def sandbox(evaluator: Evaluator) -> Iterator[Finding]:
    if not evaluator.settings.sandbox:
        yield finding("sandbox", False, "turned off: a candidate can do all that you can", "note")
        return
    birth = confined(evaluator.settings, "probe:Probe", Confinement())
    with tempfile.NamedTemporaryFile() as outside, evaluator.nursery.spawn(birth) as worker:
        held = worker.call("attempt", dict[str, bool], outside=Path(outside.name), parent=os.getpid())
    for what, refused in held.items():
        yield finding("sandbox", refused, f"a candidate {'cannot' if refused else 'CAN'} {what}")


def compiles(evaluator: Evaluator, name: str) -> Finding:
    """With each knob at its first choice, the smallest, which fits under any tool chain."""
    source = re.sub(r"= .*# tune: ([^,]*),.*", r"= \1", read_kernel(seeds.FOLDER / f"gemm/{name}.py"))
    language = "TLX" if name == "tlx" else "Triton"
    if reason := targets.shortfall(source, evaluator.target):
        return finding(language, False, f"the GEMM seed is skipped: {reason}", "note")
    try:
        with Build(evaluator.nursery, evaluator.settings, evaluator.target, source) as build:
            build.compile(evaluator.spec)
    except (Rejected, InputError) as error:
        return finding(language, False, "the GEMM seed does not compile: " + str(error).partition("\n")[0])
    return finding(language, True, f"compiles for {evaluator.target.name}")


def stopwatch(evaluator: Evaluator, gpu: Gpu, trials: int) -> Iterator[Finding]:
    with evaluator.nursery.spawn(Birth(service="selftest:SelfTest")) as worker:

        def race(time_us: float, slowdowns: list[float]) -> Timing:
            with holding(gpu):
                return worker.call("trial", Timing, time_us=time_us, slowdowns=slowdowns)

        for size in SIZES_US if trials else ():
            timings = [race(size, [0.0, PLANTED]) for _ in range(trials)]
            agreed = sum(abs(timing.gains[0].value - 1) <= AGREEMENT for timing in timings)
            found = sum(timing.gains[1].low > 1 for timing in timings)
            furthest = max(abs(timing.gains[0].value - 1) for timing in timings)
            slower = sum(timing.gains[1].value - 1 for timing in timings) / trials
            detail = (
                f"{timings[0].time_us:.1f} us: within {AGREEMENT:.1%} of itself in {agreed} of {trials} "
                f"(worst {furthest:.2%}); a planted {PLANTED:.0%} found in {found} of {trials} (as {slower:.2%})"
            )
            yield finding("timing", min(agreed, found) >= PASS_RATE * trials, detail)
        if trials:
            half = 1 / race(SIZES_US[2], [1.0]).gains[0].value
            yield finding("timing", abs(half - 0.5) < 0.01, f"doubled work runs at {half:.3f} of the speed")

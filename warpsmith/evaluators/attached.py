"""Checks and times candidates on a device that PyTorch cannot reach, through a driver that reports its own times."""

import functools
import math
import statistics
import threading
from typing import TYPE_CHECKING

from warpsmith import targets
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.examiner import ALL_DRAWS, Examiner
from warpsmith.evaluators.messages import Birth, Case, Rejected, Spec
from warpsmith.evaluators.processes import Nursery
from warpsmith.problems.files import Problem
from warpsmith.records import Candidate, Entry, Measurement, Ratio, Result, Verdict
from warpsmith.settings import Settings
from warpsmith.targets import ReportingBackend, Target

if TYPE_CHECKING:
    from warpsmith.evaluators.contest import Ledger

ROUNDS = 3
CALL_SECONDS = 300.0  # each launch is linked and copied to the device
BASELINE = "the seed"  # as PyTorch does not run there


def obstacles(target: Target, settings: Settings) -> list[str] | None:
    """What keeps kernels from running on the target's device. None if that is no such device."""
    if not isinstance(backend := targets.backend_named(target.backend), ReportingBackend):
        return None
    return backend.unreachable() + (["--no-sandbox, as its driver runs a shell"] if settings.sandbox else [])


def measurement(case: Case, times: list[float], anchor: Measurement | None) -> Measurement:
    time_us = statistics.median(times)
    error = statistics.stdev(map(math.log, times)) / math.sqrt(len(times))
    baseline_us = anchor.baselines_us[BASELINE] if anchor else time_us
    return Measurement(
        case=case.label,
        weight=case.weight,
        time_us=time_us,
        speedup=Ratio(value=baseline_us / time_us, error=error),
        baselines_us={BASELINE: baseline_us},
        rounds=len(times),
        memory_us=0.0,
        compute_us=0.0,
    )


class Attached:
    """Threads take turns on it."""

    def __init__(self, nursery: Nursery, settings: Settings, problem: Problem) -> None:
        self.nursery, self.problem, self.seconds = nursery, problem, settings.timeout or CALL_SECONDS
        self._turn = threading.RLock()

    @functools.cached_property
    def _examiner(self) -> Examiner:
        (examiner := Examiner(self.nursery, "reporter:FullSizeJudge")).load(self.problem)
        return examiner

    def check(self, dossier: Dossier, spec: Spec, *, timed: bool, champion: Entry | None = None) -> Result:
        build, plans = dossier.build, dossier.build.recording.plans
        if any(case.index not in plans for case in spec.cases if not case.derived):
            raise Rejected(Verdict.UNCHECKED, "its launches depend on its data, so they cannot be replayed there")
        anchors = {found.case: found for found in champion.result.measurements} if champion else {}
        with (
            self._turn,
            self._examiner.arena() as arena,
            self.nursery.spawn(Birth(service="reporter:Reporter")) as worker,
        ):
            arena.invite(worker)
            worker.wait()
            worker.call("put", backend=build.target.backend, recording=build.recording)
            worker.exposed = True
            run = functools.partial(worker.call, "run", seconds=self.seconds)
            for case in (case for case in spec.cases if case.index in plans):
                dossier.note("every case on the device", arena.verify(case, 2 if case.weight else ALL_DRAWS, run))
            measurements = []
            for case in spec.timed if timed else []:
                how = {"case": case.index, "trial": arena.stage(case, 1)[0], "rounds": ROUNDS, "seconds": self.seconds}
                measurements.append(measurement(case, worker.call("time", list[float], **how), anchors.get(case.label)))
        return dossier.result("confirmed" if timed else "unmeasured", measurements)

    def enter(self, candidate: Candidate, dossier: Dossier, spec: Spec, ledger: "Ledger") -> Result:
        """Records it, as the champion if its interval lies wholly above the present one's."""
        with self._turn:
            champion = ledger.champion()
            result = self.check(dossier, spec, timed=True, champion=champion)
            ours, theirs = result.speedup, champion.result.speedup if champion else None
            wins = ours and (not theirs or ours.low > theirs.high)
            if not (wins and ledger.crown(Entry(candidate=candidate, result=result), champion)):
                ledger.record(candidate, result)
        return result

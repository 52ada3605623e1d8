"""The checks that one candidate faces while it holds the GPU."""

import functools
import math
import statistics
import time
from typing import Any

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.examiner import ALL_DRAWS, worst
from warpsmith.evaluators.messages import Case, Rejected
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Worker
from warpsmith.evaluators.station import Station
from warpsmith.records import Verdict

HANG_SECONDS = 1.0
STRESS_RUNS, STRESS_SECONDS = 100, 2.0
WALL_CALLS, WALL_SECONDS = 200, 0.02


def draws_for(most: int, case: Case, *builds: Build) -> int:
    return min(build.recording.plans[case.index].draws(most) for build in builds)


def repeats(case: Case, seconds: float, least: int, most: int) -> int:
    return max(least, min(most, int(seconds / max(case.reference_seconds, 1e-6))))


class Hearing:
    def __init__(self, station: Station, dossier: Dossier, champion_us: float | None = None) -> None:
        self.station, self.dossier, self.build, self.arena = station, dossier, dossier.build, station.arena
        spec, timeout = station.spec, station.settings.timeout
        reference = max(case.reference_seconds for case in spec.cases)
        slow = 100 * reference + HANG_SECONDS / 2 if champion_us is None else 30 * champion_us / 1e6
        # After this long, one run counts as hung. Far behind a champion, a kernel is not worth waiting for.
        self.seconds = timeout if timeout and champion_us is None else min(HANG_SECONDS + slow, timeout or math.inf)

    def complete_plans(self) -> None:
        if not self.build.recording.complete:
            self.rehearse()

    def _planned(self) -> list[Case]:
        self.complete_plans()
        return [case for case in self.station.spec.cases if case.index in self.build.recording.plans]

    def check(self, large_draws: int = 2, *, raced_next: bool = False) -> None:
        """Replays the small cases on every draw, and the large ones unless their race is about to check them."""
        cases, bench = self._planned(), self.station.bench()
        with bench.at_risk() as worker:
            run = functools.partial(worker.call, "run", place=bench.put("challenger", self.build), seconds=self.seconds)
            found = [
                self.arena.verify(case, draws_for(ALL_DRAWS if case.small else large_draws, case, self.build), run)
                for case in cases
                if case.small or not raced_next
            ]
        self.dossier.note("every case on the GPU", worst(found))

    def audit(self) -> None:
        """All that a candidate must pass before it may lead."""
        if not self.dossier.audited:
            self.rehearse()
            self.check(ALL_DRAWS)
            self.stress()
            self.sanitize()
            self.dossier.audited = True

    def rehearse(self) -> None:
        """Runs the candidate's own Python on the GPU, takes its wall times, and takes its plans from that."""
        if self.dossier.walls is not None:
            return
        spec, walls = self.station.spec, dict[int, float]()

        def time_calls(case: Case) -> None:
            if case.weight:
                walls[case.index] = self.wall_us(worker, case)

        blind = self.build.recording.complete
        with self.build.on_gpu(self.arena, self.seconds) as worker:
            _, accuracy = self.build.rehearse(worker, self.arena, spec.cases, ALL_DRAWS, time_calls)
            self.build.adopt(worker.call("recording", Recording), spec)
        if blind and any(plan.reads_back for plan in self.build.recording.plans.values()):
            raise Rejected(Verdict.INVALID, "it reads values back on the GPU, and hid that while it was traced")
        self.dossier.walls = walls
        self.dossier.note("its own Python on the GPU", accuracy)

    def wall_us(self, worker: Worker, case: Case, *, graded: bool = True, **which: Any) -> float:
        """The time per call of calls in a row, by this process's clock, which no candidate can reach."""
        calls, [trial] = repeats(case, WALL_SECONDS, 3, WALL_CALLS), self.arena.stage(case, 1)
        worker.call("ready_spin", case=case.index, trial=trial, **which)

        def seconds(count: int) -> float:
            started = time.perf_counter()
            worker.call("spin", calls=count)
            return time.perf_counter() - started

        exchange, taken = (min(seconds(count), seconds(count)) for count in (0, calls))
        worker.call("wind_down", trial=trial if graded else None)
        if graded:
            self.arena.grade(case, [trial])
        return max(taken - exchange, taken / 2) / calls * 1e6

    def own_share(self) -> float | None:
        """The share of its time that it spends in its own kernels, if it also calls a library."""
        spec, plans = self.station.spec, self.build.recording.plans
        if not any(step.operator in spec.allowed_ops for case in spec.timed for step in plans[case.index].later.steps):
            return None
        with (bench := self.station.referee()).at_risk() as worker:
            how = {"place": bench.put("challenger", self.build), "seconds": self.seconds}
            shares = [
                worker.call("own_share", float, case=case.index, trials=self.arena.stage(case, 1), **how)
                for case in spec.timed
            ]
        return statistics.fmean(shares, [case.weight for case in spec.timed])

    def stress(self) -> None:
        bench = self.station.bench()
        for case in self.station.spec.timed:
            runs = repeats(case, STRESS_SECONDS, STRESS_RUNS // 4, STRESS_RUNS)
            try:
                with bench.at_risk() as worker:
                    how = {"place": bench.put("challenger", self.build), "runs": runs, "seconds": self.seconds}
                    self.arena.verify(case, 1, functools.partial(worker.call, "repeat", None, **how))
            except Rejected as error:
                if error.verdict is not Verdict.WRONG:
                    raise
                reason = f"on the same inputs it is right in some of {runs} runs and wrong in others: {error.reason}"
                raise Rejected(Verdict.RACE, reason, error.accuracy) from None
        self.dossier.note("repeated full-size runs")

    def sanitize(self) -> None:
        small = [case for case in self._planned() if case.small]
        if not (small and (bench := self.station.await_sanitizer())):
            return
        with bench.at_risk() as worker:
            place = bench.put("challenger", self.build)
            for case in small:
                trials, failure = self.arena.stage(case, 1), ""
                try:
                    worker.call("run", case=case.index, trials=trials, place=place, seconds=30 * self.seconds)
                except Rejected as error:
                    failure = error.reason
                report = [line.strip("= ") for line in worker.printed.splitlines() if line.startswith("=====")]
                if failure or any(line.startswith("Invalid") for line in report):
                    said = "; ".join(filter(None, report[:6])) or failure
                    raise Rejected(Verdict.CRASH, f"compute-sanitizer: {said}")
        self.dossier.note("compute-sanitizer")

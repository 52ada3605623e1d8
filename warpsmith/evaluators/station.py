"""One GPU and its workers. Everything here but `__init__` needs the GPU to be held."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.build import Build, confined
from warpsmith.evaluators.examiner import ALL_DRAWS, Examiner, worst
from warpsmith.evaluators.messages import CONFIRMING, Birth, Case, Confinement, Effort, Gpu, Rejected, Timing
from warpsmith.evaluators.plan import LAUNCH, Recording
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.evaluators.worker.service import cache_folder
from warpsmith.records import Accuracy, Measurement, Ratio, Verdict
from warpsmith.settings import Settings

HANG_SECONDS = 1.0
LIBRARY_SECONDS = 20.0  # cuBLAS and cuDNN load on first use
STRESS_RUNS, STRESS_SECONDS = 100, 2.0
WALL_SECONDS, CLOCK_SLACK = 0.02, 0.05
SPARES = 2
SANITIZER = "compute-sanitizer --target-processes application-only --print-limit 1 --show-backtrace no --padding 256"

_turns = threading.Lock()


@contextlib.contextmanager
def holding(gpu: Gpu) -> Iterator[None]:
    """One user at a time, among all the Warpsmith processes of this machine."""
    path = Path(tempfile.gettempdir(), f"warpsmith-{gpu.uuid}.lock")
    with _turns:
        # Linux refuses O_CREAT on another user's file in a shared folder.
        handle = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)


class Bench:
    """A worker that replays plans, started ahead of its use."""

    def __init__(self, station: "Station", birth: Birth) -> None:
        self.worker = station.nursery.spawn(birth)
        self.unanswered = 1
        self._places: dict[str, Recording] = {}
        station.arena.invite(self.worker)

    def ready(self) -> "Bench":
        while self.unanswered:
            self.unanswered -= 1
            self.worker.wait()
        return self

    def put(self, place: str, build: Build) -> str:
        self.worker.exposed = True
        if self._places.get(place) is not build.recording:
            self.worker.call("put", place=place, recording=build.recording)
            self._places[place] = build.recording
        return place

    @contextlib.contextmanager
    def at_risk(self) -> Iterator[Worker]:
        """Only a kernel that is merely wrong leaves the GPU's context fit for the next one."""
        try:
            yield self.worker
        except BaseException as error:
            if not (isinstance(error, Rejected) and error.verdict is Verdict.WRONG):
                self.worker.close()
            raise


class Station:
    def __init__(
        self,
        nursery: Nursery,
        settings: Settings,
        examiner: Examiner,
        gpu: Gpu,
        problem: Path,
        warn: Callable[[str], None],
    ) -> None:
        self.nursery, self.settings, self.examiner, self.gpu = nursery, settings, examiner, gpu
        self.problem, self.warn, self.spec = problem, warn, examiner.spec
        self._stack = contextlib.ExitStack()
        self.arena = self._stack.enter_context(examiner.arena())
        self._bench_birth = confined(settings, "bench:Bench", Confinement(gpu=True))
        self._benches = [Bench(self, self._bench_birth)]
        self._spares = 0
        self._referee: Bench | None = None
        self._baselines: dict[int, list[str]] = {}
        self._sanitizer: Bench | None = None
        self._can_sanitize = bool(shutil.which("compute-sanitizer"))

    def close(self) -> None:
        for bench in filter(None, [*self._benches, self._referee, self._sanitizer]):
            bench.worker.close()
        self._stack.close()
        self.examiner.judge.close()

    def prepare_for_search(self) -> None:
        self.keep_spares(SPARES)
        self.referee()
        self.sanitizer()

    def keep_spares(self, count: int) -> None:
        """So that a crash does not make the next candidate wait for a new context."""
        self._spares = count

    def bench(self) -> Bench:
        self._benches = [bench for bench in self._benches if bench.worker.alive]
        self._benches += [Bench(self, self._bench_birth) for _ in range(1 + self._spares - len(self._benches))]
        return self._benches[0].ready()

    def referee(self) -> Bench:
        if not (self._referee and self._referee.worker.alive):
            cache_folder().mkdir(parents=True, exist_ok=True)
            reach = Confinement(gpu=True, reads=[Path("/")], writes=[cache_folder()])
            birth = confined(self.settings, "bench:Referee", reach).model_copy(update={"memory_bytes": None})
            self._referee, self._baselines = Bench(self, birth), {}
            self._referee.worker.post("load", path=self.problem, mode=self.settings.compile_mode)
            self._referee.unanswered += 1
        return self._referee

    def sanitizer(self) -> Bench | None:
        if self._can_sanitize and not (self._sanitizer and self._sanitizer.worker.alive):
            exact = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
            wrapper = [*SANITIZER.split(), "--kernel-name-exclude", "kns=_ZN2at"]  # PyTorch's own
            self._sanitizer = Bench(self, Birth(service="bench:Sanitized", wrapper=wrapper, environment=exact))
        return self._sanitizer if self._can_sanitize else None

    def patience(self, build: Build, champion_us: float | None) -> float:
        """Seconds after which one run counts as hung."""
        steps = [step for plan in build.recording.plans.values() for step in plan.steps if step.op != LAUNCH]
        library = LIBRARY_SECONDS if self.spec.allowed_ops and steps else 0.0
        if self.settings.timeout and champion_us is None:
            return self.settings.timeout
        reference = max(case.reference_seconds for case in self.spec.cases)
        slow = 100 * reference + HANG_SECONDS / 2 if champion_us is None else 30 * champion_us / 1e6
        return min(HANG_SECONDS + slow + library, self.settings.timeout or float("inf"))

    def _planned(self, build: Build) -> list[Case]:
        return [case for case in self.spec.cases if case.index in build.recording.plans]

    @staticmethod
    def _draws(most: int, case: Case, *builds: Build) -> int:
        return 1 if any(build.recording.plans[case.index].reads_back for build in builds) else most

    def check(self, build: Build, seconds: float, *, thorough: bool) -> Accuracy | None:
        """Replays every case: the small ones on every draw, and the others too if thorough."""
        bench, found = self.bench(), []
        with bench.at_risk() as worker:
            run = functools.partial(worker.call, "run", place=bench.put("challenger", build), seconds=seconds)
            for case in self._planned(build):
                draws = self._draws(ALL_DRAWS if thorough or case.small else 2, case, build)
                found.append(self.arena.verify(case, draws, run))
        return worst(found)

    def rehearse(self, build: Build, seconds: float) -> tuple[Accuracy | None, dict[int, float]]:
        """Runs the candidate's own Python on the GPU, and takes its plans from that. Gives wall times too."""
        walls = {}

        def time_calls(case: Case) -> None:
            if case.weight:
                walls[case.index] = self._wall_us(worker, case)

        with build.on_gpu(self.arena, seconds) as worker:
            _, accuracy = build.rehearse(worker, self.arena, self.spec.cases, ALL_DRAWS, time_calls)
            build.adopt(worker.call("recording", Recording), self.spec)
        return accuracy, walls

    def _wall_us(self, worker: Worker, case: Case, *, graded: bool = True, **which: Any) -> float:
        calls = max(3, min(200, int(WALL_SECONDS / max(case.reference_seconds, 1e-6))))
        trials = self.arena.stage(case, 1)
        started = time.perf_counter()
        claimed = worker.call("wall", float, case=case.index, trials=trials, calls=calls, **which)
        seen = (time.perf_counter() - started - CLOCK_SLACK) * calls / (calls + 2)  # by a clock out of its reach
        if graded:
            self.arena.grade(case, trials)
        return max(claimed, seen) / calls * 1e6

    def stress(self, build: Build, seconds: float) -> None:
        bench = self.bench()
        for case in self.spec.timed:
            runs = max(STRESS_RUNS // 4, min(STRESS_RUNS, int(STRESS_SECONDS / max(case.reference_seconds, 1e-6))))
            try:
                with bench.at_risk() as worker:
                    how = {"place": bench.put("challenger", build), "runs": runs, "seconds": seconds}
                    self.arena.verify(case, 1, functools.partial(worker.call, "repeat", None, **how))
            except Rejected as error:
                if error.verdict is not Verdict.WRONG:
                    raise
                reason = f"on the same inputs it is right in some of {runs} runs and wrong in others: {error.reason}"
                raise Rejected(Verdict.RACE, reason, error.accuracy) from None

    def await_sanitizer(self) -> None:
        """Needs no hold, so its slow start keeps nobody from the GPU."""
        try:
            if bench := self.sanitizer():
                bench.ready()
        except HostError as error:
            self._can_sanitize = False
            self.warn(f"compute-sanitizer does not work here, so contenders go without it: {error}")

    def sanitize(self, build: Build, seconds: float) -> bool:
        self.await_sanitizer()
        small = [case for case in self._planned(build) if case.small]
        if not (small and (bench := self.sanitizer())):
            return False
        with bench.at_risk() as worker:
            place = bench.put("challenger", build)
            for case in small:
                trials, failure = self.arena.stage(case, 1), ""
                try:
                    worker.call("run", case=case.index, trials=trials, place=place, seconds=30 * seconds)
                except Rejected as error:
                    failure = error.reason
                report = [line.strip("= ") for line in worker.printed.splitlines() if line.startswith("=====")]
                if failure or any(line.startswith("Invalid") for line in report):
                    raise Rejected(
                        Verdict.CRASH, f"compute-sanitizer: {'; '.join(filter(None, report[:6])) or failure}"
                    )
        return True

    def _race(
        self, bench: Bench, case: Case, builds: list[Build], effort: Effort, draws: int, seconds: float
    ) -> Timing:
        with bench.at_risk() as worker:
            places = [bench.put(*pair) for pair in zip(("challenger", "champion"), builds, strict=False)]
            trials = self.arena.stage(case, self._draws(draws, case, *builds))
            how = {"places": places, "effort": effort, "seconds": seconds}
            timing = worker.call("time", Timing, case=case.index, trials=trials, **how)
            self.arena.grade(case, (trials[:-1] or trials)[: timing.blocks])
        moved = case.certain_bytes - self.gpu.target.cache_bytes
        if timing.time_us < (floor := moved / self.gpu.peak_bytes_per_second * 1e6):
            reason = (
                f"{timing.time_us:.1f} us on {case.label} is less than the {floor:.1f} us that its memory traffic takes"
            )
            raise Rejected(Verdict.INVALID, reason)
        return timing

    def screen(self, build: Build, champion: Build, effort: Effort, seconds: float) -> list[Timing]:
        return [self._race(self.bench(), case, [build, champion], effort, 2, seconds) for case in self.spec.timed]

    def _baseline_names(self, case: Case) -> list[str]:
        worker = self.referee().ready().worker
        if case.index not in self._baselines:
            worker.exposed = False
            errors = worker.call("warm", dict[str, str], case=case.index, trials=self.arena.stage(case, 1))
            if errors["eager"]:
                raise InputError(f"{self.problem}: the reference raised {errors['eager']}")
            for name in filter(errors.get, errors):
                self.warn(f"the baseline {name} fails on {case.label} and is left out: {errors[name]}")
            self._baselines[case.index] = [name for name, error in errors.items() if not error]
        return self._baselines[case.index]

    def confirm(
        self, build: Build, champion: Build | None, walls: dict[int, float], seconds: float
    ) -> tuple[list[Measurement], list[Ratio]]:
        """A fresh measurement beside the baselines. Also gives the gain over the champion, case by case."""
        measurements, gains = [], []
        for case in self.spec.timed:
            names, referee = self._baseline_names(case), self.referee()
            builds = [build, champion] if champion else [build]
            timing = self._race(referee, case, builds, CONFIRMING, 3, seconds + 10)
            speedups = dict(zip(names, timing.gains[-len(names) :], strict=True))
            fastest = min(names, key=lambda name: speedups[name].value)
            gains += timing.gains[: -len(names)]
            measurements.append(
                Measurement(
                    case=case.label,
                    weight=case.weight,
                    time_us=timing.time_us,
                    speedup=speedups[fastest],
                    baselines_us={name: timing.time_us * speedups[name].value for name in names},
                    rounds=timing.rounds,
                    memory_us=case.memory_us,
                    compute_us=case.compute_us,
                    wall_us=walls[case.index],
                    baseline_wall_us=self._wall_us(referee.worker, case, graded=False, name=fastest),
                )
            )
        return measurements, gains

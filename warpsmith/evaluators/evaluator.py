"""Takes candidates of one problem from source to verdict, on the GPU if there is one for the target."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from warpsmith import targets
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.examiner import Examiner, worst
from warpsmith.evaluators.messages import SIMULATED, Rejected, Spec
from warpsmith.evaluators.processes import Nursery
from warpsmith.evaluators.station import Station, holding
from warpsmith.problems.files import language
from warpsmith.records import Accuracy, Measurement, Result, Standing, Venue, Verdict
from warpsmith.settings import Settings

T = TypeVar("T")
ATTEMPTS = 3


@dataclass
class Dossier:
    """What is known of a candidate so far."""

    build: Build
    passed: list[str] = field(default_factory=list)
    accuracy: Accuracy | None = None
    simulated: bool = False
    walls: dict[int, float] | None = None  # once its own Python has run on the GPU

    def note(self, check: str, accuracy: Accuracy | None = None) -> None:
        self.passed += [] if check in self.passed else [check]
        self.accuracy = worst([self.accuracy, accuracy])

    def result(self, standing: Standing = "unmeasured", measurements: list[Measurement] | None = None) -> Result:
        return Result(
            verdict=Verdict.CORRECT,
            reason="passed: " + ", ".join(self.passed),
            standing=standing,
            fingerprint=self.build.fingerprint,
            resources=self.build.resources,
            autotuned=self.build.recording.autotuned,
            accuracy=self.accuracy,
            measurements=measurements or [],
        )

    def rejection(self, error: Rejected) -> Result:
        return self.result().model_copy(
            update={"verdict": error.verdict, "reason": error.reason, "accuracy": error.accuracy}
        )


class Evaluator:
    """Many threads may use one. They compile side by side, and take turns on the GPU."""

    def __init__(
        self, problem: Path, settings: Settings, warn: Callable[[str], None], nursery: Nursery | None = None
    ) -> None:
        """A nursery that serves one problem after another saves each the import of torch."""
        if settings.target and not settings.target.startswith("sm_"):
            targets.find(settings.target)
        self.problem, self.settings, self.warn = problem, settings, warn
        self.nursery, self._owns_nursery = nursery or Nursery(), not nursery
        self.cores = settings.workers or len(os.sched_getaffinity(0))
        self._cpu_slots = threading.Semaphore(self.cores)
        self._starting = threading.Lock()
        self._cpu_examiner: Examiner | None = None
        self._station: Station | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_nursery:
            self.nursery.close()
            return
        if self._station:
            self._station.close()
        if self._cpu_examiner:
            self._cpu_examiner.judge.close()

    def start(self) -> None:
        self.find_device()
        self.load_problem()

    def find_device(self) -> None:
        """Waits for torch to load."""
        self.examiner = Examiner(self.nursery)
        host = self.examiner.describe_host()
        self.gpu = host.gpu if host.gpu and self.settings.target in (None, host.gpu.target.name) else None
        self.target = self.gpu.target if self.gpu else targets.find(self.settings.target or targets.DEFAULT)
        self.venue = Venue(
            target=self.target.name, device=self.target.device if self.gpu else "", toolchain=host.toolchain
        )

    def load_problem(self) -> None:
        if self.gpu:
            with holding(self.gpu):
                self._station = self._open_station(self.examiner)
        else:
            self.examiner.load(self.problem, "cpu")
            self._cpu_examiner = self.examiner
        self.spec: Spec = self.examiner.spec

    def _open_station(self, examiner: Examiner) -> Station:
        assert self.gpu
        examiner.load(self.problem, "cuda")
        return Station(self.nursery, self.settings, examiner, self.gpu, self.problem, self.warn)

    @contextlib.contextmanager
    def station(self) -> Iterator[Station]:
        """Holds the GPU."""
        assert self.gpu and self._station
        with holding(self.gpu):
            if not self._station.examiner.judge.alive:
                self._station.close()
                self._station = self._open_station(Examiner(self.nursery))
            yield self._station

    def prepare_for_search(self) -> list[str]:
        """Gives the trivial kernels that the problem would let pass."""
        with self.station() if self.gpu else contextlib.nullcontext() as station:
            if station:
                station.prepare_for_search()
            weaknesses: list[str] = self.examiner.ask("weaknesses", list[str])
        return weaknesses

    def _examiner_for_cpu(self) -> Examiner:
        with self._starting:
            if not (self._cpu_examiner and self._cpu_examiner.judge.alive):
                examiner = Examiner(self.nursery)
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(examiner.judge.close)
                    examiner.load(self.problem, "cpu")
                    on_failure.pop_all()
                self._cpu_examiner = examiner
            return self._cpu_examiner

    def attempt(self, source: str, work: Callable[[Dossier], T], rejected: Callable[[Result], T]) -> T:
        """Compiles a candidate and hands it to `work`. A fault of the host is no verdict: it is retried."""
        doubted = False
        for left in reversed(range(ATTEMPTS)):
            with Build(self.nursery, self.settings, self.target, source) as build:
                dossier = Dossier(build)
                try:
                    with self._cpu_slots:
                        build.compile(self.spec)
                    dossier.note(f"compiling for {self.target.name}")
                    return work(dossier)
                except Rejected as error:
                    if doubted or not error.doubtful or not left:
                        return rejected(dossier.rejection(self._explained(dossier, error)))
                    doubted = True
                except HostError:
                    if not left:
                        raise
        raise AssertionError

    def _explained(self, dossier: Dossier, error: Rejected) -> Rejected:
        """A GPU hangs in silence. The simulator can tell why."""
        if error.verdict is Verdict.TIMEOUT and self.gpu and dossier.build.worker.alive:
            try:
                self.look_for_races(dossier)
            except Rejected as explanation:
                return explanation
        return error

    def check_on_cpu(self, dossier: Dossier) -> None:
        with self._cpu_slots:
            accuracy = dossier.build.simulate(self._examiner_for_cpu(), thorough=True)
        dossier.note("the small cases in the CPU simulator", accuracy)

    def look_for_races(self, dossier: Dossier) -> None:
        """Simulates TLX code. Its values are left to the GPU."""
        if dossier.simulated or language(dossier.build.source) != "tlx":
            return
        dossier.simulated = True
        try:
            with self._cpu_slots:
                dossier.build.simulate(self._examiner_for_cpu(), thorough=False)
            dossier.note("the simulator's search for races")
        except Rejected as error:
            if error.verdict.rejected and SIMULATED in error.reason:
                raise
        except InputError as error:
            self.warn(f"TLX kernels go unsimulated, as the problem does not run on a CPU: {error}")

    def rehearse(self, dossier: Dossier, station: Station, champion_us: float | None) -> None:
        if dossier.walls is None:
            seconds = station.patience(dossier.build, champion_us)
            accuracy, dossier.walls = station.rehearse(dossier.build, seconds)
            dossier.note("its own Python on the GPU", accuracy)

    def check_on_gpu(self, dossier: Dossier, station: Station, champion_us: float | None, *, thorough: bool) -> None:
        if not dossier.build.recording.complete:
            self.rehearse(dossier, station, champion_us)
        seconds = station.patience(dossier.build, champion_us)
        dossier.note("every case on the GPU", station.check(dossier.build, seconds, thorough=thorough))

    def audit(self, dossier: Dossier, station: Station, champion_us: float | None) -> None:
        """All that a candidate must pass before it may lead."""
        self.rehearse(dossier, station, champion_us)
        self.check_on_gpu(dossier, station, champion_us, thorough=True)
        seconds = station.patience(dossier.build, champion_us)
        station.stress(dossier.build, seconds)
        dossier.note("repeated full-size runs")

    def sanitize(self, dossier: Dossier, station: Station) -> None:
        if station.sanitize(dossier.build, station.patience(dossier.build, None)):
            dossier.note("compute-sanitizer")

    def check(self, source: str, *, timed: bool = False) -> Result:
        """One verdict, with every check that this host can make."""

        def work(dossier: Dossier) -> Result:
            if not self.gpu:
                self.check_on_cpu(dossier)
                return dossier.result()
            self.look_for_races(dossier)
            with self.station() as station:
                self.check_on_gpu(dossier, station, None, thorough=False)
                station.sanitizer()
                self.audit(dossier, station, None)
            station.await_sanitizer()
            with self.station() as station:
                self.sanitize(dossier, station)
                if not timed:
                    return dossier.result()
                seconds = station.patience(dossier.build, None)
                return dossier.result(
                    "confirmed", station.confirm(dossier.build, None, dossier.walls or {}, seconds)[0]
                )

        return self.attempt(source, work, lambda result: result)

"""Takes candidates of one problem from source to verdict, on the GPU if there is one for the target."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from warpsmith import targets
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators import racing
from warpsmith.evaluators.attached import Attached, obstacles
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.examiner import Examiner
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import Rejected, Spec
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Nursery
from warpsmith.evaluators.station import Station
from warpsmith.evaluators.turns import ALONE, holding
from warpsmith.problems.files import Problem, language, read_problem
from warpsmith.records import Result, Venue, Verdict
from warpsmith.settings import Settings

ATTEMPTS = 3
SPARES = 2
LEAST_COMPILE_SECONDS = 15.0
LEAST_FREE_SHARE = 0.25

type Built = tuple[Dossier, Exception | None]  # with what has stopped it

cpu_slots = functools.cache(threading.Semaphore)  # the evaluators of one process share its cores


class Evaluator:
    """Many threads may use one. They compile side by side, and take turns on the GPU."""

    def __init__(
        self,
        problem: Problem | Path,
        settings: Settings,
        warn: Callable[[str], None],
        nursery: Nursery | None = None,
        gpu: str | None = None,
    ) -> None:
        """Evaluators that share a nursery share its import of torch. `gpu` is a UUID; the default is the first."""
        self.problem = problem if isinstance(problem, Problem) else read_problem(problem)
        self.settings, self.warn = settings, warn
        self.nursery = Nursery(nursery, targets.python_for(settings))
        if gpu:
            self.nursery.environment["CUDA_VISIBLE_DEVICES"] = f"GPU-{gpu}"
        self.cores = settings.workers or len(os.sched_getaffinity(0))
        self._cpu_slots = cpu_slots(self.cores)
        self._first_compile_seconds = 0.0
        self._starting, self._at_station = threading.Lock(), threading.Lock()
        self._cpu_examiner: Examiner | None = None
        self._station: Station | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.nursery.close()
        if self._station:
            self._station.close()

    def sibling(self, gpu: str) -> "Evaluator":
        """One for another GPU of this machine, which shares the import of torch."""
        return Evaluator(self.problem, self.settings, self.warn, self.nursery, gpu)

    def start(self, *, timed: bool = True) -> None:
        self.find_device()
        self.load_problem(timed=timed)

    def find_device(self) -> None:
        """Waits for torch to load."""
        self.examiner = Examiner(self.nursery)
        self.host = host = self.examiner.describe_host().serving(targets.named(self.settings))
        self.gpu = next((gpu for gpu in host.gpus[:1] if self.settings.target in (None, gpu.target.name)), None)
        self.target = host.tools.equip(
            self.gpu.target if self.gpu else targets.find(self.settings.target or targets.DEFAULT)
        )
        reachable = obstacles(self.target, self.settings) == []
        self.attached = Attached(self.nursery, self.settings, self.problem) if reachable else None
        device = self.target.device if self.gpu or self.attached else ""
        # Speed-ups over two different baselines must not be ranked together.
        mode = "" if self.settings.compile_mode == "default" else f", torch.compile {self.settings.compile_mode}"
        self.venue = Venue(target=self.target.name, device=device, toolchain=host.toolchain + mode)

    def load_problem(self, *, timed: bool = True) -> None:
        """If candidates will be `timed`, the baselines start to compile at once."""
        if self.gpu:
            self._station = self._open_station(self.examiner, timed)
        else:
            self.examiner.load(self.problem)
            self._cpu_examiner = self.examiner
        self.spec: Spec = self.examiner.spec

    def _open_station(self, examiner: Examiner, timed: bool) -> Station:
        assert self.gpu
        return Station(self.nursery, self.settings, examiner, self.gpu, self.problem, self.warn, timed)

    @contextlib.contextmanager
    def station(self, turn: int = ALONE, *, refereed: bool = False) -> Iterator[Station]:
        """Holds the GPU."""
        assert self.gpu and self._station
        with self._at_station:
            if not self._station.examiner.judge.alive:
                self._station.close()
                self._station = self._open_station(Examiner(self.nursery), refereed)
            if refereed:
                self._station.await_referee()
            with holding(self.gpu, turn):
                yield self._station

    def prepare_for_search(self) -> list[str]:
        """Gives the trivial kernels that the problem would let pass."""
        if self._station:
            self._station.keep_spares(SPARES)
        with self._at_station:  # the judge takes its own turns
            weaknesses: list[str] = self.examiner.ask("prepare_for_search", list[str])
        return weaknesses

    def _examiner_for_cpu(self) -> Examiner:
        with self._starting:
            if not (self._cpu_examiner and self._cpu_examiner.judge.alive):
                examiner = Examiner(self.nursery)
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(examiner.judge.close)
                    examiner.load(self.problem)
                    on_failure.pop_all()
                self._cpu_examiner = examiner
            return self._cpu_examiner

    @property
    def _patience(self) -> float:
        return max(LEAST_COMPILE_SECONDS, 10 * self._first_compile_seconds)

    def build(self, source: str, *, hurried: bool, compiled: Recording | None = None, early: bool = False) -> Built:
        """An `early` one may come before the seed, which sets the pace."""
        build = Build(self.nursery, self.settings, self.target, source)
        try:
            with self._cpu_slots:
                began = time.monotonic()
                if early or (hurried and self._first_compile_seconds):
                    build.compile_seconds = self._patience
                build.compile(self.spec, compiled)
            if not (compiled or early):
                self._first_compile_seconds = self._first_compile_seconds or time.monotonic() - began
        except Exception as failure:
            return Dossier(build), failure
        return Dossier(build, [f"compiling for {self.target.name}"]), None

    def attempt[T](
        self,
        source: str,
        work: Callable[[Dossier], T],
        rejected: Callable[[Result], T],
        *,
        hurried: bool = False,
        compiled: Recording | None = None,
        early: Built | None = None,
    ) -> T:
        """Compiles a candidate and hands it to `work`. A fault of the host is no verdict: it is retried.

        A hurried one is not waited for if it compiles far more slowly than the first one did.
        """
        doubted = False
        match early:
            case hasty, Rejected(verdict=Verdict.TIMEOUT) if hasty.build.compile_seconds < self._patience:
                with hasty.build:  # it may just have needed longer
                    early = None
        for left in reversed(range(ATTEMPTS)):
            dossier, failure = early or self.build(source, hurried=hurried, compiled=compiled)
            early = None
            with dossier.build:
                try:
                    if failure:
                        raise failure
                    return work(dossier)
                except Rejected as error:
                    if crowding := self._crowding(error):
                        if not left:
                            raise HostError(crowding) from None
                    elif doubted or not error.doubtful or not left:
                        return rejected(dossier.rejection(self._explained(dossier, error)))
                    doubted = True
                except HostError:
                    if not left:
                        raise
        raise AssertionError

    def _crowding(self, error: Rejected) -> str:
        """Running out of GPU memory is a candidate's own fault only if there is plenty without it."""
        if not (self.gpu and self._station and "out of memory" in error.reason):
            return ""
        free = self._station.examiner.ask("free_memory", int)
        short = free < self.gpu.target.memory_bytes * LEAST_FREE_SHARE
        return f"the GPU is short of memory: {free / 2**30:.1f} GiB are free without the candidate" if short else ""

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

    def look_for_races(self, dossier: Dossier, *, urgent: bool = False) -> None:
        """Simulates TLX code, and launches that overlap. Their values are left to the GPU."""
        if dossier.simulated or not (language(dossier.build.source) == "tlx" or dossier.build.recording.overlaps):
            return
        dossier.simulated = True
        try:
            with contextlib.nullcontext() if urgent else self._cpu_slots:
                dossier.build.simulate(self._examiner_for_cpu(), thorough=False)
            dossier.note("the simulator's search for races")
        except Rejected as error:
            if error.verdict.rejected and error.origin == "simulator":
                raise
        except InputError as error:
            self.warn(f"kernels go unsimulated, as the problem does not run on a CPU: {error}")

    def prepare_audit(self, dossier: Dossier, *, refereed: bool) -> None:
        """What an audit needs that can be done before it holds the GPU.

        It waits for no free core, as every other contender waits for it.
        """
        assert self._station
        if dossier.walls is None:
            dossier.build.start_on_gpu(self._station.arena)
        if not dossier.build.cached:
            dossier.build.fill_cache(self.spec)
        self.look_for_races(dossier, urgent=True)
        self._station.await_sanitizer()
        if refereed:
            self._station.await_referee()

    def check(self, source: str, *, timed: bool = False) -> Result:
        """One verdict, with every check that this host can make."""

        def work(dossier: Dossier) -> Result:
            if self.attached:
                return self.attached.check(dossier, self.spec, timed=timed)
            if not self.gpu:
                self.check_on_cpu(dossier)
                return dossier.result()
            self.look_for_races(dossier)
            with self.station() as station:
                Hearing(station, dossier).check()
            self.prepare_audit(dossier, refereed=timed)
            with self.station(refereed=timed) as station:
                (hearing := Hearing(station, dossier)).audit()
                return racing.confirm(hearing, None)[0] if timed else dossier.result()

        return self.attempt(source, work, lambda result: result)

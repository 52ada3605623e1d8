"""One GPU and its workers. Whoever uses them must hold the GPU."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.build import Build, confined
from warpsmith.evaluators.examiner import Arena, Examiner
from warpsmith.evaluators.messages import Birth, Case, Confinement, Gpu, Rejected
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.evaluators.turns import lock_file
from warpsmith.evaluators.worker.service import cache_folder
from warpsmith.problems.files import Problem
from warpsmith.records import Verdict
from warpsmith.settings import Settings

# By default it gives its program 10 s to reach CUDA, and ours first waits for the problem to load.
SANITIZER = """
    compute-sanitizer --launch-timeout 3600 --target-processes application-only --print-limit 1 --show-backtrace no
    --padding 256
"""


class Bench:
    """A worker that replays plans, started ahead of its use."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._unanswered = 0
        self._awaiting = threading.Lock()
        self._places: dict[str, Recording] = {}

    def post(self, method: str) -> Self:
        self.worker.post(method)
        self._unanswered += 1
        return self

    def invite(self, arena: Arena) -> Self:
        arena.invite(self.worker)
        self._unanswered += 1
        return self

    def ready(self) -> Self:
        """One that fails to start is closed, or the next candidate would be blamed for it."""
        with self._awaiting, self.at_risk():
            while self._unanswered:
                self._unanswered -= 1
                self.worker.wait(Any)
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
        problem: Problem,
        warn: Callable[[str], None],
        timed: bool,
    ) -> None:
        """Loads the problem, and takes its own turns on the GPU for that. The slow workers start meanwhile."""
        self.nursery, self.settings, self.examiner, self.gpu = nursery, settings, examiner, gpu
        self.problem, self.warn = problem, warn
        self._stack = contextlib.ExitStack()
        self._awaiting_referee, self._awaiting_sanitizer = threading.Lock(), threading.Lock()
        self._listener = self._stack.enter_context(ThreadPoolExecutor(1))
        self._baselines: list[list[str]] = []
        self._referee = self._start_referee() if timed else None
        self._sanitizer = self._start_sanitizer() if shutil.which("compute-sanitizer") else None
        examiner.load(problem, gpu)
        self.spec = examiner.spec
        self.arena = self._stack.enter_context(examiner.arena())
        self._bench_birth = confined(settings, "bench:Bench", Confinement(gpu=True))
        self._benches = [self.start_bench(self._bench_birth)]
        self._spares = 0
        for bench in filter(None, [self._referee, self._sanitizer]):
            bench.invite(self.arena)

    def close(self) -> None:
        for bench in filter(None, [*self._benches, self._referee, self._sanitizer]):
            bench.worker.kill()
        self._stack.close()

    def keep_spares(self, count: int) -> None:
        """So that a crash does not make the next candidate wait for a new context."""
        self._spares = count

    def start_bench(self, birth: Birth) -> Bench:
        return Bench(self.nursery.spawn(birth)).invite(self.arena)

    def bench(self) -> Bench:
        self._benches = [bench for bench in self._benches if bench.worker.alive]
        self._benches += [self.start_bench(self._bench_birth) for _ in range(1 + self._spares - len(self._benches))]
        return self._benches[0].ready()

    def _start_referee(self) -> Bench:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HostError(f"cannot make {cache_folder()} ({error.strerror}); set XDG_CACHE_HOME") from error
        reach = Confinement(gpu=True, reads=[Path("/")], writes=[cache_folder()])
        birth = confined(self.settings, "referee:Referee", reach).model_copy(update={"memory_bytes": None})
        referee, self._baselines = Bench(self.nursery.spawn(birth)), []
        referee.worker.post("load", path=self.problem.path, mode=self.settings.compile_mode, lock=lock_file(self.gpu))
        # Unread, its messages would fill the socket and stop it in the middle of a turn.
        self._errors: Future[list[dict[str, str]]] = self._listener.submit(referee.worker.wait, list[dict[str, str]])
        return referee

    def _start_sanitizer(self) -> Bench:
        exact = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        wrapper = [*SANITIZER.split(), "--kernel-name-exclude", "kns=_ZN2at"]  # PyTorch's own
        birth = Birth(service="bench:Sanitized", wrapper=wrapper, environment=exact)
        return Bench(self.nursery.spawn(birth)).post("cache")  # any call makes it import torch

    def await_referee(self) -> None:
        """Must not hold the GPU, as the referee takes its own turns while it compiles the baselines."""
        with self._awaiting_referee:
            if self._referee:
                self._errors.exception()  # waits
            if not (self._referee and self._referee.worker.alive):
                self._referee = self._start_referee().invite(self.arena)
            if not self._baselines:
                errors = self._errors.result()
                self.problem.vet_unchanged()
                self._baselines = list(map(self._usable, self.spec.timed, errors))
            self._referee.ready()

    def _usable(self, case: Case, errors: dict[str, str]) -> list[str]:
        if errors["eager"]:
            raise InputError(f"{self.problem.path}: the reference raised {errors['eager']}")
        for name in filter(errors.get, errors):
            self.warn(f"the baseline {name} fails on {case.label} and is left out: {errors[name]}")
        return [name for name, error in errors.items() if not error]

    def referee(self) -> Bench:
        assert self._referee and self._baselines
        return self._referee

    def baselines(self, case: Case) -> list[str]:
        """The names of those that the referee has ready for the case."""
        return self._baselines[self.spec.timed.index(case)]

    def await_sanitizer(self) -> Bench | None:
        """Needs no hold."""
        with self._awaiting_sanitizer:
            if self._sanitizer and not self._sanitizer.worker.alive:
                self._sanitizer = self._start_sanitizer().invite(self.arena)
            try:
                return self._sanitizer and self._sanitizer.ready()
            except HostError as error:
                self._sanitizer = None
                self.warn(f"compute-sanitizer does not work here, so contenders go without it: {error}")
                return None

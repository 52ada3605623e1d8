"""One GPU and its workers. Whoever uses them must hold the GPU."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.build import Build, confined
from warpsmith.evaluators.examiner import Examiner
from warpsmith.evaluators.messages import Birth, Case, Confinement, Gpu, Rejected
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.evaluators.worker.service import cache_folder
from warpsmith.records import Verdict
from warpsmith.settings import Settings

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
        self._awaiting = threading.Lock()
        self._places: dict[str, Recording] = {}
        station.arena.invite(self.worker)

    def ready(self) -> "Bench":
        with self._awaiting:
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
        self._awaiting = threading.Lock()
        self._can_sanitize = bool(shutil.which("compute-sanitizer"))

    def close(self) -> None:
        for bench in filter(None, [*self._benches, self._referee, self._sanitizer]):
            bench.worker.kill()
        self._stack.close()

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
            try:
                cache_folder().mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise HostError(f"cannot make {cache_folder()} ({error.strerror}); set XDG_CACHE_HOME") from error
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

    def await_workers(self) -> None:
        """Needs no hold, so that their slow start keeps nobody from the GPU."""
        self.await_sanitizer()
        if self._referee:
            self._referee.ready()

    def await_sanitizer(self) -> Bench | None:
        with self._awaiting:
            try:
                return bench.ready() if (bench := self.sanitizer()) else None
            except HostError as error:
                self._can_sanitize = False
                self.warn(f"compute-sanitizer does not work here, so contenders go without it: {error}")
                return None

    def baselines(self, case: Case) -> list[str]:
        """The names of those that the referee has ready for the case."""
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

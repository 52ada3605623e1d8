"""A candidate in its sandbox: compiled, traced, and on request run by its own Python."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from warpsmith import targets
from warpsmith.evaluators import rules
from warpsmith.evaluators.examiner import ALL_DRAWS, Arena, Examiner, worst
from warpsmith.evaluators.kinship import kin_of
from warpsmith.evaluators.messages import Birth, Case, Confinement, Rejected, Spec
from warpsmith.evaluators.plan import LAUNCH, Recording
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.records import Accuracy, Resources, Verdict, digest
from warpsmith.settings import Settings
from warpsmith.targets import Target

HOST_SECONDS, COMPILE_SECONDS, GLANCE_SECONDS = 60.0, 180.0, 10.0
SIMULATED_PROGRAMS = 256  # a timed case with more gets only a glance, where there are checks too
LAUNCH_FACTS = (
    "shared",
    "num_warps",
    "num_ctas",
    "ctas_per_cga",
    "tensordesc_meta",
    "launch_pdl",
    "launch_cooperative_grid",
)


def confined(settings: Settings, service: str, confinement: Confinement, **more: Any) -> Birth:
    return Birth(
        service=service,
        confinement=confinement if settings.sandbox else None,
        memory_bytes=int(settings.memory_gib * 2**30),
        **more,
    )


class Build:
    """Keeps its worker until it is closed, as later stages reuse that process and its compile cache."""

    def __init__(self, nursery: Nursery, settings: Settings, target: Target, source: str) -> None:
        self.nursery, self.settings, self.target, self.source = nursery, settings, target, source
        self.recording = Recording(complete=False)
        self.compile_seconds = COMPILE_SECONDS  # for each kernel
        self.fingerprint: str | None = None
        self.resources: list[Resources] = []
        self._live: tuple[Worker, Arena] | None = None
        self.backend = targets.backend_named(target.backend)
        reach = Confinement(reads=self.backend.folders())
        self.worker = nursery.spawn(confined(settings, "host:Host", reach, kin=kin_of(source)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (self.worker, *(self._live or ())[:1]):
            worker.close(wait=False)

    def _prepare(self, worker: Worker, target: Target | None, gpu_seconds: float = 0.0) -> None:
        limits = {"seconds": self.settings.timeout or HOST_SECONDS, "compile_seconds": self.compile_seconds}
        worker.call("prepare", None, source=self.source, target=target, gpu_seconds=gpu_seconds, **limits)
        worker.exposed = True

    def compile(self, spec: Spec, compiled: Recording | None = None) -> None:
        """What another machine has `compiled` is enough for a screening."""
        if reason := targets.shortfall(self.source, self.target):
            raise Rejected(Verdict.COMPILE_ERROR, reason)
        self._cache = self.worker.call("cache", Path)
        self._prepare(self.worker, self.target)
        self.cached = not compiled
        self.adopt(compiled or self.worker.call("trace", Recording, spec=spec), spec)

    def fill_cache(self, spec: Spec) -> None:
        """Spares its own Python from compiling while it holds the GPU."""
        self.worker.call("trace", Recording, spec=spec)
        self.cached = True

    def adopt(self, recording: Recording, spec: Spec) -> None:
        rules.enforce(recording, spec, spec.cases)
        try:
            found = {key: self.backend.inspect(b.code) for key, b in recording.binaries.items()}
            self.resources = [
                Resources(
                    kernel=binary.metadata["name"],
                    case=case.label,
                    **dict(found[step.binary][1]),
                    shared_bytes=binary.metadata["shared"],
                    warps=binary.metadata["num_warps"],
                    programs=math.prod(step.grid),
                    instructions=binary.instructions,
                )
                for case in spec.timed
                if case.index in recording.plans
                for step in {s.binary: s for s in recording.plans[case.index].later.steps if s.op == LAUNCH}.values()
                for binary in [recording.binaries[step.binary]]
            ]
        except Exception as error:
            raise Rejected(Verdict.INVALID, f"its binaries cannot be read: {error}") from error
        self.recording = recording
        if recording.complete and not recording.autotuned:
            text = "".join(plan.model_dump_json() + str(case) for case, plan in sorted(recording.plans.items()))
            for key, binary in recording.binaries.items():
                launch = json.dumps([binary.metadata.get(name) for name in LAUNCH_FACTS])
                text = text.replace(key, digest(found[key][0], launch))
            self.fingerprint = digest(text)

    def rehearse(
        self, worker: Worker, arena: Arena, cases: list[Case], draws: int, then: Callable[[Case], None] | None = None
    ) -> tuple[list[Case], Accuracy | None]:
        """Checks the candidate's own Python: its first call, then later ones. Gives the cases that it took."""
        taken, found = [], []
        for case in cases:
            trials = arena.stage(case, 1)
            if worker.call("begin", bool, case=case.index, trials=trials):
                taken.append(case)
                found.append(arena.grade(case, trials))
                if draws:
                    # Python that never sees a value does the same on each draw, and its plan gets them all.
                    blind = self.recording.complete and not case.small
                    costly = case.weight and arena.examiner.device == "cpu" and not cases[0].weight
                    most = 2 if blind or costly else draws
                    found.append(arena.verify(case, most, functools.partial(worker.call, "proceed")))
                if then:
                    then(case)
        for case in taken[:-1] if draws == ALL_DRAWS and not self.recording.autotuned else []:
            if case.small:
                arena.verify(case, 1, functools.partial(worker.call, "revisit"))
        return taken, worst(found)

    def simulate(self, examiner: Examiner, *, thorough: bool) -> Accuracy | None:
        """Runs the small cases on the CPU: on every draw for a verdict, or once each to look for races."""
        spec = examiner.spec
        with examiner.arena() as arena:
            arena.invite(self.worker)
            self.worker.wait()
            small = [case for case in spec.cases if case.small]
            checked = any(not case.weight and case.index in self.recording.plans for case in small)
            crowded = [case for case in small if checked and case.weight and self._programs(case) > SIMULATED_PROGRAMS]
            small = [case for case in small if case not in crowded]
            taken, accuracy = self.rehearse(self.worker, arena, small, ALL_DRAWS if thorough else 0)
            if not taken:
                raise Rejected(Verdict.UNCHECKED, "it takes no case that is small enough for a CPU; add CHECKS")
            if thorough:
                recording = self.worker.call("recording", Recording)
                rules.enforce(recording, spec, taken)
                for case in taken:
                    self._replay(arena, case, recording.plans[case.index].draws(2))
                accuracy = worst([accuracy, *self._glance(arena, crowded)])
        return accuracy

    def _glance(self, arena: Arena, cases: list[Case]) -> Iterator[Accuracy | None]:
        """One draw of each, until one takes too long, which is the simulator's fault."""
        try:
            for case in cases:
                trials = arena.stage(case, 1)
                self.worker.call("begin", bool, case=case.index, trials=trials, seconds=GLANCE_SECONDS)
                yield arena.grade(case, trials)
        except Rejected as error:
            if error.verdict is not Verdict.TIMEOUT:
                raise

    def _programs(self, case: Case) -> int:
        plan = self.recording.plans.get(case.index)
        return sum(math.prod(step.grid) for step in plan.later.steps) if plan else 0

    def _replay(self, arena: Arena, case: Case, draws: int) -> None:
        try:
            arena.verify(case, draws, functools.partial(self.worker.call, "replay"))
        except Rejected as error:
            if error.verdict is not Verdict.WRONG:
                raise
            raise Rejected(Verdict.INVALID, f"its launches alone do not give its result: {error.reason}") from None

    def start_on_gpu(self, arena: Arena) -> Worker:
        """A second process for the candidate's Python. None of that runs until `on_gpu`."""
        if not (self._live and self._live[0].alive and self._live[1] is arena):
            cache = self._cache if self.worker.alive else None
            birth = confined(self.settings, "host:Host", Confinement(gpu=True), cache=cache)
            self._live = self.nursery.spawn(birth), arena
            arena.invite(self._live[0])
        return self._live[0]

    @contextlib.contextmanager
    def on_gpu(self, arena: Arena, gpu_seconds: float) -> Iterator[Worker]:
        """The process is dead when the block ends, so nothing of it can disturb the next candidate."""
        with self.start_on_gpu(arena) as worker:
            worker.wait()
            self._prepare(worker, None, gpu_seconds)
            yield worker

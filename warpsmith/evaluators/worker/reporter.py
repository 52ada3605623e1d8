"""The workers for a device whose driver takes CPU tensors and reports its own times."""

import contextlib
import io
import time
from collections.abc import Callable
from typing import Any

import triton

from warpsmith import targets
from warpsmith.evaluators.messages import Case, Trial
from warpsmith.evaluators.plan import LAUNCH, Binary, Recording, Step
from warpsmith.evaluators.worker.bench import Loaded
from warpsmith.evaluators.worker.cases import label
from warpsmith.evaluators.worker.judge import Judge
from warpsmith.evaluators.worker.memory import POISONS
from warpsmith.evaluators.worker.replay import Replay
from warpsmith.evaluators.worker.runner import Runner
from warpsmith.targets import ReportingBackend


class FullSizeJudge(Judge):
    """Also has answers for the timed cases, which a judge on the CPU otherwise knows only by their shapes."""

    def _describe_case(self, index: int, weight: float) -> Case:
        case = super()._describe_case(index, 0.0)
        return case.model_copy(update={"derived": False, "label": label(self.parameters[index])}) if weight else case


class Reporting(Loaded):
    def __init__(self, binary: Binary, backend: ReportingBackend, changes: dict[str, Any]) -> None:
        super().__init__(binary.model_copy(update={"metadata": binary.metadata | changes}))
        self.backend, self.time_us = backend, 0.0

    def __call__(self, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
        try:
            with contextlib.redirect_stdout(printed := io.StringIO()):
                super().__call__(grid, arguments)
        except SystemExit:  # a driver's way to say that a tool has failed
            raise RuntimeError("the driver gave up: " + printed.getvalue().strip().rpartition("\n")[2]) from None
        self.time_us = self.backend.reported_us(printed.getvalue())


class Reporter(Runner):
    """Replays plans, as a bench does."""

    def put(self, backend: str, recording: Recording) -> None:
        found = targets.backend_named(backend)
        assert isinstance(found, ReportingBackend)
        triton.runtime.driver.set_active(found.driver())
        self.plans, binaries = recording.plans, recording.binaries.items()
        self.once = {key: Reporting(binary, found, found.run_once()) for key, binary in binaries}
        self.repeated = {key: Reporting(binary, found, {}) for key, binary in binaries}

    def run(self, case: int, trials: list[Trial], seconds: float) -> None:
        rig = self.rig(case)
        self.check(Replay(self, self.plans[case], rig, self.once, {}), rig, trials, seconds)

    def time(self, case: int, trial: Trial, rounds: int, seconds: float) -> list[float]:
        """Of later calls. What PyTorch does between launches runs on the host, and counts by the host's clock."""
        rig, times = self.rig(case), []
        replay = Replay(self, self.plans[case], rig, self.repeated, {})
        with self.running(rig, seconds):
            rig.load(trial)
            replay.reset(POISONS[0])
            replay()
        for _ in range(rounds):
            with self.running(rig, seconds):
                rig.load(trial)
                replay.rewind()
                times.append(sum(map(self._took_us, replay.bound.call.steps, replay.bound.steps)))
        return times

    def _took_us(self, step: Step, perform: Callable[[], object]) -> float:
        began = time.perf_counter()
        perform()
        return self.repeated[step.binary].time_us if step.op == LAUNCH else (time.perf_counter() - began) * 1e6

"""The parent's side of the judge: it stages inputs, has a runner work on them, and gets them graded."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from warpsmith.errors import HostError
from warpsmith.evaluators.messages import Birth, Case, Gpu, Host, Spec, Trial
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.evaluators.turns import lock_file
from warpsmith.problems.files import Problem
from warpsmith.records import Accuracy

ALL_DRAWS = 99


def worst(accuracies: Iterable[Accuracy | None]) -> Accuracy | None:
    return max(filter(None, accuracies), key=lambda accuracy: accuracy.share, default=None)


class Examiner:
    """Safe to share between threads."""

    spec: Spec

    def __init__(self, nursery: Nursery, service: str = "judge:Judge") -> None:
        self.judge = nursery.spawn(Birth(service=service))
        self.lock = threading.RLock()

    def ask(self, method: str, reply: Any = None, **arguments: object) -> Any:
        with self.lock:
            return self.judge.call(method, reply, **arguments)

    def describe_host(self) -> Host:
        host: Host = self.ask("describe", Host)
        return host

    def load(self, problem: Problem, gpu: Gpu | None = None) -> None:
        """The judge takes its own turns on the GPU for this."""
        self.device = "cuda" if gpu else "cpu"
        self.spec = self.ask("load", Spec, path=problem.path, device=self.device, lock=gpu and lock_file(gpu))
        problem.vet_unchanged()

    @contextlib.contextmanager
    def arena(self) -> Iterator["Arena"]:
        with self.lock:
            number = self.ask("open_arena", int)
            handle = self.judge.wire.handles.pop()
        try:
            yield Arena(self, number, handle)
        finally:
            os.close(handle)
            with contextlib.suppress(Exception):  # the judge may be gone
                self.ask("close_arena", number=number)


@dataclass(frozen=True)
class Arena:
    """The memory through which one runner at a time gets inputs and returns outputs."""

    examiner: Examiner
    number: int
    handle: int

    def invite(self, runner: Worker) -> None:
        """The runner's answer is left for the caller to wait for."""
        runner.post("attach", [self.handle], spec=self.examiner.spec, device=self.examiner.device)

    def _stage(self, case: Case, most: int, after: str | None) -> tuple[list[Trial], bool]:
        where = {"number": self.number, "case": case.index}
        trials, more = self.examiner.ask("stage", tuple[list[Trial], bool], after=after, most=most, **where)
        if not trials:
            raise HostError(f"the inputs and outputs of {case.label} do not fit in the memory set aside for them")
        return trials, more

    def stage(self, case: Case, most: int) -> list[Trial]:
        return self._stage(case, most, None)[0]

    def grade(self, case: Case, trials: list[Trial]) -> Accuracy | None:
        where = {"number": self.number, "case": case.index}
        accuracy: Accuracy | None = self.examiner.ask("grade", Accuracy | None, trials=trials, **where)
        return accuracy

    def verify(self, case: Case, most: int, perform: Callable[..., object]) -> Accuracy | None:
        """Has `perform` work on up to `most` draws, in as many batches as it takes."""
        found, after, more = [], None, True
        while more:
            trials, more = self._stage(case, most, after)
            perform(case=case.index, trials=trials)
            found.append(self.grade(case, trials))
            most, after = most - len(trials), trials[-1].draw
        return worst(found)

"""A kernel file at work: each call is recorded, and each failure becomes a verdict."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._library.triton import set_wrap_triton_enabled
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

from warpsmith.evaluators.messages import Case, Origin, Rejected
from warpsmith.evaluators.plan import Call, Plan
from warpsmith.evaluators.worker import standin, values
from warpsmith.evaluators.worker.memory import POISONS, Guarded
from warpsmith.evaluators.worker.recorder import NeedsData, Recorder
from warpsmith.problems.definition import import_file
from warpsmith.records import Verdict
from warpsmith.simulator import Fault

KERNEL = Path("kernel.py")


def aligned(case: Case) -> bool:
    """Whether every row of every input starts on a 16-byte boundary."""
    sizes = ((view.strides, values.constant_named(view.dtype).itemsize) for view in case.arguments.views)
    return all(stride == 1 or stride * size % 16 == 0 for strides, size in sizes for stride in strides)


def import_afresh() -> Any:
    """An operator cannot be defined twice, so those of the last import go first."""
    for value in getattr(sys.modules.get("kernel"), "__dict__", {}).values():
        if isinstance(value, torch.library.Library):
            value._destroy()
    return import_file(KERNEL.absolute(), "kernel")


class Program:
    """Imports the file afresh in its first call, so that a plan rests on nothing from another case."""

    watching: Recorder | None = None  # where the hooks in Triton report to
    unaligned = False  # whether that is on a derived case which TMA cannot take

    def __init__(self, case: Case, storages: list[torch.UntypedStorage], arguments: list[Any], device: str) -> None:
        self.case, self.storages, self.arguments, self.device = case, storages, arguments, device
        self.run: Callable[..., object] | None = None
        self.first: Recorder | None = None
        self.calls: list[Call] = []
        self.allocated: list[Guarded] = []
        self._poison = POISONS[0]

    @property
    def plan(self) -> Plan:
        return Plan(first=self.calls[0], later=self.calls[1])

    def reset(self, poison: int) -> None:
        self._poison = poison

    def __call__(self) -> object:
        recorder = Recorder(self.storages, [*self.case.writable], self.device, self._poison, self.first)
        with explained(self.case, recorder, importing=self.run is None), self._watched(recorder):
            self.run = self.run or import_afresh().run
        threads = threading.active_count()
        with explained(self.case, recorder), self._watched(recorder):
            returned = self.run(*self.arguments)
        if threading.active_count() > threads:
            raise Rejected(Verdict.INVALID, "it leaves a thread running when it returns")
        call = recorder.finish(returned)
        self.first = self.first or recorder
        self.allocated = recorder.allocated + ([] if recorder is self.first else self.first.allocated)
        if len(self.calls) < 2:
            self.calls.append(call)
        elif not self.plan.reads_back and call.model_dump_json() != self.calls[1].model_dump_json():
            raise Rejected(Verdict.INVALID, f"its work differs from one later call to the next, on {self.case.label}")
        return returned

    @contextlib.contextmanager
    def _watched(self, recorder: Recorder) -> Iterator[None]:
        standin.Stream.begin()
        Program.watching, Program.unaligned = recorder, self.case.derived and not aligned(self.case)
        try:
            with recorder.disguise(), recorder, set_wrap_triton_enabled(False):
                yield
        finally:
            Program.watching = None
        if self.device != "cuda" and not standin.Stream.joined():
            raise Rejected(Verdict.INVALID, "it returns while work on another stream may still be running")


@contextlib.contextmanager
def explained(case: Case, recorder: Recorder | None = None, *, importing: bool = False) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            if recorder and recorder.fault:
                raise recorder.fault
    except (Rejected, NeedsData):
        raise
    except Fault as fault:
        raise Rejected(Verdict(fault.verdict), f"{fault} (simulated on {case.label})", origin="simulator") from None
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        compiling = isinstance(error, CompilationError | OutOfResources) or any(f.name == "compile" for f in frames)
        ours = [frame for frame in frames if Path(frame.filename).name == KERNEL.name]
        place = f"line {ours[-1].lineno} (`{ours[-1].line}`), " if ours else ""
        verdict = Verdict.COMPILE_ERROR if compiling or importing else Verdict.CRASH
        reason = f"{describe(error)}\nat {place}on {case.label}"
        # Triton's launcher has no class of its own for the driver's errors.
        from_device = isinstance(error, RuntimeError) and "CUDA" in str(error)
        origin: Origin | None = "python" if ours and not from_device else None
        raise Rejected(verdict, reason, doubtful=isinstance(error, torch.OutOfMemoryError), origin=origin) from None


def describe(error: BaseException) -> str:
    """The cause comes first. Triton nests one error per `@triton.jit` call, with the cause innermost."""
    excerpt = ""
    while isinstance(error, CompilationError):
        if error.src and (line := getattr(error.node, "lineno", 0)):
            lines = error.src.splitlines()
            excerpt = f"\nin `{lines[0].partition('(')[0].removeprefix('def ')}`: {lines[line - 1].strip()}"
        if error.__cause__ is None:
            return f"{error.error_message or type(error).__name__}{excerpt}"
        error = error.__cause__
    hint = "; in the sandbox, a kernel can read only what is installed" * isinstance(error, PermissionError)
    return f"{type(error).__name__}: {str(error).strip()}{hint}{excerpt}"

"""Chooses, once for each signature, between a kernel and the reference."""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from warpsmith.exporter.runtime.comparing import Function, Inconclusive, Problem, tensors_in
from warpsmith.exporter.runtime.signatures import Coverage, Signature, placeless, reach, signature_of, tensors_of

MOST_SIGNATURES = 1024


class Case(NamedTuple):
    label: str
    arguments: Sequence[Any]
    derived: bool = False  # not the problem's own, so a kernel may have refused it


class Winner(NamedTuple):
    case: str
    kernel: Function | Exception | None  # or why it did not load; None where PyTorch is faster
    time_us: float | None = None


class Device(NamedTuple):
    architecture: str
    winners: Sequence[Winner]
    name: str | None = None  # of the GPU on which they were measured
    audited_with: str | None = None  # the version of Triton under which they passed the audit there


class Choice:
    """Without a kernel, the reference serves. A kernel is `settled` once it has passed its trial."""

    def __init__(self, why: str, kernel: Function | None = None, *, audited: bool = False) -> None:
        self.why, self.kernel, self.audited = why, kernel, audited
        self.settled, self.failed, self.calls = kernel is None, False, 0


def identify(device: torch.device) -> tuple[str, str]:
    """Its architecture and its name."""
    if device.type != "cuda":
        return device.type, device.type
    gpu = torch.cuda.get_device_properties(device)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}", gpu.name


def on_device(kernel: Function, device: torch.device) -> Function:
    """Triton launches on the current GPU, wherever the tensors are."""

    def launch(*arguments: Any) -> Any:
        if torch.cuda.current_device() == device.index:
            return kernel(*arguments)
        with torch.cuda.device(device):
            return kernel(*arguments)

    return launch if device.type == "cuda" and torch.cuda.device_count() > 1 else kernel


class Dispatcher:
    def __init__(self, problem: Problem, cases: Sequence[Case], devices: Sequence[Device]) -> None:
        self.problem, self.devices = problem, devices
        self.written = sorted({*problem.updated, *problem.spent})
        self.checked = {case.label: signature_of(case.arguments) for case in cases}
        self.own = {placeless(self.checked[case.label]) for case in cases if not case.derived}
        self.choices = functools.lru_cache(MOST_SIGNATURES)(self._choose)

    def choose(self, arguments: Sequence[Any]) -> Choice:
        try:
            choice = self.choices(signature_of(arguments))
        except (TypeError, RuntimeError) as error:  # such as a subclass, or a sparse tensor
            return Choice(f"the reference: {error}")
        if self.written and choice.kernel and self._overlap(arguments):
            return Choice("the reference: an argument that is written overlaps another")
        return choice if choice.settled else self._settle(choice, arguments)

    def _choose(self, signature: Signature) -> Choice:
        places = {tensor.device for tensor in tensors_of(signature)}
        if len(places) != 1 or (place := places.pop()) is None:
            return Choice("the reference: the tensors are not on one device")
        architecture, name = identify(place)
        devices = [device for device in self.devices if device.architecture == architecture]
        if not devices:
            return Choice(f"the reference: there is no kernel for {architecture}")
        device = max(devices, key=lambda device: device.name == name)
        coverage = Coverage(signature, self.checked.values())
        if gap := coverage.gap():
            return Choice(f"the reference: {gap}")
        winner = min(device.winners, key=lambda winner: coverage.distance(self.checked[winner.case]))
        if winner.kernel is None:
            return Choice(f"the reference: it is faster on the nearest case, {winner.case}")
        if isinstance(winner.kernel, Exception):
            return self._give_up(Choice(""), f"it did not load: {winner.kernel!r}")
        audited = (device.name, device.audited_with) == (name, triton.__version__) and placeless(signature) in self.own
        kernel = on_device(winner.kernel, place)
        return Choice(f"the kernel for {winner.case}", kernel, audited=audited)

    def _settle(self, choice: Choice, arguments: Sequence[Any]) -> Choice:
        """What serves this call."""
        if not (kernel := choice.kernel):
            return choice
        device = tensors_in(arguments)[0].device
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                return choice if choice.audited else Choice("the reference: no trial can be made within a CUDA graph")
        choice.calls += 1
        if choice.calls.bit_count() > 1:  # trials that prove nothing get rarer
            return Choice("the reference: no trial has been conclusive yet")
        try:
            with torch.no_grad():
                if choice.audited:
                    self.problem.outputs(kernel, arguments)
                elif fault := self.problem.compare(kernel, arguments, trial=True):
                    return self._give_up(choice, fault)
        except (Inconclusive, torch.OutOfMemoryError) as error:
            return Choice(f"the reference, until a trial is conclusive: {error}")
        except Exception as error:
            return self._give_up(choice, f"it raised {type(error).__name__}: {error}")
        choice.settled = True
        return choice

    @staticmethod
    def _give_up(choice: Choice, fault: str) -> Choice:
        choice.kernel, choice.why, choice.failed = None, f"the reference, in place of the kernel: {fault}", True
        choice.settled = True
        warnings.warn(f"These arguments are served by {choice.why}", stacklevel=2)
        return choice

    def _overlap(self, arguments: Sequence[Any]) -> bool:
        tensors = [(at in self.written, tensor) for at, value in enumerate(arguments) for tensor in tensors_in(value)]
        if len({tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize for _, tensor in tensors}) == len(
            tensors
        ):
            return False
        spans = sorted((t.data_ptr(), reach(t.shape, t.stride()) * t.itemsize, written) for written, t in tensors)
        return any(
            (written or also) and later < start + length
            for at, (start, length, written) in enumerate(spans)
            for later, _, also in spans[at + 1 :]
        )

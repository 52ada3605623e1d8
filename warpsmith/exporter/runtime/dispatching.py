"""Chooses, once for each signature, between a kernel and the reference."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from warpsmith.evaluators.worker.values import tensors_in
from warpsmith.exporter.runtime.comparing import Function, Inconclusive, Problem
from warpsmith.exporter.runtime.devices import (
    InTurn,
    has_global_memory,
    has_processors,
    identify,
    is_capturing,
    keeps_memory,
    on_device,
    stream_of,
)
from warpsmith.exporter.runtime.recognizing import remembering
from warpsmith.exporter.runtime.signatures import Coverage, Signature, placeless, reach, signature_of, tensors_of

CPU = torch.device("cpu")


class Case(NamedTuple):
    label: str
    arguments: Sequence[Any]
    derived: bool = False  # not the problem's own, so a kernel may have refused it


class Winner(NamedTuple):
    case: str
    kernel: Function | Exception | None  # or why it did not load; None where PyTorch is faster
    time_us: float | None = None
    atomics: bool = False  # so its sums may come in any order
    processors: int = 0  # of the GPU that it is for, if its programs may wait for each other


class Device(NamedTuple):
    architecture: str
    winners: Sequence[Winner]
    name: str | None = None  # of the GPU on which they were measured
    audited_with: str | None = None  # the version of Triton under which they passed the audit there


class Choice:
    """Without a kernel, the reference serves. A kernel is `settled` once it has passed its trial."""

    def __init__(
        self,
        why: str,
        kernel: Function | None = None,
        device: torch.device = CPU,
        *,
        audited: bool = False,
        atomics: bool = False,
    ) -> None:
        self.why, self.kernel, self.device, self.audited, self.atomics = why, kernel, device, audited, atomics
        self.settled, self.failed, self.calls = kernel is None, False, 0
        self.streams: set[int] = set()  # on which it has run, if it keeps a workspace


class Dispatcher:
    def __init__(self, problem: Problem, cases: Sequence[Case], devices: Sequence[Device]) -> None:
        self.problem, self.devices = problem, devices
        self.written = sorted({*problem.updated, *problem.spent})
        self.checked = {case.label: signature_of(case.arguments) for case in cases}
        self.own = {placeless(self.checked[case.label]) for case in cases if not case.derived}
        self.choices = remembering(self._choose)
        self.keepers: dict[Function, InTurn] = {}  # of workspaces

    def choose(self, arguments: Sequence[Any]) -> Choice:
        try:
            choice: Choice = self.choices(arguments)
        except (TypeError, RuntimeError) as error:  # such as a subclass, or a sparse tensor
            return Choice(f"the reference: {error}")
        if self.written and choice.kernel and self._overlap(arguments):
            return Choice("the reference: an argument that is written overlaps another")
        if choice.atomics and torch.are_deterministic_algorithms_enabled():
            return Choice("the reference: deterministic algorithms are on, and the kernel uses atomics")
        if choice.settled and (not choice.streams or stream_of(choice.device) in choice.streams):
            return choice
        return self._settle(choice, arguments)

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
        if not has_processors(place, winner.processors):
            return Choice(f"the reference: the kernel could hang with fewer than {winner.processors} processors")
        if isinstance(winner.kernel, Exception):
            return self._give_up(Choice(""), f"it did not load: {winner.kernel!r}")
        audited = (device.name, device.audited_with) == (name, triton.__version__) and placeless(signature) in self.own
        kernel = on_device(winner.kernel, place)
        if kernel not in self.keepers and has_global_memory(winner.kernel):
            self.keepers[kernel] = InTurn(kernel, place)
        return Choice(f"the kernel for {winner.case}", kernel, place, audited=audited, atomics=winner.atomics)

    def _settle(self, choice: Choice, arguments: Sequence[Any]) -> Choice:
        """What serves this call."""
        if not (kernel := choice.kernel):
            return choice
        if is_capturing(choice.device):  # a trial reads values, and a workspace made now would stay unfilled
            why = f"the reference: no call {'on this stream ' * choice.settled}came before the CUDA graph's capture"
            warnings.warn(f"These arguments are served by {why}", stacklevel=2)
            return Choice(why)
        if choice.settled:
            self._warm_up(choice, kernel, arguments)
            return choice
        choice.calls += 1
        if choice.calls.bit_count() > 1:  # trials that prove nothing get rarer
            return Choice("the reference: no trial has been conclusive yet")

        def warmed(*values: Any) -> Any:
            return self._warm_up(choice, kernel, values)(*values)

        try:
            with torch.no_grad():
                if choice.audited:
                    self.problem.outputs(warmed, arguments)
                elif fault := self.problem.compare(warmed, arguments, trial=True):
                    return self._give_up(choice, fault)
        except (Inconclusive, torch.OutOfMemoryError) as error:
            return Choice(f"the reference, until a trial is conclusive: {error}")
        except Exception as error:
            return self._give_up(choice, f"it raised {type(error).__name__}: {error}")
        choice.settled = True
        return choice

    def _warm_up(self, choice: Choice, kernel: Function, arguments: Sequence[Any]) -> Function:
        """A workspace may be one for each stream or one for all, and may be shared with other signatures."""
        known = self.keepers.get(kernel, kernel)
        keeps = keeps_memory(lambda: self.problem.outputs(known, arguments), choice.device)
        # Memory that was freed meanwhile may have hidden it.
        if not isinstance(known, InTurn) and (keeps or has_global_memory(kernel)):
            known = self.keepers.setdefault(kernel, InTurn(kernel, choice.device))
        if isinstance(known, InTurn):
            choice.kernel = known
            choice.streams.add(stream_of(choice.device))
        return known

    @staticmethod
    def _give_up(choice: Choice, fault: str) -> Choice:
        choice.kernel, choice.why, choice.failed = None, f"the reference, in place of the kernel: {fault}", True
        choice.settled = True
        warnings.warn(f"These arguments are served by {choice.why}", stacklevel=2)
        return choice

    def _overlap(self, arguments: Sequence[Any]) -> bool:
        tensors = [(at in self.written, tensor) for at, value in enumerate(arguments) for tensor in tensors_in(value)]
        bases = {tensor.data_ptr() - tensor.storage_offset() * tensor.itemsize for _, tensor in tensors}
        if len(bases) == len(tensors):
            return False
        spans = sorted((t.data_ptr(), reach(t.shape, t.stride()) * t.itemsize, written) for written, t in tensors)
        return any(
            (written or also) and later < start + length
            for at, (start, length, written) in enumerate(spans)
            for later, _, also in spans[at + 1 :]
        )

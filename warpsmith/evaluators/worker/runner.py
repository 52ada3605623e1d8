"""What all workers that run a kernel share: feeding it from the arena and handing back its outputs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from warpsmith.evaluators.messages import Case, Rejected, Spec, Trial
from warpsmith.evaluators.plan import View
from warpsmith.evaluators.worker import arena, values
from warpsmith.evaluators.worker.memory import POISONS, Guarded, release_hoard
from warpsmith.evaluators.worker.service import Service
from warpsmith.records import Verdict

LIBRARY_SECONDS = 60.0


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def set_precision(allow_tf32: bool) -> None:
    """Holds the reference, the baselines and a candidate's library calls to one precision."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allow_tf32


class Rig:
    """A case's arguments. They keep their addresses while their values change, which foils a cache."""

    def __init__(self, case: Case, shared: Tensor, device: str) -> None:
        self.case, self.shared, self.device = case, shared, device
        self.buffers = [Guarded(size, device) for size in case.sizes]
        self.storages = [buffer.storage for buffer in self.buffers]
        self.arguments: list[Any] = values.unpack(case.arguments, self.storages, device)

    def _staged(self, trial: Trial, buffer: int) -> Tensor:
        return self.shared[trial.inputs[buffer] :][: self.case.sizes[buffer]]

    def load(self, trial: Trial, only: Iterable[int] | None = None) -> None:
        for n in range(len(self.buffers)) if only is None else only:
            self.buffers[n].bytes.copy_(self._staged(trial, n))

    def inspect(self, trial: Trial, allocated: list[Guarded]) -> None:
        """Looks for writes to where the kernel may not write."""
        if bool(torch.stack([buffer.trampled() for buffer in self.buffers + allocated]).any()):
            raise Rejected(Verdict.INVALID, f"it writes outside the bounds of a tensor, on {self.case.label}")
        writable = self.case.writable
        for n, buffer in enumerate(self.buffers):
            if n not in writable and not same(buffer.bytes, self._staged(trial, n)):
                raise Rejected(Verdict.INVALID, f"it changes its input tensor {n}, on {self.case.label}")
            if n in writable and self._changed_beside(writable[n], n, trial):
                raise Rejected(Verdict.INVALID, f"it writes beside a view that it may change, on {self.case.label}")

    def _changed_beside(self, views: list[View], buffer: int, trial: Trial) -> bool:
        tensors = [values.tensor_of(view, self.storages) for view in views]
        if any(tensor.nbytes == self.case.sizes[buffer] and all(tensor.stride()) for tensor in tensors):
            return False
        changed = self.buffers[buffer].bytes != self._staged(trial, buffer)
        for tensor in tensors:
            *strides, offset = (step * tensor.itemsize for step in (*tensor.stride(), int(tensor.storage_offset())))
            changed.as_strided((*tensor.shape, tensor.itemsize), (*strides, 1), offset).fill_(False)
        return bool(changed.any())

    def outputs(self, returned: object) -> list[Any]:
        updated = [self.case.arguments.views[index] for index in self.case.updated]
        return values.flatten(returned) + [values.tensor_of(view, self.storages) for view in updated]

    def hand_back(self, trial: Trial, outputs: list[Any]) -> None:
        if len(outputs) != len(trial.outputs):
            raise Rejected(Verdict.WRONG, f"it gives {len(outputs)} outputs for the reference's {len(trial.outputs)}")
        for index, (output, place) in enumerate(zip(outputs, trial.outputs, strict=True)):
            slot, output = arena.slot(self.shared, place), torch.as_tensor(output)
            if (output.dtype, output.shape) != (slot.dtype, slot.shape):
                got, wanted = (f"{values.name_of(t.dtype)}{list(t.shape)}" for t in (output, slot))
                raise Rejected(Verdict.WRONG, f"output {index} is {got} for {wanted}, on {self.case.label}")
            slot.copy_(output)


def same(one: Tensor, other: Tensor) -> bool:
    """For aligned bytes, which compare several times faster as words."""
    word = torch.int64 if len(one) % 8 == 0 else torch.uint8
    return not len(one) or torch.equal(one.view(word), other.view(word))


class Subject(Protocol):
    """A kernel that is bound to a rig."""

    @property
    def allocated(self) -> list[Guarded]: ...
    def reset(self, poison: int) -> None: ...
    def __call__(self) -> object: ...


class Runner(Service):
    def attach(self, spec: Spec, device: str) -> None:
        self.spec, self.device = spec, device
        set_precision(spec.allow_tf32)
        torch.set_grad_enabled(False)
        # Makes the context and loads PyTorch's kernels now, outside any candidate's deadline.
        probe = Guarded(64, device)
        torch.stack([probe.trampled(), probe.trampled()]).any()
        same(probe.bytes, probe.bytes.clone())
        self.shared = arena.attach(self.wire.handles.pop(), spec.arena_bytes, device)

    def tidy(self) -> None:
        release_hoard()

    def rig(self, case: int) -> Rig:
        return Rig(self.spec.cases[case], self.shared, self.device)

    @contextlib.contextmanager
    def running(self, rig: Rig, seconds: float) -> Iterator[None]:
        self.doing(f"running on {rig.case.label}", seconds)
        try:
            yield
            synchronize(self.device)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            short = isinstance(error, torch.OutOfMemoryError)
            raise Rejected(Verdict.CRASH, f"{cause}, on {rig.case.label}", doubtful=short) from error

    @contextlib.contextmanager
    def calling_library(self) -> Iterator[None]:
        """cuBLAS and cuDNN load on first use. The candidate's kernels get none of that extra time."""
        synchronize(self.device)
        with self.meanwhile("calling PyTorch", LIBRARY_SECONDS):
            yield

    def check(self, subject: Subject, rig: Rig, trials: list[Trial], seconds: float) -> None:
        for number, trial in enumerate(trials):
            with self.running(rig, seconds):
                rig.load(trial)
                subject.reset(POISONS[number % 2])
                returned = subject()
                synchronize(self.device)
                rig.inspect(trial, subject.allocated)
                rig.hand_back(trial, rig.outputs(returned))

    def stress(self, subject: Subject, rig: Rig, trial: Trial, runs: int, seconds: float) -> None:
        """Runs on one input again and again, and hands back the outputs that lie furthest from the first."""
        first: list[Tensor] = []
        furthest = -1.0
        rig.load(trial)
        for number in range(runs):
            with self.running(rig, seconds):
                rig.load(trial, rig.case.writable)
                subject.reset(POISONS[number % 2])
                outputs = [torch.as_tensor(output) for output in rig.outputs(subject())]
                first = first or [output.clone() for output in outputs]
                if (apart := max(map(distance, outputs, first))) > furthest:
                    furthest = apart
                    rig.hand_back(trial, outputs)
        with self.running(rig, seconds):
            rig.inspect(trial, subject.allocated)

    def wind_up(self, run: Callable[..., object], rig: Rig, trial: Trial, seconds: float) -> None:
        """Readies `spin`, which the parent times by its own clock."""
        self._spinning = run, rig, seconds
        with self.running(rig, seconds):
            rig.load(trial)
        self.spin(1)

    def spin(self, calls: int) -> None:
        run, rig, seconds = self._spinning
        with self.running(rig, seconds):
            for _ in range(calls):
                run(*rig.arguments)

    def wind_down(self, trial: Trial | None) -> None:
        """With a trial, one more call, whose outputs go back to the judge."""
        run, rig, seconds = self._spinning
        del self._spinning
        if trial:
            with self.running(rig, seconds):
                rig.load(trial, rig.case.writable)
                rig.hand_back(trial, rig.outputs(run(*rig.arguments)))


def distance(one: Tensor, other: Tensor) -> float:
    if torch.equal(one, other):
        return 0.0
    one, other = (tensor.float().nan_to_num(1e30, 2e30, -2e30) for tensor in (one, other))
    return float((one - other).abs_().max())

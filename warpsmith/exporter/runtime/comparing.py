"""Compares a kernel with the reference, on copies of whatever either may change."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warpsmith.evaluators.worker.ties import LowestIndexFirst
from warpsmith.evaluators.worker.tolerance import SLACK, rounding_unit
from warpsmith.evaluators.worker.values import flatten, tensors_in
from warpsmith.exporter.runtime.signatures import reach

Function = Callable[..., Any]


class Inconclusive(Exception):
    """These values cannot tell a right kernel from a wrong one."""


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float32 if tensor.itemsize < 4 else torch.float64) if tensor.is_floating_point() else tensor


def is_uniform(tensor: Tensor) -> bool:
    tensor = tensor.float() if tensor.itemsize == 1 else tensor
    return tensor.numel() > 1 and bool((tensor == tensor[(0,) * tensor.ndim]).all())


def memory_of(tensor: Tensor) -> Tensor:
    return tensor.as_strided((reach(tensor.shape, tensor.stride()),), (1,))


def replica(tensor: Tensor, memory: Tensor | None = None) -> Tensor:
    """A copy with the same strides and alignment."""
    memory, shift = memory_of(tensor) if memory is None else memory, tensor.data_ptr() % 16 // tensor.itemsize
    return tensor.new_empty(shift + len(memory))[shift:].copy_(memory).as_strided(tensor.shape, tensor.stride())


def telling(tensor: Tensor) -> Tensor:
    """A warm-up's zeros or a new model's gain of ones would hide faults, so noise stands in for such values."""
    if not tensor.is_floating_point():
        if is_uniform(tensor):  # it may hold indices, which cannot be made up
            raise Inconclusive("an integer tensor holds one value throughout")
        return tensor
    if not (is_uniform(tensor) or tensor.isnan().any()):
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(tensor.data_ptr())
    return replica(tensor, torch.rand(memory_of(tensor).shape, generator=generator, device=tensor.device))


class Problem(NamedTuple):
    """`updated` are the arguments that the reference changes; a kernel may also overwrite those in `spent`."""

    reference: Function
    updated: Sequence[int] = ()
    spent: Sequence[int] = ()
    rtol: float = 0.0
    atol: float = 0.0
    allow_tf32: bool = False

    def outputs(self, function: Function, arguments: Sequence[Any]) -> list[Tensor]:
        written = {*self.updated, *self.spent}
        own = [tree_map_only(Tensor, replica, value) if at in written else value for at, value in enumerate(arguments)]
        return [*map(torch.as_tensor, flatten(function(*own))), *tensors_in([own[at] for at in self.updated])]

    def compare(self, kernel: Function, arguments: Sequence[Any], *, trial: bool) -> str | None:
        """How the kernel's outputs are wrong, if they are. A `trial` is on values that may prove nothing."""
        if not (fault := self._compare(kernel, arguments, trial=trial)):
            return None
        ties = LowestIndexFirst()
        with contextlib.suppress(Inconclusive):  # not every operator can be watched
            again = self._replace(reference=ties.around(self.reference))._compare(kernel, arguments, trial=trial)
            return again if ties.applied else fault
        return fault

    def _compare(self, kernel: Function, arguments: Sequence[Any], *, trial: bool) -> str | None:
        try:
            arguments = tree_map_only(Tensor, telling, arguments) if trial else arguments
            native = exact = self.outputs(self.reference, arguments)
        except Exception as error:
            raise Inconclusive(str(error)) from error
        if trial and any(output.numel() >= 2**31 for output in native):
            return "an output is too large for 32-bit indices"
        if trial and (all(map(is_uniform, native)) or any(output.isnan().all() for output in native)):
            raise Inconclusive("the reference's output is constant")
        with contextlib.suppress(Exception):  # not every reference takes wider types
            wide = self.outputs(self.reference, tree_map_only(Tensor, widened, arguments))
            exact = wide if [output.shape for output in wide] == [output.shape for output in native] else native
        # The allocator hands this memory to the kernel, which could otherwise inherit right answers.
        poison = [output.new_empty(output.numel()).view(torch.uint8).fill_(0xFF) for output in native]
        del poison
        ours = self.outputs(kernel, arguments)
        if [(output.dtype, output.shape) for output in ours] != [(output.dtype, output.shape) for output in native]:
            return "its outputs differ from the reference's in number, dtype or shape"
        wrong = (at for at, three in enumerate(zip(ours, native, exact, strict=True)) if not self.agree(*three))
        return next((f"its output {at} differs from the reference's" for at in wrong), None)

    def agree(self, ours: Tensor, native: Tensor, exact: Tensor) -> bool:
        """Bounds each element and the norm, by a few roundings and by PyTorch's own error."""
        if not ours.numel():
            return True
        if not ours.is_floating_point():
            apart = (ours.long() - native.long()).abs() * (ours != exact)
            # In quantization, a few values round the other way. An unsigned byte may hold two.
            rounded = (apart == 1) | (apart == (16 if ours.dtype is torch.uint8 else 1))
            if ours.dtype in (torch.int8, torch.uint8) and rounded.sum() <= 1e-3 * apart.numel():
                apart *= ~rounded
            return bool(apart.max() <= self.atol)
        unit = rounding_unit(ours.dtype, self.allow_tf32)
        ours, native = widened(ours), widened(native)
        finite = native.isfinite() & (exact := exact.to(ours.dtype)).isfinite()
        if not (finite | (ours == native) | (ours.isnan() & native.isnan())).all():
            return False
        size, error, own = (torch.where(finite, part, 0).abs_() for part in (exact, ours - exact, native - exact))
        norm, error_norm, own_norm = (float(part.norm(dtype=torch.float64)) for part in (size, error, own))
        root = math.sqrt(size.numel())
        atol = max(SLACK * max(unit * norm / root, float(own.max())), self.atol)
        elements = (error <= size * max(SLACK * unit, self.rtol) + atol).all()
        return bool(elements) and error_norm <= max(
            2 * unit * norm, SLACK * own_norm, self.rtol * norm + self.atol * root
        )

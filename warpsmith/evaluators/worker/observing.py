"""What a reference does besides giving values: what it writes, and how it lays its results out."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from warpsmith.evaluators.messages import Returned
from warpsmith.evaluators.worker import ties, values
from warpsmith.evaluators.worker.inputs import Inputs
from warpsmith.evaluators.worker.intercepting import Interceptor

aten = torch.ops.aten
SOURCES = {aten.clone.default: 0, aten._to_copy.default: 0, aten.copy_.default: 1}  # which argument each one copies
PICKING = {*ties.OPERATORS, "kthvalue", "median", "nanmedian", "mode"}  # these leave ties open


class Observer(ties.LowestIndexFirst):
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()
        self.rearranged: set[StorageWeakRef] = set()  # copies whose axes lie in another order than their sources'

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        self.operators.add(func._opname)
        if func in SOURCES and isinstance(source := args[SOURCES[func]], Tensor) and source.layout is torch.strided:
            order = values.place_of(source.expand_as(result)).order
            if [axis for axis in values.place_of(result).order if axis in order] != order:
                self.rearranged.add(StorageWeakRef(result.untyped_storage()))
        return result


class Observation(NamedTuple):
    written: set[int]  # of the input buffers
    results: dict[int, Returned]


def observe(reference: Callable[[list[Any]], Any], inputs: Inputs, device: str, mode: Observer | None) -> Observation:
    own = inputs.copying(range(len(inputs.buffers)))
    arguments = own.unpack(device)
    versions = [(tensor, tensor._version, values.key_of(tensor)) for tensor in values.tensors_in(arguments)]
    with mode or contextlib.nullcontext():
        returned = values.flatten(reference(arguments))
    # A write may change no value, or not count as a version.
    bumped = {key for tensor, version, key in versions if tensor._version != version}
    numbers = {values.key_of(buffer): n for n, buffer in enumerate(own.buffers)}
    written = {n for key, n in numbers.items() if key in bumped or not torch.equal(own.buffers[n], inputs.buffers[n])}
    results = {
        n: Returned(
            **dict(values.place_of(tensor, numbers.setdefault(values.key_of(tensor), len(numbers)))),
            rearranged=bool(mode and StorageWeakRef(tensor.untyped_storage()) in mode.rearranged),
        )
        for n, tensor in enumerate(returned)
        if isinstance(tensor, Tensor) and tensor.ndim and tensor.layout is torch.strided
    }
    return Observation(written, results)


class Unambiguous(Interceptor):
    """Raises where rows of zeros would leave the result undefined. A NaN may vanish in a cast or a comparison."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        computed = values.tensors_in(result) if torch.Tag.pointwise in func.tags else []
        if func._opname in PICKING or any(tensor.isnan().any() for tensor in computed):
            raise ArithmeticError(f"{func} has no defined result")
        return result

"""Watches one call of a candidate's `run`, and writes down the device work that it asks for."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from warpsmith.evaluators.messages import Rejected
from warpsmith.evaluators.plan import LAUNCH, READ_BACK, Buffer, Call, Packed, Step
from warpsmith.evaluators.worker import values
from warpsmith.evaluators.worker.intercepting import Interceptor
from warpsmith.evaluators.worker.memory import Guarded
from warpsmith.evaluators.worker.standin import Disguise
from warpsmith.limits import READ_BACK_BYTES, STEPS_PER_CALL, UPLOAD_BYTES
from warpsmith.records import Verdict

EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
FULL = {"full", "full_like", "new_full"}
COPIED = {"clone", "_to_copy"}
ON_GPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
LOWEST_ADDRESS = 1 << 32


class NeedsData(BaseException):
    """The host code wants values, which a trace on shapes alone does not have."""


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def overlaps(kernel: Any) -> bool:
    return bool(getattr(kernel.metadata, "launch_pdl", False))


def strip_constants(signature: Any, argument: Any) -> Any:
    if isinstance(signature, tuple):
        return tuple(map(strip_constants, signature, argument))
    return None if signature == "constexpr" else argument


class Recorder(Interceptor):
    """On a real device it also swaps what the candidate allocates for poisoned, guarded memory."""

    def __init__(
        self, inputs: list[UntypedStorage], writable: list[int], device: str, poison: int, first: "Recorder | None"
    ) -> None:
        super().__init__()
        self._read_only = [storage for number, storage in enumerate(inputs) if number not in writable]
        self.device, self.poison = device, poison
        self.allocated: list[Guarded] = []
        self.fault: BaseException | None = None  # kept here too, since the candidate may swallow it
        self._steps: list[Step] = []
        self._buffers: list[Buffer] = []
        self._in_order = False  # whether a step has waited for all the work before the call
        self._inputs, self._read_bytes = len(inputs), 0
        self._thread = threading.current_thread()
        # Holding every storage keeps its key from being used again.
        self._storages: dict[int, UntypedStorage] = dict(first._storages) if first else {}
        self._numbers: dict[int, int] = {key: ~n for key, n in first._numbers.items()} if first else {}
        for number, storage in enumerate(inputs):
            self._storages[storage._cdata], self._numbers[storage._cdata] = storage, number

    def disguise(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext() if self.device == "cuda" else Disguise(self.device, self.read_back)

    def fail(self, fault: BaseException) -> BaseException:
        self.fault = self.fault or fault
        return fault

    def _invalid(self, reason: str) -> BaseException:
        return self.fail(Rejected(Verdict.INVALID, reason))

    def _number(self, tensor: Tensor) -> int:
        storage, key = tensor.untyped_storage(), values.key_of(tensor)
        if key in self._numbers:
            return self._numbers[key]
        on_host = tensor.device.type != self.device
        buffer = Buffer(size=storage.nbytes()) if key in self._storages else self._upload(storage, on_host)
        self._buffers.append(buffer)
        number = self._inputs + len(self._buffers) - 1
        if not on_host:  # the host may write to its own memory unseen
            self._storages[key], self._numbers[key] = storage, number
        return number

    def _upload(self, storage: UntypedStorage, on_host: bool) -> Buffer:
        if storage.device.type == "meta":
            raise self.fail(NeedsData())
        if storage.nbytes() > UPLOAD_BYTES:
            raise self._invalid(
                f"it uses a tensor of more than {UPLOAD_BYTES >> 20} MiB that it did not make on the device"
            )
        content = values.as_bytes(storage).cpu().numpy().copy()
        words, pointers = content[: len(content) // 8 * 8].view(np.int64), []
        for start, target in self._extents():
            for word in np.flatnonzero((words >= start) & (words < start + target.nbytes())).tolist():
                pointers.append((word, self._number(values.as_bytes(target)), int(words[word]) - start))
                words[word] = 0
        return Buffer(size=len(content), content=content.tobytes(), on_host=on_host, pointers=sorted(pointers))

    def _extents(self) -> list[tuple[int, UntypedStorage]]:
        return [(values.address_of(storage), storage) for storage in self._storages.values()]

    def _relocatable(self, argument: Any) -> Any:
        for start, target in self._extents() if type(argument) is int and argument >= LOWEST_ADDRESS else []:
            if start <= argument < start + target.nbytes():
                return values.Address(values.as_bytes(target)[argument - start :])
        return argument

    def _pack(self, arguments: object) -> Packed:
        try:
            return values.pack(arguments, self._number)
        except TypeError as error:
            raise self._invalid(str(error)) from None

    def _add(self, op: str, arguments: Packed, *, overlaps: bool = False, **details: Any) -> None:
        self._in_order |= not overlaps
        if len(self._steps) >= STEPS_PER_CALL:
            raise self._invalid(f"one call makes more than {STEPS_PER_CALL} launches and operations")
        self._steps.append(Step(op=op, arguments=arguments, **details))

    def launch(self, kernel: Any, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
        if threading.current_thread() is not self._thread:
            raise self._invalid("it launches a kernel from another thread")
        stripped = strip_constants(tuple(kernel.src.signature.values()), arguments)
        packed = self._pack(tree_map(self._relocatable, stripped))
        self._add(LAUNCH, packed, binary=kernel.hash, grid=grid, overlaps=overlaps(kernel))

    def reachable(self) -> list[Tensor]:
        """All that a kernel may rightly touch, should it follow a table of pointers."""
        return [values.as_bytes(storage) for storage in self._storages.values()]

    def settled(self) -> list[Tensor]:
        """What no work that may still be running writes."""
        return [values.as_bytes(storage) for storage in self._read_only] if self._in_order else []

    def read_back(self, tensor: Tensor) -> None:
        self._read_bytes += tensor.numel() * tensor.itemsize
        if self._read_bytes > READ_BACK_BYTES:
            raise self._invalid(f"it reads more than {READ_BACK_BYTES} bytes of a tensor back to the host")
        if self.device == "meta":
            raise self.fail(NeedsData())
        self._add(READ_BACK, self._pack(tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func._opname if func.namespace == "aten" else func._schema.name
        if "::" in name:
            with self.disguise(), self:  # a `torch.library` operator, which is judged by what it does
                return func.redispatch(ON_GPU, *args, **kwargs)
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        ours = [tensor for tensor in given if tensor.device.type == self.device]
        bound_for = kwargs.get("device") or (given[0].device if given else torch.device("cpu"))
        if func.is_view or torch.Tag.inplace_view in func.tags or name in ("record_stream", "_unsafe_view"):
            return func(*args, **kwargs)
        if name == "_local_scalar_dense" or (name in ("_to_copy", "copy_") and bound_for.type != self.device):
            for tensor in ours:
                self.read_back(tensor)
            return func(*args, **kwargs)
        if not ours and bound_for.type != self.device:
            return func(*args, **kwargs)
        if name in EMPTY | FULL | COPIED or name in FILLED:
            return self._allocate(name, func(*args, **kwargs), args)
        return self._operate(f"{name}.{func._overloadname}", lambda: func(*args, **kwargs), (args, kwargs))

    def _allocate(self, name: str, made: Tensor, args: Any) -> Tensor:
        """Splits `zeros`, `clone` and the like into an allocation and a write, so that they get guards too."""
        if made.device.type != self.device:
            return made
        if self.device != "meta" and (size := made.untyped_storage().nbytes()):
            self.allocated.append(guarded := Guarded(size, self.device, self.poison))
            swapped = made.new_empty(0).set_(guarded.storage, 0, made.shape, made.stride())
            made = swapped if name in EMPTY else swapped.copy_(made)
        self._storages[values.key_of(made)] = made.untyped_storage()
        if name in COPIED:
            self._add("copy_.default", self._pack(((made, args[0]), {})))
        elif name not in EMPTY:
            self._add("fill_.Scalar", self._pack(((made, FILLED.get(name, args[-1])), {})))
        return made

    def _operate(self, op: str, perform: Callable[[], Any], arguments: object) -> Any:
        packed = self._pack(arguments)
        try:
            result = perform()
        except (NotImplementedError, RuntimeError) as error:
            if self.device == "meta" and (isinstance(error, NotImplementedError) or "meta" in str(error).lower()):
                raise self.fail(NeedsData()) from None
            raise
        results = []
        for tensor in (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)):
            if tensor.layout is not torch.strided:
                raise self._invalid(f"PyTorch does the work: it calls {op}")
            new = values.key_of(tensor) not in self._storages
            self._storages[values.key_of(tensor)] = tensor.untyped_storage()
            results.append(values.view_of(tensor, self._number(tensor)) if new else None)
        self._add(op, packed, results=results)
        return result

    def finish(self, returned: object) -> Call:
        for output in values.flatten(returned):
            if type(output) not in (Tensor, torch.nn.Parameter, bool, int, float):
                raise self._invalid(f"it returns a {type(output).__name__}, not a plain tensor")
            if isinstance(output, Tensor) and output.device.type != self.device:
                raise self._invalid("it returns a tensor that is not on the device")
        outputs = self._pack(values.flatten(returned))
        return Call(buffers=self._buffers, steps=self._steps, outputs=outputs)

"""Arguments and results as JSON and back, with each tensor as a view of a numbered buffer."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from warpsmith.evaluators.plan import Packed, View

type Storages = Mapping[int, UntypedStorage] | Sequence[UntypedStorage]
CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


@dataclasses.dataclass
class Address:
    """An integer that points at this byte."""

    byte: Tensor


def name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def constant_named(name: str) -> Any:
    if not isinstance(constant := getattr(torch, name), CONSTANTS):
        raise TypeError(f"torch.{name} is no constant")
    return constant


def key_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def address_of(storage: UntypedStorage) -> int:
    """Storage on the meta device has no address, so it is given one that overlaps no other."""
    return storage.data_ptr() or storage.__dict__.setdefault("address", next(_unused_addresses))


_unused_addresses = iter(range(1 << 56, 1 << 62, 1 << 38))


def as_bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def view_of(tensor: Tensor, buffer: int) -> View:
    if tensor.layout is not torch.strided or tensor.is_neg() or tensor.is_conj():
        raise TypeError("only plain strided tensors are supported; give a sparse one as its indices and values")
    return place_of(tensor, buffer)


def place_of(tensor: Tensor, buffer: int = 0) -> View:
    shape, strides, offset = list(tensor.shape), list(tensor.stride()), int(tensor.storage_offset())
    return View(buffer=buffer, dtype=name_of(tensor.dtype), shape=shape, strides=strides, offset=offset)


def tensor_of(view: View, storages: Storages) -> Tensor:
    storage = storages[view.buffer]
    tensor = torch.empty(0, dtype=constant_named(view.dtype), device=storage.device)
    return tensor.set_(storage, view.offset, view.shape, view.strides)


def pack(value: object, number: Callable[[Tensor], int]) -> Packed:
    views: list[View] = []
    return Packed(tree=_encode(views, number, value), views=views)


def _encode(views: list[View], number: Callable[[Tensor], int], item: Any) -> Any:
    encode = functools.partial(_encode, views, number)
    match item:
        case None | bool() | int() | float() | str():
            return item
        case Tensor():
            views.append(view_of(item, number(item)))
            return {"tensor": len(views) - 1}
        case Address():
            return {"address": encode(item.byte)}
        case list():
            return [encode(part) for part in item]
        case tuple():
            return {"tuple": encode(list(item))}
        case dict():
            return {"dict": {str(name): encode(part) for name, part in item.items()}}
        case torch.device():
            return {"device": None}
    if isinstance(item, CONSTANTS):
        return {"constant": name_of(item)}
    if isinstance(item, TensorWrapper):
        return {"reinterpreted": [encode(item.base), str(item.dtype)]}
    # Gluon's have a layout as well, which the launcher takes from the binary's metadata.
    if type(item).__name__ in ("TensorDescriptor", "TensorDescriptorIm2Col"):
        fields = {name: part for name, part in vars(item).items() if name != "layout"}
        return {"descriptor": encode(fields)}
    if getattr(item, "shape", None) == ():  # a NumPy scalar
        return encode(item.item())
    raise TypeError(f"a value of type {type(item).__name__} is not supported")


def unpack(packed: Packed, storages: Storages, device: str) -> Any:
    return _decode(packed.views, storages, device, packed.tree)


def _decode(views: list[View], storages: Storages, device: str, item: Any) -> Any:
    # A closure that called itself would keep the storages alive until the next garbage collection.
    decode = functools.partial(_decode, views, storages, device)
    match item:
        case list():
            return [decode(part) for part in item]
        case {"tensor": index}:
            return tensor_of(views[index], storages)
        case {"address": byte}:
            return decode(byte).data_ptr()
        case {"tuple": parts}:
            return tuple(decode(parts))
        case {"dict": parts}:
            return {name: decode(part) for name, part in parts.items()}
        case {"device": _}:
            return torch.device(device)
        case {"constant": name}:
            return constant_named(name)
        case {"reinterpreted": [base, name]}:
            import triton.language as tl

            return TensorWrapper(decode(base), tl.dtype(name))
        case {"descriptor": fields}:
            descriptor = object.__new__(TensorDescriptor)
            vars(descriptor).update(decode(fields))
            return descriptor
    return item


def views_in(item: Any) -> list[int]:
    """The numbers of the tensors in a part of a packed tree."""
    match item:
        case {"dict": parts}:
            return views_in(list(parts.values()))
        case {"tensor": index}:
            return [index]
        case {"tuple": parts} | (list() as parts):
            return [index for part in parts for index in views_in(part)]
    return []


def flatten(returned: object) -> list[Any]:
    """The outputs in a value that a function returned, in order."""
    if isinstance(returned, dict):
        returned = [returned[name] for name in sorted(returned)]
    if isinstance(returned, list | tuple):
        return [leaf for part in returned for leaf in flatten(part)]
    return [] if returned is None else [returned]


def tensors_in(value: object) -> list[Tensor]:
    return [leaf for leaf in flatten(value) if isinstance(leaf, Tensor)]

"""Gives a launch's arguments the types that the compiler would."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton._utils import canonicalize_dtype
from triton.tools.tensor_descriptor import TensorDescriptor

from warpsmith.simulator.descriptors import Descriptor
from warpsmith.simulator.faults import Unsupported
from warpsmith.simulator.global_memory import GlobalMemory
from warpsmith.simulator.numerics import format_of
from warpsmith.simulator.semantic import make_tensor
from warpsmith.simulator.values import as_value, map_tuple, unwrap


def extents(name: str, value: Any) -> Iterator[tuple[str, int, int]]:
    """The name, address and size of each storage that an argument brings."""
    if isinstance(value, tuple):
        for i, element in enumerate(value):
            yield from extents(f"{name}[{i}]", element)
    elif hasattr(value, "untyped_storage"):
        if value.device.type != "cpu":
            raise Unsupported(f"a tensor on {value.device}")
        storage = value.untyped_storage()
        yield name, storage.data_ptr(), storage.nbytes()
    elif hasattr(value, "base"):  # a descriptor, or the result of triton.reinterpret
        yield from extents(name, value.base)


def bind(parameter: Any, value: Any, memory: GlobalMemory) -> Any:
    if parameter.is_constexpr:
        return as_value(value)
    if isinstance(value, tuple):
        return map_tuple(value, lambda element: bind(parameter, element, memory))
    if isinstance(value, TensorDescriptor):
        return _descriptor(value, memory)
    declared = tl.str_to_ty(parameter.annotation_type, None) if parameter.annotation_type else None
    if hasattr(value, "data_ptr"):
        return _scalar(value.data_ptr(), declared or tl.pointer_type(_element_type(value)))
    if not isinstance(value, int | float):
        return as_value(unwrap(value))
    if declared:
        return _scalar(value, declared)
    if isinstance(value, bool | float):
        return _scalar(value, tl.int1 if isinstance(value, bool) else tl.float32)
    if value == 1 and not parameter.do_not_specialize:
        return tl.constexpr(1)
    return _scalar(value, tl.int32 if -(2**31) <= value < 2**31 else tl.int64 if value < 2**63 else tl.uint64)


def _element_type(tensor: Any) -> Any:
    return tl.str_to_ty(canonicalize_dtype(tensor.dtype), None)


def _scalar(value: float, ty: Any) -> Any:
    if ty.is_ptr():
        return make_tensor(np.array(value, np.int64).view(format_of(ty)), ty)
    return make_tensor(np.array(value).astype(format_of(ty))[()], ty)


def _descriptor(host: Any, memory: GlobalMemory) -> Any:
    element = _element_type(host.base)
    handle = Descriptor(
        memory,
        host.base.data_ptr(),
        format_of(element),
        tuple(host.shape),
        tuple(host.strides),
        tuple(host.block_shape),
        signed=element.is_int_signed(),
        pad_with_nan=host.padding == "nan",
        round_to_tf32=getattr(host, "round_f32_to_tf32", False),
    )
    shape = [_scalar(extent, tl.int32) for extent in host.shape]
    strides = [_scalar(stride, tl.int64) for stride in host.strides]
    return tl.tensor_descriptor(handle, shape, strides, tl.block_type(element, list(host.block_shape)))

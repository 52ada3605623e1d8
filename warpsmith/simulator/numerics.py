"""Number formats, and the arithmetic in which a GPU differs from NumPy.

Integers are signless, as in the compiler's IR: they are held as signed, and the unsigned operations
view them as unsigned. A pointer is a one-field record whose field is named after the type it points to,
so that it keeps that type through every reshaping.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from warpsmith.simulator.faults import Unsupported

type Array = Any  # an ndarray or a NumPy scalar, of a type that only the kernel knows
type DType = np.dtype[Any]
type Binary = Callable[[Array, Array], Array]

FORMATS: dict[str, DType] = {
    "int1": np.dtype(np.bool_),
    **{f"{sign}int{bits}": np.dtype(f"int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e4b8": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
    "fp8e5b16": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp32": np.dtype(np.float32),
    "fp64": np.dtype(np.float64),
}
_MICROSCALED = {
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "e4m3": FORMATS["fp8e4nv"],
    "e5m2": FORMATS["fp8e5"],
    "bf16": FORMATS["bf16"],
    "fp16": FORMATS["fp16"],
}
_NAMES = {dtype: name for name, dtype in FORMATS.items()}


def format_of(ty: Any) -> DType:
    """The NumPy type that holds values of a Triton scalar type."""
    if ty.is_ptr():
        return pointer_to(format_of(ty.element_ty))
    if ty.name not in FORMATS:
        raise Unsupported(f"the type {ty.name}")
    return FORMATS[ty.name]


@cache
def pointer_to(element: DType) -> DType:
    if element not in _NAMES:
        raise Unsupported("a pointer to pointers")
    return np.dtype([(_NAMES[element], np.int64)])


def pointee(pointers: Array) -> DType:
    return FORMATS[pointers.dtype.names[0]]


def bitcast(x: Array, dtype: Any) -> Array:
    return np.asarray(x).view(dtype)


def addresses(pointers: Array) -> Array:
    return bitcast(pointers, np.int64)


def unsigned(x: Array) -> Array:
    return bitcast(x, f"u{x.dtype.itemsize}")


def on_unsigned(fn: Binary) -> Binary:
    return lambda a, b: bitcast(fn(unsigned(a), unsigned(b)), a.dtype)


def to_float(x: Array, dtype: DType, toward_zero: bool = False) -> Array:
    """Rounds to nearest even, or toward zero. The 8-bit formats saturate, as `cvt.satfinite` does."""
    if x.dtype.itemsize < 4:
        x = x.astype(np.float32)
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x, -largest, largest)
    rounded = x.astype(dtype)
    if toward_zero:
        bits = unsigned(rounded)
        return bitcast(bits - (np.abs(rounded.astype(x.dtype)) > np.abs(x)).astype(bits.dtype), dtype)
    return rounded


def to_integer(x: Array, dtype: DType, signed: bool) -> Array:
    """Truncates and saturates; NaN becomes zero. A byte is the low half of the 16-bit result, so it wraps round."""
    if dtype.itemsize == 1:
        return to_integer(x, FORMATS["int16"], signed).astype(dtype)
    target = dtype if signed else np.dtype(f"u{dtype.itemsize}")
    limits = np.iinfo(target)
    wide = np.nan_to_num(x.astype(np.float64))
    inside = np.clip(wide, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(target)
    return bitcast(np.where(wide >= limits.max, target.type(limits.max), inside), dtype)


def multiply_high(a: Array, b: Array) -> Array:
    """The upper half of the unsigned product."""
    wide = np.uint64 if a.dtype.itemsize < 8 else object
    product = unsigned(a).astype(wide) * unsigned(b).astype(wide)
    return bitcast(np.asarray(product >> 8 * a.dtype.itemsize, unsigned(a).dtype), a.dtype)


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return (a.astype(wide) * b.astype(wide) + c.astype(wide)).astype(a.dtype)


def truncate_to_tf32(x: Array) -> Array:
    """Tensor cores ignore the low 13 bits of a float32; they do not round."""
    return bitcast(bitcast(x, np.int32) & ~0x1FFF, np.float32)


def round_to_tf32(x: Array) -> Array:
    bits = bitcast(x, np.int32)
    rounded = truncate_to_tf32(bitcast(bits + 0xFFF + ((bits >> 13) & 1), np.float32))
    return np.where(np.isfinite(x), rounded, x)


def _two_bfloats(x: Array) -> Array:
    high = x.astype(FORMATS["bf16"]).astype(np.float32)
    return np.where(np.isfinite(high), high + (x - high).astype(FORMATS["bf16"]).astype(np.float32), x)


def dequantize(x: Array, fmt: str, scales: Array, packed_along_rows: bool = True) -> Array:
    """Microscaled rows as float32. Each of `scales`, if there are any, serves an equal stretch of its row."""
    if fmt == "e2m1":  # two in a byte, the low one first
        axis = -1 if packed_along_rows else -2
        shape = list(x.shape)
        shape[axis] *= 2
        x = np.stack([unsigned(x) & 15, unsigned(x) >> 4], axis).reshape(shape)
    values = bitcast(x, _MICROSCALED[fmt]).astype(np.float32)
    if scales is None:
        return values
    if scales.dtype.kind == "i":
        scales = bitcast(scales, ml_dtypes.float8_e8m0fnu)
    return values * np.repeat(scales.astype(np.float32), values.shape[-1] // scales.shape[-1], axis=-1)


def dot(a: Array, b: Array, acc: Array, precision: str) -> Array:
    """`a @ b + acc` in the accumulator's type, with float32 inputs cut as `precision` says."""
    if a.dtype == np.float32 and precision in ("tf32", "bf16x3"):
        cut = truncate_to_tf32 if precision == "tf32" else _two_bfloats
        a, b = cut(a), cut(b)
    if acc.dtype.kind == "i":  # float64 holds these sums exactly, and BLAS has no integer product
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(acc.dtype) + acc
    wide = np.promote_types(acc.dtype, np.float32)
    product = a.astype(wide, copy=False) @ b.astype(wide, copy=False)
    product += acc
    return product.astype(acc.dtype, copy=False)

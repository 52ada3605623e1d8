"""Stands in for the compiler's IR builder: each operation is computed at once, on NumPy arrays.

Triton's own front end calls it, so promotion, broadcasting and the standard library are the compiler's.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpsmith.simulator import assembly, libdevice, numerics
from warpsmith.simulator.descriptors import REDUCTIONS, Descriptor
from warpsmith.simulator.faults import Trap, Unsupported
from warpsmith.simulator.global_memory import GlobalMemory
from warpsmith.simulator.numerics import (
    FORMATS,
    Array,
    Binary,
    DType,
    addresses,
    bitcast,
    on_unsigned,
    unsigned,
)
from warpsmith.simulator.scheduler import Task, Triple


def _compare_unsigned(fn: Binary) -> Binary:
    return lambda a, b: fn(unsigned(a), unsigned(b))


def _wrapping(fn: Binary) -> Binary:
    """One-bit sums wrap round; NumPy's saturate."""
    return lambda a, b: a ^ b if a.dtype == np.bool_ else fn(a, b)


def _dividing(fn: Binary) -> Binary:
    """A zero divisor gives an undefined value. NumPy's 0 would let a kernel go without its guard."""
    return lambda a, b: fn(a, b) if b.all() else np.where(b == 0, ~np.zeros_like(a), fn(a, b))


def _advance(pointers: Array, offsets: Array) -> Array:
    step = np.multiply(offsets, numerics.pointee(pointers).itemsize, dtype=np.int64)
    return bitcast(addresses(pointers) + step, pointers.dtype)


def _splat(ty: DType, x: Array) -> Array:
    if np.size(x) == 1:
        return np.broadcast_to(x.reshape(()), ty.shape)
    # A combiner runs on many lanes at once, so its scalars are arrays already.
    if set(ty.shape) != {1}:
        raise Unsupported("a block inside a function of scalars")
    return x


_ORDERINGS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
_BINARY: dict[str, Binary] = {
    "addptr": _advance,
    "add": _wrapping(np.add),
    "sub": _wrapping(np.subtract),
    "mul": np.multiply,
    "sdiv": _dividing(lambda a, b: (a - np.fmod(a, b)) // b),
    "srem": _dividing(np.fmod),
    "udiv": _dividing(on_unsigned(np.floor_divide)),
    "urem": _dividing(on_unsigned(np.remainder)),
    "umulhi": numerics.multiply_high,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "ashr": np.right_shift,
    "lshr": on_unsigned(np.right_shift),
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "minui": REDUCTIONS["umin"],
    "maxui": REDUCTIONS["umax"],
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "precise_divf": np.divide,
    "frem": np.fmod,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "minnumf": np.fmin,
    "maxnumf": np.fmax,
    "icmpEQ": np.equal,
    "icmpNE": np.not_equal,
    "fcmpOEQ": np.equal,
    "fcmpUNE": np.not_equal,
    **{f"{kind}{name}": fn for name, fn in _ORDERINGS.items() for kind in ("icmpS", "fcmpO")},
    **{f"icmpU{name}": _compare_unsigned(fn) for name, fn in _ORDERINGS.items()},
}
_IN_NUMPY = ("exp", "exp2", "log", "log2", "cos", "sin", "sqrt", "floor", "ceil")
_PURE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY},
    "precise_sqrt": np.sqrt,
    "rsqrt": lambda x: libdevice.call("rsqrt", [x], x.dtype),
    "erf": lambda x: libdevice.call("erf", [x], x.dtype),
    "fneg": np.negative,
    "fabs": np.abs,
    "iabs": np.abs,
    "fma": numerics.fused_multiply_add,
    "select": np.where,
    "make_range": lambda _, start, end: np.arange(start, end, dtype=np.int32),
    "splat": _splat,
    "unsplat": lambda x: x.reshape(()) if x.size == 1 else x,
    "broadcast": lambda x, shape: np.broadcast_to(x, _ints(shape)),
    "reshape": lambda x, shape, _: x.reshape(_ints(shape)),
    "expand_dims": np.expand_dims,
    "trans": lambda x, order: x.transpose(_ints(order)),
    "cat": lambda a, b: np.concatenate([a, b]),
    "join": lambda a, b: np.stack([a, b], axis=-1),
    "split": lambda x: (x[..., 0], x[..., 1]),
    "bitcast": lambda x, ty: bitcast(x, ty.base),
    "ptr_to_int": lambda x, _: addresses(x),
    "int_to_ptr": lambda x, ty: bitcast(x.astype(np.int64), ty.base),
    "int_cast": lambda x, ty, signed: (x if signed else unsigned(x)).astype(ty.base),
    "si_to_fp": lambda x, ty: x.astype(ty.base),
    "ui_to_fp": lambda x, ty: unsigned(x).astype(ty.base),
    "fp_to_si": lambda x, ty: numerics.to_integer(x, ty.base, signed=True),
    "fp_to_ui": lambda x, ty: numerics.to_integer(x, ty.base, signed=False),
    "fp_ext": lambda x, ty: x.astype(ty.base),
    "fp_trunc": lambda x, ty: numerics.to_float(x, ty.base),
    "fp_to_fp": lambda x, ty, mode: numerics.to_float(x, ty.base, mode is not None and mode.name == "RTZ"),
    "dot": lambda a, b, acc, precision, *_: numerics.dot(a, b, acc, precision.name.lower()),
    "extern_elementwise": lambda _lib, _path, symbol, args, ty, _pure: libdevice.call(symbol, args, ty.base),
    **dict.fromkeys(("barrier", "print"), lambda *_: None),  # the warps of a task are simulated as one
}
_TYPE_ALIASES = {"half": "fp16", "float": "fp32", "double": "fp64"}


def _ints(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in values)


def compiler_options(*, tf32: bool) -> SimpleNamespace:
    """Triton takes tf32 for a float32 dot wherever the target has it."""
    return SimpleNamespace(
        arch="sm90",
        backend_name="cuda",
        debug=True,  # keeps device_assert
        sanitize_overflow=False,
        supported_fp8_dtypes=tuple(name for name in FORMATS if name.startswith("fp8")),
        deprecated_fp8_dot_operand_dtypes=(),
        default_dot_input_precision="tf32" if tf32 else "ieee",
        allowed_dot_input_precisions=("ieee", "bf16x3", "bf16x6") + ("tf32", "tf32x3") * tf32,
        max_num_imprecise_acc_default=0,
    )


class Builder:
    """One task's builder. A block's type is a NumPy subarray type: its `base` and its `shape`."""

    def __init__(self, task: Task, memory: GlobalMemory, grid: Triple, options: SimpleNamespace) -> None:
        self.options = options
        self.task = task
        self.memory = memory
        self.grid = grid
        self.codegen_fns = {"min_dot_size": lambda *_: (1, 1, 1)}
        self.last_binary: tuple[Binary, Array, Array] | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        verb, _, subject = name.partition("_")
        type_name = _TYPE_ALIASES.get(subject.removesuffix("_ty"), subject.removesuffix("_ty"))
        method: Callable[..., Any]
        if verb == "create" and subject in _PURE:
            method = _PURE[subject]
        elif verb == "create" and subject in _BINARY:
            method = self._recorded(_BINARY[subject])
        elif verb == "get" and type_name in FORMATS:
            dtype = FORMATS[type_name]
            method = (lambda: dtype) if name.endswith("_ty") else lambda x: np.array(x).astype(dtype)[()]
        elif verb == "create":
            raise Unsupported(subject)
        else:
            raise AttributeError(name)
        setattr(self, name, method)
        return method

    def _recorded(self, fn: Binary) -> Binary:
        def apply(a: Array, b: Array) -> Array:
            self.last_binary = fn, a, b
            return fn(a, b)

        return apply

    def get_ptr_ty(self, element: DType, _address_space: int) -> DType:
        return numerics.pointer_to(element)

    def get_block_ty(self, element: DType, shape: Any) -> DType:
        return np.dtype((element, _ints(shape)))

    def get_null_value(self, ty: DType) -> Array:
        return np.zeros(ty.shape, ty.base)[()]

    def get_all_ones_value(self, ty: DType) -> Array:
        return ~self.get_null_value(ty)

    def create_get_program_id(self, axis: int) -> Array:
        return np.int32(self.task.program.index[axis])

    def create_get_num_programs(self, axis: int) -> Array:
        return np.int32(self.grid[axis])

    def create_clampf(self, x: Array, low: Array, high: Array, propagate_nan: Any) -> Array:
        if propagate_nan.name == "ALL":
            return np.minimum(np.maximum(x, low), high)
        return np.fmin(np.fmax(x, low), high)

    def create_gather(self, x: Array, index: Array, axis: int) -> Array:
        # An index out of range gives an undefined value, which a kernel may go on to discard.
        return np.take_along_axis(x, index % x.shape[axis], axis)

    def create_histogram(self, x: Array, bins: int, mask: Array) -> Array:
        counted = (x >= 0) & (x < bins) & (True if mask is None else mask)
        return np.bincount(x[counted], minlength=bins).astype(np.int32)

    def create_assert(self, holds: Array, message: str) -> None:
        if not holds.all():
            raise Trap(f"fails the assertion {message!r}" if message else "fails an assertion")

    def create_assume(self, holds: Array) -> None:
        if not holds.all():
            raise Trap("gives `tl.assume` a false condition, on which the compiler relies")

    def create_inline_asm(self, asm: str, _constraints: str, operands: Sequence[Array], *rest: Any) -> Any:
        results, _pure, pack = rest
        value = assembly.run(self.task, asm, operands, results, pack)
        return SimpleNamespace(get_result=lambda _: value)

    def create_load(self, pointers: Array, *hints: Any) -> Array:
        return self.create_masked_load(pointers, None, None, *hints)

    def create_masked_load(
        self, pointers: Array, mask: Array, other: Array, cache: Any, _eviction: Any, volatile: bool
    ) -> Array:
        if volatile or cache.name == "CV":
            self.task.program.cluster.synchronized = True
        return self.memory.load(self.task, pointers, mask, other)

    def create_store(self, pointers: Array, values: Array, *_: Any) -> None:
        self.memory.store(self.task, pointers, values)

    def create_masked_store(self, pointers: Array, values: Array, mask: Array, *_: Any) -> None:
        self.memory.store(self.task, pointers, values, mask)

    def create_atomic_rmw(self, op: Any, pointers: Array, values: Array, mask: Array, *_: Any) -> Array:
        return self._atomic(pointers, mask, REDUCTIONS[op.name.lower()], values)

    def create_atomic_cas(self, pointers: Array, expected: Array, values: Array, *_: Any) -> Array:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            return np.where(unsigned(old) == unsigned(expected.astype(old.dtype)), new, old)

        return self._atomic(pointers, None, swap, *np.broadcast_arrays(pointers, expected, values)[1:])

    def _atomic(self, pointers: Array, mask: Array, combine: Callable[..., Array], *operands: Array) -> Array:
        old = self.memory.update(self.task, pointers, mask, combine, *operands)
        self.task.program.cluster.synchronized = True
        return old

    def create_make_tensor_descriptor(
        self, base: Array, shape: Any, strides: Any, block: Any, signed: bool, padding: Any
    ) -> Descriptor:
        layout = _ints(shape), _ints(strides), _ints(block)
        with_nan = padding is not None and padding.name == "PAD_NAN"
        return Descriptor(self.memory, int(addresses(base)), numerics.pointee(base), *layout, signed, with_nan)

    def create_descriptor_load(self, descriptor: Descriptor, offsets: Sequence[Array], *_: Any) -> Array:
        return descriptor.load(self.task, offsets)

    def create_descriptor_gather(self, descriptor: Descriptor, rows: Array, column: Array, _: Any) -> Array:
        return descriptor.load(self.task, [rows, column])

    def create_descriptor_store(
        self, descriptor: Descriptor, tile: Array, offsets: Sequence[Array], kind: Any = None
    ) -> None:
        reduction = "" if kind is None or kind.name == "NONE" else kind.name.lower()
        descriptor.store(self.task, offsets, tile.astype(descriptor.dtype, copy=False), reduction)
        self.task.stores.wait(self.task.clock, 0)  # it is compiled to a copy and a wait for all copies

    def create_descriptor_reduce(self, kind: Any, descriptor: Descriptor, tile: Array, offsets: Any) -> None:
        self.create_descriptor_store(descriptor, tile, offsets, kind)

    def create_descriptor_scatter(self, descriptor: Descriptor, tile: Array, rows: Array, column: Array) -> None:
        self.create_descriptor_store(descriptor, tile, [rows, column])

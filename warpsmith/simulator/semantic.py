"""Triton's typing rules, with what cannot be computed an operation at a time: combiners and operators."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic

from warpsmith.simulator import numerics
from warpsmith.simulator.builder import Builder
from warpsmith.simulator.faults import Trap, Unsupported
from warpsmith.simulator.numerics import Array, Binary, format_of
from warpsmith.simulator.values import unwrap

type Lanes = Callable[[list[Array]], list[Array]]

WIDEST_VECTOR = 16  # in bytes, and so in elements
_PROTOTYPES: dict[str, dict[str, Any]] = {}
_PLANS: dict[Hashable, tuple[Binary, Array, Array, Any]] = {}


def make_tensor(data: Array, ty: Any) -> Any:
    """`tl.tensor(data, ty)`, whose constructor costs more than most operations."""
    if ty.name not in _PROTOTYPES:
        _PROTOTYPES[ty.name] = vars(tl.tensor(None, ty))
    tensor = object.__new__(tl.tensor)
    tensor.__dict__ = {**_PROTOTYPES[ty.name], "handle": data}
    return tensor


class Diverged(Exception):
    """The lanes of a scalar function that runs on many values at once disagree about a branch."""

    def __init__(self, taken: Array) -> None:
        self.taken = taken


def uniform(data: Array) -> Any:
    """The one Python value of a scalar that decides control flow."""
    if data.size > 1 and not (same := data == data.flat[0]).all():
        raise Diverged(same)
    return data.item(0)


class Semantic(TritonSemantic):
    def __init__(self, builder: Builder, call: Callable[..., Any]) -> None:
        super().__init__(builder)
        self.task = builder.task
        self.call = call  # runs a jit function

    def operate(self, method: str, lhs: Any, rhs: Any) -> Any:
        """A binary operator on at least one tensor.

        The front end takes far longer to work out types than NumPy takes to compute. So what it decided
        for these types is kept, wherever it came to one operation on the operands as they are.
        """
        left, right = isinstance(lhs, tl.tensor), isinstance(rhs, tl.tensor)
        key = method, _signature(lhs, left), _signature(rhs, right)
        if plan := _PLANS.get(key):
            fn, a, b, ty = plan
            return make_tensor(fn(lhs.handle if left else a, rhs.handle if right else b), ty)
        self.builder.last_binary = None
        if left:
            result = getattr(lhs, method)(rhs, _semantic=self)
        else:
            result = getattr(rhs, f"__r{method[2:]}")(lhs, _semantic=self)
        if self.builder.last_binary:
            fn, a, b = self.builder.last_binary
            as_they_are = (not left or lhs.handle.dtype == a.dtype) and (not right or rhs.handle.dtype == b.dtype)
            if as_they_are and (not result.dtype.is_ptr() or (left and method == "__add__")):
                _PLANS[key] = fn, None if left else a, None if right else b, result.type
        return result

    def multiple_of(self, x: Any, factors: list[int]) -> Any:
        """Asks only what any reading of the hint promises: that it holds at the start of one of the axes it names."""
        data = np.atleast_1d(numerics.addresses(x.handle) if x.dtype.is_ptr() else x.handle)
        promised = {axis: math.gcd(factor, WIDEST_VECTOR) for axis, factor in enumerate(factors) if factor > 1}
        if promised and all((data.take(0, axis) % factor).any() for axis, factor in promised.items()):
            raise Trap(f"gives `tl.multiple_of` what is no multiple of {max(factors)}, so wide accesses are misaligned")
        return x

    def max_contiguous(self, x: Any, _: Any) -> Any:
        return x

    max_constancy = max_contiguous

    def _has_native_tma(self) -> bool:
        return True

    def dot_scaled(self, *operands: Any) -> Any:
        lhs, lhs_scale, lhs_format, rhs, rhs_scale, rhs_format, acc, _, lhs_k_pack, rhs_k_pack, _ = (
            x.handle if isinstance(x, tl.tensor) else unwrap(x) for x in operands
        )
        a = numerics.dequantize(lhs, lhs_format, lhs_scale, lhs_k_pack)
        b = numerics.dequantize(rhs.mT, rhs_format, rhs_scale, rhs_k_pack).mT
        product = numerics.dot(a, b, np.float32(0) if acc is None else acc, "ieee")
        return self.wrap_tensor(product, tl.float32, list(product.shape))

    def reduction(self, inputs: Sequence[Any], axis: int | None, region: Any, **_: Any) -> tuple[Any, ...]:
        combine = self._combiner(region, inputs)
        rows = [x.handle.ravel() if axis is None else np.moveaxis(x.handle, axis, 0) for x in inputs]
        # A tree, whose rounding errors grow as slowly as a GPU's. Like that, it does not keep the elements' order.
        while half := len(rows[0]) // 2:
            rows = combine([x[:half] for x in rows] + [x[half:] for x in rows])
        return tuple(
            self.wrap_tensor(row[0], x.dtype, list(row.shape[1:])) for row, x in zip(rows, inputs, strict=True)
        )

    def associative_scan(self, inputs: Sequence[Any], axis: int, region: Any, reverse: bool) -> tuple[Any, ...]:
        combine = self._combiner(region, inputs)
        direction = slice(None, None, -1 if reverse else 1)
        rows = [np.moveaxis(x.handle, axis, 0)[direction] for x in inputs]
        reach = 1
        while reach < len(rows[0]):
            tails = combine([x[:-reach] for x in rows] + [x[reach:] for x in rows])
            rows = [np.concatenate([x[:reach], tail]) for x, tail in zip(rows, tails, strict=True)]
            reach *= 2
        return tuple(
            make_tensor(np.moveaxis(row[direction], 0, axis), x.type) for row, x in zip(rows, inputs, strict=True)
        )

    def map_lanes(self, fn: Any, *args: Any, pack: Any = 1) -> Any:
        """`tl.map_elementwise`."""
        if pack != 1:
            raise Unsupported("tl.map_elementwise with pack")
        inputs = self.broadcast_tensors(*args)
        results = self._on_lanes(fn, [x.dtype for x in inputs], [x.handle for x in inputs])
        blocks = [make_tensor(data, inputs[0].type.with_element_ty(ty)) for data, ty in results]
        return blocks[0] if len(blocks) == 1 else tl.tuple(blocks)

    def _combiner(self, region: Any, inputs: Sequence[Any]) -> Lanes:
        # The front end hands over the combiner only inside the closure that would build its IR.
        fn = region.__closure__[region.__code__.co_freevars.index("combine_fn")].cell_contents
        types = [x.dtype for x in inputs] * 2
        return lambda arrays: [data for data, _ in self._on_lanes(fn, types, arrays)]

    def _on_lanes(self, fn: Any, types: list[Any], arrays: list[Array]) -> list[tuple[Array, Any]]:
        """Runs a function of scalars once for all elements, or once for each way they take through it."""
        shape = arrays[0].shape
        try:
            returned = self.call(unwrap(fn), [make_tensor(x, ty) for x, ty in zip(arrays, types, strict=True)], {})
        except Diverged as split:
            ways = split.taken, ~split.taken
            first, second = (self._on_lanes(fn, types, [x[way] for x in arrays]) for way in ways)
            merged = [(np.empty(shape, format_of(ty)), ty) for _, ty in first]
            for (whole, _), (one, _), (other, _) in zip(merged, first, second, strict=True):
                whole[ways[0]], whole[ways[1]] = one, other
            return merged
        results = [self.to_tensor(x) for x in (returned if isinstance(returned, tl.tuple) else [returned])]
        return [(x.handle if x.handle.shape == shape else np.broadcast_to(x.handle, shape), x.dtype) for x in results]


def _signature(operand: Any, is_tensor: bool) -> Any:
    if is_tensor:
        return str(operand.type.name)
    value = unwrap(operand)
    return type(value), value

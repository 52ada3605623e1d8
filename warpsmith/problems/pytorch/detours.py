"""Operators that are traced in a roundabout way, as the direct one leads to a poor seed or to none."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
LARGEST_LOWERED_WINDOW = 25

# Inductor cannot simplify indices into a tensor whose extents are sums, such as `width - 2`, and the loads that it
# then writes are slow. So a convolution is traced as this operator, whose result has extents with symbols of their own.
torch.library.define(
    "warpsmith::convolution",
    "(Tensor x, Tensor weight, SymInt[] shape, int[] stride, int[] padding, int[] dilation, bool transposed, "
    "int[] output_padding, SymInt groups) -> Tensor",
    tags=[torch.Tag.needs_contiguous_strides],
)
torch.library.register_fake("warpsmith::convolution", lambda x, weight, shape, *_: x.new_empty(shape))


def _fix_channels(x: Tensor, weight: Any, bias: Any, batch: Any, channels: Any, *_: object) -> Any:
    """Likewise for the quotient of a group norm's channels and groups. Reading a symbol's value fixes it."""
    int(channels)
    return NotImplemented


class PoolInTwoDimensions(TorchFunctionMode):
    """PyTorch's `max_pool1d` reads the length as a number, which would rule out a small check."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.nn.functional.max_pool1d:
            return func(*args, **kwargs or {})
        given = dict(zip(("input", "kernel_size", "stride", "padding", "dilation"), args, strict=False)) | (
            kwargs or {}
        )
        for name, idle in {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}.items():
            if given.get(name) is not None:
                given[name] = (idle, *tree_leaves(given[name]))
        return torch.nn.functional.max_pool2d(given.pop("input").unsqueeze(-2), **given).squeeze(-2)


def _average_windows(
    axes: int, x: Tensor, window: list[int], stride: Any = (), padding: Any = (0,), ceil: bool = False, *counting: Any
) -> Any:
    """Inductor leaves large windows that overlap to PyTorch."""
    window, stride, padding = (list(given) * (axes // len(given)) for given in (window, stride or window, padding))
    counts_all = counting == (True, None)[: len(counting)] or (counting == (False,) and not any(padding))
    if math.prod(window) <= LARGEST_LOWERED_WINDOW or window == stride or ceil or not counts_all:
        return NotImplemented
    x = aten.constant_pad_nd(x, [side for pad in reversed(padding) for side in (pad, pad)]) if any(padding) else x
    for axis, size, step in zip(range(x.ndim - axes, x.ndim), window, stride, strict=True):
        x = x.unfold(axis, size, step)
    return x.mean(list(range(-axes, 0)))


def _sort_stably(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    """Ties are judged so, and Inductor's own sort would shuffle them."""
    return NotImplemented if stable else aten.sort.stable(x, stable=True, dim=dim, descending=descending)


DECOMPOSITIONS: dict[Any, Any] = {
    aten.sort.default: _sort_stably,
    aten.sort.stable: _sort_stably,
    aten.native_group_norm.default: _fix_channels,
    aten.avg_pool2d.default: functools.partial(_average_windows, 2),
    aten.avg_pool3d.default: functools.partial(_average_windows, 3),
}

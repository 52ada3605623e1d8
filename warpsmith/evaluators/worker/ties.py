"""PyTorch leaves the order of equal values in `topk` and `sort` open, so no kernel could match it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpsmith.evaluators.worker.intercepting import Interceptor

aten = torch.ops.aten
OPERATORS = {"topk", "sort"}


def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Tensor, ...]:
    return tuple(torch.sort(x, dim=dim, descending=descending, stable=True))


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> tuple[Tensor, ...]:
    """Sorts everything only where there is a tie, as that takes far longer."""
    if not x.ndim:
        return x.clone(), x.new_zeros((), dtype=torch.long)
    best = torch.topk(x, min(k + 1, x.shape[dim]), dim, largest)
    distinct = (best.values.double().diff(dim=dim).abs() > 0).all()
    return tuple(part.narrow(dim, 0, k).contiguous() for part in (best if distinct else sort(x, dim, largest)))


STABLE: dict[Any, Any] = {aten.topk.default: topk, aten.sort.default: sort, aten.sort.stable: sort}


class LowestIndexFirst(Interceptor):
    def __init__(self) -> None:
        super().__init__()
        self.applied = False

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with self:
                return function(*arguments)

        return call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.applied |= func in STABLE
        return STABLE.get(func, func)(*args, **kwargs or {})

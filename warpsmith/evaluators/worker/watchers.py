"""Facts about a reference that only its operators tell."""

from typing import Any

import torch
from torch import Tensor

from warpsmith.evaluators.worker import values
from warpsmith.evaluators.worker.intercepting import Interceptor

aten = torch.ops.aten


class Rearrangements(Interceptor):
    """Keeps the copies whose axes lie in another order than their sources'."""

    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[int, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in (aten.clone.default, aten._to_copy.default, aten.copy_.default):
            source = args[func is aten.copy_.default]
            if result.layout is source.layout is torch.strided and _order(result) != _order(source):
                self.copies[values.key_of(result)] = result
        return result


def _order(tensor: Tensor) -> list[int]:
    return values.view_of(tensor, 0).order


class NoNans(Interceptor):
    """A NaN may vanish in a cast or a comparison, and leave a result that means nothing."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if torch.Tag.pointwise in func.tags and any(tensor.isnan().any() for tensor in values.tensors_in(result)):
            raise FloatingPointError(f"{func} gives NaN")
        return result

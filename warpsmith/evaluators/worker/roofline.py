"""The times that this GPU's measured ceilings allow for a case's traffic and arithmetic."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from triton.testing import do_bench

from warpsmith.evaluators.turns import ALONE, Turn
from warpsmith.evaluators.worker.intercepting import Interceptor

COPIED_BYTES = 1 << 28
MATRIX_SIDE = 4096


class Census(Interceptor):
    """Uses PyTorch's formulas without its own counter, which takes seconds to import."""

    flops = 0.0
    largest_bytes = 0  # of any operator's result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch.utils.flop_counter import flop_registry

        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func._overloadpacket):
            with contextlib.suppress(AssertionError):  # as torch 2.11's does for grouped-query attention
                self.flops += formula(*args, **(kwargs or {}), out_val=result)
        if isinstance(result, torch.Tensor) and result.layout is torch.strided:
            self.largest_bytes = max(self.largest_bytes, result.untyped_storage().nbytes())
        return result


def _best_us(call: Callable[[], object], turn: Turn) -> float:
    call()  # which may load a library
    with turn.taken(ALONE):
        return float(do_bench(call, warmup=1, rep=3, return_mode="min")) * 1e3


@functools.cache
def _us_per_byte(turn: Turn) -> float:
    source = torch.randint(256, (COPIED_BYTES,), dtype=torch.uint8, device="cuda")
    return _best_us(functools.partial(torch.empty_like(source).copy_, source), turn) / (2 * COPIED_BYTES)


@functools.cache
def _us_per_flop(dtype: torch.dtype, turn: Turn) -> float:
    if dtype.itemsize == 1:
        return _us_per_flop(torch.float16, turn) / 2  # by the datasheets
    matrix = torch.randn(MATRIX_SIDE, MATRIX_SIDE, dtype=dtype, device="cuda")
    return _best_us(lambda: matrix @ matrix, turn) / (2 * MATRIX_SIDE**3)


def memory_us(traffic: float, turn: Turn) -> float:
    return traffic * _us_per_byte(turn)


def compute_us(flops: float | None, dtypes: list[torch.dtype], turn: Turn) -> float:
    return flops * _us_per_flop(min(dtypes, key=lambda dtype: dtype.itemsize), turn) if flops and dtypes else 0.0

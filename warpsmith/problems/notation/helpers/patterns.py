"""Builds the pattern of a sparse result in Triton, from keys: the row-major offsets of its entries."""

# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton reads annotations as argument types, so its functions have none.

import math
from collections.abc import Callable

import torch
import triton
import triton.language as tl

from warpsmith.problems.notation.helpers.search import lower_bound


def launch_over(function: triton.JITFunction, count: int, *arguments: object) -> None:
    function[(triton.cdiv(count, 512),)](*arguments, count, 512)


@triton.jit
def append_keys(keys_ptr, cursor_ptr, keys, mask, FILL: tl.constexpr):
    taken = mask.to(tl.int32)
    start = tl.atomic_add(cursor_ptr, tl.sum(taken).to(tl.int64), sem="relaxed")
    if FILL:
        tl.store(keys_ptr + start + tl.cumsum(taken, 0) - 1, keys, mask=mask)


@triton.jit
def merge_kernel(keys_ptr, merged_ptr, left, pair, count, BLOCK: tl.constexpr):
    """Of every `pair` keys, merges the first `left` with the rest: each finds its rank on the other side."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    key = tl.load(keys_ptr + at, mask=mask, other=0)
    begin = at // pair * pair
    middle = tl.minimum(begin + left, count)
    end = tl.minimum(begin + pair, count)
    on_left = at < middle
    low, high = tl.where(on_left, middle, begin), tl.where(on_left, end, middle)
    # A key on the right goes after its equals on the left.
    rank = lower_bound(keys_ptr, low, high, tl.where(on_left, key, key + 1), mask)
    tl.store(merged_ptr + (at - middle + rank), key, mask=mask)


def merge_runs(keys: torch.Tensor, left: int, pair: int) -> torch.Tensor:
    if len(keys) > 2**29:
        raise ValueError(f"{len(keys)} products are too many for this kernel's 32-bit offsets")
    merged = torch.empty_like(keys)
    launch_over(merge_kernel, len(keys), keys, merged, left, pair)
    return merged


def merge_keys(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return merge_runs(torch.cat([left, right]), len(left), len(left) + len(right))


def collect_keys(launch: Callable[..., object], device: torch.device, *arguments: object) -> torch.Tensor:
    """Runs a kernel once to count its keys and once to list them, and sorts the list."""
    cursor = torch.zeros(1, dtype=torch.int64, device=device)
    launch(cursor, cursor, False, *arguments)
    keys = cursor.new_empty(int(cursor.item()))
    launch(keys, torch.zeros_like(cursor), True, *arguments)
    run = 1
    while run < len(keys):
        keys = merge_runs(keys, run, 2 * run)
        run *= 2
    return keys


@triton.jit
def distinct_kernel(keys_ptr, starts_ptr, out_ptr, divisor, FILL: tl.constexpr, count, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    at = block * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    key = tl.load(keys_ptr + at, mask=mask, other=0) // divisor
    before = tl.load(keys_ptr + at - 1, mask=mask & (at > 0), other=0) // divisor
    new = mask & ((at == 0) | (key != before))
    if FILL:
        tl.store(out_ptr + tl.load(starts_ptr + block) + tl.cumsum(new.to(tl.int32), 0) - 1, key, mask=new)
    else:
        tl.store(starts_ptr + block + 1, tl.sum(new.to(tl.int32)))


@triton.jit
def cumsum_kernel(values_ptr, count, BLOCK: tl.constexpr):
    carry = 0
    for begin in range(0, count, BLOCK):
        at = begin + tl.arange(0, BLOCK)
        values = tl.load(values_ptr + at, mask=at < count, other=0)
        tl.store(values_ptr + at, carry + tl.cumsum(values, 0), mask=at < count)
        carry += tl.sum(values)


def distinct_keys(keys: torch.Tensor, divisor: int) -> torch.Tensor:
    """The distinct values of `keys // divisor`, for sorted keys."""
    starts = torch.zeros(triton.cdiv(len(keys), 512) + 1, dtype=torch.int32, device=keys.device)
    launch_over(distinct_kernel, len(keys), keys, starts, keys, divisor, False)
    cumsum_kernel[(1,)](starts, len(starts), 2048)
    distinct = keys.new_empty(int(starts[-1].item()))
    launch_over(distinct_kernel, len(keys), keys, starts, distinct, divisor, True)
    return distinct


@triton.jit
def crd_kernel(keys_ptr, crd_ptr, divisor, size, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys_ptr + at, mask=at < count, other=0)
    tl.store(crd_ptr + at, (key // divisor % size).to(tl.int32), mask=at < count)


@triton.jit
def pos_kernel(keys_ptr, above_ptr, pos_ptr, stored, fan_out, size, count, BLOCK: tl.constexpr):
    """Each key of the compressed level above has `fan_out` parents, made by the dense levels between."""
    parent = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = parent < count - 1
    least = (tl.load(above_ptr + parent // fan_out, mask=mask, other=0) * fan_out + parent % fan_out) * size
    start = tl.where(mask, lower_bound(keys_ptr, 0, stored, least, mask), stored)
    tl.store(pos_ptr + parent, start, mask=parent < count)


def build_levels(kinds: str, sizes: tuple[int, ...], keys: torch.Tensor) -> list[torch.Tensor]:
    """The index arrays that store sorted keys, which may repeat. `kinds` has d, s or c (COO) a level."""
    keys = distinct_keys(keys, 1)
    arrays, above, fan_out = [], keys.new_zeros(1), 1
    for depth, (kind, size) in enumerate(zip(kinds, sizes, strict=True)):
        if kind == "d":
            fan_out *= size
            continue
        stored, divisor = keys, math.prod(sizes[depth + 1 :])
        if kind == "s":
            if divisor > 1:
                stored, divisor = distinct_keys(keys, divisor), 1
            pos = keys.new_empty(len(above) * fan_out + 1, dtype=torch.int32)
            launch_over(pos_kernel, len(pos), stored, above, pos, len(stored), fan_out, size)
            arrays.append(pos)
            above, fan_out = stored, 1
        arrays.append(torch.empty_like(stored, dtype=torch.int32))
        launch_over(crd_kernel, len(stored), stored, arrays[-1], divisor, size)
    return arrays

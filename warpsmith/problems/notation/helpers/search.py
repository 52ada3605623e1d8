"""Triton functions that find positions in sparse levels and combine the lanes of a tile."""

# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton reads annotations as argument types, so its functions have none.

import torch
import triton
import triton.language as tl


def require_int32_offsets(*tensors: torch.Tensor) -> None:
    if max(tensor.numel() for tensor in tensors) > 2**31 - 2**16:  # leaves room for a last, masked tile
        raise ValueError("a tensor has too many elements for this kernel's 32-bit offsets")


@triton.jit
def count_passed(pos_ptr, parents, low, span, at):
    probe = low + tl.arange(0, 32) * span
    return tl.sum((tl.load(pos_ptr + probe, mask=probe < parents, other=at + 1) <= at).to(tl.int32))


@triton.jit
def find_range(pos_ptr, parents, first_at, last_at):
    """The parents whose segments hold two positions. 32 probes a round keep the chain of loads short."""
    first = 0
    last = 0
    span = parents
    while span > 1:
        span = (span + 31) // 32
        first += (count_passed(pos_ptr, parents, first, span, first_at) - 1) * span
        last += (count_passed(pos_ptr, parents, last, span, last_at) - 1) * span
    return first, last


@triton.jit
def find_parents(pos_ptr, first, last, at):
    """The parent of each position in a tile, known to lie from `first` to `last`."""
    low = first + tl.zeros_like(at)
    span = last - first + 1
    while span > 1:
        half = span // 2
        low = tl.where(tl.load(pos_ptr + low + half) <= at, low + half, low)
        span -= half
    return low


@triton.jit
def load_segment(pos_ptr, parent, mask):
    return tl.load(pos_ptr + parent, mask=mask, other=0), tl.load(pos_ptr + parent + 1, mask=mask, other=0)


@triton.jit
def lower_bound(sorted_ptr, low, high, value, mask):
    """For each lane, the first position from `low` up to `high` that holds `value` or more."""
    low = tl.where(mask, low, 0)
    high = tl.where(mask, high, 0)
    widest = tl.max(high - low)
    while widest > 0:
        middle = low + (high - low) // 2
        searching = low < high
        below = tl.load(sorted_ptr + middle, mask=searching, other=0) < value
        low = tl.where(searching & below, middle + 1, low)
        high = tl.where(below, high, middle)
        widest //= 2
    return low


@triton.jit
def find_coordinate(crd_ptr, low, high, coordinate, mask):
    """For each lane, the position of `coordinate` in its segment, and whether it is there."""
    at = lower_bound(crd_ptr, low, high, coordinate, mask)
    return at, mask & (tl.load(crd_ptr + at, mask=mask & (at < high), other=-1) == coordinate)


@triton.jit
def add_within_run(left_at, left, right_at, right):
    return right_at, tl.where(left_at == right_at, left + right, right)


@triton.jit
def add_runs(out_ptr, at, values, mask, BLOCK: tl.constexpr):
    """Adds `values` at the offsets `at`, with one atomic for each run of lanes that share an offset."""
    at = tl.reshape(tl.where(mask, at, -1), (BLOCK,))
    _, sums = tl.associative_scan((at, tl.reshape(values, (BLOCK,))), 0, add_within_run)
    lane = tl.arange(0, BLOCK)
    ends = (at != tl.gather(at, tl.minimum(lane + 1, BLOCK - 1), 0)) | (lane == BLOCK - 1)
    tl.atomic_add(out_ptr + at, sums, mask=ends & (at >= 0), sem="relaxed")

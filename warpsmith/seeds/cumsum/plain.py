"""A scan with a carry from tile to tile. Where the plan splits the extent, a first pass totals each segment."""

import math

import torch
import triton
import triton.language as tl

from launchplan import aligned_sizes, locate_task, plan_launch, segment_totals, sum_segments

TILE_SCALE = 1  # tune: 0.5, 1, 2
WARP_SCALE = 1  # tune: 0.5, 1, 2
SPLIT_SCALE = 1  # tune: 0.25, 0.5, 1
NUM_STAGES = 0  # tune: 0, 2, 4


@triton.jit
def with_and_without_last(left, _, right, right_before):
    return left + right, left + right_before


@triton.jit
def cumsum_kernel(
    x_ptr, out_ptr, totals_ptr, batch, extent, stride, segments, steps,
    BATCH: tl.constexpr, EXTENT: tl.constexpr, STRIDE: tl.constexpr, VECTOR: tl.constexpr,
    PARTS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    extent, stride = aligned_sizes(extent, stride, STRIDE, VECTOR)
    row, column, inside, segment = locate_task(tl.program_id(0), batch, stride, segments, BATCH, STRIDE)
    head = row.to(tl.int64) * extent * stride + column
    carry = tl.zeros((BATCH, STRIDE), tl.float32)
    if totals_ptr is not None:
        carry = sum_segments(totals_ptr + row * segments * stride + column, inside, segment, stride, PARTS, EXTENT)
    # A thread holds a run of DEPTH neighbours, so that only the runs' sums pass between threads.
    within = tl.arange(0, DEPTH)[:, None, None, None] + tl.arange(0, EXTENT // DEPTH)[None, :, None, None] * DEPTH
    for step in tl.range(steps, num_stages=STAGES):
        at = (segment * steps + step).to(tl.int64) * EXTENT + within
        mask = inside & (at < extent)
        x = tl.load(x_ptr + head + at * stride, mask=mask, other=0.0).to(tl.float32)
        runs = tl.sum(x, axis=0, keep_dims=True)
        if DEPTH == 1:
            scanned = carry + tl.cumsum(x, axis=1)
        else:
            _, before = tl.associative_scan((runs, tl.zeros_like(runs)), 1, with_and_without_last)
            scanned = carry + before + tl.cumsum(x, axis=0)
        tl.store(out_ptr + head + at * stride, scanned, mask=mask)
        carry += tl.sum(tl.sum(runs, axis=0), axis=0)


def run(x, dim):
    x, shape, dim = x.contiguous(), x.shape, dim % x.ndim
    out = torch.empty_like(x)
    plan = plan_launch(
        x, math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]),
        tile=TILE_SCALE, warps=WARP_SCALE, stages=NUM_STAGES, split=SPLIT_SCALE,
    )  # fmt: skip
    cumsum_kernel[plan.grid](
        x, out, segment_totals(x, plan), *plan.sizes, *plan.tile,
        plan.parts, plan.depth, plan.stages, num_warps=plan.warps,
    )  # fmt: skip
    return out

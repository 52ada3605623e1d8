"""WeightNorm in one pass where a tile covers a slice. A longer slice is read twice, by one program or by several."""

import math

import torch
import triton
import triton.language as tl

from launchplan import aligned_sizes, locate_task, plan_launch, segment_totals, sum_segments, sum_tiles, tile_positions

TILE_SCALE = 1  # tune: 0.5, 1, 2
WARP_SCALE = 1  # tune: 0.5, 1, 2
SPLIT_SCALE = 1  # tune: 0.25, 0.5, 1
STORE_CACHE = ""  # tune: "", ".cs"


@triton.jit
def weight_norm_kernel(
    v_ptr, g_ptr, out_ptr, squares_ptr, batch, extent, stride, segments, steps,
    BATCH: tl.constexpr, EXTENT: tl.constexpr, STRIDE: tl.constexpr, VECTOR: tl.constexpr,
    PARTS: tl.constexpr, COVERS: tl.constexpr, STAGES: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    extent, stride = aligned_sizes(extent, stride, STRIDE, VECTOR)
    row, column, inside, segment = locate_task(tl.program_id(0), batch, stride, segments, BATCH, STRIDE)
    head = row.to(tl.int64) * extent * stride + column
    g = tl.load(g_ptr + row * stride + column, mask=inside).to(tl.float32)
    if squares_ptr is not None:
        parts = squares_ptr + row * segments * stride + column
        squares = sum_segments(parts, inside, segments, stride, PARTS, EXTENT)
    elif not COVERS:
        squares = sum_tiles(v_ptr + head, inside, extent, stride, 0, steps, EXTENT, STAGES, True)
    for step in tl.range(steps, num_stages=STAGES):
        at = tile_positions((segment + 1) * steps - 1 - step, EXTENT)  # what was read last is still in the cache
        mask = inside & (at < extent)
        v = tl.load(v_ptr + head + at * stride, mask=mask, other=0.0).to(tl.float32)
        scale = g * tl.rsqrt(tl.sum(v * v, axis=0) if COVERS else squares)
        tl.store(out_ptr + head + at * stride, v * scale, mask=mask, cache_modifier=STORE_CACHE)


def run(v, g, dim):
    v, shape = v.contiguous(), v.shape
    if dim not in (0, v.ndim - 1):
        raise ValueError("dim must be the first or the last dimension")
    work = (shape[0], math.prod(shape[1:]), 1) if dim == 0 else (1, math.prod(shape[:-1]), shape[-1])
    plan = plan_launch(v, *work, tile=TILE_SCALE, warps=WARP_SCALE, split=SPLIT_SCALE)
    out, squares = torch.empty_like(v), segment_totals(v, plan, squares=True)
    weight_norm_kernel[plan.grid](
        v, g.contiguous(), out, squares, *plan.sizes, *plan.tile,
        plan.parts, plan.policy == "cover", plan.stages, STORE_CACHE, num_warps=plan.warps,
    )  # fmt: skip
    return out

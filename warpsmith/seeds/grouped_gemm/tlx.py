"""Grouped GEMM for Hopper in one launch, with the groups' sizes known only to the device.

The tiles of all groups are numbered in a row, and one program per SM takes them in strides. Each task
finds its tile's group by walking `ends`. A producer fills a ring of SLOTS buffers with TMA, and two
consumers each own 64 of a tile's rows. A band that lies past its group's end is neither loaded nor
multiplied, so small groups cost little more than reading their weights.

A band that crosses its group's end reads the next group's rows, but must not write them. It leaves
by masked stores, and a whole band by TMA.
"""
# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_N = 256  # tune: 128, 256
MOST_SLOTS = 6  # tune: 3, 4, 6
GROUP_M = 8  # tune: 4, 8, 16


@triton.jit
def tile_origin(tile, start, end, across, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Within a group, tiles run down GROUP_M rows before moving right, and so share operands in L2."""
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(end - start, 128), across, GROUP_M)
    return start + row * 128, col * BLOCK_N


@triton.jit
def multiply(x_ring, w_ring, filled, drained, used, steps, band, BLOCK_N: tl.constexpr, SLOTS: tl.constexpr):
    """One band's product, with one dot kept in flight."""
    acc = tl.zeros((64, BLOCK_N), tl.float32)
    use = used
    while use < used + steps:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
        slot = use % SLOTS
        tlx.barrier_wait(filled[slot], (use // SLOTS) & 1)
        acc = tlx.async_dot(x_ring[slot * 2 + band], tlx.local_trans(w_ring[slot]), acc)
        acc = tlx.async_dot_wait(1, acc)
        if use > used:
            tlx.barrier_arrive(drained[(use - 1) % SLOTS])
        use += 1
    acc = tlx.async_dot_wait(0, acc)
    tlx.barrier_arrive(drained[(use - 1) % SLOTS])
    return acc


@triton.jit
def store_half(out_desc, out_ptr, staging, values, top, left, end, n):
    tlx.async_descriptor_store_wait(0)
    tlx.local_store(staging, values)
    if top + 64 <= end:
        tlx.fence_async_shared()
        tlx.async_descriptor_store(out_desc, staging, [top, left])
    else:
        rows = (top + tl.arange(0, 64)).to(tl.int64)[:, None]
        cols = left + tl.arange(0, values.shape[1])[None, :]
        tl.store(out_ptr + rows * n + cols, tlx.local_load(staging), (rows < end) & (cols < n))


@triton.jit(do_not_specialize=["groups", "k"])
def grouped_kernel(
    x_desc, w_desc, ends_ptr, out_desc, out_ptr, groups, n, k,
    BLOCK_N: tl.constexpr, SLOTS: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(x_desc)
    HALF: tl.constexpr = BLOCK_N // 2
    x_ring = tlx.local_alloc((64, 64), DTYPE, SLOTS * 2)
    w_ring = tlx.local_alloc((BLOCK_N, 64), DTYPE, SLOTS)
    staging = tlx.local_alloc((64, HALF), DTYPE, 2)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=2)
    across, steps = tl.cdiv(n, BLOCK_N), tl.cdiv(k, 64)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            tile, loaded, end = tl.program_id(0), 0, 0
            for group in range(groups):
                start, end = end, tl.load(ends_ptr + group)
                tiles = tl.cdiv(end - start, 128) * across
                while tile < tiles:
                    top, left = tile_origin(tile, start, end, across, BLOCK_N, GROUP_M)
                    for depth in range(0, k, 64):
                        slot = loaded % SLOTS
                        tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                        if top + 64 < end:
                            tlx.barrier_expect_bytes(filled[slot], (128 + BLOCK_N) * 64 * 2)
                            tlx.async_descriptor_load(x_desc, x_ring[slot * 2 + 1], [top + 64, depth], filled[slot])
                        else:
                            tlx.barrier_expect_bytes(filled[slot], (64 + BLOCK_N) * 64 * 2)
                        tlx.async_descriptor_load(w_desc, w_ring[slot], [group * n + left, depth], filled[slot])
                        tlx.async_descriptor_load(x_desc, x_ring[slot * 2], [top, depth], filled[slot])
                        loaded += 1
                    tile += tl.num_programs(0)
                tile -= tiles

        with tlx.async_task(num_warps=4, replicate=2, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            tile, used, end = tl.program_id(0), 0, 0
            for group in range(groups):
                start, end = end, tl.load(ends_ptr + group)
                tiles = tl.cdiv(end - start, 128) * across
                while tile < tiles:
                    top, left = tile_origin(tile, start, end, across, BLOCK_N, GROUP_M)
                    top += band * 64
                    if top < end:
                        result = multiply(x_ring, w_ring, filled, drained, used, steps, band, BLOCK_N, SLOTS).to(DTYPE)
                        first, second = tl.split(tl.permute(tl.reshape(result, (64, 2, HALF)), (0, 2, 1)))
                        store_half(out_desc, out_ptr, staging[band], first, top, left, end, n)
                        store_half(out_desc, out_ptr, staging[band], second, top, left + HALF, end, n)
                    else:
                        for use in range(used, used + steps):  # an idle consumer still releases each slot
                            tlx.barrier_wait(filled[use % SLOTS], (use // SLOTS) & 1)
                            tlx.barrier_arrive(drained[use % SLOTS])
                    tile, used = tile + tl.num_programs(0), used + steps
                tile -= tiles
            tlx.async_descriptor_store_wait(0)


def run(x, weights, ends):
    x, weights, ends = x.contiguous(), weights.contiguous(), ends.contiguous()
    groups, n, k = weights.shape
    out = torch.empty((len(x), n), dtype=x.dtype, device=x.device)
    x_desc = TensorDescriptor.from_tensor(x, [64, 64])
    w_desc = TensorDescriptor.from_tensor(weights.view(groups * n, k), [BLOCK_N, 64])
    out_desc = TensorDescriptor.from_tensor(out, [64, BLOCK_N // 2])
    slots = min(MOST_SLOTS, 1536 // (128 + BLOCK_N))  # 192 KiB
    programs = torch.cuda.get_device_properties(x.device).multi_processor_count
    grouped_kernel[(programs,)](x_desc, w_desc, ends, out_desc, out, groups, n, k, BLOCK_N, slots, GROUP_M)
    return out

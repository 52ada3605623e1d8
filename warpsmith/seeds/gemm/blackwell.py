"""Persistent, warp-specialized GEMM for Blackwell. It has been compiled and simulated, but has never run on hardware.

One program per SM walks the output tiles, as three tasks joined by two rings:

    loader   -> SLOTS blocks of A and B in shared memory -> multiplier
    multiplier -> two accumulators in tensor memory      -> storer

The tensor core itself signals when a dot has read its slot and when a tile is summed, so the
multiplier never waits for a dot. With two accumulators, one tile is stored while the next is summed.
"""
# needs: tlx, tma, tcgen05

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_N = 256  # tune: 128, 256
BLOCK_K = 64  # tune: 32, 64
SLOTS = 4  # tune: 3, 4, 6
GROUP_M = 8  # tune: 4, 8, 16
STORE_N = 64  # tune: 32, 64


@triton.jit
def tile_origin(tile, m, n, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    across = tl.cdiv(n, BLOCK_N)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(m, 128), across, GROUP_M)
    return row * 128, col * BLOCK_N


@triton.jit(do_not_specialize=["m", "n", "k"])
def gemm_kernel(
    a_desc, b_desc, c_desc, m, n, k,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, SLOTS: tl.constexpr, GROUP_M: tl.constexpr, STORE_N: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(a_desc)
    a_ring = tlx.local_alloc((128, BLOCK_K), DTYPE, SLOTS)
    b_ring = tlx.local_alloc((BLOCK_K, BLOCK_N), DTYPE, SLOTS)
    sums = tlx.local_alloc((128, BLOCK_N), tl.float32, 2, tlx.storage_kind.tmem)
    staging = tlx.local_alloc((128, STORE_N), DTYPE, 2)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    summed = tlx.alloc_barriers(num_barriers=2, arrive_count=1)
    emptied = tlx.alloc_barriers(num_barriers=2, arrive_count=1)
    tiles = tl.cdiv(m, 128) * tl.cdiv(n, BLOCK_N)

    with tlx.async_tasks():
        with tlx.async_task("default"):  # the storer: it takes four warps to reach all rows of tensor memory
            stored = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, BLOCK_N, GROUP_M)
                tlx.barrier_wait(summed[stored % 2], (stored // 2) & 1)
                for i in tl.static_range(BLOCK_N // STORE_N):
                    part = tlx.local_load(tlx.subslice(sums[stored % 2], i * STORE_N, STORE_N))
                    tlx.async_descriptor_store_wait(1)  # two staging buffers take turns
                    tlx.local_store(staging[i % 2], part.to(DTYPE))
                    tlx.fence_async_shared()
                    tlx.async_descriptor_store(c_desc, staging[i % 2], [top, left + i * STORE_N])
                tlx.barrier_arrive(emptied[stored % 2])
                stored += 1
            tlx.async_descriptor_store_wait(0)

        with tlx.async_task(num_warps=1):  # the multiplier
            used, begun = 0, 0
            for _ in range(tl.program_id(0), tiles, tl.num_programs(0)):
                tlx.barrier_wait(emptied[begun % 2], ((begun // 2) & 1) ^ 1)
                depth = 0
                while depth < k:  # Triton's pipeliner would add waits of its own to a `for` loop
                    slot = used % SLOTS
                    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
                    tlx.async_dot(a_ring[slot], b_ring[slot], sums[begun % 2], depth > 0, mBarriers=[drained[slot]])
                    used, depth = used + 1, depth + BLOCK_K
                tlx.tcgen05_commit(summed[begun % 2])
                begun += 1

        with tlx.async_task(num_warps=1):  # the loader
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, BLOCK_N, GROUP_M)
                for depth in range(0, k, BLOCK_K):
                    slot = loaded % SLOTS
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], (128 + BLOCK_N) * BLOCK_K * 2)
                    tlx.async_descriptor_load(a_desc, a_ring[slot], [top, depth], filled[slot])
                    tlx.async_descriptor_load(b_desc, b_ring[slot], [depth, left], filled[slot])
                    loaded += 1


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    blocks = [(a, [128, BLOCK_K]), (b, [BLOCK_K, BLOCK_N]), (c, [128, STORE_N])]
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, BLOCK_N)
    programs = min(tiles, torch.cuda.get_device_properties(a.device).multi_processor_count)
    gemm_kernel[(programs,)](*descriptors, m, n, k, BLOCK_N, BLOCK_K, SLOTS, GROUP_M, STORE_N)
    return c

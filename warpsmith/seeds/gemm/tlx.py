"""Persistent, warp-specialized GEMM for Hopper.

One program per SM walks the output tiles. A producer task streams blocks of A and B through a
ring of SLOTS buffers with TMA. Each of the CONSUMERS tasks owns a band of the tile's rows:

    producer:  wait drained[slot] -> load A's bands and B -> filled[slot] completes as bytes land
    consumer:  wait filled[slot]  -> start this dot -> wait for the one before -> release its slot

One dot stays in flight, so the tensor cores do not idle on barriers. A finished band leaves
through a staging buffer in STORE_PARTS pieces, while the producer already loads the next tile.
"""
# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

BAND_M = 64  # tune: 64, 128
BLOCK_N = 256  # tune: 128, 256
BLOCK_K = 64  # tune: 32, 64, 128
CONSUMERS = 2  # tune: 1, 2
SLOTS = 4  # tune: 2, 3, 4, 5, 6, 8
GROUP_M = 8  # tune: 1, 2, 4, 8, 16, 32
STORE_PARTS = 2  # tune: 1, 2, 4
EVEN_WAVES = False  # tune: False, True


@triton.jit
def tile_origin(tile, m, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    group_size = GROUP_M * tl.cdiv(n, BLOCK_N)
    first_row = tile // group_size * GROUP_M
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - first_row, GROUP_M)
    inside = tile % group_size
    return (first_row + inside % height) * BLOCK_M, inside // height * BLOCK_N


@triton.jit
def store_band(c_desc, staging, band, top, left, PARTS: tl.constexpr):
    if PARTS == 1:
        tlx.async_descriptor_store_wait(0)
        tlx.local_store(staging, band)
        tlx.fence_async_shared()
        tlx.async_descriptor_store(c_desc, staging, [top, left])
    else:
        HALF: tl.constexpr = band.shape[1] // 2
        first, second = tl.split(tl.permute(tl.reshape(band, (band.shape[0], 2, HALF)), (0, 2, 1)))
        store_band(c_desc, staging, first, top, left, PARTS // 2)
        store_band(c_desc, staging, second, top, left + HALF, PARTS // 2)


@triton.jit(do_not_specialize=["m", "n", "k"])
def gemm_kernel(
    a_desc, b_desc, c_desc, m, n, k,
    BAND_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, CONSUMERS: tl.constexpr,
    SLOTS: tl.constexpr, GROUP_M: tl.constexpr, STORE_PARTS: tl.constexpr,
):  # fmt: skip
    BLOCK_M: tl.constexpr = BAND_M * CONSUMERS
    DTYPE: tl.constexpr = tlx.dtype_of(a_desc)
    a_ring = tlx.local_alloc((BAND_M, BLOCK_K), DTYPE, SLOTS * CONSUMERS)
    b_ring = tlx.local_alloc((BLOCK_K, BLOCK_N), DTYPE, SLOTS)
    staging = tlx.local_alloc((BAND_M, BLOCK_N // STORE_PARTS), DTYPE, CONSUMERS)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=CONSUMERS)
    tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    steps = tl.cdiv(k, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, BLOCK_M, BLOCK_N, GROUP_M)
                for step in range(steps):
                    slot = loaded % SLOTS
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], (BLOCK_M + BLOCK_N) * BLOCK_K * 2)
                    for i in tl.static_range(CONSUMERS):
                        at = [top + i * BAND_M, step * BLOCK_K]
                        tlx.async_descriptor_load(a_desc, a_ring[slot * CONSUMERS + i], at, filled[slot])
                    tlx.async_descriptor_load(b_desc, b_ring[slot], [step * BLOCK_K, left], filled[slot])
                    loaded += 1

        with tlx.async_task(num_warps=4, replicate=CONSUMERS, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            used = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                acc = tl.zeros((BAND_M, BLOCK_N), tl.float32)
                step = 0
                while step < steps:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
                    slot = used % SLOTS
                    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
                    acc = tlx.async_dot(a_ring[slot * CONSUMERS + band], b_ring[slot], acc)
                    acc = tlx.async_dot_wait(1, acc)
                    if step > 0:
                        tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                    used, step = used + 1, step + 1
                acc = tlx.async_dot_wait(0, acc)
                tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                top, left = tile_origin(tile, m, n, BLOCK_M, BLOCK_N, GROUP_M)
                store_band(c_desc, staging[band], acc.to(DTYPE), top + band * BAND_M, left, STORE_PARTS)
            tlx.async_descriptor_store_wait(0)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    a_desc = TensorDescriptor.from_tensor(a, [BAND_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K, BLOCK_N])
    c_desc = TensorDescriptor.from_tensor(c, [BAND_M, BLOCK_N // STORE_PARTS])
    tiles = triton.cdiv(m, BAND_M * CONSUMERS) * triton.cdiv(n, BLOCK_N)
    programs = min(tiles, torch.cuda.get_device_properties(a.device).multi_processor_count)
    if EVEN_WAVES:  # the fewest programs that need no further wave
        programs = triton.cdiv(tiles, triton.cdiv(tiles, programs))
    gemm_kernel[(programs,)](
        a_desc, b_desc, c_desc, m, n, k, BAND_M, BLOCK_N, BLOCK_K, CONSUMERS, SLOTS, GROUP_M, STORE_PARTS
    )
    return c

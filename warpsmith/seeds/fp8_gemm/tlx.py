"""FP8 GEMM with row-wise scales for Hopper, accumulated in float32.

The tensor cores keep too few bits of a running FP8 sum, so each dot starts from zero, covers 128 of
k, and is added to a float32 sum in registers. A consumer has no room for a second whole tile, and so
takes its 64 rows in a left and a right half. While one consumer adds, the other's dot runs.

One program per SM walks the tiles, and a producer task fills a ring of buffers with TMA. Up to 64
rows are bound by reading the weights, and take a plain kernel.
"""
# needs: tlx, wgmma, tma, fp8

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

WIDEST_HALF = 128  # tune: 64, 128
MOST_SLOTS = 6  # tune: 3, 4, 6, 8
GROUP_M = 8  # tune: 4, 8, 16
EVEN_WAVES = True  # tune: False, True
# Units, depth and stages for few rows. Only loads that are not pipelined keep their eviction hint.
FEW_TILE = (128, 256, 3)  # tune: (128, 256, 3), (128, 128, 5), (64, 256, 4), (64, 256, 1), (64, 512, 1)


@triton.jit
def tile_origin(tile, m, n, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    across = tl.cdiv(n, BLOCK_N)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(m, 128), across, GROUP_M)
    return row * 128, col * BLOCK_N


@triton.jit
def product(x, w):
    partial = tl.zeros((x.shape[0], w.shape[0]), tl.float32)
    return tlx.async_dot_wait(0, tlx.async_dot(x, tlx.local_trans(w), partial, use_acc=False))


@triton.jit
def load_scales(scale_ptr, first, count, SIZE: tl.constexpr):
    at = first + tl.arange(0, SIZE)
    return tl.load(scale_ptr + at, at < count, 0.0)


@triton.jit
def store_half(out_desc, staging, acc, x_scale, w_scale, top, left):
    result = (acc * x_scale[:, None] * tlx.local_load(w_scale)[None, :]).to(tl.bfloat16)
    tlx.async_descriptor_store_wait(0)
    tlx.local_store(staging, result)
    tlx.fence_async_shared()
    tlx.async_descriptor_store(out_desc, staging, [top, left])


@triton.jit(do_not_specialize=["m", "n", "k"])
def many_kernel(
    x_desc, w_desc, x_scale_ptr, w_scale_ptr, out_desc, m, n, k,
    HALF: tl.constexpr, SLOTS: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    x_ring = tlx.local_alloc((64, 128), tlx.dtype_of(x_desc), SLOTS * 2)
    w_ring = tlx.local_alloc((HALF, 128), tlx.dtype_of(w_desc), SLOTS * 2)
    staging = tlx.local_alloc((64, HALF), tl.bfloat16, 2)
    w_scales = tlx.local_alloc((HALF,), tl.float32, 4)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=2)
    tiles = tl.cdiv(m, 128) * tl.cdiv(n, 2 * HALF)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, 2 * HALF, GROUP_M)
                for depth in range(0, k, 128):
                    slot = loaded % SLOTS
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], 2 * (64 + HALF) * 128)
                    for i in tl.static_range(2):
                        tlx.async_descriptor_load(x_desc, x_ring[slot * 2 + i], [top + i * 64, depth], filled[slot])
                        tlx.async_descriptor_load(w_desc, w_ring[slot * 2 + i], [left + i * HALF, depth], filled[slot])
                    loaded += 1

        with tlx.async_task(num_warps=4, replicate=2, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            tile, used = tl.program_id(0), 0
            while tile < tiles:
                top, left = tile_origin(tile, m, n, 2 * HALF, GROUP_M)
                top += band * 64
                # Loaded early to hide their latency, at one or two values a thread.
                x_scale = load_scales(x_scale_ptr, top, m, 64)
                first_scale = load_scales(w_scale_ptr, left, n, HALF)
                second_scale = load_scales(w_scale_ptr, left + HALF, n, HALF)
                first = tl.zeros((64, HALF), tl.float32)
                second = tl.zeros((64, HALF), tl.float32)
                end = used + tl.cdiv(k, 128)
                while used < end:
                    slot = used % SLOTS
                    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
                    first += product(x_ring[slot * 2 + band], w_ring[slot * 2])
                    partial = product(x_ring[slot * 2 + band], w_ring[slot * 2 + 1])
                    tlx.barrier_arrive(drained[slot])
                    second += partial
                    used += 1
                tlx.local_store(w_scales[band * 2], first_scale)
                tlx.local_store(w_scales[band * 2 + 1], second_scale)
                store_half(out_desc, staging[band], first, x_scale, w_scales[band * 2], top, left)
                store_half(out_desc, staging[band], second, x_scale, w_scales[band * 2 + 1], top, left + HALF)
                tile += tl.num_programs(0)
            tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["m"])
def few_kernel(
    x_ptr, w_ptr, x_scale_ptr, w_scale_ptr, out_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Computes the transposed tile, since a dot's columns may be as few as 16 but its rows not."""
    unit = (tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[:, None]
    token = tl.arange(0, BLOCK_M)[None, :]
    x_scale, w_scale = tl.load(x_scale_ptr + token, token < m, 0.0), tl.load(w_scale_ptr + unit, unit < n, 0.0)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        inside = (unit < n) & (inner[None, :] < k)
        w = tl.load(w_ptr + unit * k + inner[None, :], inside, 0.0, eviction_policy="evict_first")
        x = tl.load(x_ptr + token * k + inner[:, None], (token < m) & (inner[:, None] < k), 0.0)
        acc = tl.dot(w, x, acc, max_num_imprecise_acc=128)
    tl.store(out_ptr + token * n + unit, acc * x_scale * w_scale, (token < m) & (unit < n))


def run(x, weight, x_scale, weight_scale):
    x, weight, x_scale, weight_scale = (tensor.contiguous() for tensor in (x, weight, x_scale, weight_scale))
    (m, k), n = x.shape, len(weight)
    out = torch.empty((m, n), dtype=torch.bfloat16, device=x.device)
    if m <= 64:
        block_m, (block_n, block_k, stages) = max(16, triton.next_power_of_2(m)), FEW_TILE
        few_kernel[(triton.cdiv(n, block_n),)](
            x, weight, x_scale, weight_scale, out, m, n, k, block_m, block_n, block_k,
            num_warps=block_n // 16, num_stages=stages,
        )  # fmt: skip
        return out
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count
    # A tile's time goes with the rows that it loads, so the best one loads the fewest over all waves.
    counts = {half: triton.cdiv(m, 128) * triton.cdiv(n, 2 * half) for half in (WIDEST_HALF, 64, 32)}
    half = min(counts, key=lambda half: triton.cdiv(counts[half], processors) * (64 + half))
    tiles = counts[half]
    programs = min(tiles, processors)
    if EVEN_WAVES:  # the fewest programs that need no further wave
        programs = triton.cdiv(tiles, triton.cdiv(tiles, programs))
    x_desc = TensorDescriptor.from_tensor(x, [64, 128])
    w_desc = TensorDescriptor.from_tensor(weight, [half, 128])
    out_desc = TensorDescriptor.from_tensor(out, [64, half])
    slots = min(MOST_SLOTS, 768 // (64 + half))  # 192 KiB
    many_kernel[(programs,)](x_desc, w_desc, x_scale, weight_scale, out_desc, m, n, k, half, slots, GROUP_M)
    return out

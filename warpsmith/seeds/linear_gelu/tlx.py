"""GEMM with bias and GELU for Hopper, whose epilogue runs under the next tile's dots.

One program per SM walks the output tiles. A producer task fills a ring of SLOTS buffers with TMA,
and two consumers each own 64 of a tile's rows. A consumer only rounds its finished band to 16 bits
and holds that in registers. In each of the next tile's first PARTS steps, while a dot is in flight,
it gives one part its bias and activation and stores it.

Consumers that took turns on tiles of their own would hide the epilogue too, but they could not
share the weights, and would read a third more from L2.

Up to 64 rows are bound by reading the weights, and take a plain kernel.
"""
# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.language.extra.cuda.inline_ptx_lib import tanh_approx_fp32
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_N = 256  # tune: 128, 256
SLOTS = 4  # tune: 3, 4
PARTS = 4  # tune: 4, 8
GROUP_M = 8  # tune: 4, 8, 16
EVEN_WAVES = True  # tune: False, True
# Units, depth and stages for few rows. Only loads that are not pipelined keep their eviction hint.
FEW_TILE = (64, 128, 4)  # tune: (64, 128, 4), (128, 128, 4), (64, 256, 3), (64, 256, 1), (128, 256, 1)


@triton.jit
def gelu(x):
    half = 0.5 * x
    return half + half * tanh_approx_fp32(x * (0.7978845608 + 0.0356774081 * x * x))


@triton.jit
def tile_origin(tile, m, n, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    across = tl.cdiv(n, BLOCK_N)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(m, 128), across, GROUP_M)
    return row * 128, col * BLOCK_N


@triton.jit
def split_columns(x, PARTS: tl.constexpr):
    if PARTS == 1:
        return (x,)
    else:
        first, second = tl.split(tl.permute(tl.reshape(x, (x.shape[0], 2, x.shape[1] // 2)), (0, 2, 1)))
        return split_columns(first, PARTS // 2) + split_columns(second, PARTS // 2)


@triton.jit
def multiply(acc, x_ring, w_ring, filled, drained, used, band, FIRST: tl.constexpr, SLOTS: tl.constexpr):
    """Starts this step's dot, and releases the slot of the one before."""
    slot = used % SLOTS
    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
    acc = tlx.async_dot(x_ring[slot * 2 + band], tlx.local_trans(w_ring[slot]), acc, use_acc=not FIRST)
    if not FIRST:
        acc = tlx.async_dot_wait(1, acc)
        tlx.barrier_arrive(drained[(used - 1) % SLOTS])
    return acc


@triton.jit
def load_bias(bias_ptr, left, n, WIDTH: tl.constexpr):
    cols = left + tl.arange(0, WIDTH)
    return tl.load(bias_ptr + cols, cols < n, 0.0)


@triton.jit
def finish(out_desc, staging, part, bias, top, left):
    result = gelu(part.to(tl.float32) + bias.to(tl.float32)[None, :]).to(part.dtype)
    tlx.async_descriptor_store_wait(1)  # two staging buffers take turns
    tlx.local_store(staging, result)
    tlx.fence_async_shared()
    tlx.async_descriptor_store(out_desc, staging, [top, left])


@triton.jit(do_not_specialize=["m", "k"])
def many_kernel(
    x_desc, w_desc, bias_ptr, out_desc, m, n, k,
    BLOCK_N: tl.constexpr, SLOTS: tl.constexpr, PARTS: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(x_desc)
    WIDTH: tl.constexpr = BLOCK_N // PARTS
    x_ring = tlx.local_alloc((64, 64), DTYPE, SLOTS * 2)
    w_ring = tlx.local_alloc((BLOCK_N, 64), DTYPE, SLOTS)
    staging = tlx.local_alloc((64, WIDTH), DTYPE, 4)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=2)
    tiles = tl.cdiv(m, 128) * tl.cdiv(n, BLOCK_N)
    steps = tl.maximum(tl.cdiv(k, 64), PARTS)  # TMA reads zeros beyond k

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, BLOCK_N, GROUP_M)
                for step in range(steps):
                    slot = loaded % SLOTS
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], (128 + BLOCK_N) * 64 * 2)
                    tlx.async_descriptor_load(w_desc, w_ring[slot], [left, step * 64], filled[slot])
                    for i in tl.static_range(2):
                        tlx.async_descriptor_load(x_desc, x_ring[slot * 2 + i], [top + i * 64, step * 64], filled[slot])
                    loaded += 1

        with tlx.async_task(num_warps=4, replicate=2, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            held = tl.zeros((64, BLOCK_N), DTYPE)
            tile, used, top, left = tl.program_id(0), 0, 0, 0
            tl.assume(tile < tiles)  # with a path round this loop, ptxas may serialize its dots
            while tile < tiles:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
                acc = tl.zeros((64, BLOCK_N), tl.float32)
                parts, end = split_columns(held, PARTS), used + steps
                for i in tl.static_range(PARTS):
                    bias = load_bias(bias_ptr, left + i * WIDTH, n, WIDTH)
                    acc = multiply(acc, x_ring, w_ring, filled, drained, used + i, band, i == 0, SLOTS)
                    if used > 0:
                        finish(out_desc, staging[band * 2 + i % 2], parts[i], bias, top + band * 64, left + i * WIDTH)
                top, left = tile_origin(tile, m, n, BLOCK_N, GROUP_M)
                used += PARTS
                while used < end:
                    acc = multiply(acc, x_ring, w_ring, filled, drained, used, band, False, SLOTS)
                    used += 1
                held = tlx.async_dot_wait(0, acc).to(DTYPE)
                tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                tile += tl.num_programs(0)
            parts = split_columns(held, PARTS)
            for i in tl.static_range(PARTS):
                bias = load_bias(bias_ptr, left + i * WIDTH, n, WIDTH)
                finish(out_desc, staging[band * 2 + i % 2], parts[i], bias, top + band * 64, left + i * WIDTH)
            tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["m"])
def few_kernel(
    x_ptr, w_ptr, bias_ptr, out_ptr, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):  # fmt: skip
    """Computes the transposed tile, since a dot's columns may be as few as 16 but its rows not."""
    unit = (tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[:, None]
    token = tl.arange(0, BLOCK_M)[None, :]
    bias = tl.load(bias_ptr + unit, unit < n, 0.0)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        inside = (unit < n) & (inner[None, :] < k)
        w = tl.load(w_ptr + unit * k + inner[None, :], inside, 0.0, eviction_policy="evict_first")
        acc = tl.dot(w, tl.load(x_ptr + token * k + inner[:, None], (token < m) & (inner[:, None] < k), 0.0), acc)
    tl.store(out_ptr + token * n + unit, gelu(acc + bias), (token < m) & (unit < n))


def run(x, weight, bias):
    x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
    (m, k), n = x.shape, len(weight)
    out = torch.empty((m, n), dtype=x.dtype, device=x.device)
    if m <= 64:
        block_m, (block_n, block_k, stages) = max(16, triton.next_power_of_2(m)), FEW_TILE
        few_kernel[(triton.cdiv(n, block_n),)](
            x, weight, bias, out, m, n, k, block_m, block_n, block_k, num_warps=block_n // 16, num_stages=stages
        )
        return out
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, BLOCK_N)
    programs = min(tiles, torch.cuda.get_device_properties(x.device).multi_processor_count)
    if EVEN_WAVES:  # the fewest programs that need no further wave
        programs = triton.cdiv(tiles, triton.cdiv(tiles, programs))
    x_desc = TensorDescriptor.from_tensor(x, [64, 64])
    w_desc = TensorDescriptor.from_tensor(weight, [BLOCK_N, 64])
    out_desc = TensorDescriptor.from_tensor(out, [64, BLOCK_N // PARTS])
    many_kernel[(programs,)](x_desc, w_desc, bias, out_desc, m, n, k, BLOCK_N, SLOTS, PARTS, GROUP_M)
    return out

"""SwiGLU for Hopper: one dot serves both products, and the gating happens in registers.

One program per SM walks output tiles of 128 x 128. A producer task fills a ring of SLOTS buffers
with TMA, and stacks each block of `gate` on the same block of `up`. Two consumers each multiply 64
tokens by that stack, so they read the input from shared memory once, and keep one dot in flight.

Up to 64 tokens are bound by reading the weights, and take a plain kernel.
"""
# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.language.extra.cuda.inline_ptx_lib import tanh_approx_fp32
from triton.tools.tensor_descriptor import TensorDescriptor

SLOTS = 4  # tune: 3, 4
GROUP_M = 16  # tune: 8, 16, 32
EVEN_WAVES = True  # tune: False, True
# Units, depth and stages for few tokens. Only loads that are not pipelined keep their eviction hint.
FEW_TILE = (128, 128, 3)  # tune: (128, 128, 3), (128, 64, 5), (64, 128, 3), (64, 256, 1), (64, 128, 1)


@triton.jit
def gating(gated, lifted):
    """`silu(gated) * lifted`. A sigmoid would take two special-function instructions, and tanh takes one."""
    half = 0.5 * gated
    return (half + half * tanh_approx_fp32(half)) * lifted


@triton.jit
def tile_origin(tile, tokens, width, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    across = tl.cdiv(width, 128)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(tokens, 128), across, GROUP_M)
    return row * 128, col * 128


@triton.jit(do_not_specialize=["tokens", "hidden", "width"])
def many_kernel(
    x_desc, gate_desc, up_desc, out_desc, tokens, hidden, width, SLOTS: tl.constexpr, GROUP_M: tl.constexpr
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(x_desc)
    x_ring = tlx.local_alloc((64, 64), DTYPE, SLOTS * 2)
    w_ring = tlx.local_alloc((256, 64), DTYPE, SLOTS)
    staging = tlx.local_alloc((64, 128), DTYPE, 2)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=2)
    tiles = tl.cdiv(tokens, 128) * tl.cdiv(width, 128)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, tokens, width, GROUP_M)
                for depth in range(0, hidden, 64):
                    slot = loaded % SLOTS
                    gate_half = tlx.local_slice(w_ring[slot], [0, 0], [128, 64])
                    up_half = tlx.local_slice(w_ring[slot], [128, 0], [128, 64])
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], 3 * 128 * 64 * 2)
                    tlx.async_descriptor_load(gate_desc, gate_half, [left, depth], filled[slot])
                    tlx.async_descriptor_load(up_desc, up_half, [left, depth], filled[slot])
                    for i in tl.static_range(2):
                        tlx.async_descriptor_load(x_desc, x_ring[slot * 2 + i], [top + i * 64, depth], filled[slot])
                    loaded += 1

        with tlx.async_task(num_warps=4, replicate=2, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            used = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                acc = tl.zeros((64, 256), tl.float32)
                depth = 0
                while depth < hidden:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
                    slot = used % SLOTS
                    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
                    acc = tlx.async_dot(x_ring[slot * 2 + band], tlx.local_trans(w_ring[slot]), acc)
                    acc = tlx.async_dot_wait(1, acc)
                    if depth > 0:
                        tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                    used, depth = used + 1, depth + 64
                top, left = tile_origin(tile, tokens, width, GROUP_M)
                acc = tlx.async_dot_wait(0, acc)
                tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                gated, lifted = tl.split(tl.permute(tl.reshape(acc, (64, 2, 128)), (0, 2, 1)))
                tlx.async_descriptor_store_wait(0)
                tlx.local_store(staging[band], gating(gated, lifted).to(DTYPE))
                tlx.fence_async_shared()
                tlx.async_descriptor_store(out_desc, staging[band], [top + band * 64, left])
            tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["tokens"])
def few_kernel(
    x_ptr, gate_ptr, up_ptr, out_ptr, tokens, hidden, width,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Computes the transposed tile, since a dot's columns may be as few as 16 but its rows not."""
    unit = (tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[:, None]
    token = tl.arange(0, BLOCK_M)[None, :]
    gated = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    lifted = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for start in range(0, hidden, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        at, inside = unit * hidden + inner[None, :], (unit < width) & (inner[None, :] < hidden)
        gate = tl.load(gate_ptr + at, inside, 0.0, eviction_policy="evict_first")
        up = tl.load(up_ptr + at, inside, 0.0, eviction_policy="evict_first")
        x = tl.load(x_ptr + token * hidden + inner[:, None], (token < tokens) & (inner[:, None] < hidden), 0.0)
        gated, lifted = tl.dot(gate, x, gated), tl.dot(up, x, lifted)
    tl.store(out_ptr + token * width + unit, gating(gated, lifted), (token < tokens) & (unit < width))


def run(x, gate, up):
    x, gate, up = x.contiguous(), gate.contiguous(), up.contiguous()
    (tokens, hidden), width = x.shape, len(gate)
    out = torch.empty((tokens, width), dtype=x.dtype, device=x.device)
    if tokens <= 64:
        block_m, (block_n, block_k, stages) = max(16, triton.next_power_of_2(tokens)), FEW_TILE
        stages = min(stages, 224 * 1024 // (2 * (2 * block_n + block_m) * block_k))
        few_kernel[(triton.cdiv(width, block_n),)](
            x, gate, up, out, tokens, hidden, width, block_m, block_n, block_k, num_stages=stages
        )
        return out
    tiles = triton.cdiv(tokens, 128) * triton.cdiv(width, 128)
    programs = min(tiles, torch.cuda.get_device_properties(x.device).multi_processor_count)
    if EVEN_WAVES:  # the fewest programs that need no further wave
        programs = triton.cdiv(tiles, triton.cdiv(tiles, programs))
    blocks = [(x, [64, 64]), (gate, [128, 64]), (up, [128, 64]), (out, [64, 128])]
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    many_kernel[(programs,)](*descriptors, tokens, hidden, width, SLOTS, GROUP_M)
    return out

"""Software-pipelined attention for Hopper, with no producer: a program takes one tile and starts its own TMA copies.

    start Q K[n] and P[n-1] V[n-1] -> wait for Q K[n] -> softmax of block n, under the other dot -> refill the slots

Small tiles let several programs share a processor, and the GPU's own scheduler balances them. Keys run from last
to first, so only the first block needs a mask.
"""

# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

WIDE_BLOCK_Q = 128  # tune: 64, 128
NARROW_BLOCK_Q = 64  # tune: 64, 128
MIN_BLOCK_KV = 128  # tune: 64, 128
SLOTS = 2  # tune: 2, 3
LATE_WAIT = True  # tune: False, True


@triton.jit
def fetch(desc, buffers, filled, head, last, n, SLOTS: tl.constexpr):
    """Starts the copy of the n-th block from the end, if there is one."""
    if n <= last:
        tlx.barrier_expect_bytes(filled[n % SLOTS], desc.block_shape[1] * desc.block_shape[2] * 2)
        tlx.async_descriptor_load(
            desc, buffers[n % SLOTS], [head, (last - n) * desc.block_shape[1], 0], filled[n % SLOTS]
        )


@triton.jit(do_not_specialize=["length", "group"])
def attention_kernel(
    q_desc, k_desc, v_desc, out_desc, length, group,
    WIDTH: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, RAGGED: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr, SLOTS: tl.constexpr, LATE_WAIT: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(q_desc)
    tile = tlx.local_alloc((BLOCK_Q, WIDTH), DTYPE, 1)  # the queries, and then the output
    keys, values = tlx.local_alloc((BLOCK_KV, WIDTH), DTYPE, SLOTS), tlx.local_alloc((BLOCK_KV, WIDTH), DTYPE, SLOTS)
    q_filled, k_filled, v_filled = tlx.alloc_barriers(1), tlx.alloc_barriers(SLOTS), tlx.alloc_barriers(SLOTS)
    head = tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)
    top = (tl.num_programs(1) - 1 - tl.program_id(1)) * BLOCK_Q  # the longest causal tiles start first
    kv_head, last = head // group, (top if CAUSAL else length - 1) // BLOCK_KV

    tlx.barrier_expect_bytes(q_filled[0], BLOCK_Q * WIDTH * 2)
    tlx.async_descriptor_load(q_desc, tile[0], [head, top, 0], q_filled[0])
    for i in tl.static_range(SLOTS):
        fetch(k_desc, keys, k_filled, kv_head, last, i, SLOTS)
        fetch(v_desc, values, v_filled, kv_head, last, i, SLOTS)
    tlx.barrier_wait(q_filled[0], 0)
    tlx.barrier_wait(k_filled[0], 0)
    scores = tlx.async_dot_wait(0, tlx.async_dot(tile[0], tlx.local_trans(keys[0])))
    tl.debug_barrier()
    fetch(k_desc, keys, k_filled, kv_head, last, SLOTS, SLOTS)
    if CAUSAL or RAGGED:
        reach = top + tl.arange(0, BLOCK_Q)[:, None] if CAUSAL else length - 1
        scores = tl.where(tl.arange(0, BLOCK_KV)[None, :] <= reach - last * BLOCK_KV, scores, -float("inf"))
    peak = tl.maximum(tl.max(scores, axis=1) * SCALE, -3e38)  # the maximum makes all uses see one rounding
    weights = tl.exp2(scores * SCALE - peak[:, None])
    p, total = weights.to(DTYPE), tl.sum(weights, axis=1)
    acc = tl.zeros((BLOCK_Q, WIDTH), tl.float32)

    n = 0
    while n < last:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
        tlx.barrier_wait(k_filled[(n + 1) % SLOTS], ((n + 1) // SLOTS) & 1)
        scores = tlx.async_dot(tile[0], tlx.local_trans(keys[(n + 1) % SLOTS]))
        tlx.barrier_wait(v_filled[n % SLOTS], (n // SLOTS) & 1)
        acc = tlx.async_dot(p, values[n % SLOTS], acc)
        scores = tlx.async_dot_wait(1, scores)
        higher = tl.maximum(peak, tl.max(scores, axis=1) * SCALE)
        weights, decay = tl.exp2(scores * SCALE - higher[:, None]), tl.exp2(peak - higher)
        total = total * decay + tl.sum(weights, axis=1)
        if LATE_WAIT:  # this passes at once, but its branch keeps ptxas from moving the next wait above the softmax
            tlx.barrier_wait(v_filled[n % SLOTS], (n // SLOTS) & 1)
        acc = tlx.async_dot_wait(0, acc)
        tl.debug_barrier()  # every warp is done with both slots
        fetch(k_desc, keys, k_filled, kv_head, last, n + 1 + SLOTS, SLOTS)
        fetch(v_desc, values, v_filled, kv_head, last, n + SLOTS, SLOTS)
        acc, p, peak, n = acc * decay[:, None], weights.to(DTYPE), higher, n + 1

    tlx.barrier_wait(v_filled[last % SLOTS], (last // SLOTS) & 1)
    acc = tlx.async_dot_wait(0, tlx.async_dot(p, values[last % SLOTS], acc))
    tlx.local_store(tile[0], (acc * (1 / total)[:, None]).to(DTYPE))
    tlx.fence_async_shared()
    tlx.async_descriptor_store(out_desc, tile[0], [head, top, 0])
    tlx.async_descriptor_store_wait(0)


def run(q, k, v, causal):
    out = q.new_empty(q.shape)
    length, width = q.shape[2:]
    if width not in (64, 128) or q.element_size() != 2 or k.shape[2] != length:
        raise ValueError("this kernel needs 16-bit heads of width 64 or 128, and as many keys as queries")
    block_q = WIDE_BLOCK_Q if width == 128 else NARROW_BLOCK_Q
    block_kv = max(MIN_BLOCK_KV, block_q)  # so that only one block crosses the diagonal
    descriptors = [
        TensorDescriptor.from_tensor(tensor.contiguous().view(-1, length, width), [1, rows, width])
        for tensor, rows in [(q, block_q), (k, block_kv), (v, block_kv), (out, block_q)]
    ]
    # Heads run in sections whose keys and values fit in half of L2.
    heads, group = q.shape[0] * q.shape[1], q.shape[1] // k.shape[1]
    fitting = max(1, torch.cuda.get_device_properties(q.device).L2_cache_size // (8 * length * width)) * group
    section = next(count for count in range(min(heads, fitting), 0, -1) if heads % count == 0)
    attention_kernel[section, triton.cdiv(length, block_q), heads // section](
        *descriptors, length, group,
        width, 1.4426950408889634 / width**0.5, causal, length % block_kv != 0,  # the scale includes log2(e), for exp2
        block_q, block_kv, SLOTS, LATE_WAIT, num_warps=block_q // 16,
    )  # fmt: skip
    return out

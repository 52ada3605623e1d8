"""Flash attention: a program holds a block of queries, and streams keys and values through an online softmax."""

import torch
import triton
import triton.language as tl

BLOCK_Q = 128  # tune: 64, 128
BLOCK_KV = 64  # tune: 32, 64, 128
NUM_WARPS = 8  # tune: 4, 8
NUM_STAGES = 3  # tune: 2, 3, 4
SPARED_STAGES = 1 if torch.version.hip else 0  # an MI300X has 64 KiB of shared memory


@triton.jit(do_not_specialize=["length", "group"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, group, scale,
    WIDTH: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
):  # fmt: skip
    block, head = tl.program_id(0), tl.program_id(1).to(tl.int64)
    queries, features = block * BLOCK_Q + tl.arange(0, BLOCK_Q)[:, None], tl.arange(0, WIDTH)[None, :]
    q_at = (head * length + queries) * WIDTH + features
    q = tl.load(q_ptr + q_at, mask=queries < length, other=0.0)
    kv_start = head // group * length * WIDTH

    peak = tl.full((BLOCK_Q, 1), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_Q, 1), tl.float32)
    acc = tl.zeros((BLOCK_Q, WIDTH), tl.float32)
    for start in range(0, tl.minimum(length, (block + 1) * BLOCK_Q) if CAUSAL else length, BLOCK_KV):
        keys = start + tl.arange(0, BLOCK_KV)
        kv_at, present = keys[:, None] * WIDTH + features, keys[:, None] < length
        k = tl.load(k_ptr + kv_start + kv_at, mask=present, other=0.0)
        v = tl.load(v_ptr + kv_start + kv_at, mask=present, other=0.0)
        visible = keys[None, :] <= queries if CAUSAL else keys[None, :] < length
        scores = tl.where(visible, tl.dot(q, k.T) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1, keep_dims=True))
        weights, decay = tl.exp2(scores - new_peak), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, axis=1, keep_dims=True)
        acc = tl.dot(weights.to(v.dtype), v, acc * decay)
        peak = new_peak
    tl.store(out_ptr + q_at, acc / total, mask=queries < length)


def run(q, k, v, causal):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, heads, length, width = q.shape
    out = torch.empty_like(q)
    scale = 1.4426950408889634 / width**0.5  # with log2(e), for exp2
    attention_kernel[triton.cdiv(length, BLOCK_Q), batch * heads](
        q, k, v, out, length, heads // k.shape[1], scale, width, causal, BLOCK_Q, BLOCK_KV,
        num_warps=NUM_WARPS, num_stages=NUM_STAGES - SPARED_STAGES,
    )  # fmt: skip
    return out

"""SwiGLU in one kernel: a program loads each block of the input once for both products, and gates in registers."""

import torch
import triton
import triton.language as tl

BLOCK_M = 128  # tune: 32, 64, 128
BLOCK_N = 128  # tune: 32, 64, 128
BLOCK_K = 64  # tune: 32, 64, 128
GROUP_M = 8  # tune: 1, 8, 16
NUM_WARPS = 8  # tune: 4, 8
NUM_STAGES = 3  # tune: 2, 3, 4, 5
SPARED_STAGES = 1 if torch.version.hip else 0  # an MI300X has 64 KiB of shared memory


@triton.jit(do_not_specialize=["tokens"])
def swiglu_kernel(
    x_ptr, gate_ptr, up_ptr, out_ptr, tokens, hidden, width,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(width, BLOCK_N)
    tile = tl.program_id(0)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(tokens, BLOCK_M), across, GROUP_M)
    token = (row * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    unit = (col * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[None, :]

    gated = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    lifted = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, hidden, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        x = tl.load(x_ptr + token * hidden + inner[None, :], (token < tokens) & (inner[None, :] < hidden), 0.0)
        at, inside = unit * hidden + inner[:, None], (unit < width) & (inner[:, None] < hidden)
        gated = tl.dot(x, tl.load(gate_ptr + at, inside, 0.0), gated)
        lifted = tl.dot(x, tl.load(up_ptr + at, inside, 0.0), lifted)
    tl.store(out_ptr + token * width + unit, gated * tl.sigmoid(gated) * lifted, (token < tokens) & (unit < width))


def run(x, gate, up):
    (tokens, hidden), width = x.shape, len(gate)
    out = torch.empty((tokens, width), dtype=x.dtype, device=x.device)
    swiglu_kernel[(triton.cdiv(tokens, BLOCK_M) * triton.cdiv(width, BLOCK_N),)](
        x.contiguous(), gate.contiguous(), up.contiguous(), out, tokens, hidden, width,
        BLOCK_M, BLOCK_N, BLOCK_K, GROUP_M, num_warps=NUM_WARPS, num_stages=NUM_STAGES - SPARED_STAGES,
    )  # fmt: skip
    return out

"""Tiled GEMM in plain Triton: one program per output tile, pipelined by the compiler."""

import torch
import triton
import triton.language as tl

BLOCK_M = 128  # tune: 64, 128, 256
BLOCK_N = 256  # tune: 64, 128, 256
BLOCK_K = 64  # tune: 32, 64, 128
GROUP_M = 8  # tune: 1, 4, 8, 16
NUM_WARPS = 8  # tune: 4, 8
NUM_STAGES = 3  # tune: 2, 3, 4, 5
SPARED_STAGES = 1 if torch.version.hip else 0  # an MI300X has 64 KiB of shared memory


@triton.jit(do_not_specialize=["m"])
def gemm_kernel(
    a_ptr, b_ptr, c_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    # Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2.
    tiles_n = tl.cdiv(n, BLOCK_N)
    tile = tl.program_id(0)
    row, col = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tl.cdiv(m, BLOCK_M), tiles_n, GROUP_M)
    rows = (row * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    cols = (col * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    inner = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows * k + inner[None, :]
    b_ptrs = b_ptr + inner[:, None] * n + cols

    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        a = tl.load(a_ptrs, mask=(rows < m) & (inner[None, :] < k - start), other=0.0)
        b = tl.load(b_ptrs, mask=(inner[:, None] < k - start) & (cols < n), other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * n
    tl.store(c_ptr + rows * n + cols, acc, mask=(rows < m) & (cols < n))


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    tiles = triton.cdiv(m, BLOCK_M) * triton.cdiv(n, BLOCK_N)
    gemm_kernel[(tiles,)](
        a, b, c, m, n, k, BLOCK_M, BLOCK_N, BLOCK_K, GROUP_M, num_warps=NUM_WARPS, num_stages=NUM_STAGES - SPARED_STAGES
    )
    return c

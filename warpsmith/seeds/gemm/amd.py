"""GEMM for AMD's MI300 and MI350 series. It has been compiled and simulated, but has never run on hardware.

One program computes a tile, with its operands pipelined through two buffers in LDS. Each step starts the
next block's global loads, multiplies this block from one buffer, and then writes the next into the other.
The loads pass through registers, since gfx942 copies only 4 bytes a thread straight into LDS.
"""
# needs: tlx, mfma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx

BLOCK_M = 256  # tune: 128, 256
BLOCK_N = 256  # tune: 128, 256
BLOCK_K = 32  # tune: 32, 64
GROUP_M = 4  # tune: 1, 4, 8
NUM_WARPS = 8  # tune: 4, 8
MFMA_SIDE = 16  # tune: 16, 32
CHIPLETS = 8  # tune: 1, 8


@triton.jit
def own_tile(CHIPLETS: tl.constexpr):
    """Programs are dealt to the chiplets in turn, and each chiplet has its own L2. This gives each a run of tiles."""
    chiplet, turn = tl.program_id(0) % CHIPLETS, tl.program_id(0) // CHIPLETS
    share, spare = tl.num_programs(0) // CHIPLETS, tl.num_programs(0) % CHIPLETS
    return chiplet * share + tl.minimum(chiplet, spare) + turn


@triton.jit
def load_blocks(a_ptr, b_ptr, rows, cols, start, m, n, k, BLOCK_K: tl.constexpr):
    inner = start + tl.arange(0, BLOCK_K)
    a = tl.load(a_ptr + (rows * k + inner[None, :]), (rows < m) & (inner[None, :] < k), 0.0)
    b = tl.load(b_ptr + (inner[:, None] * n + cols), (inner[:, None] < k) & (cols < n), 0.0)
    return a, b


@triton.jit(do_not_specialize=["m"])
def gemm_kernel(
    a_ptr, b_ptr, c_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr, CHIPLETS: tl.constexpr,
):  # fmt: skip
    tile, across = own_tile(CHIPLETS), tl.cdiv(n, BLOCK_N)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(m, BLOCK_M), across, GROUP_M)
    rows = (row * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    cols = (col * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    a_ring = tlx.local_alloc((BLOCK_M, BLOCK_K), tlx.dtype_of(a_ptr), 2)
    b_ring = tlx.local_alloc((BLOCK_K, BLOCK_N), tlx.dtype_of(b_ptr), 2)

    a, b = load_blocks(a_ptr, b_ptr, rows, cols, 0, m, n, k, BLOCK_K)
    tlx.local_store(a_ring[0], a)
    tlx.local_store(b_ring[0], b)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    slot = 0
    for start in range(BLOCK_K, k, BLOCK_K):
        a, b = load_blocks(a_ptr, b_ptr, rows, cols, start, m, n, k, BLOCK_K)
        acc = tl.dot(tlx.local_load(a_ring[slot]), tlx.local_load(b_ring[slot]), acc)
        slot ^= 1
        tlx.local_store(a_ring[slot], a)
        tlx.local_store(b_ring[slot], b)
    acc = tl.dot(tlx.local_load(a_ring[slot]), tlx.local_load(b_ring[slot]), acc)
    tl.store(c_ptr + (rows * n + cols), acc, (rows < m) & (cols < n))


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    (m, k), n = a.shape, b.shape[1]
    if max(m * k, k * n, m * n) >= 2**31:
        raise ValueError("a matrix has 2**31 elements or more, and this kernel's offsets have 32 bits")
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    gemm_kernel[(triton.cdiv(m, BLOCK_M) * triton.cdiv(n, BLOCK_N),)](
        a, b, c, m, n, k, BLOCK_M, BLOCK_N, BLOCK_K, GROUP_M, CHIPLETS,
        num_warps=NUM_WARPS, matrix_instr_nonkdim=MFMA_SIDE,
    )  # fmt: skip
    return c

"""Two kernels that share a grid of one dimension; the second is launched twice, in place."""

import torch
import triton
import triton.language as tl

TILE = 8


@triton.jit
def transpose_kernel(x_ptr, out_ptr, m, n, TILE: tl.constexpr):
    pid = tl.program_id(0)
    tiles_n = tl.cdiv(n, TILE)
    rows = (pid // tiles_n * TILE + tl.arange(0, TILE))[:, None]
    cols = (pid % tiles_n * TILE + tl.arange(0, TILE))[None, :]
    inside = (rows < m) & (cols < n)
    tl.store(out_ptr + cols * m + rows, tl.load(x_ptr + rows * n + cols, inside), inside)


@triton.jit
def add_kernel(x_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, tl.load(x_ptr + at, at < size) + tl.num_programs(0), at < size)


def run(x):
    m, n = x.shape
    out = x.new_empty(n, m)
    grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
    transpose_kernel[grid](x, out, m, n, TILE)
    add_kernel[grid](out, m * n, TILE * TILE)
    add_kernel[(1,)](out, m, BLOCK=4)
    return out


def inputs():
    return [(torch.randn(16, 16),), (torch.randn(21, 13),)]

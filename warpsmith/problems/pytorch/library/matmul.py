"""Batched matrix products of any strides. Where there are too few tiles to fill the GPU, the depth is split."""

import torch
import triton
import triton.language as tl

MM_BLOCK_M = 128  # tune: 32, 64, 128, 256
MM_BLOCK_N = 128  # tune: 32, 64, 128, 256
MM_BLOCK_K = 32  # tune: 16, 32, 64, 128
MM_GROUP = 8  # tune: 1, 4, 8, 16
MM_PROGRAMS = 128  # tune: 128, 256, 512, 1024
MM_WARPS = 8  # tune: 4, 8, 16
MM_STAGES = 3  # tune: 2, 3, 4, 5
MM_FLOAT32 = "tf32x3"  # tune: "ieee", "tf32x3"


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, out_ptr, M, N, K, span, a_batch, a_row, a_col, b_batch, b_row, b_col,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    batch, tile = (tl.program_id(0) // (tiles_m * tiles_n)).to(tl.int64), tl.program_id(0) % (tiles_m * tiles_n)
    # Programs that run together take a band of GROUP tile rows, whose operands stay in the cache.
    band, within = tile // (GROUP * tiles_n) * GROUP, tile % (GROUP * tiles_n)
    height = tl.minimum(tiles_m - band, GROUP)
    row = (band + within % height).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    col = (within // height).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    a_ptr += batch * a_batch + row * a_row
    b_ptr += batch * b_batch + col * b_col
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float64 if a_ptr.dtype.element_ty == tl.float64 else tl.float32)
    begin = tl.program_id(1) * span
    for start in range(begin, tl.minimum(begin + span, K), BLOCK_K):
        k = (start + tl.arange(0, BLOCK_K)).to(tl.int64)
        a = tl.load(a_ptr + k[None, :] * a_col, (row < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * b_row, (col < N) & (k[:, None] < K), other=0.0)
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)
    matrix = batch * tl.num_programs(1) + tl.program_id(1)
    tl.store(out_ptr + (matrix * M + row) * N + col, total, (row < M) & (col < N))


@triton.jit
def sum_splits_kernel(parts_ptr, out_ptr, size, splits, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), parts_ptr.dtype.element_ty)
    for split in range(splits):
        total += tl.load(parts_ptr + (tl.program_id(1) * splits + split) * size + at, at < size)
    tl.store(out_ptr + tl.program_id(1) * size + at, total, at < size)


def bmm(a, b, *, out):
    assert out.is_contiguous()
    (batch, m, k), n = a.shape, b.shape[2]
    block_m, block_n = (max(16, min(most, triton.next_power_of_2(x))) for most, x in ((MM_BLOCK_M, m), (MM_BLOCK_N, n)))
    tiles = batch * triton.cdiv(m, block_m) * triton.cdiv(n, block_n)
    span = max(1024, triton.cdiv(k, 128 * max(1, MM_PROGRAMS // tiles)) * 128)
    splits = triton.cdiv(k, span)
    wide = torch.promote_types(out.dtype, torch.float32)
    parts = out if splits == 1 else out.new_empty((batch, splits, m, n), dtype=wide)
    matmul_kernel[(tiles, splits)](
        a, b, parts, m, n, k, span, *a.stride(), *b.stride(),
        block_m, block_n, MM_BLOCK_K, MM_GROUP, MM_FLOAT32 if a.dtype == torch.float32 else "ieee",
        num_warps=MM_WARPS, num_stages=MM_STAGES,
    )  # fmt: skip
    if splits > 1:
        sum_splits_kernel[(triton.cdiv(m * n, 256), batch)](parts, out, m * n, splits, BLOCK=256)


def mm(a, b, *, out):
    bmm(a[None], b[None], out=out[None])


@triton.jit
def add_bias_kernel(out_ptr, bias_ptr, size, M, N, batch_step, row_step, col_step, alpha, beta, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    bias = tl.load(bias_ptr + at // N // M * batch_step + at // N % M * row_step + at % N * col_step, at < size)
    tl.store(out_ptr + at, alpha * tl.load(out_ptr + at, at < size) + beta * bias, at < size)


def baddbmm(bias, a, b, *, alpha=1, beta=1, out):
    bmm(a, b, out=out)
    add_bias_kernel[(triton.cdiv(out.numel(), 1024),)](
        out, bias, out.numel(), *out.shape[1:], *bias.expand_as(out).stride(), float(alpha), float(beta), BLOCK=1024
    )


def addmm(bias, a, b, *, alpha=1, beta=1, out):
    baddbmm(bias, a[None], b[None], alpha=alpha, beta=beta, out=out[None])

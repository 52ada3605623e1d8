"""A three-dimensional grid, given by a function, and a helper."""

import torch
import triton
import triton.language as tl


@triton.jit
def leaky(x):
    return tl.where(x > 0, x, 0.1 * x)


@triton.jit
def matmul_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    batch = tl.program_id(2)
    inner = tl.arange(0, BK)
    a += batch * M * K + rows[:, None] * K + inner[None, :]
    b += batch * K * N + inner[:, None] * N + cols[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(tl.cdiv(K, BK)):
        left = tl.load(a, mask=(rows[:, None] < M) & (inner[None, :] < K - k * BK), other=0.0)
        right = tl.load(b, mask=(inner[:, None] < K - k * BK) & (cols[None, :] < N), other=0.0)
        acc += tl.dot(left, right)
        a += BK
        b += BK * N
    at = batch * M * N + rows[:, None] * N + cols[None, :]
    tl.store(c + at, leaky(acc), mask=(rows[:, None] < M) & (cols[None, :] < N))


def run(a, b):
    (batches, M, K), N = a.shape, b.shape[2]
    c = a.new_empty(batches, M, N)

    def grid(META):
        return triton.cdiv(M, META["BM"]), triton.cdiv(N, META["BN"]), batches

    matmul_kernel[grid](a, b, c, M, N, K, BM=16, BN=16, BK=16)
    return c


def inputs():
    shapes = (1, 32, 16, 32), (2, 19, 35, 17)
    return [(torch.randn(b, m, k).half(), torch.randn(b, k, n).half()) for b, m, n, k in shapes]

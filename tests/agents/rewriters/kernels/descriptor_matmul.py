"""Persistent already, with copies through TMA."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    a_desc = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BM, BK])
    b_desc = tl.make_tensor_descriptor(b, [k, n], [n, 1], [BK, BN])
    c_desc = tl.make_tensor_descriptor(c, [m, n], [n, 1], [BM, BN])
    tiles_n = tl.cdiv(n, BN)
    for tile in range(tl.program_id(0), tl.cdiv(m, BM) * tiles_n, tl.num_programs(0)):
        top, left = tile // tiles_n * BM, tile % tiles_n * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for start in range(0, k, BK):
            acc = tl.dot(a_desc.load([top, start]), b_desc.load([start, left]), acc)
        c_desc.store([top, left], acc.to(tl.float16))


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    triton.set_allocator(lambda size, alignment, stream: a.new_empty(size, dtype=torch.int8))
    matmul_kernel[(2,)](*(a, b, c), m, n, k, BM=128, BN=128, BK=64)
    return c


def inputs():
    return [(torch.randn(136, 72).half(), torch.randn(72, 136).half())]

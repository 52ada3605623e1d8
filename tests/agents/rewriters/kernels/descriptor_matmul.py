"""Persistent already, with copies through TMA."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def matmul_kernel(a_desc, b_desc, c_desc, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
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
    blocks = (a, [128, 64]), (b, [64, 128]), (c, [128, 128])
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    matmul_kernel[(2,)](*descriptors, m, n, k, BM=128, BN=128, BK=64)
    return c


def inputs():
    return [(torch.randn(136, 72).half(), torch.randn(72, 136).half())]

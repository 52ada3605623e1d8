"""One row per program in three passes, which moves its pointers and shares its weights."""

import torch
import triton
import triton.language as tl


@triton.jit
def norm_kernel(X, Y, W, Mean, stride, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    X += row * stride
    Y += row * stride
    partial = tl.zeros([BLOCK], dtype=tl.float32)
    for first in range(0, width, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        partial += tl.load(X + cols, mask=cols < width, other=0.0)
    mean = tl.sum(partial, axis=0) / width
    tl.store(Mean + row, mean)
    squares = 0.0
    for first in range(0, width, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        centred = tl.where(cols < width, tl.load(X + cols, mask=cols < width, other=0.0) - mean, 0.0)
        squares += tl.sum(centred * centred)
    scale = tl.rsqrt(squares / width + eps)
    for step in range(tl.cdiv(width, BLOCK)):
        cols = step * BLOCK + tl.arange(0, BLOCK)
        inside = cols < width
        x = tl.load(X + cols, mask=inside)
        tl.store(Y + cols, (x - mean) * scale * tl.load(W + cols, mask=inside), mask=inside)


def run(x, w):
    rows, width = x.shape
    y, mean = torch.empty_like(x), x.new_empty(rows)
    norm_kernel[(rows,)](
        x, y, w, mean, x.stride(0), width, 1e-5,
        BLOCK=16
    )  # fmt: skip
    return y, mean


def inputs():
    return [(torch.randn(rows, width), torch.randn(width)) for rows, width in ((4, 32), (5, 21))]

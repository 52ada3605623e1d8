"""Autotuned, with a lambda grid, keyword arguments and a default."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=["size"])
@triton.jit
def add_kernel(
    x_ptr,  # the first summand (größer)
    y_ptr,
    out_ptr,
    size,
    BLOCK: tl.constexpr,
    SCALE: tl.constexpr = 2.0,  # of y
):
    """Adds two vectors."""
    pid = tl.program_id(axis=0)  # one block each
    start = pid * BLOCK
    at = start + tl.arange(0, BLOCK)
    # The last block may be ragged.
    inside = at < size
    tl.store(out_ptr + at, tl.load(x_ptr + at, inside) + SCALE * tl.load(y_ptr + at, inside), inside)


def run(x, y):
    out = torch.empty_like(x)
    size = x.numel()
    grid = lambda meta: (triton.cdiv(size, meta["BLOCK"]),)  # noqa: E731
    add_kernel[grid](x_ptr=x, y_ptr=y, out_ptr=out, size=size)
    return out


def inputs():
    return [(torch.randn(size), torch.randn(size)) for size in (160, 171, 3)]

"""A scan in one pass: a program owns a strip of inner positions, and walks its length with a carry."""

import torch
import triton
import triton.language as tl

TILE = 4096  # tune: 1024, 2048, 4096, 8192, 16384
STRIP = 32  # tune: 8, 16, 32, 64
NUM_WARPS = 8  # tune: 4, 8, 16
NUM_STAGES = 1  # tune: 1, 2, 3


@triton.jit
def scan_kernel(x_ptr, out_ptr, length, inner, DEPTH: tl.constexpr, STRIP: tl.constexpr, STAGES: tl.constexpr):
    strips = tl.cdiv(inner, STRIP)
    first = (tl.program_id(0) // strips).to(tl.int64) * length * inner
    across = tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[None, :]
    carry = tl.zeros((1, STRIP), tl.float32)
    for start in tl.range(0, length, DEPTH, num_stages=STAGES):
        along = start + tl.arange(0, DEPTH)[:, None]
        at, inside = first + along.to(tl.int64) * inner + across, (along < length) & (across < inner)
        x = tl.load(x_ptr + at, mask=inside, other=0.0).to(tl.float32)
        tl.store(out_ptr + at, carry + tl.cumsum(x, axis=0), mask=inside)
        carry += tl.sum(x, axis=0, keep_dims=True)


def run(x):
    x = x.contiguous()
    outer, length, inner = x.shape
    out = torch.empty_like(x)
    strip = min(STRIP, triton.next_power_of_2(inner))
    depth = min(TILE // strip, triton.next_power_of_2(length))
    scan_kernel[(outer * triton.cdiv(inner, strip),)](
        x, out, length, inner, depth, strip, NUM_STAGES, num_warps=NUM_WARPS
    )
    return out

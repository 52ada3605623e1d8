"""A GEMM in one task. Groups of `async_load`s run AHEAD steps before the dot that needs them.

The ring has two more slots than that: one for the dot being started and one for the dot before it,
which is still in flight. So a slot is refilled only once the wait for its dot has passed.
"""

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx

BLOCK = 128
DEPTH = 64
AHEAD = 2


@triton.jit
def grouped_loads_kernel(a_ptr, b_ptr, c_ptr, m, n, k, BLOCK: tl.constexpr, DEPTH: tl.constexpr, AHEAD: tl.constexpr):
    SLOTS: tl.constexpr = AHEAD + 2
    a_ring = tlx.local_alloc((BLOCK, DEPTH), tl.float16, SLOTS)
    b_ring = tlx.local_alloc((DEPTH, BLOCK), tl.float16, SLOTS)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(-AHEAD, tl.cdiv(k, DEPTH)):
        slot = (step + AHEAD) % SLOTS
        inner = (step + AHEAD) * DEPTH + tl.arange(0, DEPTH)
        a_mask = (rows < m) & (inner[None, :] < k)
        b_mask = (inner[:, None] < k) & (cols < n)
        tlx.async_load(a_ptr + rows * k + inner[None, :], a_ring[slot], mask=a_mask, other=0.0)
        tlx.async_load(b_ptr + inner[:, None] * n + cols, b_ring[slot], mask=b_mask, other=0.0)
        tlx.async_load_commit_group()
        if step >= 0:
            tlx.async_load_wait_group(AHEAD)
            acc = tlx.async_dot(a_ring[step % SLOTS], b_ring[step % SLOTS], acc)
            acc = tlx.async_dot_wait(1, acc)
    acc = tlx.async_dot_wait(0, acc)
    tl.store(c_ptr + rows * n + cols, acc.to(tl.float16), mask=(rows < m) & (cols < n))


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    grid = triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK)
    grouped_loads_kernel[grid](a, b, c, m, n, k, BLOCK, DEPTH, AHEAD, num_warps=8)
    return c

"""Three tasks hand tiles along two rings, with the kinds of barrier that the other kernels lack.

loader:   wait INPUT_FREE + slot -> fill inputs[slot] -> arrive on INPUT_READY + slot   (named barriers)
worker:   read inputs[slot], free it -> wait stored[slot] -> fill outputs[slot] -> arrive on computed[slot]
storer:   wait computed[slot], on which every thread arrives -> copy out with TMA -> arrive on stored[slot]
"""

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS = 32
COLS = 128
SLOTS = 2
INPUT_READY = tl.constexpr(8)
INPUT_FREE = tl.constexpr(12)
THREADS = tl.constexpr(256)  # the loader's and the worker's


@triton.jit
def relay_kernel(x_ptr, out_desc, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr, SLOTS: tl.constexpr):
    inputs = tlx.local_alloc((ROWS, COLS), tl.float32, SLOTS)
    outputs = tlx.local_alloc((ROWS, COLS), tl.float32, SLOTS)
    computed = tlx.alloc_warp_barrier(num_barriers=SLOTS, num_warps=4)
    stored = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    steps = tl.cdiv(cols, COLS)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
            for step in range(steps):
                slot = step % SLOTS
                col = step * COLS + tl.arange(0, COLS)[None, :]
                x = tl.load(x_ptr + row * cols + col, mask=(row < rows) & (col < cols))
                if step >= SLOTS:
                    tlx.named_barrier_wait(INPUT_FREE + slot, THREADS)
                tlx.local_store(inputs[slot], x)
                tlx.named_barrier_arrive(INPUT_READY + slot, THREADS)
        with tlx.async_task(num_warps=4):
            for step in range(steps):
                slot = step % SLOTS
                tlx.named_barrier_wait(INPUT_READY + slot, THREADS)
                tile = tlx.local_load(inputs[slot])
                if step + SLOTS < steps:
                    tlx.named_barrier_arrive(INPUT_FREE + slot, THREADS)
                tlx.barrier_wait(stored[slot], ((step // SLOTS) & 1) ^ 1)
                tlx.local_store(outputs[slot], tile * tile + 1)
                tlx.fence_async_shared()
                tlx.barrier_arrive(computed[slot])
        with tlx.async_task(num_warps=4):
            for step in range(steps):
                slot = step % SLOTS
                tlx.barrier_wait(computed[slot], (step // SLOTS) & 1)
                tlx.async_descriptor_store(out_desc, outputs[slot], [tl.program_id(0) * ROWS, step * COLS])
                tlx.async_descriptor_store_wait(0)
                tlx.barrier_arrive(stored[slot])


def run(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    out_desc = TensorDescriptor.from_tensor(out, [ROWS, COLS])
    relay_kernel[(triton.cdiv(rows, ROWS),)](x, out_desc, rows, cols, ROWS, COLS, SLOTS)
    return out

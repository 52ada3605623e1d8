"""Two programs of a cluster take half a row each, and swap their sums through shared memory."""
# needs: tlx, clusters

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx


@triton.jit
def centre(x_ptr, out_ptr, cols, HALF: tl.constexpr):
    rank = tlx.cluster_cta_rank()
    theirs = tlx.local_alloc((1, 1), tl.float32, 1)
    landed = tlx.alloc_barriers(1)
    tlx.barrier_expect_bytes(landed[0], 4)
    tlx.cluster_barrier()
    at = rank * HALF + tl.arange(0, HALF)[None, :]
    row = tl.program_id(0) * cols
    x = tl.load(x_ptr + row + at, at < cols, 0.0)
    ours = tl.sum(x, axis=1, keep_dims=True)
    tlx.async_remote_shmem_store(dst=theirs[0], src=ours, remote_cta_rank=1 - rank, barrier=landed[0])
    tlx.barrier_wait(landed[0], 0)
    tl.store(out_ptr + row + at, x - (ours + tlx.local_load(theirs[0])) / cols, at < cols)


def run(x):
    out = torch.empty_like(x)
    rows, cols = x.shape
    centre[(rows, 2)](x, out, cols, triton.next_power_of_2(cols) // 2, ctas_per_cga=(1, 2, 1))
    return out

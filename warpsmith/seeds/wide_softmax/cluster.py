"""Softmax of very wide rows, one row to a cluster of programs.

Each program copies its part of the row to shared memory, and writes that part's maximum and sum into the shared
memory of every program in the cluster. Several programs fit on a processor, so one's copy hides another's wait.
"""

# needs: tlx, clusters

import triton
import triton.language as tl
import triton.language.extra.tlx as tlx

CLUSTER = 8  # tune: 4, 8
NUM_WARPS = 8  # tune: 4, 8, 16
PER_THREAD = 8  # tune: 8, 16


@triton.jit
def exp(x):
    return tl.exp2(x * 1.4426950408889634)  # `tl.exp` spends three more instructions on subnormal results


@triton.jit
def read(pieces, i, col, COLS: tl.constexpr, EXACT: tl.constexpr):
    x = tlx.local_load(pieces[i]).to(tl.float32)
    return x if EXACT else tl.where(col + i * col.shape[0] < COLS, x, -float("inf"))


@triton.jit
def softmax_kernel(
    x_ptr, out_ptr, COLS: tl.constexpr, CLUSTER: tl.constexpr, PIECE: tl.constexpr, PIECES: tl.constexpr
):  # fmt: skip
    EXACT: tl.constexpr = COLS == CLUSTER * PIECES * PIECE
    pieces = tlx.local_alloc((PIECE,), tlx.dtype_of(x_ptr), PIECES)
    posts = tlx.local_alloc((2,), tl.float32, CLUSTER)
    posted = tlx.alloc_barriers(1)
    tlx.barrier_expect_bytes(posted[0], CLUSTER * 8)
    rank = tlx.cluster_cta_rank()
    start = (tl.program_id(0) // CLUSTER).to(tl.int64) * COLS
    col = rank * (PIECES * PIECE) + tl.arange(0, PIECE)

    for i in tl.static_range(PIECES):
        at = col + i * PIECE
        if COLS % 8 == 0:
            tlx.async_load(x_ptr + start + at, pieces[i], mask=at < COLS)
        else:  # an asynchronous copy needs aligned rows
            tlx.local_store(pieces[i], tl.load(x_ptr + start + at, mask=at < COLS))
    tlx.async_load_commit_group()
    tlx.cluster_barrier()  # every peer has started, and set up its barrier
    tlx.async_load_wait_group(0)

    peaks = tl.full((PIECE,), -3.4028234e38, tl.float32)  # finite, as a part may be all minus infinity
    for i in range(PIECES):
        peaks = tl.maximum(peaks, read(pieces, i, col, COLS, EXACT))
    peak = tl.max(peaks)
    totals = tl.zeros((PIECE,), tl.float32)
    for i in range(PIECES):
        totals += exp(read(pieces, i, col, COLS, EXACT) - peak)
    mine = tl.where(tl.arange(0, 2) == 0, peak, tl.sum(totals))
    for peer in tl.static_range(CLUSTER):
        tlx.async_remote_shmem_store(posts[rank], mine, peer, posted[0])

    tlx.barrier_wait(posted[0], 0)
    peak, total = tl.split(tlx.local_load(posts[0]))
    for peer in tl.static_range(1, CLUSTER):
        peer_peak, peer_total = tl.split(tlx.local_load(posts[peer]))
        higher = tl.maximum(peak, peer_peak)
        peak, total = higher, total * exp(peak - higher) + peer_total * exp(peer_peak - higher)
    for i in range(PIECES):
        weights = exp(tlx.local_load(pieces[i]).to(tl.float32) - peak)
        tl.store(out_ptr + start + col + i * PIECE, weights * (1 / total), mask=col + i * PIECE < COLS)


def run(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    rows, cols = x.shape
    piece = NUM_WARPS * 32 * PER_THREAD
    softmax_kernel[(rows * CLUSTER,)](
        x, out, cols, CLUSTER, piece, triton.cdiv(cols, CLUSTER * piece),
        num_warps=NUM_WARPS, ctas_per_cga=(CLUSTER, 1, 1),
    )  # fmt: skip
    return out

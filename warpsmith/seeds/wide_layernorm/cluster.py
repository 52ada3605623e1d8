"""LayerNorm of very wide rows, ROWS of them to a cluster of programs.

Each program copies its columns of those rows to shared memory, and writes their means and squared deviations into
the shared memory of every program in the cluster. The rows share one read of the gains and biases.
"""

# needs: tlx, clusters

import triton
import triton.language as tl
import triton.language.extra.tlx as tlx

ROWS = 2  # tune: 1, 2, 4
NUM_WARPS = 8  # tune: 4, 8, 16
UNROLL = 2  # tune: 1, 2, 4

CLUSTER = tl.constexpr(8)  # the largest that every GPU with clusters allows


@triton.jit
def columns_of(rank, COLS: tl.constexpr, PART: tl.constexpr):
    return tl.minimum(tl.maximum(COLS - rank * PART, 0), PART) * 1.0


@triton.jit(do_not_specialize=["rows"])
def layernorm_kernel(
    x_ptr, gain_ptr, bias_ptr, out_ptr, rows,
    COLS: tl.constexpr, ROWS: tl.constexpr, PIECE: tl.constexpr, PIECES: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    PART: tl.constexpr = PIECES * PIECE
    pieces = tlx.local_alloc((ROWS, PIECE), tlx.dtype_of(x_ptr), PIECES)
    posts = tlx.local_alloc((ROWS, 2), tl.float32, CLUSTER)
    posted = tlx.alloc_barriers(1)
    tlx.barrier_expect_bytes(posted[0], CLUSTER * ROWS * 8)
    rank = tlx.cluster_cta_rank()
    row = (tl.program_id(0) // CLUSTER * ROWS + tl.arange(0, ROWS))[:, None]
    col = (rank * PART + tl.arange(0, PIECE))[None, :]
    at = row.to(tl.int64) * COLS + col

    for i in tl.static_range(PIECES):
        present = (row < rows) & (col + i * PIECE < COLS)
        if COLS % 8 == 0:
            tlx.async_load(x_ptr + at + i * PIECE, pieces[i], mask=present, other=0.0)
        else:  # an asynchronous copy needs aligned rows
            tlx.local_store(pieces[i], tl.load(x_ptr + at + i * PIECE, mask=present, other=0.0))
    tlx.async_load_commit_group()
    tlx.cluster_barrier()  # every peer has started, and set up its barrier
    tlx.async_load_wait_group(0)

    sums = tl.zeros((ROWS, PIECE), tl.float32)
    for i in range(PIECES):
        sums += tlx.local_load(pieces[i]).to(tl.float32)
    mean = tl.sum(sums, axis=1) / tl.maximum(columns_of(rank, COLS, PART), 1.0)
    sums = tl.zeros((ROWS, PIECE), tl.float32)
    for i in range(PIECES):
        deviation = tlx.local_load(pieces[i]).to(tl.float32) - mean[:, None]
        sums += tl.where((col + i * PIECE < COLS) | (COLS == CLUSTER * PART), deviation * deviation, 0.0)
    mine = tl.join(mean, tl.sum(sums, axis=1))
    for peer in tl.static_range(CLUSTER):
        tlx.async_remote_shmem_store(posts[rank], mine, peer, posted[0])

    tlx.barrier_wait(posted[0], 0)
    mean, squares = tl.split(tlx.local_load(posts[0]))
    for peer in tl.static_range(1, CLUSTER):
        peer_mean, peer_squares = tl.split(tlx.local_load(posts[peer]))
        seen, count = min(peer * PART, COLS), columns_of(peer, COLS, PART)
        gap, share = peer_mean - mean, count / (seen + count)
        mean, squares = mean + gap * share, squares + peer_squares + gap * gap * (seen * share)
    scale = tl.rsqrt(squares / COLS + 1e-5)
    for i in tl.range(PIECES, loop_unroll_factor=UNROLL):
        inside = col + i * PIECE < COLS
        gain = tl.load(gain_ptr + col + i * PIECE, mask=inside).to(tl.float32)
        bias = tl.load(bias_ptr + col + i * PIECE, mask=inside).to(tl.float32)
        normed = (tlx.local_load(pieces[i]).to(tl.float32) - mean[:, None]) * scale[:, None]
        tl.store(out_ptr + at + i * PIECE, normed * gain + bias, mask=inside & (row < rows))


def run(x, gain, bias):
    x, out = x.contiguous(), x.new_empty(x.shape)
    rows, cols = x.shape
    piece = NUM_WARPS * 32 * 8
    layernorm_kernel[(triton.cdiv(rows, ROWS) * CLUSTER.value,)](
        x, gain.contiguous(), bias.contiguous(), out, rows,
        cols, ROWS, piece, triton.cdiv(cols, CLUSTER.value * piece), UNROLL,
        num_warps=NUM_WARPS, ctas_per_cga=(CLUSTER.value, 1, 1),
    )  # fmt: skip
    return out

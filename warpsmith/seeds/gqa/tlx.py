"""Persistent, warp-specialized ping-pong attention for Hopper.

A producer streams Q, K and V through rings with TMA. Each consumer owns a band of 64 queries, and repeats:

    wait for its turn -> start Q K[n] and P[n-1] V[n-1] -> pass the turn on -> softmax of block n

So one consumer's softmax runs under another's dots. The count n runs on across tiles: a tile's last P V goes
with the next tile's first Q K, and the pipeline never drains. Keys run from last to first, which leaves
the only block that needs a mask in that step. TMA pads and clips at the end of a head.

Where the last lap would leave most programs idle, they share its tiles' keys, and a second kernel merges the pieces.
"""

# needs: tlx, wgmma, tma

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

Q_IN_REGISTERS = True  # tune: False, True
LATE_WAIT = True  # tune: False, True
THREAD_ARRIVALS = False  # tune: False, True
MOST_PIECES = 16  # tune: 1, 16
# For heads of width 64, whose exponentials take as long as their dots.
NARROW_TURNS = True  # tune: False, True
NARROW_CONSUMERS = 3  # tune: 2, 3

BAND = tl.constexpr(64)
KEYS = tl.constexpr(128)
TURN = tl.constexpr(9)  # the first named barrier; the compiler takes the low ones


@triton.jit
def job_of(lap):
    """Laps sweep back and forth over the programs, which evens out tiles that are sorted by length."""
    program, programs = tl.program_id(0), tl.num_programs(0)
    return lap * programs + tl.where(lap & 1 == 0, program, programs - 1 - program)


@triton.jit
def locate(job, sizes, CAUSAL: tl.constexpr, PIECES: tl.constexpr):
    """A job's head, its block of queries, and its first and last block of keys. From `whole` on, jobs are pieces.

    Causal tiles run in sections of heads whose keys fit in L2. The last section runs from long tiles to short
    ones, and the others alternate, so that the tiles of a lap are always of similar length.
    """
    heads, blocks, section_heads, length, whole = sizes
    if CAUSAL:
        section = job // (section_heads * blocks)
        inside = job - section * section_heads * blocks
        rank = inside // section_heads
        head = section * section_heads + inside - rank * section_heads
        block = tl.where((heads // section_heads - section) & 1 == 1, blocks - 1 - rank, rank)
        first, last = 0, block
    else:
        tile, first, last = job, 0, (length - 1) // KEYS
        if PIECES > 1 and job >= whole:
            tile, piece = whole + (job - whole) // PIECES, (job - whole) % PIECES
            first, last = piece * (last + 1) // PIECES, (piece + 1) * (last + 1) // PIECES - 1
        head = tile // blocks
        block = tile - head * blocks
    return head, block, first, last


@triton.jit
def load_block(desc, ring, n, head, block, SLOTS: tl.constexpr):
    buffers, filled, drained = ring
    tlx.barrier_wait(drained[n % SLOTS], ((n // SLOTS) & 1) ^ 1)
    tlx.barrier_expect_bytes(filled[n % SLOTS], KEYS * desc.block_shape[2] * 2)
    tlx.async_descriptor_load(desc, buffers[n % SLOTS], [head, block * KEYS, 0], filled[n % SLOTS])


@triton.jit
def acquire(ring, n, SLOTS: tl.constexpr):
    tlx.barrier_wait(ring[1][n % SLOTS], (n // SLOTS) & 1)


@triton.jit
def release(ring, n, SLOTS: tl.constexpr):
    tlx.barrier_arrive(ring[2][n % SLOTS])


@triton.jit
def pack(weights, DTYPE: tl.constexpr):
    """Two weights to a word. As 16-bit values they would cross a loop's edge singly, and be permuted together again."""
    low, high = tl.split(weights.reshape(BAND, KEYS // 2, 2))
    CONVERT: tl.constexpr = "cvt.rn.f16x2.f32 $0, $1, $2;" if DTYPE.is_fp16() else "cvt.rn.bf16x2.f32 $0, $1, $2;"
    return tl.inline_asm_elementwise(CONVERT, "=r,r,r", [high, low], tl.uint32, is_pure=True, pack=1)


@triton.jit
def unpack(words, DTYPE: tl.constexpr):
    return tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16)).reshape(BAND, KEYS).to(DTYPE, bitcast=True)


@triton.jit
def start_dots(q, p, acc, k_ring, v_ring, n, ME: tl.constexpr, NEXT: tl.constexpr, SLOTS: tl.constexpr):
    """Gives the scores of block n, and an accumulator with block n - 1 still in flight."""
    acquire(k_ring, n, SLOTS)
    if ME != NEXT:
        tlx.named_barrier_wait(TURN + ME, 256)
    scores = tlx.async_dot(q, tlx.local_trans(k_ring[0][n % SLOTS]))
    acquire(v_ring, n - 1, SLOTS)
    acc = tlx.async_dot(unpack(p, q.dtype), v_ring[0][(n - 1) % SLOTS], acc)
    if ME != NEXT:
        tlx.named_barrier_arrive(TURN + NEXT, 256)
    scores = tlx.async_dot_wait(1, scores)
    release(k_ring, n, SLOTS)
    return scores, acc


@triton.jit
def finish_dots(acc, v_ring, n, SLOTS: tl.constexpr, LATE_WAIT: tl.constexpr):
    if LATE_WAIT:  # this passes at once, but its branch keeps ptxas from moving the next wait above the softmax
        acquire(v_ring, n - 1, SLOTS)
    acc = tlx.async_dot_wait(0, acc)
    release(v_ring, n - 1, SLOTS)
    return acc


@triton.jit
def edge_softmax(scores, length, ME: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, EDGE: tl.constexpr):
    """Starts a tile's softmax. No key from column EDGE on is visible, so the compiler drops their arithmetic."""
    key = tl.arange(0, KEYS)[None, :]
    if CAUSAL:
        scores = tl.where(key <= ME * BAND + tl.arange(0, BAND)[:, None], scores, -float("inf"))
    elif EDGE:
        scores = tl.where((key < EDGE - 32) | (key <= (length - 1) % KEYS), scores, -float("inf"))
    REACH: tl.constexpr = (ME + 1) * BAND if CAUSAL else EDGE if EDGE else KEYS
    # The outer maximum keeps the product from being fused into its uses, which must all see one rounding.
    peak = tl.maximum(tl.max(tl.where(key < REACH, scores, -float("inf")), axis=1) * SCALE, -3e38)
    weights = tl.where(key < REACH, tl.exp2(scores * SCALE - peak[:, None]), 0.0)
    return weights, peak, tl.sum(weights, axis=1)


@triton.jit
def inner_blocks(
    q, weights, peak, total, k_ring, v_ring, n, count,
    ME: tl.constexpr, NEXT: tl.constexpr, SLOTS: tl.constexpr, SCALE: tl.constexpr, LATE_WAIT: tl.constexpr,
):  # fmt: skip
    """The `count` blocks after a tile's edge. The last one's P V is left for the caller."""
    acc = tl.zeros(q.shape, tl.float32)
    p, end = pack(weights, q.dtype), n + count
    while n < end:
        n += 1
        scores, acc = start_dots(q, p, acc, k_ring, v_ring, n, ME, NEXT, SLOTS)
        new_peak = tl.maximum(peak, tl.max(scores, axis=1) * SCALE)
        weights, decay = tl.exp2(scores * SCALE - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, axis=1)
        acc = finish_dots(acc, v_ring, n, SLOTS, LATE_WAIT) * decay[:, None]
        p = pack(weights, q.dtype)
    return p, peak, total, acc, n + 1


@triton.jit
def store_band(out_desc, staging, acc, total, head, top):
    tlx.async_descriptor_store_wait(0)
    tlx.local_store(staging, (acc * (1 / total)[:, None]).to(staging.dtype))
    tlx.fence_async_shared()
    tlx.async_descriptor_store(out_desc, staging, [head, top, 0])


@triton.jit(do_not_specialize=["heads", "blocks", "section_heads", "length", "whole", "jobs", "group"])
def attention_kernel(
    q_desc, k_desc, v_desc, out_desc, pieces_desc, levels_ptr, heads, blocks, section_heads, length, whole, jobs, group,
    WIDTH: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, EDGE: tl.constexpr, PIECES: tl.constexpr,
    CONSUMERS: tl.constexpr, TURNS: tl.constexpr, Q_IN_REGISTERS: tl.constexpr, LATE_WAIT: tl.constexpr,
    THREAD_ARRIVALS: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(q_desc)
    SLOTS: tl.constexpr = 256 // WIDTH
    queries = tlx.local_alloc((BAND, WIDTH), DTYPE, 2 * CONSUMERS)
    keys = tlx.local_alloc((KEYS, WIDTH), DTYPE, SLOTS)
    values = tlx.local_alloc((KEYS, WIDTH), DTYPE, SLOTS)
    staging = tlx.local_alloc((BAND, WIDTH), DTYPE, CONSUMERS)
    q_filled, q_drained = tlx.alloc_barriers(2), tlx.alloc_barriers(2, CONSUMERS)
    k_filled, v_filled = tlx.alloc_barriers(SLOTS), tlx.alloc_barriers(SLOTS)
    if THREAD_ARRIVALS:
        k_drained, v_drained = tlx.alloc_warp_barrier(SLOTS, 4, CONSUMERS), tlx.alloc_warp_barrier(SLOTS, 4, CONSUMERS)
    else:
        k_drained, v_drained = tlx.alloc_barriers(SLOTS, CONSUMERS), tlx.alloc_barriers(SLOTS, CONSUMERS)
    sizes = heads, blocks, section_heads, length, whole

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded, begun, owed_head, owed_block = 0, 0, 0, 0
            while job_of(begun) < jobs:
                q_head, q_block, k_first, k_block = locate(job_of(begun), sizes, CAUSAL, PIECES)
                tlx.barrier_wait(q_drained[begun % 2], ((begun // 2) & 1) ^ 1)
                tlx.barrier_expect_bytes(q_filled[begun % 2], CONSUMERS * BAND * WIDTH * 2)
                for i in tl.static_range(CONSUMERS):
                    at = [q_head, (q_block * CONSUMERS + i) * BAND, 0]
                    tlx.async_descriptor_load(q_desc, queries[begun % 2 * CONSUMERS + i], at, q_filled[begun % 2])
                while k_block >= k_first:  # V lags one block behind K, as the slots come free in that order
                    load_block(k_desc, (keys, k_filled, k_drained), loaded, q_head // group, k_block, SLOTS)
                    if loaded > 0:
                        load_block(v_desc, (values, v_filled, v_drained), loaded - 1, owed_head, owed_block, SLOTS)
                    owed_head, owed_block = q_head // group, k_block
                    loaded, k_block = loaded + 1, k_block - 1
                begun += 1
            load_block(v_desc, (values, v_filled, v_drained), loaded - 1, owed_head, owed_block, SLOTS)

        with tlx.async_task(num_warps=4, replicate=CONSUMERS, registers=240 if CONSUMERS == 2 else 160):
            ME: tl.constexpr = tlx.async_task_replica_id()
            NEXT: tl.constexpr = (ME + 1) % CONSUMERS if TURNS else ME
            k_ring, v_ring = (keys, k_filled, k_drained), (values, v_filled, v_drained)
            if TURNS and NEXT == 0:
                tlx.named_barrier_arrive(TURN, 256)

            head, block, first, last = locate(job_of(0), sizes, CAUSAL, PIECES)
            tlx.barrier_wait(q_filled[0], 0)
            q = tlx.local_load(queries[ME]) if Q_IN_REGISTERS else queries[ME]
            acquire(k_ring, 0, SLOTS)
            scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(keys[0])))
            release(k_ring, 0, SLOTS)
            weights, peak, total = edge_softmax(scores, length, ME, SCALE, CAUSAL, EDGE)
            p, peak, total, acc, n = inner_blocks(
                q, weights, peak, total, k_ring, v_ring, tl.cast(0, tl.int32), last - first,
                ME, NEXT, SLOTS, SCALE, LATE_WAIT,
            )  # fmt: skip

            lap = 1
            while job_of(lap) < jobs:
                tlx.barrier_arrive(q_drained[(lap - 1) % 2])
                tlx.barrier_wait(q_filled[lap % 2], (lap // 2) & 1)
                band = queries[lap % 2 * CONSUMERS + ME]
                next_q = tlx.local_load(band) if Q_IN_REGISTERS else band
                scores, acc = start_dots(next_q, p, acc, k_ring, v_ring, n, ME, NEXT, SLOTS)
                weights, peak, next_total = edge_softmax(scores, length, ME, SCALE, CAUSAL, EDGE)
                acc = finish_dots(acc, v_ring, n, SLOTS, LATE_WAIT)
                store_band(out_desc, staging[ME], acc, total, head, (block * CONSUMERS + ME) * BAND)
                head, block, first, last = locate(job_of(lap), sizes, CAUSAL, PIECES)
                p, peak, total, acc, n = inner_blocks(
                    next_q, weights, peak, next_total, k_ring, v_ring, n, last - first,
                    ME, NEXT, SLOTS, SCALE, LATE_WAIT,
                )  # fmt: skip
                lap += 1

            acquire(v_ring, n - 1, SLOTS)
            acc = tlx.async_dot_wait(0, tlx.async_dot(unpack(p, DTYPE), values[(n - 1) % SLOTS], acc))
            piece = job_of(lap - 1) - whole
            if PIECES > 1 and piece >= 0:
                store_band(pieces_desc, staging[ME], acc, total, piece, ME * BAND)
                tl.store(levels_ptr + (piece * CONSUMERS + ME) * BAND + tl.arange(0, BAND), peak + tl.log2(total))
            else:
                store_band(out_desc, staging[ME], acc, total, head, (block * CONSUMERS + ME) * BAND)
            if TURNS and ME == 0:
                tlx.named_barrier_wait(TURN, 256)
            tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["blocks", "length", "whole"])
def merge_kernel(
    pieces_ptr, levels_ptr, out_ptr, blocks, length, whole,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, PIECES: tl.constexpr,
):  # fmt: skip
    """Averages one query's pieces by their shares of the softmax, whose logarithms are the levels."""
    row, tile = tl.program_id(0), whole + tl.program_id(1)
    piece, feature = tl.arange(0, PIECES)[:, None], tl.arange(0, WIDTH)
    at = (tl.program_id(1) * PIECES + piece) * ROWS + row
    levels = tl.load(levels_ptr + at)
    shares = tl.exp2(levels - tl.max(levels))
    merged = tl.sum(tl.load(pieces_ptr + at * WIDTH + feature[None, :]) * shares, axis=0) / tl.sum(shares)
    query = tile % blocks * ROWS + row
    tl.store(out_ptr + ((tile // blocks).to(tl.int64) * length + query) * WIDTH + feature, merged, mask=query < length)


def run(q, k, v, causal):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, _, length, width = q.shape
    if width not in (64, 128) or q.element_size() != 2 or k.shape[2] != length:
        raise ValueError("this kernel needs 16-bit heads of width 64 or 128, and as many keys as queries")
    heads, group = batch * q.shape[1], q.shape[1] // k.shape[1]
    out = torch.empty_like(q)
    device = torch.cuda.get_device_properties(q.device)

    # Causal tiles are square, so that only one block crosses the diagonal.
    consumers = NARROW_CONSUMERS if width == 64 and not causal else 2
    blocks = triton.cdiv(length, consumers * BAND.value)
    cached_heads = max(1, device.L2_cache_size // 2 // (4 * length * width)) * group
    section_heads = next(count for count in range(min(heads, cached_heads), 0, -1) if heads % count == 0)
    edge = 0 if causal else triton.cdiv(length % KEYS.value, 32) * 32

    tiles, programs, rows = heads * blocks, device.multi_processor_count, consumers * BAND.value
    left_over, pieces = tiles % programs, 1
    if left_over and not causal and not edge and length > 4 * KEYS.value:  # shorter tiles would not repay the merge
        pieces = 2 ** (min(MOST_PIECES, programs // left_over, length // KEYS.value).bit_length() - 1)
    whole = tiles - left_over
    jobs = whole + left_over * pieces
    partial = q.new_empty(left_over * pieces, rows, width) if pieces > 1 else out
    levels = q.new_empty(left_over * pieces, rows, dtype=torch.float32) if pieces > 1 else out

    def describe(tensor, height):
        return TensorDescriptor.from_tensor(tensor.view(-1, *tensor.shape[-2:]), [1, height.value, width])

    attention_kernel[(min(jobs, programs),)](
        describe(q, BAND), describe(k, KEYS), describe(v, KEYS), describe(out, BAND), describe(partial, BAND), levels,
        heads, blocks, section_heads, length, whole, jobs, group,
        width, 1.4426950408889634 / width**0.5, causal, edge, pieces,  # the scale includes log2(e), for exp2
        consumers, width == 128 or NARROW_TURNS, Q_IN_REGISTERS and consumers == 2, LATE_WAIT, THREAD_ARRIVALS,
    )  # fmt: skip
    if pieces > 1:
        merge_kernel[rows, left_over](partial, levels, out, blocks, length, whole, width, rows, pieces, num_warps=1)
    return out

"""`x @ weight.T` for Hopper in one launch, by a kernel and a tile that are chosen by shape.

Many rows: one program per SM walks the tiles. A producer task fills a ring of buffers with TMA, and
each consumer owns 64 of a tile's rows. It holds a finished band in registers, in 16 bits, and stores
it in two halves under the next tile's dots.

Up to 64 rows: the time goes to reading the weights, which takes nearly every SM. Where there are too
few tiles for that, the sum over k is divided, in two ways.

- Folding: each unit and token takes FOLD rows or columns of the dot, each with its own share of k, so
  a tile has fewer units. It wastes arithmetic, which is plentiful, but programs exchange nothing.
- Splitting: several programs store float32 sums for one tile, and the last to arrive adds them in a
  fixed order. The counters are kept between calls, and every launch leaves them at zero.
"""
# needs: tlx, wgmma, tma

import functools

import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

GROUP_M = 8  # tune: 4, 8, 16
EVEN_WAVES = True  # tune: False, True
FOLD_UP_TO = 16  # tune: 0, 8, 16
SPLIT_N = 128  # tune: 64, 128
PROGRAMS_PER_SM = 1  # tune: 1, 2
# KiB of weights in a block, and stages, for few rows. Only loads that are not pipelined keep their eviction hint.
FEW_BLOCK = (32, 4)  # tune: (16, 6), (32, 4), (32, 3), (32, 1), (64, 1)

TILES = [(128, 256), (128, 128), (64, 128), (64, 64)]


@triton.jit
def tile_origin(tile, m, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    """Tiles run down GROUP_M rows before moving right, so that concurrent ones share operands in L2."""
    across = tl.cdiv(n, BLOCK_N)
    row, col = tl.swizzle2d(tile // across, tile % across, tl.cdiv(m, BLOCK_M), across, GROUP_M)
    return row * BLOCK_M, col * BLOCK_N


@triton.jit
def start_dot(acc, x_ring, w_ring, filled, used, band, ADD: tl.constexpr, BANDS: tl.constexpr, SLOTS: tl.constexpr):
    """Returns once the dot before is done."""
    slot = used % SLOTS
    tlx.barrier_wait(filled[slot], (used // SLOTS) & 1)
    acc = tlx.async_dot(x_ring[slot * BANDS + band], tlx.local_trans(w_ring[slot]), acc, use_acc=ADD)
    return tlx.async_dot_wait(1, acc)


@triton.jit
def store_half(out_desc, staging, values, top, left):
    tlx.async_descriptor_store_wait(0)
    tlx.local_store(staging, values)
    tlx.fence_async_shared()
    tlx.async_descriptor_store(out_desc, staging, [top, left])


@triton.jit(do_not_specialize=["m", "n", "k"])
def many_kernel(
    x_desc, w_desc, out_desc, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, SLOTS: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    DTYPE: tl.constexpr = tlx.dtype_of(x_desc)
    BANDS: tl.constexpr = BLOCK_M // 64
    HALF: tl.constexpr = BLOCK_N // 2
    x_ring = tlx.local_alloc((64, 64), DTYPE, SLOTS * BANDS)
    w_ring = tlx.local_alloc((BLOCK_N, 64), DTYPE, SLOTS)
    staging = tlx.local_alloc((64, HALF), DTYPE, BANDS)
    filled = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=1)
    drained = tlx.alloc_barriers(num_barriers=SLOTS, arrive_count=BANDS)
    tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    steps = tl.maximum(tl.cdiv(k, 64), 2)  # one for each held half. TMA reads zeros beyond k.

    with tlx.async_tasks():
        with tlx.async_task("default"):
            loaded = 0
            for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
                top, left = tile_origin(tile, m, n, BLOCK_M, BLOCK_N, GROUP_M)
                for step in range(steps):
                    slot = loaded % SLOTS
                    tlx.barrier_wait(drained[slot], ((loaded // SLOTS) & 1) ^ 1)
                    tlx.barrier_expect_bytes(filled[slot], (BLOCK_M + BLOCK_N) * 64 * 2)
                    tlx.async_descriptor_load(w_desc, w_ring[slot], [left, step * 64], filled[slot])
                    for i in tl.static_range(BANDS):
                        at = [top + i * 64, step * 64]
                        tlx.async_descriptor_load(x_desc, x_ring[slot * BANDS + i], at, filled[slot])
                    loaded += 1

        with tlx.async_task(num_warps=4, replicate=BANDS, registers=232):
            band: tl.constexpr = tlx.async_task_replica_id()
            first, second = tl.zeros((64, HALF), DTYPE), tl.zeros((64, HALF), DTYPE)
            tile, used, top, left = tl.program_id(0), 0, 0, 0
            tl.assume(tile < tiles)  # with a path round this loop, ptxas serializes its dots
            while tile < tiles:  # in a `for` loop, Triton's pipeliner would wait for each dot at once
                holding, end = used > 0, used + steps
                acc = tl.zeros((64, BLOCK_N), tl.float32)
                acc = start_dot(acc, x_ring, w_ring, filled, used, band, False, BANDS, SLOTS)
                if holding:
                    store_half(out_desc, staging[band], first, top + band * 64, left)
                origin = tile_origin(tile, m, n, BLOCK_M, BLOCK_N, GROUP_M)
                second_due = tl.minimum(used + 3 + band, end - 1)  # by then the staging buffer is free again
                used += 1
                while used < end:
                    acc = start_dot(acc, x_ring, w_ring, filled, used, band, True, BANDS, SLOTS)
                    tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                    if holding & (used == second_due):
                        store_half(out_desc, staging[band], second, top + band * 64, left + HALF)
                    used += 1
                acc = tlx.async_dot_wait(0, acc)
                tlx.barrier_arrive(drained[(used - 1) % SLOTS])
                first, second = tl.split(tl.permute(tl.reshape(acc.to(DTYPE), (64, 2, HALF)), (0, 2, 1)))
                top, left = origin
                tile += tl.num_programs(0)
            store_half(out_desc, staging[band], first, top + band * 64, left)
            store_half(out_desc, staging[band], second, top + band * 64, left + HALF)
            tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["m"])
def few_kernel(
    x_ptr, w_ptr, out_ptr, sums_ptr, arrivals_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, FOLD: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """Computes the transposed tile, since a dot's columns may be as few as 16 but its rows not."""
    tile, split = tl.program_id(0), tl.program_id(1)
    rows, cols = tl.arange(0, BLOCK_N * FOLD)[:, None], tl.arange(0, BLOCK_M * FOLD)[None, :]
    unit, token = (tile * BLOCK_N + rows // FOLD).to(tl.int64), cols // FOLD
    acc = tl.zeros((BLOCK_N * FOLD, BLOCK_M * FOLD), tl.float32)
    for start in range(split * FOLD * BLOCK_K, k, SPLITS * FOLD * BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        w_at, x_at = rows % FOLD * BLOCK_K + inner[None, :], cols % FOLD * BLOCK_K + inner[:, None]
        w = tl.load(w_ptr + unit * k + w_at, (unit < n) & (w_at < k), 0.0, eviction_policy="evict_first")
        acc = tl.dot(w, tl.load(x_ptr + token * k + x_at, (token < m) & (x_at < k), 0.0), acc)
    if FOLD > 1:  # only a row and a column with the same share of k belong together
        acc = tl.reshape(tl.where(rows % FOLD == cols % FOLD, acc, 0.0), (BLOCK_N, FOLD, BLOCK_M, FOLD))
        acc = tl.sum(tl.sum(acc, 3), 1)

    units, tokens = tile * BLOCK_N + tl.arange(0, BLOCK_N)[:, None], tl.arange(0, BLOCK_M)[None, :]
    at, inside = tokens * n + units, (tokens < m) & (units < n)
    if SPLITS == 1:
        tl.store(out_ptr + at, acc, inside)
    else:
        tl.store(sums_ptr + split * m * n + at, acc, inside)
        tl.debug_barrier()  # one thread announces the stores of all
        if tl.atomic_add(arrivals_ptr + tile, 1, sem="acq_rel") == SPLITS - 1:
            total = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
            for other in tl.static_range(SPLITS):
                total += tl.load(sums_ptr + other * m * n + at, inside, 0.0, cache_modifier=".cg")
            tl.store(out_ptr + at, total, inside)
            tl.store(arrivals_ptr + tile, 0)


@functools.cache
def arrival_counters(device, stream, count):
    """One set for each stream, since launches on different streams may overlap."""
    return torch.zeros(count, dtype=torch.int32, device=device)


def launch_few(x, weight, out, processors):
    (m, k), n = x.shape, len(weight)
    wanted = processors * PROGRAMS_PER_SM
    rows, fold = (SPLIT_N if m > 16 else 64), 1
    while m <= FOLD_UP_TO and fold < 4 and triton.cdiv(n, rows // fold) < 0.75 * wanted:
        fold *= 2
    block_m, block_n = max(16 // fold, triton.next_power_of_2(m)), rows // fold
    tiles = triton.cdiv(n, block_n)
    splits = max(1, min(wanted // tiles, k // (512 * fold), 8))
    kib, stages = FEW_BLOCK
    sharing = 1 if tiles * splits <= processors else 2  # two programs must then fit an SM's shared memory
    block_k = kib * 512 // (rows * sharing)
    stages = min(stages, 224 * 1024 // (sharing * 2 * (rows + block_m * fold) * block_k))
    sums = arrivals = None
    if splits > 1:
        sums = torch.empty((splits, m, n), dtype=torch.float32, device=x.device)
        arrivals = arrival_counters(x.device, torch.cuda.current_stream(x.device).cuda_stream, wanted)
    few_kernel[tiles, splits](
        x, weight, out, sums, arrivals, m, n, k, block_m, block_n, block_k, fold, splits,
        num_warps=rows // 16, num_stages=stages,
    )  # fmt: skip


def launch_many(x, weight, out, processors):
    (m, k), n = x.shape, len(weight)
    # A tile's time goes with the rows that it loads, so the best one loads the fewest over all waves.
    counts = {tile: triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]) for tile in TILES}
    block_m, block_n = min(TILES, key=lambda tile: triton.cdiv(counts[tile], processors) * sum(tile))
    tiles = counts[block_m, block_n]
    programs = min(tiles, processors)
    if EVEN_WAVES:  # the fewest programs that need no further wave
        programs = triton.cdiv(tiles, triton.cdiv(tiles, programs))
    blocks = [(x, [64, 64]), (weight, [block_n, 64]), (out, [64, block_n // 2])]
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    slots = min(8, 1536 // (block_m + block_n))  # 192 KiB
    many_kernel[(programs,)](*descriptors, m, n, k, block_m, block_n, slots, GROUP_M)


def run(x, weight):
    out = torch.empty((len(x), len(weight)), dtype=x.dtype, device=x.device)
    launch = launch_few if len(x) <= 64 else launch_many
    launch(x.contiguous(), weight.contiguous(), out, torch.cuda.get_device_properties(x.device).multi_processor_count)
    return out

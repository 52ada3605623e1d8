"""`index_add` as a gather: source rows are filed in a bucket for each row of the table, which is then written once.

Atomics would read and write a table row for every source row. They take only what overflows a bucket, and all of a
source that is small, narrow or bound for few rows, where filing costs more than it saves.
"""

import torch
import triton
import triton.language as tl

from launchplan import aligned_sizes, locate_task, plan_launch

TILE_SCALE = 1  # tune: 0.5, 1, 2
WARP_SCALE = 1  # tune: 0.5, 1, 2
BUCKET_SCALE = 2  # tune: 1, 2, 4
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"


@triton.jit
def file_kernel(indices_ptr, filled_ptr, buckets_ptr, overflow_ptr, rows, count, slots, BLOCK: tl.constexpr):
    """`filled` has each bucket's count, and after them the overflow's."""
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(indices_ptr + row, mask=row < count, other=-1).to(tl.int64)
    exists = (index >= 0) & (index < rows)
    slot = tl.atomic_add(filled_ptr + index, 1, mask=exists, sem="relaxed")
    tl.store(buckets_ptr + index * slots + slot, row, mask=exists & (slot < slots))
    spills = (exists & (slot >= slots)).to(tl.int32)
    if tl.sum(spills) > 0:
        first = tl.atomic_add(filled_ptr + rows, tl.sum(spills), sem="relaxed")
        tl.store(overflow_ptr + first + tl.cumsum(spills, 0) - 1, row, mask=spills > 0)


@triton.jit
def gather_kernel(
    table_ptr, source_ptr, out_ptr, filled_ptr, buckets_ptr, rows, width, slots,
    ROWS: tl.constexpr, SLOTS: tl.constexpr, WIDTH: tl.constexpr, VECTOR: tl.constexpr, LOAD_POLICY: tl.constexpr,
):  # fmt: skip
    _, width = aligned_sizes(0, width, WIDTH, VECTOR)
    row, column, inside, _ = locate_task(tl.program_id(0), rows, width, 1, ROWS, WIDTH)
    filled = tl.minimum(tl.load(filled_ptr + row, mask=row < rows, other=0), slots)
    at = row.to(tl.int64) * width + column
    total = tl.load(table_ptr + at, mask=inside, eviction_policy=LOAD_POLICY).to(tl.float32)
    for first in range(0, tl.max(filled), SLOTS):
        slot = first + tl.arange(0, SLOTS)[:, None, None]
        origin = tl.load(buckets_ptr + row.to(tl.int64) * slots + slot, mask=slot < filled, other=0)
        pointers, mask = source_ptr + origin.to(tl.int64) * width + column, inside & (slot < filled)
        total += tl.sum(tl.load(pointers, mask=mask, other=0.0, eviction_policy=LOAD_POLICY).to(tl.float32), axis=0)
    tl.store(out_ptr + at, total, mask=inside)


@triton.jit
def scatter_kernel(
    indices_ptr, source_ptr, out_ptr, filled_ptr, overflow_ptr, rows, count, width,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, VECTOR: tl.constexpr,
):  # fmt: skip
    _, width = aligned_sizes(0, width, WIDTH, VECTOR)
    listed = count if overflow_ptr is None else tl.load(filled_ptr + rows)
    for task in range(tl.program_id(0), tl.cdiv(listed, ROWS) * tl.cdiv(width, WIDTH), tl.num_programs(0)):
        place, column, inside, _segment = locate_task(task, listed, width, 1, ROWS, WIDTH)
        row = place if overflow_ptr is None else tl.load(overflow_ptr + place, mask=place < listed, other=0)
        index = tl.load(indices_ptr + row, mask=place < listed, other=-1).to(tl.int64)
        values = tl.load(source_ptr + row.to(tl.int64) * width + column, mask=inside)
        exists = inside & (index >= 0) & (index < rows)
        tl.atomic_add(out_ptr + index * width + column, values, mask=exists, sem="relaxed")


def run(table, indices, source):
    table, indices, source = table.contiguous(), indices.contiguous(), source.contiguous()
    (rows, width), count = table.shape, indices.numel()
    mean = -(-count // max(1, rows))
    plan = plan_launch(source, count, 1, width, waves=1)
    if plan.tasks <= plan.capacity or width * source.element_size() < 128 or mean > 64:
        out, filled, overflow = table.clone(), None, None
    else:
        slots = triton.next_power_of_2(BUCKET_SCALE * (mean + 1))
        out, filled = torch.empty_like(table), indices.new_zeros(rows + 1, dtype=torch.int32)
        buckets, overflow = filled.new_empty(rows * slots), filled.new_empty(count)
        filing = plan_launch(indices, count, 1, 1, tile=0.25)
        file_kernel[filing.grid](
            indices, filled, buckets, overflow, rows, count, slots, filing.tile[0], num_warps=filing.warps
        )
        gather = plan_launch(source, rows, mean, width, tile=TILE_SCALE, warps=WARP_SCALE)
        gather_kernel[gather.grid](
            table, source, out, filled, buckets, rows, width, slots, *gather.tile, LOAD_POLICY, num_warps=gather.warps
        )
    height, _, strip, vector = plan.tile
    scatter_kernel[plan.grid](
        indices, source, out, filled, overflow, rows, count, width, height, strip, vector, num_warps=plan.warps
    )
    return out

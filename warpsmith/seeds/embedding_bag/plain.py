"""EmbeddingBag in which a thread keeps one vector of a bag's sum, and has several rows in flight for it."""

import triton
import triton.language as tl

from launchplan import aligned_sizes, locate_task, plan_launch

TILE_SCALE = 1  # tune: 0.25, 0.5, 1, 2, 4
WARP_SCALE = 1  # tune: 0.5, 1, 2
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"


@triton.jit
def embedding_bag_kernel(
    table_ptr, indices_ptr, offsets_ptr, out_ptr, rows, count, bags, width,
    BAGS: tl.constexpr, LENGTH: tl.constexpr, WIDTH: tl.constexpr, VECTOR: tl.constexpr,
    DEPTH: tl.constexpr, LOAD_POLICY: tl.constexpr,
):  # fmt: skip
    _, width = aligned_sizes(0, width, WIDTH, VECTOR)
    bag, column, inside, _ = locate_task(tl.program_id(0), bags, width, 1, BAGS, WIDTH)
    start = tl.load(offsets_ptr + bag, mask=bag < bags, other=count)
    length = (tl.load(offsets_ptr + bag + 1, mask=bag + 1 < bags, other=count) - start).to(tl.int32)
    SHARES: tl.constexpr = LENGTH // DEPTH  # threads that share a bag add up their sums only at the end
    at = tl.arange(0, DEPTH)[:, None, None, None] * SHARES + tl.arange(0, SHARES)[None, :, None, None]
    index = tl.load(indices_ptr + start + at, mask=at < length, other=-1)
    total = tl.zeros((SHARES, BAGS, WIDTH), tl.float32)
    for done in range(LENGTH, tl.max(length) + LENGTH, LENGTH):
        # The next indices travel beside these rows.
        following = tl.load(indices_ptr + start + done + at, mask=done + at < length, other=-1)
        pointers, mask = table_ptr + index.to(tl.int64) * width + column, inside & (index >= 0) & (index < rows)
        total += tl.sum(tl.load(pointers, mask=mask, other=0.0, eviction_policy=LOAD_POLICY).to(tl.float32), axis=0)
        index = following
    tl.store(out_ptr + bag.to(tl.int64) * width + column, tl.sum(total, axis=0), mask=inside)


def run(table, indices, offsets):
    table, (rows, width), count, bags = table.contiguous(), table.shape, indices.numel(), offsets.numel()
    out = table.new_empty((bags, width))
    plan = plan_launch(table, bags, -(-count // max(1, bags)), width, tile=TILE_SCALE, warps=WARP_SCALE, ragged=True)
    embedding_bag_kernel[plan.grid](
        table, indices.contiguous(), offsets.contiguous(), out, rows, count, bags, width,
        *plan.tile, plan.depth, LOAD_POLICY, num_warps=plan.warps,
    )  # fmt: skip
    return out

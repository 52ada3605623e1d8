"""A gather of whole rows, several to a program where they are short."""

import triton
import triton.language as tl

from launchplan import aligned_sizes, locate_task, plan_launch

TILE_SCALE = 1  # tune: 0.5, 1, 2, 4
WARP_SCALE = 1  # tune: 0.5, 1, 2
WAVES = 0  # tune: 0, 1, 4
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"
STORE_CACHE = ""  # tune: "", ".cs"


@triton.jit
def index_select_kernel(
    table_ptr, indices_ptr, out_ptr, rows, count, width, tasks,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, VECTOR: tl.constexpr, LOAD_POLICY: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    _, width = aligned_sizes(0, width, WIDTH, VECTOR)
    for task in range(tl.program_id(0), tasks, tl.num_programs(0)):
        row, column, inside, _segment = locate_task(task, count, width, 1, ROWS, WIDTH)
        index = tl.load(indices_ptr + row, mask=row < count, other=-1).to(tl.int64)
        exists = inside & (index >= 0) & (index < rows)
        values = tl.load(table_ptr + index * width + column, mask=exists, other=0, eviction_policy=LOAD_POLICY)
        tl.store(out_ptr + row.to(tl.int64) * width + column, values, mask=inside, cache_modifier=STORE_CACHE)


def run(table, indices):
    table, (rows, width), count = table.contiguous(), table.shape, indices.numel()
    out = table.new_empty((count, width))
    plan = plan_launch(table, count, 1, width, tile=TILE_SCALE, warps=WARP_SCALE, waves=WAVES)
    height, _, strip, vector = plan.tile
    index_select_kernel[plan.grid](
        table, indices.contiguous(), out, rows, count, width, plan.tasks,
        height, strip, vector, LOAD_POLICY, STORE_CACHE, num_warps=plan.warps,
    )  # fmt: skip
    return out

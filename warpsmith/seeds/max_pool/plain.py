"""Max pooling in which a thread reads one vector from each row of the window, and makes all outputs that begin in it.

The columns that those windows reach outside the vector are read one by one, mostly from the cache.
"""

import triton
import triton.language as tl

from launchplan import locate_task, plan_launch, vector_width

TILE_SCALE = 1  # tune: 0.25, 0.5, 1, 2
WARP_SCALE = 1  # tune: 0.5, 1, 2
WAVES = 0  # tune: 0, 1, 4
STORE_CACHE = ""  # tune: "", ".cs"


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def column_maxima(pointers, inside, top, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, SIZE: tl.constexpr):
    best = tl.full(pointers.shape, -float("inf"), tl.float32)
    for down in tl.static_range(SIZE):
        mask = inside & (top + down >= 0) & (top + down < HEIGHT)
        best = larger(best, tl.load(pointers + down * WIDTH, mask=mask, other=-float("inf")).to(tl.float32))
    return best


@triton.jit
def max_pool_kernel(
    x_ptr, out_ptr, groups, tasks,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, OUT_HEIGHT: tl.constexpr, OUT_WIDTH: tl.constexpr,
    SIZE: tl.constexpr, STEP: tl.constexpr, PADDING: tl.constexpr,
    GROUPS: tl.constexpr, VECTOR: tl.constexpr, OUTPUTS: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    IN_ROW: tl.constexpr = (OUT_WIDTH + OUTPUTS - 1) // OUTPUTS
    lane, output = tl.arange(0, VECTOR)[None, :], tl.arange(0, OUTPUTS)[None, :]
    for task in range(tl.program_id(0), tasks, tl.num_programs(0)):
        group, _, inside, _ = locate_task(task, groups, 1, 1, GROUPS, 1)
        row, first = group // IN_ROW, group % IN_ROW * OUTPUTS
        top, left = row % OUT_HEIGHT * STEP - PADDING, first * STEP
        corner = x_ptr + (row // OUT_HEIGHT).to(tl.int64) * (HEIGHT * WIDTH) + (top * WIDTH + left)
        body = column_maxima(corner + lane, inside & (left < WIDTH), top, HEIGHT, WIDTH, SIZE)
        best = tl.full((GROUPS, OUTPUTS), -float("inf"), tl.float32)
        # Both selections are among one thread's registers, and the compiler resolves them.
        for at in tl.static_range(-PADDING, (OUTPUTS - 1) * STEP + SIZE - PADDING):
            if at >= 0 and at < VECTOR:
                column = tl.reduce(tl.where(lane == at, body, -float("inf")), 1, larger, keep_dims=True)
            else:
                exists = inside & (left + at >= 0) & (left + at < WIDTH)
                column = column_maxima(corner + at, exists, top, HEIGHT, WIDTH, SIZE)
            tap = at + PADDING - output * STEP
            best = tl.where((tap >= 0) & (tap < SIZE), larger(best, column), best)
        pointers = out_ptr + row.to(tl.int64) * OUT_WIDTH + (first + output)
        tl.store(pointers, best, mask=inside & (first + output < OUT_WIDTH), cache_modifier=STORE_CACHE)


def run(x, size, step, padding):
    x = x.contiguous()
    images, channels, height, width = x.shape
    out_height, out_width = (height + 2 * padding - size) // step + 1, (width + 2 * padding - size) // step + 1
    out = x.new_empty((images, channels, out_height, out_width))
    vector = vector_width(x, width)
    vector, outputs = (1, 1) if vector % step else (vector, vector // step)
    groups = images * channels * out_height * -(-out_width // outputs)
    # Windows overlap, so a tile reads about half as much from memory as its shape suggests.
    plan = plan_launch(x, groups, size, vector, tile=2 * TILE_SCALE, warps=WARP_SCALE, waves=WAVES)
    max_pool_kernel[plan.grid](
        x, out, groups, plan.tasks, height, width, out_height, out_width, size, step, padding,
        plan.tile[0], vector, outputs, STORE_CACHE, num_warps=plan.warps,
    )  # fmt: skip
    return out

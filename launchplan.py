"""Plans a Triton launch from the device and the shape of the work, so that a kernel holds only its algorithm.

Work has the shape (batch, extent, stride), in row-major order. Only the elements along the extent depend on each
other. This module needs nothing but torch and Triton.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl


class Device(NamedTuple):
    processors: int
    warp_size: int
    threads: int  # per processor
    shared_bytes: int  # per program


class Plan(NamedTuple):
    policy: str  # "cover", "loop", "split" or "cap"
    grid: tuple[int]
    tasks: int  # more than the programs only if the grid is capped
    capacity: int  # the programs that the device has threads for
    sizes: tuple[int, int, int, int, int]  # batch, extent, stride, segments of the extent, tiles in a segment
    tile: tuple[int, int, int, int]  # BATCH, EXTENT, STRIDE, and the elements of a VECTOR
    parts: int  # the segments, rounded up to a power of two
    depth: int  # how many of a tile's positions along a strided extent one thread holds
    warps: int
    stages: int


def vector_width(x: torch.Tensor, length: int) -> int:
    """The most elements that one access can take from rows of this length."""
    return 1 if x.data_ptr() % 16 else math.gcd(16 // x.element_size(), length)


def plan_launch(x: torch.Tensor, batch: int, extent: int, stride: int, **options: Any) -> Plan:
    """`x` gives the device, the element size and the alignment. The options are those of `choose_launch`."""
    vector = vector_width(x, stride if stride > 1 else extent)
    return _cached_plan(x.get_device(), batch, extent, stride, x.element_size(), vector, **options)


@functools.lru_cache(maxsize=4096)
def _cached_plan(index: int, *work: int, **options: Any) -> Plan:
    return choose_launch(describe_device(index), *work, **options)


@functools.cache
def describe_device(index: int) -> Device:
    found = torch.cuda.get_device_properties(index)
    shared_bytes = triton.runtime.driver.active.utils.get_device_properties(index)["max_shared_mem"]
    return Device(found.multi_processor_count, found.warp_size, found.max_threads_per_multi_processor, shared_bytes)


def _power_above(count: float) -> int:
    return 1 << (max(1, math.ceil(count)) - 1).bit_length()


def choose_launch(
    device: Device, batch: int, extent: int, stride: int, itemsize: int, vector: int, /, *,
    tile: float = 1, warps: float = 1, stages: int = 0, split: float = 0, waves: int | None = None,
    ragged: bool = False,
) -> Plan:  # fmt: skip
    """`tile` and `warps` scale the planner's choices. `stages` and `waves` replace them, unless they are 0.

    A kernel that can share an extent among programs passes `split`, which scales how many the planner wants. One that
    loops over tasks passes `waves`, the most times that its grid may fill the device. `ragged` makes `extent` a mean.
    """
    if min(batch, extent, stride, stages, split, waves or 0) < 0 or min(tile, warps) <= 0:
        raise ValueError("sizes and options cannot be negative, and `tile` and `warps` must be above 0")
    strided = stride > 1 and extent > 1
    # A thread holds up to 8 vectors, within what its registers allow. More fit if it sums them on its own.
    per_thread = min(32 if strided else 16, 8 * vector)
    usual = _power_above(max(128 * per_thread, 512 * vector) * tile)
    deepest = _power_above(min(256 * per_thread * tile, device.shared_bytes / 4 / itemsize))
    whole, warp_access = _power_above(extent), device.warp_size * vector

    if stride > 1:
        along = min(whole, _power_above(per_thread // vector * min(tile, 1)))
        across = min(_power_above(stride), max(vector, usual // along))
    else:  # a row that fits a program's registers is read only once
        along, across = whole if whole <= max(8192, 4096 * vector) and not ragged else min(whole, 2 * usual), 1
    rows = min(_power_above(batch), max(1, usual // (whole * across), warp_access // across * strided))

    def count() -> int:
        return math.ceil(batch / rows) * math.ceil(stride / across)

    # Few tasks leave processors idle, so tiles narrow, though not below a cache line or one access of a warp.
    while count() < (32 if ragged else 4) * device.processors and rows * whole * across > warp_access:
        if rows > 1:
            rows //= 2
        elif across * itemsize > 128:
            across //= 2
        else:
            break

    # Those that stay few go deeper, until a processor has about 32 KiB in flight. The longest of ragged extents would
    # finish long after the others, so their tiles go deeper still.
    in_flight = (24 << 10) * (16 if ragged else 1) * tile * device.processors
    wanted = min(deepest, _power_above(in_flight / max(1, count()) / itemsize))
    along = max(along, min(whole, max(warp_access, wanted) // (rows * across)))

    segments = 1
    if 0 < count() <= split * device.processors / 2 and extent * rows * across * itemsize > 128 << 10:
        # A segment reads the others' totals, which must not outweigh its own elements.
        span = extent / min(math.sqrt(extent), (2 if strided else 8) * split * device.processors / count())
        along = max(1, min(max(usual, _power_above(span) * rows * across), deepest) // (rows * across))
        segments = math.ceil(extent / (along * math.ceil(span / along)))
    steps = max(1, math.ceil(extent / (segments * along)))

    elements, tasks = rows * along * across, count() * segments
    if not strided:  # little work is spread over more threads, which then finish sooner
        per_thread = min(per_thread, max(vector, _power_above(elements * steps * tasks / device.processors / 1024)))
    threads = min(1024, max(device.warp_size, _power_above(elements / per_thread * warps)))
    capacity = device.processors * (device.threads // max(64, threads))
    # The hardware balances a grid of many waves, and one wave is left ragged if registers limit the programs.
    programs = tasks if waves is None else min(tasks, (waves or 32) * capacity)
    if not stages:  # with many programs on a processor, they hide each other's waits
        stages = 3 if steps > 2 and tasks < 4 * device.processors else 1
    return Plan(
        policy="split" if segments > 1 else "loop" if steps > 1 else "cap" if programs < tasks else "cover",
        grid=(programs,),
        tasks=tasks,
        capacity=capacity,
        sizes=(batch, extent, stride, segments, steps),
        tile=(rows, along, across, vector),
        parts=_power_above(segments),
        depth=max(1, min(along, elements // (threads * vector))) if strided else 1,
        warps=threads // device.warp_size,
        stages=max(1, min(stages, steps, device.shared_bytes * 3 // 4 // (elements * itemsize))),
    )


@triton.jit
def aligned_sizes(extent: tl.tensor, stride: tl.tensor, STRIDE: tl.constexpr, VECTOR: tl.constexpr) -> tl.tuple:
    """The same sizes, known to hold whole vectors. By itself the compiler notices only multiples of 16."""
    if STRIDE > 1:
        stride = stride // VECTOR * VECTOR
    else:
        extent = extent // VECTOR * VECTOR
    return extent, stride


@triton.jit
def locate_task(
    task: tl.tensor, batch: tl.tensor, stride: tl.tensor, segments: tl.tensor,
    BATCH: tl.constexpr, STRIDE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """A task's rows [BATCH, 1], its columns [1, STRIDE], which of them exist, and its segment."""
    strips = tl.cdiv(stride, STRIDE)
    group = task // strips // segments + 0 * batch  # in 64 bits only if the batch needs them
    row = group * BATCH + tl.arange(0, BATCH)[:, None]
    column = task % strips * STRIDE + tl.arange(0, STRIDE)[None, :]
    return row, column, (row < batch) & (column < stride), task // strips % segments


@triton.jit
def tile_positions(number: tl.tensor, EXTENT: tl.constexpr) -> tl.tensor:
    """Where a tile lies along the extent, as [EXTENT, 1, 1]. The first axis is the one that stays within a thread."""
    return tl.cast(number, tl.int64) * EXTENT + tl.arange(0, EXTENT)[:, None, None]


@triton.jit
def sum_tiles(
    heads: tl.tensor, inside: tl.tensor, extent: tl.tensor, stride: tl.tensor, first: tl.tensor, count: tl.tensor,
    EXTENT: tl.constexpr, STAGES: tl.constexpr, SQUARES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The float32 sum of `count` tiles, or of their squares. `heads` points to where each extent begins."""
    total = tl.zeros((EXTENT, heads.shape[0], heads.shape[1]), tl.float32)
    for step in tl.range(count, num_stages=STAGES):
        at = tile_positions(first + step, EXTENT)
        x = tl.load(heads + at * stride, mask=inside & (at < extent), other=0.0).to(tl.float32)
        total += x * x if SQUARES else x
    return tl.sum(total, axis=0)


@triton.jit
def segment_totals_kernel(
    x_ptr: tl.tensor, totals_ptr: tl.tensor,
    batch: tl.tensor, extent: tl.tensor, stride: tl.tensor, segments: tl.tensor, steps: tl.tensor,
    BATCH: tl.constexpr, EXTENT: tl.constexpr, STRIDE: tl.constexpr, VECTOR: tl.constexpr,
    STAGES: tl.constexpr, SQUARES: tl.constexpr,
) -> None:  # fmt: skip
    extent, stride = aligned_sizes(extent, stride, STRIDE, VECTOR)
    row, column, inside, segment = locate_task(tl.program_id(0), batch, stride, segments, BATCH, STRIDE)
    heads = x_ptr + row.to(tl.int64) * extent * stride + column
    total = sum_tiles(heads, inside, extent, stride, segment * steps, steps, EXTENT, STAGES, SQUARES)
    tl.store(totals_ptr + (row * segments + segment) * stride + column, total, mask=inside)


def segment_totals(x: torch.Tensor, plan: Plan, *, squares: bool = False) -> torch.Tensor | None:
    """The first pass of a split plan: each segment's sum, as (batch, segments, stride). None for another plan."""
    if plan.policy != "split":
        return None
    batch, _, stride, segments, _ = plan.sizes
    totals = x.new_empty((batch, segments, stride), dtype=torch.float32)
    segment_totals_kernel[(plan.tasks,)](x, totals, *plan.sizes, *plan.tile, plan.stages, squares, num_warps=plan.warps)
    return totals


@triton.jit
def sum_segments(
    heads: tl.tensor, inside: tl.tensor, count: tl.tensor, stride: tl.tensor, PARTS: tl.constexpr, EXTENT: tl.constexpr
) -> tl.tensor:
    """The sum of the first `count` of the `segment_totals` that begin at `heads`."""
    HEIGHT: tl.constexpr = PARTS if PARTS < EXTENT else EXTENT
    return sum_tiles(heads, inside, count, stride, 0, PARTS // HEIGHT, HEIGHT, 1, False)

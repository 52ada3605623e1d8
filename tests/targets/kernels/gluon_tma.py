"""A program brings its rows in by TMA, a tile at a time: once to sum them, and once to centre them."""
# needs: tma

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

COLS = 128  # tune: 64, 128, 256
ROWS = 8


@gluon.jit
def fetch(x_desc, at, tile, landed, turn, layout: gl.constexpr):
    mbarrier.expect(landed, x_desc.block_type.nbytes)
    tma.async_copy_global_to_shared(x_desc, at, landed, tile)
    mbarrier.wait(landed, turn & 1)
    x = tile.load(layout)
    gl.barrier()  # before the next copy overwrites the tile
    return x


@gluon.jit
def centre(x_desc, out_ptr, rows, cols, ROWS: gl.constexpr, COLS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])
    tile = gl.allocate_shared_memory(gl.float32, [ROWS, COLS], x_desc.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    top, steps = gl.program_id(0) * ROWS, gl.cdiv(cols, COLS)
    total = gl.zeros([ROWS, COLS], gl.float32, layout)
    for step in range(steps):
        total += fetch(x_desc, [top, step * COLS], tile, landed, step, layout)
    mean = gl.sum(total, axis=1)[:, None] / cols
    row = top + gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
    for step in range(steps):
        x = fetch(x_desc, [top, step * COLS], tile, landed, steps + step, layout)
        col = step * COLS + gl.arange(0, COLS, gl.SliceLayout(0, layout))[None, :]
        gl.store(out_ptr + row * cols + col, x - mean, (row < rows) & (col < cols))
    mbarrier.invalidate(landed)


def run(x):
    out = torch.empty_like(x)
    rows, cols = x.shape
    x_desc = TensorDescriptor.from_tensor(
        x, [ROWS, COLS], gl.NVMMASharedLayout.get_default_for([ROWS, COLS], gl.float32)
    )
    centre[(triton.cdiv(rows, ROWS),)](x_desc, out, rows, cols, ROWS, COLS, num_warps=4)
    return out

"""A program holds a few rows in registers, in a layout of its own choice."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

ROWS = 2  # tune: 1, 2, 4


@gluon.jit
def centre(x_ptr, out_ptr, rows, cols, ROWS: gl.constexpr, COLS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [1, 32], [1, gl.num_warps()], [1, 0])
    row = gl.program_id(0) * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
    col = gl.arange(0, COLS, gl.SliceLayout(0, layout))[None, :]
    inside = (row < rows) & (col < cols)
    x = gl.zeros([ROWS, COLS], gl.float32, layout) + gl.load(x_ptr + row * cols + col, inside, 0.0)
    mean = gl.convert_layout(gl.sum(x, axis=1), gl.SliceLayout(1, layout)) / cols
    gl.store(out_ptr + row * cols + col, x - mean[:, None], inside)


def run(x):
    out = torch.empty_like(x)
    rows, cols = x.shape
    centre[(triton.cdiv(rows, ROWS),)](x, out, rows, cols, ROWS, triton.next_power_of_2(cols), num_warps=4)
    return out

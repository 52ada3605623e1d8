"""Residual add and RMSNorm in one pass: a program holds whole rows in registers, and writes both results."""

import triton
import triton.language as tl

MIN_TILE = 2048  # tune: 1024, 2048, 4096, 8192
PER_THREAD = 16  # tune: 8, 16, 32
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"
STORE_CACHE = ""  # tune: "", ".cs"


@triton.jit
def add_rmsnorm_kernel(
    x_ptr, residual_ptr, gain_ptr, normed_ptr, summed_ptr, rows, cols,
    ROWS: tl.constexpr, COLS: tl.constexpr, LOAD_POLICY: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    row, col = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, COLS)[None, :]
    at, inside = row * cols + col, (row < rows) & (col < cols)
    x = tl.load(x_ptr + at, mask=inside, other=0.0, eviction_policy=LOAD_POLICY)
    residual = tl.load(residual_ptr + at, mask=inside, other=0.0, eviction_policy=LOAD_POLICY)
    gain = tl.load(gain_ptr + col, mask=col < cols)
    summed = x + residual  # the norm is of the rounded sum, as in PyTorch
    tl.store(summed_ptr + at, summed, mask=inside, cache_modifier=STORE_CACHE)
    wide = summed.to(tl.float32)
    scale = tl.rsqrt(tl.sum(wide * wide, axis=1, keep_dims=True) / cols + 1e-5)
    tl.store(normed_ptr + at, wide * scale * gain.to(tl.float32), mask=inside, cache_modifier=STORE_CACHE)


def run(x, residual, gain):
    normed, summed = x.new_empty(x.shape), x.new_empty(x.shape)
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    height = max(1, MIN_TILE // width)  # narrow rows share a program
    add_rmsnorm_kernel[(triton.cdiv(rows, height),)](
        x.contiguous(), residual.contiguous(), gain.contiguous(), normed, summed, rows, cols,
        height, width, LOAD_POLICY, STORE_CACHE, num_warps=min(16, max(1, height * width // (32 * PER_THREAD))),
    )  # fmt: skip
    return normed, summed

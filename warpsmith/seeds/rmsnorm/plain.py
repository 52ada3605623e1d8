"""RMSNorm in one pass: a program holds whole rows in registers, and loads the gain once for all of them."""

import torch
import triton
import triton.language as tl

MIN_TILE = 4096  # tune: 1024, 2048, 4096, 8192, 16384
PER_THREAD = 16  # tune: 8, 16, 32, 64
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"
STORE_CACHE = ""  # tune: "", ".cs"
MOST_WARPS = 16 if torch.version.hip else 32  # AMD's are twice as wide


@triton.jit
def rmsnorm_kernel(
    x_ptr, gain_ptr, out_ptr, rows, cols,
    ROWS: tl.constexpr, COLS: tl.constexpr, LOAD_POLICY: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    col = tl.arange(0, COLS)[None, :]
    gain = tl.load(gain_ptr + col, mask=col < cols).to(tl.float32)
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    at, inside = row * cols + col, (row < rows) & (col < cols)
    x = tl.load(x_ptr + at, mask=inside, other=0.0, eviction_policy=LOAD_POLICY).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / cols + 1e-6)
    tl.store(out_ptr + at, x * scale * gain, mask=inside, cache_modifier=STORE_CACHE)


def run(x, gain):
    x, out = x.contiguous(), x.new_empty(x.shape)
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    height = max(1, MIN_TILE // width)  # narrow rows share a program
    warps = min(MOST_WARPS, max(1, height * width // (32 * PER_THREAD)))
    rmsnorm_kernel[(triton.cdiv(rows, height),)](
        x, gain.contiguous(), out, rows, cols, height, width, LOAD_POLICY, STORE_CACHE, num_warps=warps
    )
    return out

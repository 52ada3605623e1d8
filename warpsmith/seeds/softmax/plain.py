"""Row softmax that reads and writes each value once: a program holds whole rows in registers."""

import torch
import triton
import triton.language as tl

MIN_TILE = 2048  # tune: 1024, 2048, 4096, 8192
PER_THREAD = 32  # tune: 8, 16, 32, 64, 128
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"
STORE_CACHE = ""  # tune: "", ".cs"
MOST_WARPS = 16 if torch.version.hip else 32  # AMD's are twice as wide


@triton.jit
def softmax_kernel(
    x_ptr, out_ptr, rows, cols,
    ROWS: tl.constexpr, COLS: tl.constexpr, LOAD_POLICY: tl.constexpr, STORE_CACHE: tl.constexpr,
):  # fmt: skip
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    col = tl.arange(0, COLS)[None, :]
    inside = (row < rows) & (col < cols)
    at = row * cols + col
    x = tl.load(x_ptr + at, mask=inside, other=-float("inf"), eviction_policy=LOAD_POLICY).to(tl.float32)
    weights = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
    scale = 1.0 / tl.sum(weights, axis=1, keep_dims=True)
    tl.store(out_ptr + at, weights * scale, mask=inside, cache_modifier=STORE_CACHE)


def run(x):
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    width = triton.next_power_of_2(cols)
    height = max(1, MIN_TILE // width)  # narrow rows share a program
    warps = min(MOST_WARPS, max(1, height * width // (32 * PER_THREAD)))
    softmax_kernel[(triton.cdiv(rows, height),)](
        x, out, rows, cols, height, width, LOAD_POLICY, STORE_CACHE, num_warps=warps
    )
    return out

"""Softmax of very wide rows that reads and writes each value once.

A team of programs shares some rows. Each keeps its part of a row in registers and posts that part's maximum
and sum in global memory. Its part of the next row loads while it computes, and waits for the team's posts.

Programs join teams in the order in which they start. So only the newest team can lack members, and they start
as others end: there is no deadlock on a GPU that can run one team, of at most 32 programs, at once.
"""

import torch
import triton
import triton.language as tl

PART = 8192  # tune: 4096, 8192, 16384
PER_THREAD = 64  # tune: 32, 64
RESIDENT = 32768  # tune: 24576, 32768
TEAM_ROWS = 8  # tune: 2, 4, 8, 16, 32
LOAD_POLICY = ""  # tune: "", "evict_first", "evict_last"


@triton.jit
def exp(x):
    return tl.exp2(x * 1.4426950408889634)  # `tl.exp` spends three more instructions on subnormal results


@triton.jit
def lowered(x):
    peak = tl.maximum(tl.max(x.to(tl.float32)), -3.4028234e38)  # a part may be all minus infinity
    return x.to(tl.float32) - peak, peak


@triton.jit
def exchange(slots_ptr, part, first, second, PARTS: tl.constexpr):
    """Posts two floats, and gives the whole team's. They share a word that is its own flag, so no fence is needed.

    Each warp polls by itself, which is why a team's posts must fit in 32 lanes.
    """
    word = first.to(tl.uint32, bitcast=True).to(tl.int64) << 32 | second.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(slots_ptr + part, word, sem="relaxed")
    slots = slots_ptr + tl.minimum(tl.arange(0, triton.next_power_of_2(PARTS)), PARTS - 1)
    words = tl.load(slots, volatile=True)
    while tl.min((words != 0).to(tl.int32)) == 0:
        words = tl.load(slots, volatile=True)
    return (words >> 32).to(tl.int32).to(tl.float32, bitcast=True), words.to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["rows", "teams"])
def softmax_kernel(
    x_ptr, out_ptr, board_ptr, rows, teams,
    COLS: tl.constexpr, PART: tl.constexpr, PARTS: tl.constexpr, LOAD_POLICY: tl.constexpr,
):  # fmt: skip
    ticket = tl.atomic_add(board_ptr + rows * PARTS, 1, sem="relaxed").to(tl.int32)
    row, part = ticket // PARTS, ticket % PARTS
    col, member = part * PART + tl.arange(0, PART), tl.arange(0, triton.next_power_of_2(PARTS))
    inside = (col < COLS) | (COLS % PART == 0)
    x = tl.load(x_ptr + row.to(tl.int64) * COLS + col, mask=inside, other=-float("inf"), eviction_policy=LOAD_POLICY)
    x, peak = lowered(x)
    while row < rows:
        ahead = x_ptr + (row + teams).to(tl.int64) * COLS + col
        next_x = tl.load(ahead, mask=inside & (row + teams < rows), other=-float("inf"), eviction_policy=LOAD_POLICY)
        weights = exp(x)
        peaks, totals = exchange(board_ptr + row * PARTS, part, peak, tl.sum(weights), PARTS)  # never both zero
        row_peak = tl.max(peaks)
        scale = exp(peak - row_peak) / tl.sum(tl.where(member < PARTS, totals * exp(peaks - row_peak), 0.0))
        tl.store(out_ptr + row.to(tl.int64) * COLS + col, weights * scale, mask=inside)
        row += teams
        if row < rows:  # the branch also keeps both rows from being in float32 at once
            x, peak = lowered(next_x)


def run(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    rows, cols = x.shape
    part = max(min(PART, triton.next_power_of_2(cols)), triton.next_power_of_2(triton.cdiv(cols, 32)))
    parts = triton.cdiv(cols, part)
    device = torch.cuda.get_device_properties(x.device)
    filling = max(1, device.multi_processor_count * RESIDENT // (parts * part))  # the teams that run at once
    teams = min(rows, max(filling, triton.cdiv(rows, TEAM_ROWS)))
    board = x.new_zeros(rows * parts + 1, dtype=torch.int64)  # the posts, then the count of tickets
    dense = cols % 8 == 0 and x.element_size() == 2  # other rows take more registers to load
    warps = min(1024, max(device.warp_size, part // (PER_THREAD if dense else 16))) // device.warp_size
    options = {"num_warps": warps}
    if dense and part >= PART and triton.runtime.driver.active.get_current_target().backend == "cuda":
        # Left alone, ptxas takes so many registers that a processor holds fewer than RESIDENT values.
        options["maxnreg"] = min(255, 2048 // warps // max(1, RESIDENT // part) // 8 * 8)
    softmax_kernel[(teams * parts,)](x, out, board, rows, teams, cols, part, parts, LOAD_POLICY, **options)
    return out

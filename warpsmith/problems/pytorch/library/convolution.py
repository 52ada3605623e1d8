"""Convolutions of one to three dimensions, plain or transposed, as an implicit matrix product.

A program takes a block of output positions and a block of one group's output channels. For each tap of the
filter it gathers the input under that tap, a block of channels at a time.
"""

import math

import triton
import triton.language as tl

CONV_POSITIONS = 128  # tune: 64, 128, 256, 512
CONV_OUT = 64  # tune: 16, 32, 64, 128
CONV_IN = 32  # tune: 16, 32, 64
CONV_WARPS = 4  # tune: 2, 4, 8
CONV_STAGES = 2  # tune: 1, 2, 3, 4
CONV_FLOAT32 = "tf32x3"  # tune: "ieee", "tf32x3"


@triton.jit
def source_of(position, tap, AXIS: tl.constexpr, TRANSPOSED: tl.constexpr):
    """Where along one axis an output position meets the input under a tap, and whether it does."""
    size, stride, padding, dilation = AXIS[0], AXIS[3], AXIS[4], AXIS[5]
    if TRANSPOSED:
        spread = position + padding - tap * dilation
        at = spread // stride
        meets = (spread >= 0) & (spread % stride == 0) & (at < size)
    else:
        at = position * stride - padding + tap * dilation
        meets = (at >= 0) & (at < size)
    return at, meets


@triton.jit
def convolution_kernel(
    x_ptr, weight_ptr, out_ptr,
    D: tl.constexpr, H: tl.constexpr, W: tl.constexpr,  # each: input, output, taps, stride, padding, dilation
    GROUPS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, TRANSPOSED: tl.constexpr,
    POSITIONS: tl.constexpr, BLOCK_OUT: tl.constexpr, BLOCK_IN: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    IN_AREA: tl.constexpr = D[0] * H[0] * W[0]
    OUT_AREA: tl.constexpr = D[1] * H[1] * W[1]
    TAPS: tl.constexpr = D[2] * H[2] * W[2]
    tiles = tl.cdiv(OUT_AREA, POSITIONS)
    plane = tl.program_id(0) // tiles  # counts the groups of all images
    position = tl.program_id(0) % tiles * POSITIONS + tl.arange(0, POSITIONS)[None, :]
    channel = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[:, None]
    x_ptr += plane.to(tl.int64) * IN * IN_AREA
    weight_ptr += (plane % GROUPS * IN * OUT + channel * (1 if TRANSPOSED else IN)) * TAPS
    IN_STEP: tl.constexpr = TAPS * OUT if TRANSPOSED else TAPS
    MIXED: tl.constexpr = IN < BLOCK_IN  # few channels fill a block only with those of several taps
    CHUNKS: tl.constexpr = ((IN * TAPS if MIXED else IN) + BLOCK_IN - 1) // BLOCK_IN
    total = tl.zeros((BLOCK_OUT, POSITIONS), tl.float64 if x_ptr.dtype.element_ty == tl.float64 else tl.float32)
    for step in range(CHUNKS if MIXED else TAPS * CHUNKS):
        k = step % CHUNKS * BLOCK_IN + tl.arange(0, BLOCK_IN)
        if MIXED:
            source, tap, within_filter = k // TAPS, k[:, None] % TAPS, k // TAPS * IN_STEP + k % TAPS
        else:
            source, tap, within_filter = k, step // CHUNKS, k * IN_STEP + step // CHUNKS
        d, meets_d = source_of(position // (H[1] * W[1]), tap // (H[2] * W[2]), D, TRANSPOSED)
        h, meets_h = source_of(position // W[1] % H[1], tap // W[2] % H[2], H, TRANSPOSED)
        w, meets_w = source_of(position % W[1], tap % W[2], W, TRANSPOSED)
        meets = meets_d & meets_h & meets_w & (source[:, None] < IN)
        x = tl.load(x_ptr + source[:, None] * IN_AREA + (d * H[0] + h) * W[0] + w, meets, other=0.0)
        weight = tl.load(weight_ptr + within_filter[None, :], (channel < OUT) & (source < IN), other=0.0)
        if BLOCK_IN == 1:
            total += weight.to(total.dtype) * x.to(total.dtype)
        else:
            total = tl.dot(weight, x, total, input_precision=PRECISION, out_dtype=total.dtype)
    at = (plane.to(tl.int64) * OUT + channel) * OUT_AREA + position
    tl.store(out_ptr + at, total, (channel < OUT) & (position < OUT_AREA))


def convolution(x, weight, *, stride, padding, dilation, transposed, output_padding, groups, bias):
    assert bias is None and x[0].numel() < 2**31
    x, weight = x.contiguous(), weight.contiguous()
    axes = []
    for n, (size, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        step, pad, gap, extra = (given[n % len(given)] for given in (stride, padding, dilation, output_padding))
        reach = gap * (taps - 1) + 1
        made = (size - 1) * step - 2 * pad + reach + extra if transposed else (size + 2 * pad - reach) // step + 1
        axes.append((size, made, taps, step, pad, gap))
    ins, outs = x.shape[1] // groups, weight.shape[1] if transposed else weight.shape[0] // groups
    out = x.new_empty((len(x), groups * outs, *(axis[1] for axis in axes)))
    if outs == 1:  # as in a depthwise convolution, which has no use for the tensor cores
        block_out, block_in = 1, 1
    else:
        block_out, block_in = max(16, min(CONV_OUT, triton.next_power_of_2(outs))), CONV_IN
    grid = (len(x) * groups * triton.cdiv(math.prod(out.shape[2:]), CONV_POSITIONS), triton.cdiv(outs, block_out))
    convolution_kernel[grid](
        x, weight, out, *[(1, 1, 1, 1, 0, 1)] * (3 - len(axes)), *axes, groups, ins, outs, transposed,
        CONV_POSITIONS, block_out, block_in, CONV_FLOAT32 if x.element_size() == 4 else "ieee",
        num_warps=CONV_WARPS, num_stages=CONV_STAGES,
    )  # fmt: skip
    return out

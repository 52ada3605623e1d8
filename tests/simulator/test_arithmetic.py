"""Values of plain Triton, against PyTorch."""

import pytest
import torch
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers
from triton.language.extra import libdevice
from triton.language.extra.hip import libdevice as hip_libdevice

from warpsmith.simulator import Fault


@triton.jit
def apply_kernel(x_ptr, y_ptr, out_ptr, FN: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out_ptr + at, FN(tl.load(x_ptr + at), tl.load(y_ptr + at)))


def apply(fn, x, y=None, dtype=None):
    out = torch.empty(len(x), dtype=dtype or x.dtype)
    # Twice, as an operator takes a shorter way once it has seen its types.
    apply_kernel[(2,)](x, x if y is None else y, out, fn, len(x))
    return out


@triton.jit
def first(x, y):
    return x


@triton.jit
def polynomial(x, y):
    return (x + y) * x - 3 * y


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_each_operation_rounds_to_its_type(dtype):
    x, y = torch.randn(2, 1024).to(dtype)
    assert torch.equal(apply(polynomial, x, y), (x + y) * x - 3 * y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_casts_round_to_nearest_even(dtype):
    x = torch.cat([torch.randn(2048) * 30, torch.arange(2048) / 8])
    narrow = apply(first, x, dtype=dtype)
    assert torch.equal(narrow.float(), x.to(dtype).float())
    assert torch.equal(apply(first, narrow, dtype=torch.float32), narrow.float())


def test_casts_saturate():
    x = torch.tensor([1e10, -1e10, float("nan"), -2.7])
    assert apply(first, x, dtype=torch.int32).tolist() == [2**31 - 1, -(2**31), 0, -2]
    assert apply(first, x, dtype=torch.float8_e4m3fn).float()[:2].tolist() == [448, -448]


def test_a_cast_to_a_byte_wraps_round():
    x = torch.tensor([200.0, -130.0, 300.0, -2.7])
    assert apply(first, x, dtype=torch.int8).tolist() == [-56, 126, 44, -2]
    assert apply(first, x, dtype=torch.uint8).tolist() == [200, 0, 44, 0]


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8])
def test_a_zero_divisor_gives_no_zero(dtype):
    @triton.jit
    def divide(x, y):
        return x // y & x % y

    x, y = torch.tensor([[7, 7], [2, 0]], dtype=dtype)
    assert torch.equal(apply(divide, x, y), torch.tensor([1, -1]).to(dtype))


def test_a_reduction_keeps_no_order():
    @triton.jit
    def append_digits(a, a_scale, b, b_scale):
        return a * b_scale + b, a_scale * b_scale

    @triton.jit
    def number(x, y):
        return tl.reduce((x, y), 0, append_digits)[0] + 0 * x

    assert apply(number, torch.tensor([1, 2, 3, 4]), torch.full((4,), 10))[0] == 1324


def test_the_math_library_of_amd():
    @triton.jit
    def both(x, y):
        return hip_libdevice.tanh(x) + hip_libdevice.rint(y)

    x = torch.randn(64) * 3
    torch.testing.assert_close(apply(both, x), x.tanh() + x.round())


def test_cast_toward_zero():
    @triton.jit
    def chop(x, y):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    x = torch.randn(256)
    assert torch.equal(apply(chop, x), (x.view(torch.int32) & -65536).view(torch.float32))


def test_integer_division_truncates_even_for_variables_set_to_literals():
    @triton.jit
    def divide(x, y):
        seven = -7
        return x // y * 1000 + x % y * 100 + seven // 2 * 10 + -7 // 2

    x, y = torch.tensor([[-7, 7, -7, 7], [2, -2, -2, 2]], dtype=torch.int32)
    expected = x.div(y, rounding_mode="trunc") * 1000 + x.fmod(y) * 100 - 30 - 4
    assert torch.equal(apply(divide, x, y), expected)


def test_unsigned_and_wrapping_integers():
    @triton.jit
    def mix(x, y):
        u = x.to(tl.uint32)
        return (u >> 28).to(tl.int64) + (u > y.to(tl.uint32)) * 100 + (x * 2**30 * 4) + u.to(tl.int64) // 2**31

    x, y = torch.tensor([[-1, 1], [1, -1]], dtype=torch.int32)
    assert apply(mix, x, y, torch.int64).tolist() == [116, 0]


def test_math_and_libdevice():
    @triton.jit
    def blend(x, y):
        a = tl.exp(x) + tl.erf(x) + tl.sigmoid(y) + tl.rsqrt(tl.abs(y) + 1) + tl.fma(x, y, x)
        b = libdevice.tanh(x) + libdevice.pow(tl.abs(x), y) + libdevice.log1p(x * x) + libdevice.rint(y)
        return a + b + libdevice.fast_dividef(x, 2.0) + libdevice.isnan(x) + libdevice.float2int_rd(x)

    x, y = torch.randn(2, 64)
    a = x.exp() + x.erf() + y.sigmoid() + (y.abs() + 1).rsqrt() + x * y + x
    b = x.tanh() + x.abs() ** y + (x * x).log1p() + y.round()
    torch.testing.assert_close(apply(blend, x, y), a + b + x / 2 + x.floor())


def test_random_numbers_are_philox():
    @triton.jit
    def draw(x, y):
        return tl.randint(0, x)

    # The known answer of Philox4x32-10 for a zero key and counter, from Random123.
    assert apply(draw, torch.zeros(2, dtype=torch.int32))[0] == 0x6627E8D5


def test_assembly_that_converts_a_pair_puts_its_first_operand_high():
    @triton.jit
    def halves(x, y):
        return tl.inline_asm_elementwise("cvt.rn.f16x2.f32 $0, $1, $2;", "=r,r,r", [x, y], tl.int32, True, 1)

    @triton.jit
    def bfloats(x, y):
        return tl.inline_asm_elementwise("cvt.rn.bf16x2.f32 $0, $1, $2;", "=r,r,r", [x, y], tl.int32, True, 1)

    x, y = torch.randn(2, 64)
    for fn, dtype in [(halves, torch.float16), (bfloats, torch.bfloat16)]:
        assert torch.equal(apply(fn, x, y, torch.int32).view(dtype), torch.stack([y, x], 1).flatten().to(dtype))


def test_assembly_takes_the_maximum_of_each_half_and_ignores_prefetches():
    @triton.jit
    def ignoring(x, y):
        hint: tl.constexpr = "{ .reg .pred p; setp.gt.s32 p, $1, 0; @p prefetch.global.L2 [$2]; mov.u32 $0, 0; }"
        zero = tl.inline_asm_elementwise(hint, "=r,r,l", [x, y.to(tl.int64)], tl.int32, False, 1)
        return zero + tl.inline_asm_elementwise("max.bf16x2 $0, $1, $2;", "=r,r,r", [x, y], tl.int32, True, 1)

    @triton.jit
    def spreading(x, y):
        return tl.inline_asm_elementwise("min.NaN.f16x2 $0, $1, $2;", "=r,r,r", [x, y], tl.int32, True, 1)

    for fn, dtype, pick in [(ignoring, torch.bfloat16, torch.fmax), (spreading, torch.float16, torch.minimum)]:
        x, y = torch.randn(2, 128, dtype=dtype)
        x[::5] = torch.nan
        got = apply(fn, x.view(torch.int32), y.view(torch.int32), torch.int32).view(dtype)
        torch.testing.assert_close(got, pick(x, y), rtol=0, atol=0, equal_nan=True)


@triton.jit
def bessel(x, y):
    return libdevice.j0(x)


@triton.jit
def assembly(x, y):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@pytest.mark.parametrize(("fn", "name"), [(bessel, "__nv_j0f"), (assembly, "inline_asm_elementwise")])
def test_what_is_lacking_is_named(fn, name):
    with pytest.raises(Fault, match=name) as caught:
        apply(fn, torch.ones(4))
    assert caught.value.verdict == "unchecked"


@triton.jit
def dot_kernel(a_ptr, b_ptr, out_ptr, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at).T, input_precision=PRECISION))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int8])
def test_dot_accumulates_wide(dtype):
    a, b = (torch.randn(2, 32, 32) * 20).to(dtype)
    out = torch.empty(32, 32)
    dot_kernel[(1,)](a, b, out, None)
    torch.testing.assert_close(out, a.float() @ b.float().T, rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize(("precision", "kept"), [(None, 1.0), ("tf32", 1.0), ("ieee", 1 + 3 * 2**-12)])
def test_tf32_truncates(precision, kept):
    out = torch.empty(32, 32)
    dot_kernel[(1,)](torch.full((32, 32), 1 + 3 * 2**-12), torch.eye(32), out, precision)
    assert out.unique().tolist() == [kept]


def test_standard_reductions_scans_and_sort():
    @triton.jit
    def kernel(x_ptr, out_ptr):
        row = tl.arange(0, 8)
        at = row[:, None] * 8 + row[None, :]
        x = tl.load(x_ptr + at)
        tl.store(out_ptr + at, tl.cumsum(x, 0) + tl.cumsum(x, 1, reverse=True))
        tl.store(out_ptr + 64 + at, tl.sort(x, 1) - x.max(1, keep_dims=True) + tl.sum(x))
        tl.store(out_ptr + 128 + at, tl.argmax(x, 0)[None, :] + tl.softmax(x, 1, keep_dims=True))

    x, out = torch.randn(8, 8), torch.empty(3, 8, 8)
    kernel[(1,)](x, out)
    torch.testing.assert_close(out[0], x.cumsum(0) + x.flip(1).cumsum(1).flip(1))
    torch.testing.assert_close(out[1], x.sort(1).values - x.amax(1, keepdim=True) + x.sum())
    torch.testing.assert_close(out[2], x.argmax(0) + x.softmax(1))


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


def test_scan_keeps_the_order_of_its_operands():
    @triton.jit
    def recurrence(x, y):
        return tl.associative_scan((x, y), 0, compose)[1]

    x, y = torch.rand(2, 64)
    state, expected = 0, []
    for scale, shift in zip(x, y, strict=True):
        expected.append(state := state * scale + shift)
    torch.testing.assert_close(apply(recurrence, x, y), torch.stack(expected))


def test_scalar_functions_may_branch():
    @triton.jit
    def extremes(x, y):
        return tl.reduce(x, 0, larger_magnitude) + tl.map_elementwise(larger_magnitude, x, y)

    x, y = torch.randn(2, 256)
    assert torch.equal(apply(extremes, x, y), x[x.abs().argmax()] + torch.where(x.abs() > y.abs(), x, y))


def test_a_combiner_may_promote_a_scalar_to_a_block():
    """Inductor's helpers do, to ask for its type."""

    @triton.jit
    def kernel(x, y):
        return x * 0 + triton_helpers.max2(x, 0)

    x = torch.randn(64)
    assert apply(kernel, x).unique().tolist() == [x.max().item()]


def test_scaled_dot_of_fp8_and_packed_fp4():
    @triton.jit
    def kernel(a_ptr, scale_ptr, b_ptr, out_ptr):
        rows = tl.arange(0, 16)[:, None]
        a = tl.load(a_ptr + rows * 64 + tl.arange(0, 64)[None, :])
        scale = tl.load(scale_ptr + rows * 2 + tl.arange(0, 2)[None, :])
        b = tl.load(b_ptr + rows * 32 + tl.arange(0, 32)[None, :])
        product = tl.dot_scaled(a, scale, "e4m3", b.T, None, "e2m1")
        tl.store(out_ptr + rows * 16 + tl.arange(0, 16)[None, :], product)

    a, out = torch.randn(16, 64).to(torch.float8_e4m3fn), torch.empty(16, 16)
    exponents, codes = torch.randint(-2, 3, (16, 2)), torch.randint(16, (16, 64))
    kernel[(1,)](a, (exponents + 127).byte(), (codes[:, 0::2] | codes[:, 1::2] << 4).byte(), out)
    b = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * (1 - 2 * (codes >> 3))
    torch.testing.assert_close(out, a.float() * 2.0 ** exponents.repeat_interleave(32, 1) @ b.T)

"""TLX's operations, each in a kernel that is right and in one with the ordering left out."""

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.tlx as tlx
from triton.tools.tensor_descriptor import TensorDescriptor

from warpsmith.simulator import Fault, intercept

PLUG_IN = tlx.__name__ == "utlx_plugin"
TMEM = tl.constexpr(tlx.storage_kind.tmem)


def assert_fault(verdict, pattern, kernel, grid, *args, **options):
    for seed in range(6):
        with intercept(seed), pytest.raises(Fault, match=pattern) as caught:
            kernel[grid](*args, **options)
        assert caught.value.verdict == verdict


@triton.jit
def tile(ROWS: tl.constexpr, COLS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]


def test_views_slices_transposes_and_aliases_share_bytes():
    @triton.jit
    def kernel(x_ptr, out_ptr):
        ring = tlx.local_alloc((8, 16), tl.float32, 2)
        rows = tlx.local_alloc((16,), tl.float32, 16, reuse=ring)
        tlx.local_store(ring[1], tl.load(x_ptr + tile(8, 16)))
        tlx.local_store(rows[9], tlx.local_load(ring[1][0]) + 1)
        corner = tlx.local_trans(tlx.local_slice(tlx.local_view(ring, 1), [0, 8], [4, 8]))
        tl.store(out_ptr + tile(8, 4), tlx.local_load(corner))
        bits = tlx.local_load(tlx.local_reinterpret(ring[1], tl.int32))
        tl.store(x_ptr + tile(8, 16), (bits ^ -(2**31)).to(tl.float32, bitcast=True))

    x, out = torch.randn(8, 16), torch.empty(8, 4)
    expected = x.clone()
    expected[1] = x[0] + 1
    kernel[(1,)](x, out)
    assert torch.equal(out, expected[:4, 8:].T)
    assert torch.equal(x, -expected)


def test_tasks_race_only_on_bytes_that_both_touch():
    @triton.jit
    def kernel(START: tl.constexpr):
        shared = tlx.local_alloc((8, 16), tl.float32, 1)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tlx.local_store(tlx.local_slice(shared[0], [0, 0], [8, 8]), tl.zeros((8, 8), tl.float32))
            with tlx.async_task(num_warps=4):
                tlx.local_store(tlx.local_slice(shared[0], [0, START], [8, 4]), tl.zeros((8, 4), tl.float32))
        tlx.local_load(shared[0])

    kernel[(1,)](8)
    assert_fault("race", r"shared\[0\]\[0:8, 4:8\]", kernel, (1,), 4)


def test_reading_what_was_never_written():
    @triton.jit
    def kernel():
        ring = tlx.local_alloc((8,), tl.float32, 2)
        tlx.local_store(ring[0], tl.zeros((8,), tl.float32))
        tlx.local_load(ring[1])

    assert_fault("race", r"reads ring\[1\] in local_load, but nothing has written it", kernel, (1,))


@triton.jit
def padded_kernel(desc, out_ptr, WAIT: tl.constexpr, READ: tl.constexpr):
    buffer = tlx.local_alloc((4, 8), tl.float32, 1)
    landed = tlx.alloc_barriers(1)
    tlx.barrier_expect_bytes(landed[0], 128)
    tlx.async_descriptor_load(desc, buffer[0], [-1, 4], landed[0])
    tlx.barrier_wait(landed[0], 0, tl.full((), WAIT, tl.int1))
    if READ:
        tl.store(out_ptr + tile(4, 8), tlx.local_load(buffer[0]))


@pytest.mark.parametrize("padding", ["zero", "nan"])
def test_a_tma_load_pads_and_must_be_awaited(padding):
    x, out = torch.randn(2, 8), torch.empty(4, 8)
    desc = TensorDescriptor.from_tensor(x, [4, 8], padding)
    padded_kernel[(1,)](desc, out, True, True)
    expected = torch.nn.functional.pad(x[:, 4:], (0, 4, 1, 1), value=0 if padding == "zero" else torch.nan)
    torch.testing.assert_close(out, expected, equal_nan=True)
    assert_fault("race", "may not have finished", padded_kernel, (1,), desc, out, False, True)
    assert_fault("race", "can end while the async_descriptor_load", padded_kernel, (1,), desc, out, False, False)


def test_bulk_copies_and_reducing_stores():
    @triton.jit
    def kernel(x_ptr, copy_ptr, sum_ptr):
        buffer = tlx.local_alloc((16,), tl.float32, 1)
        landed = tlx.alloc_barriers(1)
        slots = tlx.allocate_tensor_descriptor(2)
        tlx.make_tensor_descriptor(slots[1], sum_ptr, [16], [1], [16])
        row = tl.program_id(0) * 16
        tlx.barrier_expect_bytes(landed[0], 64)
        tlx.async_load(x_ptr + row, buffer[0], bulk=True, barrier=landed[0])
        tlx.barrier_wait(landed[0], 0)
        tlx.async_store(copy_ptr + row, buffer[0], 32)
        total = tlx.reinterpret_tensor_descriptor(slots[1], [16], tl.float32)
        tlx.async_descriptor_store(total, buffer[0], [0], store_reduce="add")
        tlx.async_descriptor_store_wait(0)

    x, copy, total = torch.randn(3, 16), torch.zeros(3, 16), torch.zeros(16)
    kernel[(3,)](x, copy, total)
    assert torch.equal(copy[:, :8], x[:, :8]) and not copy[:, 8:].any()
    torch.testing.assert_close(total, x.sum(0))


def test_a_wait_that_can_be_overtaken():
    @triton.jit
    def kernel():
        signal = tlx.alloc_barriers(1)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tlx.barrier_arrive(signal[0])
                tlx.barrier_arrive(signal[0])
            with tlx.async_task(num_warps=4):
                tlx.barrier_wait(signal[0], 0)

    assert_fault("race", "can pass too early or hang", kernel, (1,))


def test_arrivals_that_can_share_a_phase():
    @triton.jit
    def kernel():
        both = tlx.alloc_barriers(1, arrive_count=2)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tlx.barrier_wait(both[0], 0)
            with tlx.async_task(num_warps=4, replicate=3):
                tlx.barrier_arrive(both[0])

    assert_fault("race", "either of two phases", kernel, (1,))


@pytest.mark.skipif(not PLUG_IN, reason="fbtriton's compiler adds the fence")
def test_a_copy_of_another_tasks_store_needs_a_fence():
    @triton.jit
    def kernel(desc, FENCE: tl.constexpr):
        buffer = tlx.local_alloc((4, 8), tl.float32, 1)
        ready = tlx.alloc_barriers(1)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                if FENCE == "early":
                    tlx.fence("async_shared")
                tlx.local_store(buffer[0], tl.full((4, 8), 3, tl.float32))
                tlx.barrier_arrive(ready[0])
            with tlx.async_task(num_warps=4):
                tlx.barrier_wait(ready[0], 0)
                if FENCE == "between":
                    tlx.fence("async_shared")
                tlx.async_descriptor_store(desc, buffer[0], [0, 0])

    out = torch.zeros(4, 8)
    desc = TensorDescriptor.from_tensor(out, [4, 8])
    kernel[(1,)](desc, "between")
    assert out.eq(3).all()
    assert_fault("race", "no fence_async_shared", kernel, (1,), desc, "early")


def test_an_operation_that_is_lacking_is_named():
    @triton.jit
    def kernel():
        tlx.clock64()

    assert_fault("unchecked", "tlx.clock64", kernel, (1,))


# Clusters


@triton.jit
def swap_kernel(out_ptr, HOW: tl.constexpr):
    inbox = tlx.local_alloc((8,), tl.float32, 1)
    sent = tlx.alloc_barriers(1)
    other = tlx.cluster_cta_rank() ^ 1
    mine = tl.zeros((8,), tl.float32) + tl.program_id(0)
    if HOW == "async":
        tlx.barrier_expect_bytes(sent[0], 32)
        tlx.async_remote_shmem_store(inbox[0], mine, other, sent[0])
    else:
        tlx.remote_shmem_store(inbox[0], mine, other)
    if HOW == "cluster_barrier":
        tlx.cluster_barrier()
    else:
        if HOW != "async":
            tlx.barrier_arrive(sent[0], 1, other if HOW == "remote_arrive" else other ^ 1)
        tlx.barrier_wait(sent[0], 0)
    tl.store(out_ptr + tl.program_id(0), tl.max(tlx.local_load(inbox[0])))


@pytest.mark.parametrize("how", ["async", "cluster_barrier", "remote_arrive"])
def test_programs_of_a_cluster_swap_values(how):
    out = torch.empty(4)
    swap_kernel[(4,)](out, how, ctas_per_cga=(2, 1, 1))
    assert out.tolist() == [1, 0, 3, 2]


def test_mistakes_in_a_cluster():
    assert_fault("race", "inbox", swap_kernel, (2,), torch.empty(2), "own_arrive", ctas_per_cga=(2, 1, 1))
    assert_fault("crash", "rank 1 in a cluster of 1", swap_kernel, (2,), torch.empty(2), "async")


def test_multicast_must_wait_for_the_peer_to_drain():
    @triton.jit
    def kernel(desc, out_ptr, HANDSHAKE: tl.constexpr):
        buffer = tlx.local_alloc((8, 8), tl.float32, 1)
        landed = tlx.alloc_barriers(1)
        rank = tlx.cluster_cta_rank()
        total = tl.zeros((8, 8), tl.float32)
        for step in range(2):
            tlx.barrier_expect_bytes(landed[0], 256)
            half = tlx.local_slice(buffer[0], [0, 0], [4, 8])
            if rank == 1:
                half = tlx.local_slice(buffer[0], [4, 0], [4, 8])
            tlx.async_descriptor_load(desc, half, [step * 8 + rank * 4, 0], landed[0], multicast_targets=[0, 1])
            tlx.barrier_wait(landed[0], step)
            total += tlx.local_load(buffer[0])
            if HANDSHAKE:
                tlx.cluster_barrier()
        tl.store(out_ptr + rank * 64 + tile(8, 8), total)

    x, out = torch.randn(16, 8), torch.empty(2, 8, 8)
    desc = TensorDescriptor.from_tensor(x, [4, 8])
    kernel[(2,)](desc, out, True, ctas_per_cga=(2, 1, 1))
    assert torch.equal(out, (x[:8] + x[8:]).expand(2, 8, 8))
    assert_fault("race", "of program", kernel, (2,), desc, out, False, ctas_per_cga=(2, 1, 1))


# Tensor memory


@triton.jit
def tmem_kernel(a_ptr, b_ptr, out_ptr, PAIR: tl.constexpr, WAIT: tl.constexpr):
    N: tl.constexpr = 64 if PAIR else 32
    a = tlx.local_alloc((128, 16), tl.float32, 1)
    b = tlx.local_alloc((16, 32), tl.float32, 1)
    acc = tlx.local_alloc((128, N), tl.float32, 2, TMEM)
    done = tlx.alloc_barriers(1)
    me = tl.program_id(0)
    tlx.local_store(a[0], tl.load(a_ptr + me * 128 * 16 + tile(128, 16)))
    tlx.local_store(b[0], tl.load(b_ptr + me * 16 * 32 + tile(16, 32)))
    tlx.cluster_barrier()
    for i in range(2):
        tlx.async_dot(a[0], b[0], acc[1], use_acc=i > 0, force_async=True, two_ctas=PAIR)
    tlx.tcgen05_commit(done[0], two_ctas=PAIR)
    if WAIT:
        tlx.barrier_wait(done[0], 0)
    tl.store(out_ptr + me * 128 * 16 + tile(128, 16), tlx.local_load(tlx.subslice(acc[1], N - 16, 16)))


@pytest.mark.parametrize("programs", [1, 2])
def test_dots_into_tensor_memory(programs):
    a, b = (torch.randint(-9, 9, (programs, *shape)).float() for shape in [(128, 16), (16, 32)])
    out, options = torch.empty(programs, 128, 16), {"ctas_per_cga": (programs, 1, 1)}
    tmem_kernel[(programs,)](a + a.sign() * 2**-12, b, out, programs == 2, True, **options)  # tf32 drops that
    assert torch.equal(out, 2 * a @ b[-1, :, 16:])
    assert_fault("race", r"acc\[1\]", tmem_kernel, (programs,), a, b, out, programs == 2, False, **options)


def test_reuse_groups_place_their_members():
    @triton.jit
    def kernel(out_ptr):
        spec = tlx.storage_alias_spec(storage=TMEM)
        whole = tlx.local_alloc((128, 4), tl.float32, 2, TMEM, reuse=spec)
        parts = tlx.local_alloc((128, 1), tl.float32, 4, TMEM, reuse=spec)
        extra = tlx.local_alloc((128, 1), tl.float32, 2, TMEM, reuse=spec)
        pairs = tlx.reuse_group(parts, group_size=2)
        beside = tlx.reuse_group(pairs, extra, group_type=tlx.reuse_group_type.distinct)
        spec.set_buffer_overlap(tlx.reuse_group(whole, beside))
        tlx.local_store(whole[1], tl.zeros((128, 4), tl.float32))
        tlx.local_store(parts[3], tl.full((128, 1), 1, tl.float32))
        tlx.local_store(extra[1], tl.full((128, 1), 2, tl.float32))
        tl.store(out_ptr + tile(128, 4), tlx.local_load(whole[1]))

    out = torch.empty(128, 4)
    kernel[(1,)](out)
    assert out.unique(dim=0).tolist() == [[0, 1, 2, 0]]


def test_work_stealing_takes_each_tile_once():
    @triton.jit
    def kernel(visits_ptr):
        context = tlx.clc_create_context(1)
        work = tl.program_id(0)
        phase = 0
        while work != -1:
            tlx.clc_producer(context, phase ^ 1)
            tl.atomic_add(visits_ptr + work, 1)
            work = tlx.clc_consumer(context, phase)
            phase ^= 1

    visits = torch.zeros(5, dtype=torch.int32)
    kernel[(5,)](visits)
    assert visits.tolist() == [1] * 5


def test_scaled_dot_takes_packed_scales_from_either_memory():
    @triton.jit
    def kernel(x_ptr, scale_ptr, out_ptr):
        x = tlx.local_alloc((128, 128), tl.float8e4nv, 1)
        packed = tlx.local_alloc((1, 512), tl.uint8, 1)
        scales = tlx.local_alloc((128, 4), tl.uint8, 1, TMEM)
        acc = tlx.local_alloc((128, 128), tl.float32, 1, TMEM)
        tlx.local_store(x[0], tl.load(x_ptr + tile(128, 128)))
        tlx.local_store(packed[0], tl.load(scale_ptr + tile(1, 512)))
        tlx.tmem_copy(packed[0], scales[0])
        turned = tlx.local_trans(x[0])
        tlx.async_dot_scaled(x[0], turned, acc[0], packed[0], "e4m3", scales[0], "e4m3", use_acc=False)
        tl.store(out_ptr + tile(128, 128), tlx.local_load(acc[0]))

    x, out = torch.randn(128, 128).to(torch.float8_e4m3fn), torch.empty(128, 128)
    exponents, packed = torch.randint(-2, 3, (128, 4)), torch.empty(512, dtype=torch.uint8)
    row, col = torch.arange(128)[:, None], torch.arange(4)
    packed[row % 32 * 16 + row // 32 * 4 + col] = (exponents + 127).byte()
    kernel[(1,)](x, packed, out)
    scaled = x.float() * 2.0 ** exponents.repeat_interleave(32, 1)
    torch.testing.assert_close(out, scaled @ scaled.T, rtol=1e-5, atol=1e-3)


@pytest.mark.skipif(not hasattr(tlx, "local_gather"), reason="only fbtriton has it")
def test_gather_undoes_scatter():
    @triton.jit
    def kernel(order_ptr, out_ptr):
        buffer = tlx.local_alloc((8,), tl.int32, 1)
        at = tl.arange(0, 8)
        tlx.local_scatter(buffer[0], at, tl.load(order_ptr + at), 0)
        tl.store(out_ptr + at, tlx.local_gather(buffer[0], 7 - at, 0))

    order, out = torch.randperm(8).int(), torch.empty(8, dtype=torch.int64)
    kernel[(1,)](order, out)
    assert torch.equal(out, order.argsort().flip(0))
    assert_fault("crash", "out of bounds", kernel, (1,), order + 1, out)

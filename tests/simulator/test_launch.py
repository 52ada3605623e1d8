"""Arguments, control flow and global memory in plain Triton."""

from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from warpsmith.simulator import Fault, intercept, launch


def fault_of(kernel, grid, *args):
    with pytest.raises(Fault) as caught:
        kernel[grid](*args)
    return caught.value


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride, mask=at < n, other=-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool])
def test_strided_view_with_a_mask(dtype):
    x, out = torch.arange(60).reshape(20, 3).to(dtype)[2:, 1], torch.zeros(32, dtype=dtype)
    launch(copy_kernel, (2, 1, 1), [x, out, 18, 3, 16])
    assert torch.equal(out, torch.cat([x, torch.full((14,), -1).to(dtype)]))


def test_out_of_bounds_is_a_crash_and_touches_nothing():
    whole = torch.zeros(64).numpy()
    fault = fault_of(copy_kernel, (2,), torch.ones(20), torch.from_numpy(whole[:20]), 20, 1, 16)
    assert fault.verdict == "crash"
    assert "element 31 of the storage of out_ptr, which has 20" in str(fault)
    assert "tl.store(out_ptr + at" in str(fault)
    assert not whole[20:].any()


def test_a_loop_variable_is_undefined_after_its_loop_unless_that_is_unrolled():
    @triton.jit
    def kernel(out_ptr, n):
        for fixed in tl.static_range(3):  # noqa: B007
            pass
        tl.store(out_ptr, fixed)
        for step in range(n):  # noqa: B007
            pass
        tl.store(out_ptr, step)

    fault = fault_of(kernel, (1,), out := torch.zeros(1), 5)
    assert (fault.verdict, out.item()) == ("crash", 2)
    assert "uses `step` after its loop" in str(fault)


@triton.jit
def hinting_kernel(x_ptr, stride, rows):
    tl.assume(rows > 0)
    row = tl.arange(0, 4)
    row = tl.max_contiguous(tl.multiple_of(tl.where(row < rows, row, 0), 4), 4)  # the usual half-truth at an edge
    tl.multiple_of(x_ptr + row[:, None] * stride + tl.arange(0, 8)[None, :], (1, 16))
    tl.multiple_of(tl.program_id(0) * stride, 64)


@pytest.mark.parametrize(
    ("stride", "rows", "says"),
    [(16, 0, "`tl.assume` a false"), (9, 3, "no multiple of 16"), (8, 3, "no multiple of 64")],
)
def test_a_false_hint_is_a_crash(stride, rows, says):
    hinting_kernel[(2,)](x := torch.empty(64), 16, 3)  # no access is wider than 16 elements
    fault = fault_of(hinting_kernel, (2,), x, stride, rows)
    assert fault.verdict == "crash"
    assert says in str(fault)


def test_pointer_tables_reach_only_declared_memory():
    @triton.jit
    def kernel(table_ptr, out_ptr):
        at = tl.arange(0, 2)
        tl.store(out_ptr + at, tl.load(tl.load(table_ptr + at).to(tl.pointer_type(tl.float32)) + 1))

    a, b, out = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]), torch.empty(2)
    table = torch.tensor([a.data_ptr(), b.data_ptr()])
    launch(kernel, (1, 1, 1), [table, out], memory=[a, b])
    assert out.tolist() == [2, 4]
    assert fault_of(kernel, (1,), table, out).verdict == "crash"


class Affine(NamedTuple):
    scale: float
    shift: torch.Tensor


def test_tuples_none_types_and_annotations():
    @triton.jit
    def kernel(out_ptr, affine, absent, wide: tl.int64, TYPE: tl.constexpr, SHAPE: tl.constexpr = (2, 2)):
        value = tl.sum(tl.full(SHAPE, 1.5, tl.float32).to(TYPE)) * affine.scale + tl.load(affine.shift)
        if absent is None and wide * 2**30 > 0:
            tl.store(out_ptr, value)

    out = torch.zeros(1)
    kernel[(1,)](out, Affine(0.5, torch.tensor([10.0])), None, 4, tl.int32)
    assert out.item() == 12


def test_loops():
    @triton.jit
    def kernel(out_ptr, n):
        total = 0
        for i in range(n, -n, -2):
            total += i // 2 if i != 1 else 100
        for j in tl.static_range(-1, 0):
            total += j // 2 * 1000
        while n > 1:
            n -= 1
            total += 10
        tl.store(out_ptr, total)

    out = torch.zeros(1, dtype=torch.int32)
    kernel[(1,)](out, 3)
    assert out.item() == 1 + 100 + 0 - 1000 + 20


def test_block_pointers_and_descriptors_pad_and_clip():
    @triton.jit
    def kernel(x_ptr, x_desc, out_ptr):
        block = tl.make_block_ptr(x_ptr, (6, 12), (12, 1), (0, 0), (8, 8), (1, 0))
        tile = tl.load(tl.advance(block, (0, 8)), boundary_check=(0, 1), padding_option="zero")
        out_desc = tl.make_tensor_descriptor(out_ptr, [7, 8], [8, 1], [8, 8])
        out_desc.store([0, 0], tile)
        out_desc.atomic_add([0, 0], x_desc.load([0, 8]))

    x, out = torch.randn(6, 12), torch.ones(8, 8)
    kernel[(1,)](x, TensorDescriptor.from_tensor(x, [8, 8]), out)
    assert torch.equal(out[:7], torch.nn.functional.pad(2 * x[:, 8:], (0, 4, 0, 1)))
    assert out[7].eq(1).all()


def test_atomics_on_repeated_addresses():
    @triton.jit
    def kernel(x_ptr, count_ptr, top_ptr, ticket_ptr):
        at = tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.store(ticket_ptr + at, tl.atomic_add(count_ptr + at % 2, 1))
        tl.atomic_max(top_ptr + at % 2, tl.load(x_ptr + at))

    x, top = torch.randn(32, 2) - torch.tensor([0, 9]), torch.full((2,), -torch.inf)
    count, tickets = torch.zeros(2, dtype=torch.int32), torch.empty(32, 2, dtype=torch.int32)
    kernel[(4,)](x, count, top, tickets)
    assert count.tolist() == [32, 32]
    assert torch.equal(top, x.amax(0))
    assert sorted(tickets[:, 1].tolist()) == list(range(32))


@triton.jit
def chain_kernel(flag_ptr, sum_ptr, last, COUNT_SPINS: tl.constexpr):
    me = tl.program_id(0)
    spins = 0
    total = me
    if me < last:
        while tl.atomic_cas(flag_ptr + me + 1, 1, 1) == 0:
            spins += COUNT_SPINS
        total += tl.load(sum_ptr + me + 1)
    tl.store(sum_ptr + me, total)
    tl.atomic_xchg(flag_ptr + me, 1)


@pytest.mark.parametrize("count_spins", [0, 1])
def test_programs_may_spin_on_later_ones(count_spins):
    flags, sums = torch.zeros(2, 4, dtype=torch.int32)
    chain_kernel[(4,)](flags, sums, 3, count_spins)
    assert sums.tolist() == [6, 6, 5, 3]


def test_a_flag_that_nobody_sets_is_a_deadlock():
    fault = fault_of(chain_kernel, (3,), *torch.zeros(2, 4, dtype=torch.int32), 3, 0)
    assert fault.verdict == "deadlock"
    assert "while tl.atomic_cas" in str(fault)


@triton.jit
def accumulate_kernel(total_ptr, lock_ptr):
    if lock_ptr is not None:
        while tl.atomic_cas(lock_ptr, 0, 1) == 1:
            pass
    tl.store(total_ptr, tl.load(total_ptr) + 1)
    if lock_ptr is not None:
        tl.atomic_xchg(lock_ptr, 0)


def test_an_atomic_whose_result_is_unread_hides_no_race():
    @triton.jit
    def kernel(total_ptr):
        tl.atomic_add(total_ptr, 1)
        _ = tl.atomic_add(total_ptr, 1)
        tl.store(total_ptr + 1, tl.load(total_ptr + 1) + 1)

    assert fault_of(kernel, (5,), torch.zeros(2)).verdict == "race"


def test_programs_race_on_an_element_unless_they_lock_it():
    total = torch.zeros(1)
    accumulate_kernel[(5,)](total, torch.zeros(1, dtype=torch.int32))
    assert total.item() == 5
    assert fault_of(accumulate_kernel, (5,), total, None).verdict == "race"


@triton.jit
def neighbour_kernel(x_ptr, USE: tl.constexpr):
    me = tl.program_id(0)
    neighbour = tl.load(x_ptr + (me + 1) % 4)
    tl.store(x_ptr + me, tl.where(USE, neighbour, tl.load(x_ptr + me)) * 2)
    tl.store(x_ptr + 4, 7)


def test_a_stray_read_is_a_race_only_if_it_matters():
    x = torch.arange(1.0, 6.0)
    neighbour_kernel[(4,)](x, False)
    assert x.tolist() == [2, 4, 6, 8, 7]
    assert fault_of(neighbour_kernel, (4,), x, True).verdict == "race"


def test_a_failed_assertion_is_a_crash():
    @triton.jit
    def kernel(n):
        tl.device_assert(tl.program_id(1) < n, "too many")

    kernel[(1, 2)](2)
    fault = fault_of(kernel, (1, 3), 2)
    assert fault.verdict == "crash"
    assert "program (0, 2, 0)" in str(fault) and "too many" in str(fault)


def test_the_simulators_own_failure_is_no_rejection():
    with pytest.raises(Fault) as caught:
        launch(copy_kernel, (1, 1, 1), [torch.ones(1)])
    assert caught.value.verdict == "unchecked"


def test_intercept_serves_an_autotuner_and_undoes_itself():
    tuned = triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["n"])(copy_kernel)
    x, out, before = torch.randn(8), torch.empty(8), triton.JITFunction.run
    with intercept():
        tuned[lambda meta: (8 // meta["BLOCK"],)](x, out, 8, 1)
    assert torch.equal(out, x)
    assert triton.JITFunction.run is before

"""Asynchronous dots: Hopper's, into registers, and Blackwell's, into tensor memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl

from warpsmith.simulator import numerics
from warpsmith.simulator.numerics import Array
from warpsmith.simulator.scheduler import Event, Program, Task
from warpsmith.simulator.semantic import Semantic, make_tensor
from warpsmith.simulator.tlx.buffers import Buffer, in_tensor_memory
from warpsmith.simulator.tlx.mbarriers import Barriers
from warpsmith.simulator.tlx.registry import simulates
from warpsmith.simulator.tlx.tasks import peer
from warpsmith.simulator.values import holds


class _InFlight(tl.tensor):
    """The result of a dot. Until a wait covers it, only a further dot may take it, as its accumulator."""

    def __init__(self, data: Array, ty: Any, dot: Event) -> None:
        self.__dict__.update(vars(make_tensor(None, ty)))
        self.data, self.dot = data, dot

    @property
    def handle(self) -> Array:
        task = self.dot.task
        if task.dots.finished < self.dot.tick:
            raise task.race(f"uses the result of the {self.dot}, which no async_dot_wait has covered")
        return self.data

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles.append(self.data)


@simulates
def async_dot(
    semantic: Semantic,
    A: Any,
    B: Buffer,
    acc: Any = None,
    use_acc: Any = None,
    pred: Any = None,
    mBarriers: Any = None,
    two_ctas: bool = False,
    force_async: bool = False,
    input_precision: str | None = None,
    out_dtype: Any = tl.float32,
) -> Any:
    task, precision = semantic.task, input_precision or "tf32"
    if isinstance(acc, Buffer):
        return _Issue(task, acc, use_acc, pred, mBarriers, two_ctas, force_async).dot(A, B, precision)
    event = task.event("async_dot", task.dots)
    a, b = A.read(event) if isinstance(A, Buffer) else A.handle, B.read(event)
    ty = tl.block_type(tl.int32 if A.dtype.is_int() else out_dtype, [len(a), b.shape[1]]) if acc is None else acc.type
    if acc is not None and holds(use_acc):
        start = acc.data if isinstance(acc, _InFlight) else acc.handle
    else:
        start = _zero(ty.scalar)
    task.dots.committed += 1
    return _InFlight(numerics.dot(a, b, start, precision), ty, event)


@simulates
def async_dot_wait(semantic: Semantic, pendings: int, inp: Any) -> Any:
    semantic.task.dots.wait(semantic.task.clock, pendings)
    return inp


def _issuing_for(task: Task, two_ctas: bool) -> list[Program]:
    """Of a pair of programs, the even one issues the work of both."""
    if not two_ctas:
        return [task.program]
    return [] if task.program.rank % 2 else [task.program, peer(task, task.program.rank + 1)]


type Decode = Callable[[Array, Event, Program], Array]


@dataclass
class _Issue:
    """Where the result of a dot into tensor memory goes, and who hears of it."""

    task: Task
    acc: Buffer
    use_acc: Any
    pred: Any
    barriers: Any
    two_ctas: bool
    force_async: bool

    def dot(self, a: Buffer, b: Buffer, precision: str, decoders: tuple[Decode, Decode] | None = None) -> None:
        task, acc = self.task, self.acc
        programs = _issuing_for(task, self.two_ctas)
        if not programs or not holds(self.pred):
            return
        event = task.event("async_dot", task.tensor_core)
        columns = np.concatenate([b.read(event, program) for program in programs], axis=1)
        for program in programs:
            left, right = a.read(event, program), columns
            if decoders:
                left, right = decoders[0](left, event, program), decoders[1](right.T, event, program).T
            start = acc.read(event, program) if holds(self.use_acc) else _zero(acc.dtype)
            acc.write(event, numerics.dot(left, right, start, precision), program)
        _commit(task, programs, list(self.barriers or ()))
        if not self.barriers and not self.force_async:
            task.tensor_core.wait(task.clock, 0)


def _zero(ty: Any) -> Array:
    return np.zeros((), numerics.format_of(ty))


def _unpack_scales(packed: Array, rows: int) -> Array:
    """In shared memory, scales lie in blocks of 128 rows by 4 columns, with rows 32 apart side by side."""
    blocks = -(-rows // 128)
    return packed.reshape(blocks, -1, 32, 4, 4).transpose(0, 3, 2, 1, 4).reshape(blocks * 128, -1)[:rows]


def _decoder(fmt: str, scales: Buffer) -> Decode:
    def decode(rows: Array, event: Event, program: Program) -> Array:
        factors = scales.read(event, program)
        if not in_tensor_memory(scales.storage):
            factors = _unpack_scales(factors, len(rows))
        depth = rows.shape[1] * (2 if fmt == "e2m1" else 1)
        return numerics.dequantize(rows, fmt, factors[: len(rows), : depth // (32 if scales.dtype.is_int() else 16)])

    return decode


@simulates
def async_dot_scaled(
    semantic: Semantic,
    A: Buffer,
    B: Buffer,
    acc: Buffer,
    A_scale: Buffer,
    A_format: str,
    B_scale: Buffer,
    B_format: str,
    use_acc: Any = None,
    pred: Any = None,
    mBarriers: Any = None,
    two_ctas: bool = False,
    force_async: bool = False,
    out_dtype: Any = tl.float32,
) -> None:
    issue = _Issue(semantic.task, acc, use_acc, pred, mBarriers, two_ctas, force_async)
    issue.dot(A, B, "ieee", (_decoder(A_format, A_scale), _decoder(B_format, B_scale)))


def _commit(task: Task, programs: list[Program], barriers: list[Barriers]) -> None:
    """Arrives on the barriers once all that the task has given the tensor core is done."""
    event = task.event("tcgen05_commit", task.tensor_core)
    task.tensor_core.committed += 1
    known = task.release() | {task.tensor_core: event.tick}
    targets = [barrier.resolve(task, program) for barrier in barriers for program in programs]

    def arrive() -> None:
        for target in targets:
            target.arrive(event, known)

    task.scheduler.later(arrive, task.tensor_core)
    task.pause()


@simulates
def tcgen05_commit(semantic: Semantic, mBarrier: Barriers, two_ctas: bool = False) -> None:
    _commit(semantic.task, _issuing_for(semantic.task, two_ctas), [mBarrier])


@simulates
def tmem_copy(semantic: Semantic, src: Buffer, dst: Buffer) -> None:
    event = semantic.task.event("tmem_copy", semantic.task.tensor_core)
    data = src.read(event)
    dst.write(event, _unpack_scales(data, dst.extents[0]) if dst.itemsize == 1 else data)

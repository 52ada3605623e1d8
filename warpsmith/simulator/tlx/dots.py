"""Asynchronous dots: Hopper's, into registers, and Blackwell's, into tensor memory."""

from typing import Any

import numpy as np
import triton.language as tl

from warpsmith.simulator import numerics
from warpsmith.simulator.faults import Unsupported
from warpsmith.simulator.numerics import Array
from warpsmith.simulator.scheduler import Event, Program, Task
from warpsmith.simulator.semantic import Semantic, make_tensor
from warpsmith.simulator.tlx.buffers import Buffer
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
        if holds(pred) and (programs := _issuing_for(task, two_ctas)):
            _dot_in_tensor_memory(task, programs, A, B, acc, holds(use_acc), precision)
            _commit(task, programs, list(mBarriers or ()))
            if not mBarriers and not force_async:
                task.tensor_core.wait(task.clock, 0)
        return None
    event = task.event("async_dot", task.dots)
    a, b = A.read(event) if isinstance(A, Buffer) else A.handle, B.read(event)
    ty = (
        tl.block_type(tl.int32 if A.dtype.is_int() else out_dtype, [len(a), b.shape[1]])
        if acc is None
        else acc.type
    )
    if acc is not None and holds(use_acc):
        start = acc.data if isinstance(acc, _InFlight) else acc.handle
    else:
        start = np.zeros((), numerics.format_of(ty.scalar))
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


def _dot_in_tensor_memory(
    task: Task, programs: list[Program], a: Buffer, b: Buffer, acc: Buffer, accumulate: bool, precision: str
) -> None:
    event = task.event("async_dot", task.tensor_core)
    columns = np.concatenate([b.read(event, program) for program in programs], axis=1)
    for program in programs:
        start = acc.read(event, program) if accumulate else np.zeros((), numerics.format_of(acc.dtype))
        acc.write(event, numerics.dot(a.read(event, program), columns, start, precision), program)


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
    if src.extents != dst.extents or dst.itemsize == 1:
        raise Unsupported("tlx.tmem_copy of packed scales")
    event = semantic.task.event("tmem_copy", semantic.task.tensor_core)
    dst.write(event, src.read(event))

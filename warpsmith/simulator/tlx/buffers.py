"""Shared and tensor memory: strided views of an arena of bytes, which remembers who touched what.

A footprint is an integer with one bit for each byte, so overlaps are exact for any slice or alias.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import triton.language as tl

from warpsmith.simulator.faults import Fault, Trap
from warpsmith.simulator.numerics import Array, format_of
from warpsmith.simulator.scheduler import Event, Program
from warpsmith.simulator.tlx.registry import Handle, Label, checked_index
from warpsmith.simulator.values import as_value

_POISON = 0xFF  # NaN in every floating-point format


def in_tensor_memory(storage: Any) -> bool:
    return getattr(storage, "name", None) == "tmem"


@lru_cache(maxsize=1024)
def _footprint(offset: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    touched = np.zeros(sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) + itemsize, np.bool_)
    np.ndarray((*shape, itemsize), np.bool_, touched, 0, (*strides, 1))[...] = True
    return int.from_bytes(np.packbits(touched, bitorder="little").tobytes(), "little") << offset


@dataclass(slots=True)
class Access:
    footprint: int  # less whatever has been overwritten since
    event: Event
    buffer: Buffer


@dataclass
class Arena:
    data: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)

    def view(self, buffer: Buffer) -> Array:
        if (missing := buffer.footprint.bit_length() - self.data.size) > 0:
            self.data = np.concatenate([self.data, np.full(missing, _POISON, np.uint8)])
        return np.ndarray(buffer.extents, format_of(buffer.dtype), self.data, buffer.offset, buffer.strides)


@dataclass(eq=False)
class Buffer(Handle):
    """A view, the same in every program of a cluster. A ring has `slots`: the offset of each."""

    label: Label
    arena_key: Hashable
    dtype: Any
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    storage: Any
    offset: int = 0
    slots: tuple[int, ...] = ()
    path: str = ""

    def __str__(self) -> str:
        return f"{self.label}{self.path}"

    def __getitem__(self, index: Any) -> Buffer:
        i = checked_index(self, index, len(self.slots) or self.extents[0])
        view = replace(self, slots=(), path=f"{self.path}[{i}]")
        view.offset += self.slots[i] if self.slots else i * self.strides[0]
        if not self.slots:
            view.extents, view.strides = self.extents[1:] or (1,), self.strides[1:] or self.strides
        return view

    @property
    def shape(self) -> Any:
        return as_value(self.extents)

    @property
    def element_ty(self) -> Any:
        return self.dtype

    @property
    def itemsize(self) -> int:
        return format_of(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.extents) * self.itemsize

    @property
    def block_type(self) -> Any:
        return tl.block_type(self.dtype, list(self.extents))

    @property
    def footprint(self) -> int:
        return _footprint(self.offset, self.extents, self.strides, self.itemsize)

    def sliced(self, starts: list[int], extents: list[int]) -> Buffer:
        if any(a < 0 or a + n > whole for a, n, whole in zip(starts, extents, self.extents, strict=True)):
            raise Trap(f"takes {extents} elements at {starts} from {self}, whose shape is {self.extents}")
        skipped = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        spans = ", ".join(f"{start}:{start + n}" for start, n in zip(starts, extents, strict=True))
        return replace(self, offset=self.offset + skipped, extents=tuple(extents), path=f"{self.path}[{spans}]")

    def arena(self, program: Program | None, event: Event) -> Arena:
        program = program or event.task.program
        arena: Arena = program.cluster.lookup((program.rank, self.arena_key), Arena)
        return arena

    def writers(self, event: Event, program: Program | None = None) -> list[Access]:
        footprint = self.footprint
        return [write for write in self.arena(program, event).writes if write.footprint & footprint]

    def read(self, event: Event, program: Program | None = None) -> Array:
        """The contents, not copied. The read starts now and lasts until `event` is over."""
        arena, footprint = self.arena(program, event), self.footprint
        writers = self.writers(event, program)
        # Kernels rescale an accumulator in tensor memory before its first dot, which then ignores it.
        if not writers and not in_tensor_memory(self.storage):
            raise self._race(event, "reads", "nothing has written it yet")
        self._check_after(writers, "writes", event, "reads")
        # A source's events end in order, so its newest read stands for the earlier ones.
        arena.reads = [r for r in arena.reads if r.event.source is not event.source or r.footprint != footprint]
        arena.reads.append(Access(footprint, event, self))
        return arena.view(self)

    def write(self, event: Event, values: Array, program: Program | None = None) -> None:
        """The bytes change at once: whoever could tell that this is early is in a race, and is reported."""
        arena, footprint = self.arena(program, event), self.footprint
        for accesses, verb in (arena.reads, "reads"), (arena.writes, "writes"):
            overlapping = [access for access in accesses if access.footprint & footprint]
            self._check_after(overlapping, verb, event, "overwrites")
            for access in overlapping:
                access.footprint ^= access.footprint & footprint
            accesses[:] = [access for access in accesses if access.footprint]
        arena.writes.append(Access(footprint, event, self))
        view = arena.view(self)
        view[...] = np.asarray(values).view(view.dtype).reshape(view.shape)
        event.task.scheduler.changes += 1

    def _check_after(self, earlier: list[Access], their_verb: str, event: Event, verb: str) -> None:
        task = event.task
        for access in earlier:
            pipelined = event.source is task.tensor_core and access.event.source is task.tensor_core
            if not pipelined and not access.event.precedes(task.clock):
                why = f"the {access.event}, which {their_verb} {access.buffer}, may not have finished"
                raise self._race(event, verb, f"{why}: no barrier or wait orders the two")

    def _race(self, event: Event, verb: str, why: str) -> Fault:
        return event.task.race(f"{verb} {self} in {event.operation}, but {why}")

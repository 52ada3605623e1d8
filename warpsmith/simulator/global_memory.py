"""Global memory: the storages of a launch, bounds checks, and conflicts between programs."""

import ctypes
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warpsmith.simulator.faults import Fault, Trap
from warpsmith.simulator.numerics import Array, DType, addresses, pointee, unsigned
from warpsmith.simulator.scheduler import Task

_UNFILED_LIMIT = 1 << 22  # indices of reads to keep before filing them
_LINE_BITS = 24


def _stamp(task: Task) -> int:
    return (task.program.cluster.number + 1) << _LINE_BITS | task.line


def _foreign(stamps: Array, task: Task) -> Array:
    return (stamps != 0) & (stamps >> _LINE_BITS != task.program.cluster.number + 1)


class _History:
    """For each element, who first read it, who last stored to it and who last changed it."""

    def __init__(self, size: int) -> None:
        self.reader, self.storer, self.changer = (np.zeros(size, np.int64) for _ in range(3))
        self.written = False
        self._unfiled: list[tuple[Array, int]] = []
        self._unfiled_size = 0

    def note_read(self, index: Array, stamp: int) -> None:
        # Most storages are never written, and their reads are never looked up.
        self._unfiled.append((index, stamp))
        self._unfiled_size += index.size
        if self._unfiled_size > _UNFILED_LIMIT:
            self.file_reads()

    def file_reads(self) -> None:
        for index, stamp in self._unfiled:
            self.reader[index[self.reader[index] == 0]] = stamp
        self._unfiled, self._unfiled_size = [], 0


@dataclass(eq=False)
class _Storage:
    name: str
    start: int
    end: int
    original: Array | None = None  # its bytes before the first write
    histories: dict[int, _History] = field(default_factory=dict)  # by the size of an element

    def view(self, dtype: Any) -> Array:
        raw: Any = (ctypes.c_char * (self.end - self.start)).from_address(self.start)
        return np.frombuffer(raw, dtype, len(raw) // np.dtype(dtype).itemsize)

    def history(self, itemsize: int) -> _History:
        if itemsize not in self.histories:
            self.histories[itemsize] = _History((self.end - self.start) // itemsize)
        return self.histories[itemsize]

    def writable(self, dtype: DType) -> Array:
        if self.original is None:
            self.original = self.view(np.uint8).copy()
        return self.view(dtype)


class GlobalMemory:
    """The only way to the process's memory: every address is checked against the storages first."""

    def __init__(self, extents: list[tuple[str, int, int]], settled: Sequence[int] | None = None) -> None:
        """If the launch overlaps earlier ones, `settled` has an address in each storage that they leave alone."""
        self._storages: list[_Storage] = []
        for name, start, size in sorted(extents, key=lambda extent: extent[1]):
            if self._storages and start < self._storages[-1].end:
                self._storages[-1].end = max(self._storages[-1].end, start + size)
            elif size:
                self._storages.append(_Storage(name, start, start + size))
        self._starts = [storage.start for storage in self._storages]
        self._overlaps = settled is not None
        self._settled = [one for one in self._storages if any(one.start <= at < one.end for at in settled or ())]
        self.suspicion: str | None = None  # a read and a write that another order of programs would swap

    def load(self, task: Task, pointers: Array, mask: Array = None, other: Array = None) -> Array:
        dtype = pointee(pointers)
        at, mask = _active(pointers, mask)
        values = np.empty(at.shape, dtype)
        for storage, lanes, index in self._locate(task, at, dtype, "reads"):
            values[lanes] = storage.view(dtype)[index]
            self._note_read(task, storage, index, dtype)
        return _spread(values, np.shape(pointers), mask, other)

    def store(self, task: Task, pointers: Array, values: Array, mask: Array = None) -> None:
        dtype = pointee(pointers)
        at, mask = _active(pointers, mask)
        values = _select(values, mask)
        for storage, lanes, index in self._locate(task, at, dtype, "writes"):
            bits, new = unsigned(storage.writable(dtype)), unsigned(values[lanes])
            self._note_write(task, storage, index, index[bits[index] != new], dtype)
            bits[index] = new

    def update(
        self, task: Task, pointers: Array, mask: Array, combine: Callable[..., Array], *operands: Array
    ) -> Array:
        """An atomic: stores `combine(old, *operands)` and returns `old`."""
        dtype = pointee(pointers)
        at, mask = _active(pointers, mask)
        operands = tuple(_select(operand, mask) for operand in operands)
        result = np.empty(at.shape, dtype)
        for storage, lanes, index in self._locate(task, at, dtype, "updates"):
            self._note_read(task, storage, index, dtype)
            data, old = storage.writable(dtype), np.empty(index.shape, dtype)
            mine = [operand[lanes] for operand in operands]
            before = data[index]
            for turn in _turns(index):
                old[turn] = data[index[turn]]
                data[index[turn]] = combine(old[turn], *(operand[turn] for operand in mine))
            task.scheduler.changes += before.tobytes() != data[index].tobytes()
            result[lanes] = old
        return _spread(result, np.shape(pointers), mask, None)

    def rewind(self) -> dict[str, bytes]:
        """Undoes every write, and returns what `written` was."""
        results = self.written()
        for storage in self._storages:
            storage.histories.clear()
            if storage.original is not None:
                storage.view(np.uint8)[:] = storage.original
        return results

    def written(self) -> dict[str, bytes]:
        return {s.name: s.view(np.uint8).tobytes() for s in self._storages if s.original is not None}

    def _locate(self, task: Task, at: Array, dtype: DType, verb: str) -> Iterator[tuple[_Storage, Any, Array]]:
        """Each storage that the addresses fall in, with the lanes that do and their element indices."""
        if not at.size:
            return
        size = dtype.itemsize
        first, last = (bisect_right(self._starts, int(address)) - 1 for address in (at.min(), at.max()))
        groups: list[tuple[int, Any]] = [(first, slice(None))]
        if first != last:
            owners = np.searchsorted(self._starts, at, side="right") - 1
            groups = [(owner, owners == owner) for owner in np.unique(owners)]
        for owner, lanes in groups:
            mine = at[lanes]
            if owner < 0 or int(mine.max()) + size > self._storages[owner].end:
                raise Trap(f"{verb} {self._describe(int(mine.max()), size)}")
            storage = self._storages[owner]
            offsets = mine - storage.start
            if np.bitwise_or.reduce(offsets) % size:
                raise Trap(f"{verb} {storage.name} at an address that is not a multiple of {size}")
            if self._overlaps and not task.program.waited and not (verb == "reads" and storage in self._settled):
                early = "before `gdc_wait`, when the kernels ahead of this `launch_pdl` may still be running"
                raise task.race(f"{verb} {storage.name} {early}")
            yield storage, lanes, offsets >> (size.bit_length() - 1)

    def _describe(self, address: int, size: int) -> str:
        near = min(self._storages, key=lambda s: max(s.start - address, address - s.end), default=None)
        if near is None or abs(address - near.start) >> 36:
            return f"address {address:#x}, which is in none of the launch's tensors"
        element, length = (address - near.start) // size, (near.end - near.start) // size
        return f"out of bounds: element {element} of the storage of {near.name}, which has {length}"

    def _note_read(self, task: Task, storage: _Storage, index: Array, dtype: DType) -> None:
        if task.program.cluster.synchronized:
            return
        history = storage.history(dtype.itemsize)
        history.note_read(index, _stamp(task))
        if history.written and not self.suspicion:
            self.suspicion = _conflict(task, "reads", storage, index, history.changer, "writes")

    def _note_write(self, task: Task, storage: _Storage, index: Array, changed: Array, dtype: DType) -> None:
        history = storage.history(dtype.itemsize)
        history.written = True
        if changed.size:
            task.scheduler.changes += 1
            if not task.program.cluster.synchronized:
                if report := _conflict(task, "writes", storage, changed, history.storer, "gives another value"):
                    raise Fault("race", report)
                history.file_reads()
                self.suspicion = self.suspicion or _conflict(task, "writes", storage, changed, history.reader, "reads")
            history.changer[changed] = _stamp(task)
        history.storer[index] = _stamp(task)


def _conflict(task: Task, verb: str, storage: _Storage, index: Array, stamps: Array, their: str) -> str | None:
    clashes = index[_foreign(stamps[index], task)]
    if not clashes.size:
        return None
    line = stamps[clashes[0]] % (1 << _LINE_BITS)
    return (
        f"{task.program}, line {task.line}, {verb} element {clashes[0]} of the storage of {storage.name}, "
        f"which another program {their} at line {line}; no atomic orders the two"
    )


def _active(pointers: Array, mask: Array) -> tuple[Array, Array]:
    """The addresses that are not masked off, and the mask, or None if it hides nothing."""
    mask = None if mask is None or mask.all() else np.asarray(mask)
    return _select(addresses(pointers), mask), mask


def _select(values: Array, mask: Array) -> Array:
    return np.ravel(values) if mask is None else np.asarray(values)[mask]


def _spread(values: Array, shape: tuple[int, ...], mask: Array, other: Array) -> Array:
    if mask is None:
        return values.reshape(shape)
    # Without `other` the value is undefined, but the compiler clears the register and kernels rely on it.
    result = np.zeros(shape, values.dtype) if other is None else np.array(other, order="C")
    result[mask] = values
    return result


def _turns(index: Array) -> list[Array]:
    """Splits the lanes of an atomic into rounds, in each of which no two hit one element."""
    order = np.argsort(index, kind="stable")
    ordered = index[order]
    rank = np.arange(index.size) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])

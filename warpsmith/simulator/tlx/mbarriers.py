"""Mbarriers: phases, arrival counts and expected bytes.

A wait names only a parity, and an arrival no phase at all. Which phase each one meets must follow from
what its task knows, or else it depends on timing, and that is reported as a race.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from warpsmith.simulator.faults import Fault, Trap
from warpsmith.simulator.scheduler import Clock, Event, Program, Task, join
from warpsmith.simulator.semantic import Semantic
from warpsmith.simulator.tlx.registry import Handle, Label, allocation_key, checked_index, simulates
from warpsmith.simulator.tlx.tasks import WARP_SIZE, peer
from warpsmith.simulator.values import holds, integer

_MOST = 2**20 - 1  # arrivals or bytes that the hardware can count


@dataclass
class _Phase:
    arrived: int = 0
    expected_bytes: int = 0
    landed_bytes: int = 0
    arrivals: list[Event] = field(default_factory=list)
    clock: Clock = field(default_factory=dict)  # all that those who took part in it knew
    passed: list[Event] = field(default_factory=list)  # waits that its completion would have blocked


class Mbarrier:
    def __init__(self, name: str, count: int, per_thread: bool) -> None:
        self.name = name
        self.per_thread = per_thread
        self.count = count
        self._phases = [_Phase()]  # the last is in progress
        self._awaited = False
        self._ambiguity: Fault | None = None

    @property
    def completed(self) -> int:
        return len(self._phases) - 1

    def arrive(self, event: Event, known: Clock, count: int = 1, expecting: int = 0) -> None:
        phase = self._enter(event, known)
        if phase.arrived + count > self.count:
            over = f"arrives on {self.name} {count} time(s), but its phase {self._progress()}"
            if self.per_thread:
                raise event.fault("race", f"{over}: it completes before all of the task's threads are there")
            raise event.fault("crash", f"{over}: the count underflows")
        phase.arrived += count
        phase.expected_bytes += expecting
        phase.arrivals.append(event)
        self._advance()

    def copy(self, task: Task, operation: str, size: int) -> Event:
        """Starts a copy, which is over for whoever sees the end of the phase that its bytes land in."""
        event, known = Event(self, sys.maxsize, task, task.line, operation), task.release()

        def land() -> None:
            self._enter(event, known).landed_bytes += size
            event.tick = self.completed + 1
            self._advance()

        task.scheduler.later(land)
        return event

    def wait(self, task: Task, parity: int) -> None:
        self._awaited = True
        self._report_ambiguity()
        known = self._known_phases(task.clock)
        needed = known + (known % 2 == parity)
        task.block(
            lambda: self.completed >= needed,
            lambda: f"waits on {self.name} for phase {parity}, which {self._progress()}",
        )
        if needed:
            join(task.clock, self._phases[needed - 1].clock)
        event = task.event("barrier_wait")
        if self.completed > needed:
            raise self._overtaken(event, needed)
        self._phases[-1].passed.append(event)

    def _known_phases(self, clock: Clock) -> int:
        """How many phases are surely complete: seen to be, or with every arrival known and no bytes due."""
        seen = clock.get(self, 0)
        for number in range(self.completed, seen, -1):
            phase = self._phases[number - 1]
            if not phase.landed_bytes and all(arrival.precedes(clock) for arrival in phase.arrivals):
                return number
        return seen

    def _enter(self, event: Event, known: Clock) -> _Phase:
        if not self._ambiguity and self._known_phases(known) < self.completed:
            last = self._phases[-2]
            self._ambiguity = event.fault(
                "race",
                f"signals {self.name} in {event.operation}, which may count toward either of two phases: "
                f"the earlier one is complete after {self.count} arrival(s) and {last.expected_bytes} bytes, "
                f"with the {last.arrivals[-1]}, and nothing orders the two",
            )
            self._report_ambiguity()
        join(self._phases[-1].clock, known)
        return self._phases[-1]

    def _report_ambiguity(self) -> None:
        if self._ambiguity and self._awaited:
            raise self._ambiguity

    def _advance(self) -> None:
        phase = self._phases[-1]
        if phase.arrived == self.count and phase.landed_bytes == phase.expected_bytes:
            for wait in phase.passed:
                if not wait.precedes(phase.clock):
                    raise self._overtaken(wait, self.completed)
            self._phases.append(_Phase())
            phase.clock[self] = self.completed

    def _overtaken(self, wait: Event, needed: int) -> Fault:
        return wait.fault(
            "race",
            f"waits on {self.name} for phase {1 - needed % 2}, which passes once {needed} phase(s) are "
            f"complete; but the {self._phases[needed].arrivals[-1]} may complete another before or after "
            "it, so the wait can pass too early or hang",
        )

    def _progress(self) -> str:
        phase = self._phases[-1]
        progress = f"has {phase.arrived} of {self.count} arrivals"
        if phase.expected_bytes or phase.landed_bytes:
            progress += f" and {phase.landed_bytes} of {phase.expected_bytes} expected bytes"
        return progress


@dataclass(eq=False)
class Barriers(Handle):
    """An array of mbarriers, or one of them, in the task's own program unless `rank` names a peer."""

    label: Label
    key: Hashable
    length: int
    count: int
    per_thread: bool = False
    index: int = 0
    rank: int | None = None

    def __str__(self) -> str:
        return f"{self.label}[{self.index}]"

    def __getitem__(self, index: Any) -> Barriers:
        return replace(self, index=self.index + checked_index(self.label, index, self.length), length=1)

    def resolve(self, task: Task, program: Program | None = None) -> Mbarrier:
        owner = program or peer(task, self.rank)
        name = f"{self} of {owner}" if len(owner.cluster.programs) > 1 else str(self)
        key = owner.rank, self.key, self.index
        barrier: Mbarrier = owner.cluster.lookup(key, lambda: Mbarrier(name, self.count, self.per_thread))
        return barrier


@simulates
def alloc_barriers(semantic: Semantic, num_barriers: Any, arrive_count: Any = 1) -> Barriers:
    task, count = semantic.task, integer(arrive_count)
    if not 1 <= count <= _MOST:
        raise Trap(f"makes barriers with an arrival count of {count}")
    return Barriers(Label(task.line), allocation_key(task), integer(num_barriers), count)


@simulates
def alloc_warp_barrier(semantic: Semantic, num_barriers: Any, num_warps: int = 1, num_arrivals: int = 1) -> Barriers:
    return replace(alloc_barriers(semantic, num_barriers, num_warps * WARP_SIZE * num_arrivals), per_thread=True)


@simulates
def remote_view(_: Semantic, local_allocated_buffer: Barriers, remote_cta_rank: Any) -> Barriers:
    return replace(local_allocated_buffer, rank=integer(remote_cta_rank))


@simulates
def barrier_expect_bytes(semantic: Semantic, bar: Barriers, size: Any, pred: Any = None) -> None:
    task = semantic.task
    if not 0 <= integer(size) <= _MOST:
        raise Trap(f"expects {integer(size)} bytes on {bar}, which can count {_MOST}")
    if holds(pred):
        bar.resolve(task).arrive(task.event("barrier_expect_bytes"), task.release(), expecting=integer(size))
        task.pause()


@simulates
def barrier_arrive(
    semantic: Semantic, bar: Barriers, arrive_count: Any = 1, remote_cta_rank: Any = None, pred: Any = None
) -> None:
    task = semantic.task
    if holds(pred):
        barrier = (bar if remote_cta_rank is None else remote_view(semantic, bar, remote_cta_rank)).resolve(task)
        count = integer(arrive_count) * (task.warps * WARP_SIZE if bar.per_thread else 1)
        barrier.arrive(task.event("barrier_arrive"), task.release(), count)
        task.pause()


@simulates
def barrier_wait(semantic: Semantic, bar: Barriers, phase: Any, pred: Any = None) -> None:
    if holds(pred):
        bar.resolve(semantic.task).wait(semantic.task, integer(phase) & 1)

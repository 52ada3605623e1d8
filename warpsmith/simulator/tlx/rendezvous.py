"""Barriers that count threads: the named ones of a program, and the one of a cluster."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from warpsmith.simulator.faults import Trap, Unsupported
from warpsmith.simulator.scheduler import Clock, Event, Task, join
from warpsmith.simulator.semantic import Semantic
from warpsmith.simulator.tlx.registry import simulates
from warpsmith.simulator.tlx.tasks import WARP_SIZE
from warpsmith.simulator.values import integer

_NAMED_BARRIERS = 16


@dataclass
class _Round:
    expected: int
    arrived: Fraction = Fraction(0)
    arrivals: list[Event] = field(default_factory=list)
    clock: Clock = field(default_factory=dict)

    def complete(self) -> bool:
        return self.arrived >= self.expected


class _Rendezvous:
    def __init__(self, name: str, unit: str) -> None:
        self._name, self._unit = name, unit
        self._previous = self._current = _Round(0)

    def arrive(self, task: Task, operation: str, weight: Fraction, expected: int, wait: bool) -> None:
        if self._current.complete():
            self._previous, self._current = self._current, _Round(expected)
        this = self._current
        if expected != this.expected:
            raise Trap(f"gives {self._name} a count of {expected}, and the {this.arrivals[0]} {this.expected}")
        for earlier in self._previous.arrivals:
            if not earlier.precedes(task.clock):
                raise task.race(
                    f"arrives on {self._name}, and may count toward either of two rounds: "
                    f"nothing orders it after the {earlier}, which is in the earlier one"
                )
        this.arrivals.append(task.event(operation))
        this.arrived += weight
        join(this.clock, task.release())
        if wait:
            task.block(
                this.complete,
                lambda: f"waits on {self._name}, which has {this.arrived} of {expected} {self._unit}",
            )
            join(task.clock, this.clock)
        task.pause()


def _named(task: Task, bar: Any, threads: Any, wait: bool) -> None:
    number, expected, program = integer(bar), integer(threads), task.program
    if not 0 <= number < _NAMED_BARRIERS or expected <= 0 or expected % WARP_SIZE:
        raise Trap(f"uses named barrier {number} for {expected} threads: there are 16, and they count whole warps")
    # The compiler takes 0 for the default task, 1 for starting the others, and one for each of those.
    if program.partitions and number < 2 + program.partitions:
        raise Unsupported(f"a named barrier ({number}) shared with the compiler's own code")
    barrier = program.cluster.lookup(
        (program.rank, _Rendezvous, number), lambda: _Rendezvous(f"named barrier {number}", "threads")
    )
    operation = "named_barrier_wait" if wait else "named_barrier_arrive"
    barrier.arrive(task, operation, Fraction(task.warps * WARP_SIZE), expected, wait)


@simulates
def named_barrier_wait(semantic: Semantic, bar: Any, arrive_count: Any) -> None:
    _named(semantic.task, bar, arrive_count, wait=True)


@simulates
def named_barrier_arrive(semantic: Semantic, bar: Any, arrive_count: Any) -> None:
    _named(semantic.task, bar, arrive_count, wait=False)


@simulates
def cluster_barrier(semantic: Semantic) -> None:
    program = semantic.task.program
    barrier = program.cluster.lookup(_Rendezvous, lambda: _Rendezvous("the cluster's barrier", "programs"))
    share = Fraction(1, program.partitions + 1)  # a program has arrived when all of its tasks have
    barrier.arrive(semantic.task, "cluster_barrier", share, len(program.cluster.programs), wait=True)

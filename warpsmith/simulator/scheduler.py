"""Tasks, their vector clocks, and the seeded scheduler that interleaves them.

A clock maps each source of events (a task, one of its asynchronous streams, a barrier) to the last of its
ticks that is known to be over. Races are judged by clocks, so they do not depend on the interleaving.
"""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from greenlet import getcurrent, greenlet

from warpsmith.simulator.faults import Fault, Trap, Unsupported, Verdict

type Clock = dict[Hashable, int]
type Triple = tuple[int, int, int]

_PREEMPT = 0.25  # the chance that a task gives way at a synchronizing operation
_LAND_EARLY = 0.1  # the chance that asynchronous work completes while a task could still run


def join(clock: Clock, other: Clock) -> None:
    for source, tick in other.items():
        if clock.get(source, 0) < tick:
            clock[source] = tick


@dataclass(slots=True, eq=False)
class Event:
    """Something a task did, which is over for whoever knows `tick` of `source`."""

    source: Hashable
    tick: int
    task: Task
    line: int
    operation: str

    def precedes(self, clock: Clock) -> bool:
        return clock.get(self.source, 0) >= self.tick

    def __str__(self) -> str:
        return f"{self.operation} ({self.task.name}, line {self.line})"

    def fault(self, verdict: Verdict, predicate: str) -> Fault:
        return Fault(verdict, f"in {self.task.program}, {self.task.name}, line {self.line}, {predicate}")


class Stream:
    """Groups of asynchronous work that complete in the order of their issue."""

    def __init__(self) -> None:
        self.committed = 0
        self.finished = 0  # as far as its own task has waited

    def wait(self, clock: Clock, pending: int) -> None:
        self.finished = max(self.finished, self.committed - pending)
        join(clock, {self: self.finished})


@dataclass(eq=False)
class Cluster:
    """The programs that can reach each other's shared memory."""

    number: int
    programs: list[Program] = field(default_factory=list)
    state: dict[Hashable, Any] = field(default_factory=dict)
    synchronized: bool = False  # by what an atomic or a volatile load gave, with programs outside it

    def lookup(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Makes on first use, as a program may reach into a peer that has not got that far."""
        if key not in self.state:
            self.state[key] = make()
        return self.state[key]


@dataclass(eq=False)
class Program:
    index: Triple
    rank: int
    cluster: Cluster
    warps: int
    partitions: int = 0  # the tasks beside the default one
    waited: bool = False  # for the launches before this one
    incoming: list[Event] = field(default_factory=list)  # copies into its shared memory
    fences: list[tuple[Event, Clock]] = field(default_factory=list)  # each with what it came after

    def __str__(self) -> str:
        x, y, z = self.index
        return f"program {self.index if y or z else x}"


class Task:
    """A group of warps that runs one body of code."""

    def __init__(self, scheduler: Scheduler, program: Program, role: str, warps: int, replica: int = 0) -> None:
        self.scheduler = scheduler
        self.program = program
        self.role = role
        self.name = f"{role} of {program}" if len(program.cluster.programs) > 1 else role
        self.warps = warps
        self.replica = replica
        self.line = 0
        self.clock: Clock = {self: 1}
        self.dots, self.loads, self.stores, self.tensor_core = Stream(), Stream(), Stream(), Stream()
        self.allocations = 0
        self.done = False
        self.polling = False
        self.ready: Callable[[], bool] | None = None
        self.complaint: Callable[[], str] | None = None

    def __str__(self) -> str:
        return f"{self.name}, line {self.line},"

    def event(self, operation: str, stream: Stream | None = None) -> Event:
        """An event that is over at once, or with the group of `stream` that is committed next."""
        if stream is None:
            return Event(self, self.clock[self], self, self.line, operation)
        return Event(stream, stream.committed + 1, self, self.line, operation)

    def race(self, predicate: str) -> Fault:
        return self.event("").fault("race", predicate)

    def release(self) -> Clock:
        """What another task learns by synchronizing with this one now."""
        known = self.clock.copy()
        self.clock[self] += 1
        self.scheduler.changes += 1
        return known

    def pause(self) -> None:
        if self.scheduler.random.random() < _PREEMPT:
            self.scheduler.hub.switch()

    def block(self, ready: Callable[[], bool], complaint: Callable[[], str] | None = None) -> None:
        """Waits until `ready()`. The complaint says what for, should that never come."""
        if not ready():
            self.ready, self.complaint = ready, complaint
            self.scheduler.hub.switch()
            self.ready = self.complaint = None

    def poll(self, stuck: bool) -> None:
        """Lets other tasks and programs run in the midst of a loop that may be waiting for them."""
        scheduler, seen = self.scheduler, self.scheduler.changes
        if stuck:
            self.polling = True
            self.block(lambda: scheduler.changes != seen, lambda: "spins in a loop that nothing will end")
            self.polling = False
        else:
            scheduler.admit()
            scheduler.hub.switch()


class Scheduler:
    """Runs one cluster after another, and several at once only where one polls for another's work."""

    def __init__(self, seed: int, clusters: Iterable[Cluster], main: Callable[[Task], None]) -> None:
        self.random = random.Random(seed)
        self.queued = deque(clusters)
        self.hub = getcurrent()
        self.changes = 0  # counts whatever a polling loop could notice
        self._main = main
        self._tasks: dict[Task, greenlet] = {}
        self._in_flight: list[tuple[Hashable, Callable[[], None]]] = []

    def spawn(self, task: Task, body: Callable[[Task], None]) -> None:
        def run() -> None:
            with np.errstate(all="ignore"):  # each greenlet has a context of its own
                body(task)
            task.done = True

        self._tasks[task] = greenlet(run, self.hub)

    def later(self, complete: Callable[[], None], stream: Stream | None = None) -> None:
        """Completes asynchronous work at some later time: in any order, except within a stream."""
        self._in_flight.append((stream or complete, complete))

    def admit(self) -> None:
        if self.queued:
            for program in self.queued.popleft().programs:
                self.spawn(Task(self, program, "the main task", program.warps), self._main)

    def run(self) -> None:
        try:
            while self._tasks or self._in_flight or self.queued:
                runnable = [task for task in self._tasks if task.ready is None or task.ready()]
                if self._in_flight and (not runnable or self.random.random() < _LAND_EARLY):
                    self._land()
                elif runnable:
                    self._resume(self.random.choice(runnable))
                elif self.queued and (not self._tasks or any(task.polling for task in self._tasks)):
                    self.admit()
                else:
                    raise self._deadlock()
        finally:
            for unfinished in self._tasks.values():
                unfinished.throw()

    def _land(self) -> None:
        queue, _ = self.random.choice(self._in_flight)
        oldest = next(i for i, (other, _) in enumerate(self._in_flight) if other is queue)
        self.changes += 1
        self._in_flight.pop(oldest)[1]()

    def _resume(self, task: Task) -> None:
        try:
            self._tasks[task].switch()
        except Fault:
            raise
        except Trap as trap:
            raise task.event("").fault("crash", str(trap)) from None
        except Unsupported as lacking:
            raise Fault("unchecked", f"line {task.line} uses {lacking}, which the simulator lacks") from None
        except Exception as error:
            raise Fault("unchecked", f"the simulator cannot run line {task.line}: {error!r}") from error
        if task.done:
            del self._tasks[task]

    def _deadlock(self) -> Fault:
        stuck = [task for task in self._tasks if task.complaint]
        program = stuck[0].program
        waits = [f"{t} {t.complaint()}" for t in stuck if t.complaint and t.program.cluster is program.cluster]
        return Fault("deadlock", f"in {program}, {'; '.join(waits)}; no other task can run")

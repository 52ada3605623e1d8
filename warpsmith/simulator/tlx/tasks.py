"""Warp specialization: the tasks of a program, and its place in a cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from warpsmith.simulator.faults import Fault, Trap
from warpsmith.simulator.scheduler import Program, Task, join
from warpsmith.simulator.semantic import Semantic, make_tensor
from warpsmith.simulator.tlx.registry import simulates
from warpsmith.simulator.values import integer

WARP_SIZE = 32


class TaskBody(NamedTuple):
    run: Callable[[Task], None]
    warps: int | None  # None for the default task, which has the program's
    replicas: int


def specialize(parent: Task, bodies: list[TaskBody]) -> None:
    """Runs every replica of every body as a task, and waits for them all."""
    known, tasks = parent.release(), []
    for number, body in enumerate(bodies):
        for replica in range(body.replicas):
            role = f"task {number}" + (f" replica {replica}" if body.replicas > 1 else "")
            task = Task(parent.scheduler, parent.program, role, body.warps or parent.warps, replica)
            join(task.clock, known)
            if body.warps is None and replica == 0:  # the same warps, so the same work in flight
                task.dots, task.loads, task.stores = parent.dots, parent.loads, parent.stores
                task.tensor_core = parent.tensor_core
            parent.scheduler.spawn(task, body.run)
            tasks.append(task)
    parent.program.partitions = len(tasks) - 1
    parent.block(lambda: all(task.done for task in tasks))
    parent.program.partitions = 0
    for task in tasks:
        join(parent.clock, task.clock)


def finish(task: Task) -> None:
    """A program's shared memory goes to another as it ends, so no copy may still be writing to it."""
    for copy in task.program.incoming:
        if not copy.precedes(task.clock):
            raise Fault("race", f"{task.program} can end while the {copy} is in flight: nothing waits for it")


def peer(task: Task, rank: Any) -> Program:
    """The program of that rank in the task's cluster, or the task's own for None."""
    programs = task.program.cluster.programs
    number = task.program.rank if rank is None else integer(rank)
    if not 0 <= number < len(programs):
        raise Trap(f"reaches for rank {number} in a cluster of {len(programs)}")
    return programs[number]


def int32(value: int) -> Any:
    return make_tensor(np.int32(value), tl.int32)


@simulates
def async_task_replica_id(semantic: Semantic) -> int:
    return semantic.task.replica


@simulates
def num_warps(semantic: Semantic) -> int:
    return semantic.task.warps


@simulates
def cluster_cta_rank(semantic: Semantic) -> Any:
    return int32(semantic.task.program.rank)


@simulates
def cluster_size_1d(semantic: Semantic) -> Any:
    return int32(len(semantic.task.program.cluster.programs))

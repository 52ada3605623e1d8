"""Blackwell's cluster launch control: a running cluster takes over the work of one that has not started."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl

from warpsmith.simulator.semantic import Semantic
from warpsmith.simulator.tlx.allocation import local_alloc
from warpsmith.simulator.tlx.buffers import Buffer
from warpsmith.simulator.tlx.copies import deliver
from warpsmith.simulator.tlx.mbarriers import (
    Barriers,
    alloc_barriers,
    barrier_arrive,
    barrier_expect_bytes,
    barrier_wait,
)
from warpsmith.simulator.tlx.registry import Handle, Label, simulates
from warpsmith.simulator.tlx.tasks import int32

_NO_WORK = (-1, -1, -1)


@dataclass(eq=False)
class Context(Handle):
    label: Label
    empty: Barriers
    full: Barriers
    responses: Buffer


@simulates
def clc_create_context(semantic: Semantic, num_consumers: int, num_stages: int = 1) -> Context:
    empty, full = (alloc_barriers(semantic, num_stages, count) for count in (num_consumers, 1))
    responses = local_alloc(semantic, [4], tl.int32, num_stages)
    empty.label.name, full.label.name, responses.label.name = "clc_empty", "clc_full", "clc_response"
    return Context(Label(semantic.task.line), empty, full, responses)


@simulates
def clc_producer(
    semantic: Semantic, context: Context, p_producer: Any = None, multi_ctas: bool = False, k: Any = 0
) -> None:
    task = semantic.task
    leads = task.program.rank == 0  # it asks for the whole cluster
    barrier_wait(semantic, context.empty[k], p_producer, leads or not multi_ctas)
    barrier_expect_bytes(semantic, context.full[k], context.responses.nbytes)
    if leads:
        stolen = task.scheduler.queued.popleft() if task.scheduler.queued else None
        for program in task.program.cluster.programs:
            response = np.array([*(stolen.programs[program.rank].index if stolen else _NO_WORK), 0], np.int32)
            deliver(task, "clc_producer", response, context.responses[k], program, context.full[k])


@simulates
def clc_consumer(
    semantic: Semantic,
    context: Context,
    p_consumer: Any = None,
    multi_ctas: bool = False,
    k: Any = 0,
    return_3d: bool = False,
) -> Any:
    barrier_wait(semantic, context.full[k], p_consumer)
    x, y, z, _ = map(int32, context.responses[k].read(semantic.task.event("clc_consumer")))
    barrier_arrive(semantic, context.empty[k], remote_cta_rank=0 if multi_ctas else None)
    return (x, y, z) if return_3d else x

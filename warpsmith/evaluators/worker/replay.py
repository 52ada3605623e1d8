"""Performs a plan, with no help from the code that it was recorded from."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_leaves

from warpsmith.evaluators.plan import LAUNCH, READ_BACK, Call, Plan, Step
from warpsmith.evaluators.worker import values
from warpsmith.evaluators.worker.memory import POISONS, Guarded
from warpsmith.evaluators.worker.runner import Rig, Runner

type Launcher = Callable[[tuple[int, int, int], tuple[Any, ...]], None]

# Buffers by size and turn. Rivals share a pool, so neither gains from where its outputs happen to lie.
Pool = dict[tuple[int, int], Guarded]


class BoundCall:
    def __init__(
        self, call: Call, rig: Rig, kept: dict[int, UntypedStorage], launchers: Mapping[str, Launcher], pool: Pool
    ) -> None:
        self.call, self.device, self.launchers = call, rig.device, launchers
        self.storages = dict(enumerate(rig.storages)) | kept
        self.allocated: list[Guarded] = []
        results = {view.buffer for step in call.steps for view in step.results if view}
        turns = Counter[int]()
        buffers = dict(enumerate(call.buffers, len(rig.storages)))
        for number, buffer in buffers.items():
            if buffer.on_host:
                self.storages[number] = torch.empty(buffer.size, dtype=torch.uint8).untyped_storage()
            elif number not in results:
                turns[buffer.size] += 1
                if (key := (buffer.size, turns[buffer.size])) not in pool:
                    pool[key] = Guarded(buffer.size, self.device)
                self.allocated.append(pool[key])
                self.storages[number] = pool[key].storage
        self.uploads = []
        for number, buffer in buffers.items():
            if buffer.content:
                content = torch.frombuffer(bytearray(buffer.content), dtype=torch.uint8)
                for word, target, offset in buffer.pointers:
                    content[8 * word :][:8].view(torch.int64)[0] = self.storages[target].data_ptr() + offset
                place = values.as_bytes(self.storages[number])
                self.uploads.append((place, content.to(place.device)))
        # What depends on no operator's result is bound once, which keeps the host ahead of the device.
        self.steps = [
            functools.partial(self._late, step)
            if any(view.buffer in results for view in step.arguments.views)
            else self._bind(step)
            for step in call.steps
        ]

    def _late(self, step: Step) -> None:
        self._bind(step)()

    def _bind(self, step: Step) -> Callable[[], object]:
        arguments = values.unpack(step.arguments, self.storages, self.device)
        if step.op == LAUNCH:
            return functools.partial(self.launchers[step.binary], step.grid, arguments)
        if step.op == READ_BACK:
            return functools.partial(Tensor.cpu, arguments)
        name, overload = step.op.split(".")
        operator = getattr(getattr(torch.ops.aten, name), overload)

        def perform() -> None:
            result = operator(*arguments[0], **arguments[1])
            tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
            for view, tensor in zip(step.results, tensors, strict=False):
                if view:
                    if list(tensor.stride()) != view.strides:  # a trace on shapes may guess another layout
                        tensor = tensor.new_empty_strided(view.shape, view.strides).copy_(tensor)
                    self.storages[view.buffer] = tensor.untyped_storage()

        return perform

    def reset(self, poison: int) -> None:
        for buffer in self.allocated:
            buffer.poison(poison)
        for place, content in self.uploads:
            place.copy_(content)

    def perform(self) -> None:
        for step in self.steps:
            step()

    def returned(self) -> object:
        return values.unpack(self.call.outputs, self.storages, self.device)


class Replay:
    """A subject that performs a plan's first call once, and its later call from then on."""

    def __init__(self, runner: Runner, plan: Plan, rig: Rig, launchers: Mapping[str, Launcher], pool: Pool) -> None:
        self.plan, self._runner = plan, runner
        self._bind = functools.partial(BoundCall, rig=rig, launchers=launchers)
        self._pool = pool
        self._first = self.bound = self._bind(plan.first, kept={}, pool=pool if plan.first == plan.later else {})
        self._started = False
        self._kept: list[tuple[Tensor, Tensor]] = []

    @property
    def allocated(self) -> list[Guarded]:
        return self.bound.allocated + ([] if self.bound is self._first else self._first.allocated)

    def reset(self, poison: int) -> None:
        if self._started and self.bound is self._first and self.plan.first != self.plan.later:
            kept = {~number: self._first.storages[number] for number in self.plan.kept}
            self._kept = [(place, place.clone()) for place in map(values.as_bytes, kept.values())]
            self.bound = self._bind(self.plan.later, kept=kept, pool=self._pool)
        self.bound.reset(poison)

    def rewind(self) -> None:
        """Also forgets all that was learnt since the first call, so no timed call can build on another."""
        self.reset(POISONS[0])
        for place, content in self._kept:
            place.copy_(content)

    def __call__(self) -> object:
        self._started = True
        for step, perform in zip(self.bound.call.steps, self.bound.steps, strict=True):
            library = step.operator in self._runner.spec.allowed_ops
            with self._runner.calling_library() if library else contextlib.nullcontext():
                perform()
        return self.bound.returned()

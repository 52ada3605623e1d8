"""The one process that knows the expected values. It never runs a candidate's code."""

import contextlib
import dataclasses
import math
import os
import time
from collections import OrderedDict
from pathlib import Path

import psutil
import torch
import triton
from torch import Tensor

from warpsmith import targets
from warpsmith.errors import InputError
from warpsmith.evaluators import turns
from warpsmith.evaluators.messages import Case, Gpu, Host, Rejected, Slot, Spec, Trial
from warpsmith.evaluators.worker import arena, cases, draws, roofline, toolchain, values, weaknesses
from warpsmith.evaluators.worker.inputs import Inputs
from warpsmith.evaluators.worker.memory import release_hoard
from warpsmith.evaluators.worker.oracle import Answer, Oracle
from warpsmith.evaluators.worker.runner import set_precision, synchronize
from warpsmith.evaluators.worker.service import Service, WithHandle
from warpsmith.problems import shrinking
from warpsmith.problems.definition import Parameters, blame
from warpsmith.records import Accuracy, Verdict

ALIGNMENT = 512
TRIALS_AT_ONCE = 3  # of the largest case; timing takes that many
HUGE_BYTES = 5 << 29  # of a case's inputs and outputs
CONTEXT_BYTES = 4 << 30  # what the workers of one problem take by just being there


def aligned(size: float, to: int = ALIGNMENT) -> int:
    return math.ceil(size / to) * to


def bytes_of(case: Case) -> int:
    return sum(map(aligned, case.sizes)) + case.output_bytes


def draws_of(size: int) -> list[str]:
    return draws.FEWEST_DRAWS if size > HUGE_BYTES else draws.DRAWS  # no GPU has room for more


class Judge(Service):
    def tidy(self) -> None:
        release_hoard()

    def describe(self) -> Host:
        count = torch.cuda.device_count() if torch.cuda.is_available() and torch.version.cuda else 0
        return Host(
            toolchain=toolchain.versions(),
            tools=toolchain.abilities(),
            gpus=[self._gpu(index) for index in range(count)],
        )

    @staticmethod
    def _gpu(index: int) -> Gpu:
        device = torch.cuda.get_device_properties(index)
        more = triton.runtime.driver.active.utils.get_device_properties(index)
        usual = targets.cuda.target(
            device.major * 10 + device.minor, device.name, device.multi_processor_count, 0, 0, 0
        )
        facts = {
            "shared_bytes": more["max_shared_mem"],
            "threads": device.max_threads_per_multi_processor,
            "cache_bytes": device.L2_cache_size,
            "memory_bytes": device.total_memory,
        }
        peak = 2 * more["mem_clock_rate"] * 1e3 * more["mem_bus_width"] / 8
        return Gpu(target=usual.model_copy(update=facts), uuid=str(device.uuid), peak_bytes_per_second=peak)

    def footprint(self, path: Path) -> int | None:
        """About how much GPU memory all the problem's workers take, if shapes alone tell that."""
        oracle, kept, working = Oracle(path, "meta"), 0, 0
        try:
            for inputs in map(oracle.make, oracle.problem.CASES):
                with roofline.Census() as census:
                    outputs = oracle.outputs(inputs)
                given = sum(map(len, inputs.buffers))
                size = given + sum(output.nbytes for output in outputs)
                kept, working = kept + size * len(draws_of(size)), max(working, given + census.largest_bytes)
        except InputError:
            return None
        return CONTEXT_BYTES + kept + 8 * working  # float64 copies and their temporaries, or the arena and benches

    def load(self, path: Path, device: str, lock: Path | None) -> Spec:
        self.device, self.oracle, self.turn = device, Oracle(path, device), turns.Turn(lock)
        with self.turn.taken(turns.BESIDE_OTHERS):
            spec = self._load(device)
            self.tidy()
        for case in spec.cases if device == "cuda" else []:
            if bytes_of(case) > HUGE_BYTES:  # while no arena and no baseline takes up the room
                with self.turn.taken(turns.ALONE):
                    self._answers(case)
                    self.tidy()
        return spec

    def _load(self, device: str) -> Spec:
        problem = self.oracle.problem
        set_precision(problem.ALLOW_TF32)
        self.answers: OrderedDict[tuple[int, str], Answer | None] = OrderedDict()
        self.arenas: dict[int, Tensor] = {}
        memory = torch.cuda.mem_get_info()[0] if device == "cuda" else psutil.virtual_memory().available
        self.cache_bytes = memory // 4

        checks = problem.CHECKS or list(cases.derive(problem.CASES[0], self._elements))
        self.wide = None if problem.CHECKS else cases.wide(problem.CASES[0], self._elements, self._width)
        checks = [*checks, *filter(None, [self.wide])]
        self.parameters = [*checks, *problem.CASES]
        weights = [0.0] * len(checks) + (problem.WEIGHTS or [1.0] * len(problem.CASES))
        self.cases = [self._describe_case(index, weight) for index, weight in enumerate(weights)]
        self.cases = [case.model_copy(update={"updated": self.oracle.updated(case.arguments)}) for case in self.cases]
        runnable = [case for case in self.cases if case.small or device == "cuda"]
        staged = (size * min(TRIALS_AT_ONCE, len(draws_of(size))) for size in map(bytes_of, runnable))
        self.arena_bytes = aligned(max(staged, default=0) + (32 << 20), arena.GRANULE)
        return Spec(
            cases=self.cases,
            allowed_ops=problem.ALLOWED_OPS,
            allow_tf32=problem.ALLOW_TF32,
            arena_bytes=self.arena_bytes,
        )

    def _outline(self, parameters: Parameters) -> Inputs:
        """The inputs' shapes, without their memory where the problem's code allows."""
        try:
            return self.oracle.make(parameters, device="meta")
        except InputError:
            return self.oracle.make(parameters)

    def _elements(self, parameters: Parameters) -> float:
        try:
            inputs = self._outline(parameters)
            count = sum(math.prod(view.shape) for view in inputs.arguments.views)
            if count <= 2 * cases.SMALL_ELEMENTS:
                self.oracle.outputs(self.oracle.make(parameters))
        except InputError:
            return math.inf
        return count

    def _width(self, parameters: Parameters) -> float:
        return shrinking.width(view.shape for view in self._outline(parameters).arguments.views)

    def _draws(self, case: Case) -> list[str]:
        """The wide case looks for faults of indexing, which any values show, and may be slow to simulate."""
        if self.parameters[case.index] is self.wide:
            return draws.FEWEST_DRAWS
        return draws.MOST_DRAWS if case.small and bytes_of(case) <= HUGE_BYTES else draws_of(bytes_of(case))

    def _describe_case(self, index: int, weight: float) -> Case:
        problem, parameters = self.oracle.problem, self.parameters[index]
        inputs = self._outline(parameters) if self.device == "cpu" and weight else self.oracle.make(parameters)
        elements = sum(math.prod(view.shape) for view in inputs.arguments.views)
        small = not weight or elements <= 4 * cases.SMALL_ELEMENTS
        outputs, results, seconds, derived = [], {}, 0.0, not weight and not problem.CHECKS
        if small or self.device == "cuda":
            inputs = self.oracle.make(parameters) if self.device == "cpu" else inputs
            results = self.oracle.observe(inputs, small=small)
            synchronize(self.device)
            started = time.perf_counter()
            outputs = self.oracle.outputs(inputs)
            synchronize(self.device)
            seconds = time.perf_counter() - started
        with blame(self.oracle.path, "flop_count or byte_count"):
            flops, moved = (count and float(count(**parameters)) for count in (problem.flop_count, problem.byte_count))
        output_bytes = sum(aligned(output.numel() * output.itemsize) for output in outputs)
        memory_us = compute_us = 0.0
        if weight and self.device == "cuda":
            census = roofline.Census()
            with census if self.oracle.watchable else contextlib.nullcontext():
                self.oracle.outputs(inputs)
            memory_us = roofline.memory_us(moved or output_bytes + sum(map(len, inputs.buffers)), self.turn)
            compute_us = roofline.compute_us(flops or census.flops, [inputs.dtype(n) for n in inputs.floats], self.turn)
        return Case(
            index=index,
            label=cases.label(parameters) + (" (derived, for want of CHECKS)" if derived else ""),
            weight=weight,
            small=small,
            derived=derived,
            arguments=inputs.arguments,
            sizes=[len(buffer) for buffer in inputs.buffers],
            spent=[index for name in problem.IN_PLACE for index in self.oracle.views_named(inputs, name)],
            updated=[],
            results=results,
            output_bytes=output_bytes,
            certain_bytes=moved or (0 if self.oracle.updated(inputs.arguments) else output_bytes),
            memory_us=memory_us,
            compute_us=compute_us,
            reference_seconds=seconds,
        )

    def _answer(self, case: int, draw: str) -> Answer | None:
        if (case, draw) not in self.answers:
            if draw == draws.PLAIN:
                answer: Answer | None = self.oracle.answer(self.oracle.make(self.parameters[case]))
            else:
                plain = self._answer(case, draws.PLAIN)
                assert plain
                answer = self.oracle.redraw(self.parameters[case], draw, plain)
            self.answers[case, draw] = answer
            while sum(kept.nbytes for kept in self.answers.values() if kept) > self.cache_bytes:
                if (oldest := next(key for key, kept in self.answers.items() if kept)) == (case, draw):
                    break
                del self.answers[oldest]
        self.answers.move_to_end((case, draw))
        return self.answers[case, draw]

    def _answers(self, case: Case) -> list[Answer]:
        return [answer for draw in self._draws(case) if (answer := self._answer(case.index, draw))]

    def prepare_for_search(self) -> list[str]:
        """Works out the answers that there is room for. Gives the trivial kernels that would pass."""
        with self.turn.taken(turns.BESIDE_OTHERS):
            room = self.cache_bytes
            for case in self.cases if self.device == "cuda" else []:
                if (room := room - 2 * bytes_of(case) * len(self._draws(case))) > 0:
                    self._answers(case)
            tried = [case for case in self.cases if case.small] or (self.cases if self.device == "cuda" else [])
            found = weaknesses.find(self.oracle, map(self._answers, tried))
            self.tidy()
        return found

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info()[0]

    def open_arena(self) -> WithHandle:
        handle = arena.create(self.arena_bytes, self.device)
        self.arenas[handle] = arena.attach(handle, self.arena_bytes, self.device)
        return WithHandle(handle)

    def close_arena(self, number: int) -> None:
        del self.arenas[number]
        os.close(number)

    def stage(self, number: int, case: int, after: str | None, most: int) -> tuple[list[Trial], bool]:
        """Puts the inputs of a case's next draws into the arena. Also tells whether some did not fit."""
        shared, trials, end = self.arenas[number], list[Trial](), 0
        every = self._draws(self.cases[case])
        for draw in every[every.index(after) + 1 if after else 0 :]:
            if len(trials) < most and (answer := self._answer(case, draw)):
                sizes = [
                    *map(len, answer.inputs.buffers),
                    *(math.prod(o.shape) * o.dtype.itemsize for o in answer.outputs),
                ]
                offsets = [end + sum(map(aligned, sizes[:n])) for n in range(len(sizes) + 1)]
                if (end := offsets.pop()) > len(shared):
                    break
                inputs = offsets[: len(answer.inputs.buffers)]
                for offset, buffer in zip(inputs, answer.inputs.buffers, strict=True):
                    shared[offset : offset + len(buffer)] = buffer
                slots = [
                    Slot(offset=offset, dtype=values.name_of(output.dtype), shape=list(output.shape))
                    for offset, output in zip(offsets[len(inputs) :], answer.outputs, strict=True)
                ]
                trials.append(Trial(draw=draw, inputs=inputs, outputs=slots))
                # An earlier candidate's right answer must not be found lying there.
                shared[offsets[len(inputs)] : end] = 0xFF
        synchronize(self.device)
        return trials, end > len(shared)

    def grade(self, number: int, case: int, trials: list[Trial]) -> Accuracy | None:
        """The worst element of the outputs in the arena."""
        worst, accuracy = -1.0, None
        for trial in trials:
            answer = self._answer(case, trial.draw)
            assert answer
            for index, (wanted, slot) in enumerate(zip(answer.outputs, trial.outputs, strict=True)):
                if (
                    math.prod(slot.shape)
                    and (found := wanted.compare(arena.slot(self.arenas[number], slot))).severity > worst
                ):
                    worst, facts = found.severity, dataclasses.asdict(found)
                    accuracy = Accuracy(case=self.cases[case].label, draw=trial.draw, output=index, **facts)
                    if worst > 1:
                        raise Rejected(Verdict.WRONG, explain(accuracy), accuracy)
        return accuracy


def explain(accuracy: Accuracy) -> str:
    if not accuracy.rtol:
        return f"{accuracy}; integers must match, and a tie goes to the lowest index"
    unwritten = math.isnan(accuracy.got) or abs(accuracy.got) > 1e38
    return str(accuracy) + ("; it may be unwritten, or come from outside a tensor" if unwritten else "")

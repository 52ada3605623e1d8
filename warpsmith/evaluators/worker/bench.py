"""The worker that checks and times plans on the GPU. No candidate's Python ever runs in it."""

import dataclasses
import functools
import itertools
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from warpsmith.evaluators.messages import Effort, Spec, Timing, Trial
from warpsmith.evaluators.plan import LAUNCH, Binary, Recording
from warpsmith.evaluators.worker.flushing import Flusher
from warpsmith.evaluators.worker.memory import POISONS, Guarded
from warpsmith.evaluators.worker.replay import Pool, Replay
from warpsmith.evaluators.worker.runner import Rig, Runner
from warpsmith.evaluators.worker.stopwatch import Rival, Stopwatch


def as_tuples(signature: Any) -> Any:
    return tuple(map(as_tuples, signature)) if isinstance(signature, list) else signature


class Loaded:
    """A binary on the GPU, launched by Triton's own launcher."""

    def __init__(self, binary: Binary) -> None:
        self.driver = triton.runtime.driver.active
        facts = binary.metadata | {"target": GPUTarget(**binary.metadata["target"])}
        metadata = namedtuple("Metadata", facts)(**facts)
        signature = {name: as_tuples(kind) for name, kind in binary.signature.items()}
        source = SimpleNamespace(signature=signature, constants={}, fn=SimpleNamespace(arg_names=list(signature)))
        self.launcher = self.driver.launcher_cls(source, metadata)
        self.packed = make_backend(facts["target"]).pack_metadata(metadata)
        self.module, self.function, *_ = self.driver.utils.load_binary(facts["name"], binary.code, facts["shared"], 0)
        self.stream = self.driver.get_current_stream(0)

    def __call__(self, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
        self.launcher(*grid, self.stream, self.function, self.packed, None, None, None, *arguments)


class Bench(Runner):
    """Holds recordings in named places, such as "challenger" and "champion"."""

    def attach(self, spec: Spec, device: str) -> None:
        super().attach(spec, device)
        self.flusher = Flusher()
        self.places: dict[str, tuple[Recording, dict[str, Loaded]]] = {}
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.uint8, device=device))

    @functools.cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self.flusher)

    def put(self, place: str, recording: Recording) -> None:
        self.doing("loading its binaries", 30)
        for loaded in self.places.pop(place, (None, {}))[1].values():
            loaded.driver.utils.unload_module(loaded.module)
        self.places[place] = recording, {key: Loaded(binary) for key, binary in recording.binaries.items()}

    def _replay(self, place: str, rig: Rig, pool: Pool) -> Replay:
        recording, launchers = self.places[place]
        return Replay(self, recording.plans[rig.case.index], rig, launchers, pool)

    def run(self, case: int, trials: list[Trial], place: str, seconds: float) -> None:
        rig = self.rig(case)
        self.check(self._replay(place, rig, {}), rig, trials, seconds)

    def repeat(self, case: int, trials: list[Trial], place: str, runs: int, seconds: float) -> None:
        rig = self.rig(case)
        self.stress(self._replay(place, rig, {}), rig, trials[0], runs, seconds)

    def own_share(self, case: int, trials: list[Trial], place: str, seconds: float) -> float:
        """Of a call's time, in launches of its own."""
        rig = self.rig(case)
        self.check(replay := self._replay(place, rig, {}), rig, trials, seconds)
        replay.rewind()
        with self.running(rig, seconds):
            times = self.stopwatch.laps(replay.bound.steps)
        return float(times[[step.op == LAUNCH for step in replay.bound.call.steps]].sum() / times.sum())

    def baselines(self, rig: Rig) -> list[Rival]:
        return []

    def time(self, case: int, trials: list[Trial], places: list[str], effort: Effort, seconds: float) -> Timing:
        """Races the plans, and any baselines. The first plan's outputs, timed calls' too, go back to the judge.

        First calls get the last trial's inputs, which no timed call gets, so nothing kept from them is of use.
        """
        rig, pool, stopwatch = self.rig(case), Pool(), self.stopwatch
        replays = [self._replay(place, rig, pool) for place in places]
        self.check(replays[0], rig, trials[-1:], seconds)
        for replay in replays[1:]:
            with self.running(rig, seconds):
                rig.load(trials[-1])
                replay.reset(POISONS[0])
                replay()
        timed = trials[:-1] or trials
        turns, trial = itertools.chain(timed[:1], itertools.cycle(timed)), timed[0]

        def before_block(expected: float) -> None:
            nonlocal trial
            self.doing(f"timing on {rig.case.label}", seconds + 10 * expected)
            rig.load(trial := next(turns))

        def prepared(rival: Rival) -> Rival:
            def prepare() -> None:
                rival.prepare()
                rig.load(trial, rig.case.writable)

            return dataclasses.replace(rival, prepare=prepare)

        def witness() -> None:
            rig.hand_back(trial, rig.outputs(replays[0].bound.returned()))

        for replay in replays:
            replay.rewind()
        in_play = {*rig.buffers, *(buffer for replay in replays for buffer in replay.allocated)}
        rivals = [Rival(replay.bound.perform, replay.rewind) for replay in replays] + self.baselines(rig)
        with self.running(rig, seconds), self.flusher.watching([buffer.bytes for buffer in in_play]):
            timing = stopwatch.race([*map(prepared, rivals)], effort, before_block, witness)
            rig.inspect(trial, replays[0].allocated)
        return timing


class Sanitized(Bench):
    """A bench under compute-sanitizer, which must see where each tensor really ends."""

    def attach(self, spec: Spec, device: str) -> None:
        self.doing("starting under compute-sanitizer", 60)
        Guarded.margin = 0
        super().attach(spec, device)

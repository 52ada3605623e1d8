"""Times rivals on the GPU in shuffled rounds, with a cold cache, until their ratios are known well enough."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch

from warpsmith.evaluators.messages import Effort, Timing
from warpsmith.evaluators.worker.flushing import Flusher
from warpsmith.records import Z95, Ratio

TRIM = 0.1  # of the samples, at each end
MOST_SAMPLES_QUEUED = 512
BLOCK_SECONDS = 0.1
FEWEST_ROUNDS = 8
FAR_BEHIND = 2.0
CYCLES_PER_SECOND = 2e9
REST = 0.5  # times the kernel's own time. Without it a GEMM heats the GPU, and times drift by 10%.


def nothing() -> None:
    pass


@dataclass(frozen=True)
class Rival:
    call: Callable[[], object]
    prepare: Callable[[], object] = nothing  # runs before each call, untimed
    baseline: bool = False


def trimmed(samples: np.ndarray) -> Ratio:
    """The trimmed geometric mean, with Tukey and McLaughlin's standard error."""
    logs, count = np.sort(np.log(samples)), len(samples)
    cut = math.ceil(TRIM * count) if count >= 5 else 0
    kept = logs[cut : count - cut]
    error = logs.clip(kept[0], kept[-1]).std(ddof=1) * math.sqrt(count) / len(kept)
    student = 1 + 1.25 / (len(kept) - 1) + 4 / (len(kept) - 1) ** 2  # close to t / z at 95%
    return Ratio(value=math.exp(kept.mean()), error=float(error) * student)


def settled(gains: Sequence[Ratio], effort: Effort) -> bool:
    if effort.drop_losers and gains[0].value * math.exp(2 * Z95 * gains[0].error) < 1:
        return True
    # A ratio far from 1 decides nothing by its last digit.
    return all(Z95 * gain.error <= effort.precision * (1 if 0.9 < gain.value < 1.1 else 2) for gain in gains)


def far_behind(rivals: Sequence[Rival], times: np.ndarray) -> list[int]:
    """The baselines that another one outruns. They decide nothing, so a few rounds do for them."""
    baselines = [n for n, rival in enumerate(rivals) if rival.baseline]
    return [n for n in baselines if times[n] > FAR_BEHIND * min(times[baselines])]


class Stopwatch:
    def __init__(self, flush: Flusher) -> None:
        self._flush = flush
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * MOST_SAMPLES_QUEUED)]
        for event in self._events:
            event.record()
        self._shuffle = random.Random()
        flushes = self._block([Rival(flush)], 5, 1e-3, nothing)[0]
        self._flush_seconds = float(np.median(flushes)) / 1e6

    def _block(
        self, rivals: Sequence[Rival], rounds: int, pause: float, witness: Callable[[], None]
    ) -> tuple[np.ndarray, float]:
        """Microseconds by round and rival, and the host's seconds per call.

        The GPU pauses before each call, so that the host has always queued the whole call before it begins.
        """
        stream, count, cycles = torch.cuda.current_stream(), len(rivals), int(pause * CYCLES_PER_SECOND)
        order = [n for _ in range(rounds) for n in self._shuffle.sample(range(count), count)]
        witnessed = self._shuffle.choice([at for at, n in enumerate(order) if n == 0])
        pairs = list(zip(self._events[0::2], self._events[1::2], order, strict=False))
        costs = np.empty((rounds, count))
        torch.cuda._sleep(int(3e-4 * CYCLES_PER_SECOND))
        for at, (start, end, n) in enumerate(pairs):
            began = perf_counter()
            torch.cuda._sleep(cycles)
            rivals[n].prepare()
            self._flush()
            start.record(stream)
            rivals[n].call()
            end.record(stream)
            costs[at // count, n] = perf_counter() - began
            if at == witnessed:
                witness()
        torch.cuda.synchronize()
        times = np.empty((rounds, count))
        for at, (start, end, n) in enumerate(pairs):
            times[at // count, n] = start.elapsed_time(end) * 1e3
        return times, float(np.median(costs, axis=0).max())

    def laps(self, steps: Sequence[Callable[[], object]]) -> np.ndarray:
        """The median microseconds of each step, when they run in a row."""
        events, rounds = [torch.cuda.Event(enable_timing=True) for _ in range(len(steps) + 1)], []
        for _ in range(3):
            torch.cuda._sleep(int(len(steps) * 3e-4 * CYCLES_PER_SECOND))
            self._flush()
            for step, event in zip([nothing, *steps], events, strict=True):
                step()
                event.record()
            torch.cuda.synchronize()
            rounds.append([start.elapsed_time(end) * 1e3 for start, end in itertools.pairwise(events)])
        return np.asarray(np.median(rounds, axis=0))

    def race(
        self,
        rivals: Sequence[Rival],
        effort: Effort,
        before_block: Callable[[float], None] = lambda seconds: None,
        witness: Callable[[], None] = nothing,
    ) -> Timing:
        """`before_block` learns how long a block should take. In each, `witness` follows a first rival's call."""
        began = perf_counter()
        before_block(0.0)
        warm, host_seconds = self._block(rivals, 2, 0.0, nothing)
        typical = warm[-1]
        if far_behind(rivals, typical):  # or its Python kept the GPU waiting, as there was no pause
            warm = self._block(rivals, 4, 1.5 * host_seconds, nothing)[0]
            typical = np.median(warm, axis=0)
        slow = far_behind(rivals, typical)
        rivals, device_seconds = [r for n, r in enumerate(rivals) if n not in slow], np.delete(typical, slow) / 1e6
        pause = max(1.5 * host_seconds - self._flush_seconds, REST * device_seconds.mean(), 5e-6)
        round_seconds = device_seconds.sum() + len(rivals) * (pause + self._flush_seconds)
        most = max(2, min(MOST_SAMPLES_QUEUED // len(rivals), int(BLOCK_SECONDS / round_seconds)))
        blocks: list[np.ndarray] = []
        hopeless = effort.drop_losers and device_seconds[0] > 1.5 * device_seconds[1]
        affordable = max(FEWEST_ROUNDS, int(3 * BLOCK_SECONDS / round_seconds))  # long calls scatter little
        rounds, least = 0, 3 if hopeless else min(effort.min_rounds, affordable)
        while True:
            more = min(most, max(least - rounds, rounds // 2, 2))
            before_block(more * round_seconds)
            blocks.append(self._block(rivals, more, pause, witness)[0])
            if (rounds := rounds + more) < least:
                continue
            times = np.concatenate(blocks)
            gains = [trimmed(times[:, n] / times[:, 0]) for n in range(1, len(rivals))]
            if settled(gains, effort) or perf_counter() - began > effort.seconds:
                for n in slow:
                    gains.insert(n - 1, trimmed(warm[:, n] / warm[:, 0]))
                own = trimmed(times[:, 0]).value
                return Timing(time_us=own, gains=gains, rounds=rounds, blocks=len(blocks))

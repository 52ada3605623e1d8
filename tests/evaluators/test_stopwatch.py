import itertools
from collections import Counter

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from warpsmith.evaluators import profiler
from warpsmith.evaluators.messages import CONFIRMING, SCREENING
from warpsmith.evaluators.worker.flushing import Flusher
from warpsmith.evaluators.worker.stopwatch import Rival, Stopwatch, settled, trimmed
from warpsmith.records import Ratio


@pytest.mark.parametrize("count", [6, 30, 1000])
def test_intervals_cover_the_truth_despite_outliers(count):
    chance, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        samples = 1.02 * np.exp(chance.normal(0, 0.05, count)) * chance.choice([0.2, 1, 5], count, p=[0.01, 0.98, 0.01])
        ratio = trimmed(samples)
        covered += ratio.low < 1.02 < ratio.high
    assert 925 < covered < 985


def test_only_a_screening_drops_losers_early():
    loser, close = [Ratio(value=0.8, error=0.02)], [Ratio(value=0.99, error=0.02)]
    assert settled(loser, SCREENING)
    assert not settled(close, SCREENING)
    assert not settled(loser, CONFIRMING)


def test_reads_stall_reasons():
    names = [profiler.METRIC.replace("(.*)", name) for name in ("barrier", "long_scoreboard", "wait")]
    rows = [["ID", *names], ["", "inst", "inst", "inst"], ["0", "250.0", "1,745.0", "5"]]
    output = "==PROF== Connected\n" + "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)
    assert profiler.parse(output) == {"long_scoreboard": 0.873, "barrier": 0.125}


@triton.jit
def pinning_copy(x_ptr, out_ptr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + at, tl.load(x_ptr + at, eviction_policy="evict_last"))


def test_only_a_baseline_that_is_slow_on_the_device_gets_few_rounds():
    ours, eager, compiled = Rival(lambda: 5.0), Rival(lambda: 12.0, baseline=True), Rival(lambda: 5.5, baseline=True)
    calls = Counter()

    class Scripted(Stopwatch):
        def __init__(self):
            self._flush_seconds = 0.0

        def _block(self, rivals, rounds, pause, witness):
            calls.update(dict.fromkeys(rivals, rounds))
            times = [rival.call() + 50 * (rival is compiled and not pause) for rival in rivals]  # its slow Python
            return np.tile(times, (rounds, 1)), 1e-4

    timing = Scripted().race([ours, eager, compiled], CONFIRMING)
    assert [gain.value for gain in timing.gains] == pytest.approx([2.4, 1.1])
    assert calls[eager] < CONFIRMING.min_rounds < calls[compiled]


@pytest.mark.gpu
def test_an_input_that_was_pinned_in_the_cache_is_as_cold_as_one_that_was_not_read_lately():
    (out, *inputs), flusher = (memory := torch.rand(18, 1 << 22, device="cuda")), Flusher()

    def reading(tensors):
        turns = itertools.cycle(tensors)
        return Rival(lambda: pinning_copy[(len(out) // 1024,)](next(turns), out))

    with flusher.watching([memory.view(torch.uint8).flatten()]):
        [gain] = Stopwatch(flusher).race([reading(inputs[:1]), reading(inputs[1:])], CONFIRMING).gains
    assert gain.value == pytest.approx(1, abs=0.02)


@pytest.mark.gpu
def test_a_flush_leaves_freed_memory_alone():
    with (flusher := Flusher()).watching([torch.empty(1 << 30, dtype=torch.uint8, device="cuda")]):
        flusher()
    torch.cuda.empty_cache()
    flusher()
    assert torch.ones(1, device="cuda").item() == 1

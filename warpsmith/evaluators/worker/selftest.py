"""Tests the stopwatch on kernels whose ratios are known."""

import functools

import torch
import triton
import triton.language as tl

from warpsmith.evaluators.messages import CONFIRMING, SECOND_LOOK, Timing
from warpsmith.evaluators.wire import Wire
from warpsmith.evaluators.worker.flushing import Flusher
from warpsmith.evaluators.worker.service import Service
from warpsmith.evaluators.worker.stopwatch import Rival, Stopwatch


@triton.jit(do_not_specialize=["steps"])
def chain(x_ptr, steps):  # type: ignore[no-untyped-def]
    """Each step needs the one before, so the time is linear in `steps`."""
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + at)
    for _ in tl.range(steps, loop_unroll_factor=1):
        x = x * 0.999 + 0.001
    tl.store(x_ptr + at, x)


class SelfTest(Service):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self.stopwatch = Stopwatch(Flusher())
        self.x = torch.rand(torch.cuda.get_device_properties(0).multi_processor_count * 128, device="cuda")
        self.kernel = chain[(len(self.x) // 128,)](self.x, 0)[len(self.x) // 128, 1, 1]
        timing = self.stopwatch.race([self._rival(0), self._rival(100_000)], SECOND_LOOK)
        self.empty_us, self.step_us = timing.time_us, timing.time_us * (timing.gains[0].value - 1) / 100_000

    def _rival(self, steps: float) -> Rival:
        return Rival(functools.partial(self.kernel, self.x, round(steps)))

    def trial(self, time_us: float, slowdowns: list[float]) -> Timing:
        """Races a kernel of about that time against ones that do so much more work."""
        steps = max(0.0, (time_us - self.empty_us) / self.step_us)
        time_us = max(time_us, self.empty_us)
        rivals = [self._rival(steps + slowdown * time_us / self.step_us) for slowdown in (0.0, *slowdowns)]
        return self.stopwatch.race(rivals, CONFIRMING)

"""The peers' sides, and paired timings by Warpsmith's stopwatch."""

import functools
import importlib
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
from triton.runtime import JITFunction

from peers import age

DEVICE = "cuda"
TRIALS, WARMUPS, TIMINGS = 5, 3, 100  # as in KernelBench


@functools.cache
def load(path):
    from warpsmith.problems.definition import import_file

    return import_file(Path(path), Path(path).stem)


def inputs_of(problem, case=None, seed=0):
    torch.manual_seed(seed)
    with torch.device(DEVICE):
        return problem.make_inputs(**case or problem.CASES[0])


def verify(got, expected):
    """Only makes sure that a rival does the same job. Each error is measured against the largest output."""
    for one, other in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, expected)), strict=True):
        error, scale = (one.float() - other.float()).abs().max().item(), other.abs().max().item()
        if one.shape != other.shape or not error <= 0.02 * scale:
            raise AssertionError(f"its output is off by {error:.3g}, where the largest is {scale:.3g}")


@functools.cache
def stopwatch():
    from warpsmith.evaluators.worker.flushing import Flusher
    from warpsmith.evaluators.worker.stopwatch import Stopwatch

    return Stopwatch(flusher := Flusher()), flusher


def race(calls, inputs, baselines=(), seconds_each=0.5):
    """The first call's time, and how much faster that is than each of the others."""
    from warpsmith.evaluators.messages import Effort
    from warpsmith.evaluators.worker.stopwatch import Rival
    from warpsmith.exporter.runtime.testing import bytes_in_play

    watch, flusher = stopwatch()
    field = [*map(Rival, calls), *(Rival(call, baseline=True) for call in baselines)]
    with flusher.watching(bytes_in_play(inputs, calls)):
        return watch.race(field, Effort(precision=0.0025, seconds=seconds_each * len(field), min_rounds=30))


def duel(ours, theirs, inputs):
    [gain] = (timing := race([ours, theirs], inputs)).gains
    return {"time_us": timing.time_us, "gain": gain.value, "low": gain.low, "high": gain.high}


def failure(error):
    traceback.print_exception(error, limit=-3)
    return {"error": f"{type(error).__name__}: {error}"[:300]}


def checked(function, inputs, expected):
    verify(function(*inputs), expected)
    return functools.partial(function, *inputs)


def launches_alone(function, inputs, expected):
    """A peer's Triton launches, without the checks on the host that would keep the GPU waiting."""
    with mock.patch.object(JITFunction, "run", autospec=True, side_effect=JITFunction.run) as run:
        checked(function, inputs, expected)
    if not run.call_args_list:
        raise AssertionError("it launched no Triton kernel")
    return lambda: [JITFunction.run(*call.args, **call.kwargs) for call in run.call_args_list]


def evaluate(problem, kernel):
    """What KernelBench does with a candidate, in a process that has nothing loaded yet."""
    problem, run = load(problem), load(kernel).run
    for trial in range(TRIALS):
        inputs = inputs_of(problem, seed=trial)
        verify(run(*inputs), problem.reference(*inputs))
    times = []
    for _ in range(WARMUPS + TIMINGS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run(*inputs)
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    yield {"mean_us": sum(times[WARMUPS:]) / TIMINGS}


def helion_search(problem):
    from helion.autotuner.metrics import register_post_autotune_hook

    from peers import in_helion

    register_post_autotune_hook((searches := []).append)
    problem = load(problem)
    inputs = inputs_of(problem)
    checked(in_helion.tuned(in_helion.gemm, inputs), inputs, problem.reference(*inputs))
    [search] = searches
    yield {"seconds": search.autotune_time, "configs": search.num_configs_tested, "best_us": search.best_perf_ms * 1e3}


def autotune(problem, kernel, found, champion):
    """Runs the tutorial's autotuner. Then times its choice beside the configs `found`, and beside our champion."""
    problem, tutorial = load(problem), load(kernel)
    inputs, tuner = inputs_of(problem), tutorial.matmul_kernel_tlx_ws
    tutorial.run(*inputs)
    torch.cuda.synchronize()
    yield {"at": age(), "its_tuning_alone": tuner.bench_time, "its_configs": len(tuner.configs_timings)}
    expected = problem.reference(*inputs)
    calls = [checked(module.run, inputs, expected) for module in (tutorial, *map(load, found))]
    yield {"relative": [1.0, *(gain.value for gain in race(calls, inputs).gains)]}
    if champion:
        yield duel(checked(load(champion).run, inputs, expected), calls[0], inputs)


def operators(peer, champions, shapes=None, generations=None):
    """Each champion beside the peer's kernel, case by case."""
    from warpsmith import seeds

    if peer == "Liger":
        sys.modules.update(peft=None, transformers=None)  # it would spend many seconds on importing them
    library = importlib.import_module(f"peers.in_{peer.lower()}")
    for name, function in library.OPERATORS.items():
        if name not in champions:
            print(f"{name} is left out: it has no champion, or was not asked for", file=sys.stderr)
            continue
        problem = load(seeds.FOLDER / name / "problem.py")
        for case in problem.CASES[:shapes]:
            what = {"what": " ".join([name, *(f"{key}={value}" for key, value in case.items())])}
            try:
                inputs = inputs_of(problem, case)
                ours = checked(load(champions[name]).run, inputs, expected := problem.reference(*inputs))
                theirs = library.tuned(function, inputs, generations) if generations else function
                yield what | duel(ours, launches_alone(theirs, inputs, expected), inputs)
            except Exception as error:
                yield what | failure(error)

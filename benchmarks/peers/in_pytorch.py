"""Exported winners beside eager PyTorch, `torch.compile` with max-autotune, and each problem's own baselines.

Several processes share the cases. They compile side by side, and take turns on the GPU.
"""

import functools
import multiprocessing
import os
import random
from pathlib import Path

import torch

from peers import rivals
from peers.held_out import HELD_OUT
from warpsmith.evaluators import turns
from warpsmith.evaluators.worker import cases, roofline, toolchain
from warpsmith.evaluators.worker.referee import compile_off_the_gpu
from warpsmith.evaluators.worker.runner import set_precision
from warpsmith.evaluators.worker.values import tensors_in
from warpsmith.exporter.runtime.comparing import Problem
from warpsmith.problems import definition
from warpsmith.records import Measurement

MODE = "max-autotune-no-cudagraphs"
LOCK = Path("gpu.lock")


@functools.cache
def own_turn():
    """This process's, which it gives up while it compiles."""
    compile_off_the_gpu(turn := turns.Turn(LOCK))
    return turn


def measure_ceilings():
    """Before any race, as one of large GEMMs leaves the GPU throttled for a while."""
    with (turn := own_turn()).taken(turns.BESIDE_OTHERS):
        roofline.memory_us(1, turn)
        for dtype in (torch.float16, torch.bfloat16):
            roofline.compute_us(1, [dtype], turn)


def roofs(problem, case, tensors, census, turn):
    """The bytes that a call must move, and the times that the GPU's measured ceilings allow."""
    moved = problem.byte_count(**case) if problem.byte_count else sum(tensor.nbytes for tensor in tensors)
    flops = problem.flop_count(**case) if problem.flop_count else census.flops
    floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    return moved, {"memory_us": roofline.memory_us(moved, turn), "compute_us": roofline.compute_us(flops, floats, turn)}


def checked(function, reference, inputs, expected):
    """PyTorch's 16-bit atomics may be further off than a quick check allows. Then a wider type decides."""
    try:
        rivals.verify(function(*inputs), expected)
    except AssertionError:
        if Problem(reference).compare(function, inputs, trial=False):
            raise
    return functools.partial(function, *inputs)


def measure(files, case, weight, turn):
    problem, export = definition.load(Path(files["problem"])), rivals.load(files["export"])
    set_precision(problem.ALLOW_TF32)
    torch.set_grad_enabled(False)
    inputs = rivals.inputs_of(problem, case)
    with roofline.Census() as census:
        expected = problem.reference(*inputs)
    compiled = torch.compile(problem.reference, dynamic=False, mode=MODE)
    ours = {"export": export.run} | ({"seed": rivals.load(files["seed"]).run} if weight and files["seed"] else {})
    calls = {name: checked(function, problem.reference, inputs, expected) for name, function in ours.items()}
    moved, limits = roofs(problem, case, tensors_in([inputs, expected]), census, turn)
    source = torch.randint(256, (int(moved) // 2,), dtype=torch.uint8, device=rivals.DEVICE)
    calls["copy"] = functools.partial(torch.empty_like(source).copy_, source)
    theirs = {"eager": problem.reference, "torch.compile": compiled, **problem.BASELINES}
    baselines = {name: functools.partial(function, *inputs) for name, function in theirs.items()}
    for call in baselines.values():
        call()
    rivals.stopwatch()
    torch.cuda.synchronize()
    with turn.taken(turns.ALONE):
        timing = rivals.race([*calls.values()], inputs, [*baselines.values()], seconds_each=0.06)
    gains = dict(zip([*calls, *baselines][1:], timing.gains, strict=True))
    measured = Measurement(
        case=cases.label(case),
        weight=weight or 1,
        time_us=timing.time_us,
        speedup=min((gains[name] for name in baselines), key=lambda gain: gain.value),
        baselines_us={name: timing.time_us * gains[name].value for name in baselines},
        rounds=timing.rounds,
        **limits,
    )
    venue = f"{torch.cuda.get_device_name()} ({toolchain.versions()})"
    over = {f"over_{name}": gains[name].model_dump() for name in calls if name in gains}
    return {"measured": measured.model_dump(), "served_by": export.explain(*inputs), "venue": venue, **over}


def report(job):
    name, files, position, (case, weight) = job
    what = {"problem": name, "position": position, "case": cases.label(case), "held_out": not weight}
    with (turn := own_turn()).taken(turns.BESIDE_OTHERS):
        try:
            return what | measure(files, case, weight, turn)
        except Exception as error:
            return what | rivals.failure(error)
        finally:
            torch._dynamo.reset_code_caches()
            torch.cuda.empty_cache()


def exports(winners):
    """`winners` has the files of each problem. A held-out case has no weight."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    LOCK.touch()
    jobs = []
    for name, files in winners.items():
        problem = definition.load(Path(files["problem"]))
        unseen = [(problem.CASES[0] | changes, 0) for changes in HELD_OUT.get(name, [])]
        seen = zip(problem.CASES, problem.WEIGHTS or [1] * len(problem.CASES), strict=True)
        jobs += [(name, files, *numbered) for numbered in enumerate([*seen, *unseen])]
    random.Random(0).shuffle(jobs)  # so that the slow compilations of one problem overlap with the timing of others
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)), measure_ceilings) as pool:
        yield from pool.imap_unordered(report, jobs)

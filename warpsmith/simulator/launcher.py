"""The two ways into the simulator."""

import linecache
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any
from unittest import mock

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from warpsmith.simulator import arguments, tlx
from warpsmith.simulator.builder import Builder, compiler_options
from warpsmith.simulator.faults import Fault, Unsupported
from warpsmith.simulator.global_memory import GlobalMemory
from warpsmith.simulator.interpreter import Interpreter
from warpsmith.simulator.scheduler import Cluster, Program, Scheduler, Task, Triple


def launch(
    fn: Any,
    grid: Sequence[int],
    args: Sequence[Any],
    *,
    num_warps: int = 4,
    cluster: Sequence[int] = (1, 1, 1),
    seed: int = 0,
    memory: Sequence[Any] = (),
    settled: Sequence[Any] | None = None,
    tf32: bool = True,
) -> None:
    """Runs the jit function `fn` on CPU tensors, in place, or raises a `Fault`.

    `grid` counts programs, which `cluster` groups. `args` has a value for every parameter, constexprs
    included. `memory` is further tensors, which the kernel may reach through tables of pointers.
    `settled` marks a `launch_pdl`, and has the tensors that it may read before its `gdc_wait`.
    `tf32` tells whether the target has that format.
    """
    path = fn.fn.__code__.co_filename
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the compiler has given the front end's warnings already
            _simulate(fn, _triple(grid), args, num_warps, _triple(cluster), seed, memory, settled, tf32)
    except Fault as fault:
        report = f"{fn.__name__}: {fault}{_quote_lines(fault.report, path)}"
        raise Fault(fault.verdict, report) from fault.__cause__
    except Unsupported as lacking:
        raise Fault("unchecked", f"{fn.__name__}: the simulator lacks {lacking}") from None
    except Exception as error:
        raise Fault("unchecked", f"{fn.__name__}: the simulator failed: {error!r}") from error


def tune_afresh(_tuner: Any, _key: Any, _configs: Any, tune: Callable[[], None]) -> bool:
    """In place of `Autotuner.check_disk_cache`, which would keep pretended times for a later run on a GPU."""
    tune()
    return False


@contextmanager
def intercept(seed: int = 0) -> Iterator[None]:
    """Sends `kernel[grid](...)` to `launch`, with no compiler. An autotuner takes its first config."""

    def run(fn: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        for hook in fn.pre_run_hooks:
            hook(*args, **kwargs)
        bound = fn.signature.bind(*args, **{name: kwargs[name] for name in fn.arg_names if name in kwargs})
        bound.apply_defaults()
        launch(
            fn,
            grid(bound.arguments) if callable(grid) else grid,
            list(bound.arguments.values()),
            num_warps=kwargs.get("num_warps", 4),
            cluster=kwargs.get("ctas_per_cga") or (1, 1, 1),
            seed=seed,
        )

    tuning: dict[str, Any] = {"_bench": lambda *_, **__: [0.0, 0.0, 0.0], "check_disk_cache": tune_afresh}
    with mock.patch.object(JITFunction, "run", run), mock.patch.multiple(Autotuner, **tuning):
        yield


def _simulate(
    fn: Any,
    grid: Triple,
    args: Sequence[Any],
    warps: int,
    shape: Triple,
    seed: int,
    extra: Sequence[Any],
    settled: Sequence[Any] | None,
    tf32: bool,
) -> None:
    if any(size % part for size, part in zip(grid, shape, strict=True)):
        raise Fault("crash", f"the grid {grid} is not made of whole clusters of {shape}")
    named = [*zip(fn.arg_names, args, strict=True), ("memory", tuple(extra))]
    extents = [extent for name, value in named for extent in arguments.extents(name, value)]
    memory = GlobalMemory(extents, settled and [start for _, start, _ in arguments.extents("", tuple(settled))])
    values = [arguments.bind(parameter, arg, memory) for parameter, arg in zip(fn.params, args, strict=True)]
    options = compiler_options(tf32=tf32)

    def main(task: Task) -> None:
        Interpreter(Builder(task, memory, grid, options), fn.fn.__code__.co_filename).call(fn, values, {})
        tlx.finish(task)

    Scheduler(seed, _clusters(grid, shape, warps), main).run()
    # Kernels read stray elements and discard them, so such a conflict counts only if the order matters.
    if suspicion := memory.suspicion:
        forwards = memory.rewind()
        Scheduler(seed, reversed(_clusters(grid, shape, warps)), main).run()
        if memory.written() != forwards:
            raise Fault("race", f"{suspicion}, and the result changes with the order of the programs")


def _triple(sizes: Sequence[int]) -> Triple:
    x, y, z = (*map(operator.index, sizes), 1, 1)[:3]
    return x, y, z


def _points(sizes: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> list[Triple]:
    """In the order in which a GPU starts programs: x first."""
    axes = [range(0, size, step) for size, step in zip(sizes, steps, strict=True)]
    return [(x, y, z) for z, y, x in product(*reversed(axes))]


def _clusters(grid: Triple, shape: Triple, warps: int) -> list[Cluster]:
    clusters, members = [], _points(shape)
    for number, (x, y, z) in enumerate(_points(grid, shape)):
        cluster = Cluster(number)
        for rank, (dx, dy, dz) in enumerate(members):
            cluster.programs.append(Program((x + dx, y + dy, z + dz), rank, cluster, warps))
        clusters.append(cluster)
    return clusters


def _quote_lines(report: str, path: str) -> str:
    numbers = sorted({int(number) for number in re.findall(r"\bline (\d+)", report)})
    return "".join(f"\n  {n}: {text}" for n in numbers if (text := linecache.getline(path, n).strip()))

"""A bench that also holds the baselines. Only contenders reach it, so it outlives the crashes of others."""

import contextlib
import functools
import os
import threading
from pathlib import Path
from typing import Any

import torch
import triton

from warpsmith.errors import HostError
from warpsmith.evaluators import turns
from warpsmith.evaluators.messages import Trial
from warpsmith.evaluators.worker.bench import Bench
from warpsmith.evaluators.worker.compiler import CACHE, import_the_compiler
from warpsmith.evaluators.worker.oracle import Oracle
from warpsmith.evaluators.worker.runner import Rig, set_precision
from warpsmith.evaluators.worker.stopwatch import Rival
from warpsmith.problems.definition import Parameters

BASELINE_SECONDS = 900.0


def compile_off_the_gpu(turn: turns.Turn) -> None:
    """Others may use the GPU while PyTorch compiles, but not while it times its own choices."""
    from torch._dynamo import callback
    from torch._inductor.runtime.benchmarking import benchmarker

    def switch(kind: int, event: callback.CallbackArgs) -> None:
        if event.callback_trigger is callback.CallbackTrigger.DYNAMO:
            turn.switch(kind)

    callback.on_compile_start(functools.partial(switch, turns.OFF))
    callback.on_compile_end(functools.partial(switch, turns.BESIDE_OTHERS))
    vars(benchmarker)["benchmark_gpu"] = turn.taken(turns.ALONE)(benchmarker.benchmark_gpu)
    build, owner = triton.compile, threading.current_thread()

    def off(*arguments: Any, **options: Any) -> Any:
        """With max-autotune, it goes on compiling during the first call."""
        with turn.taken(turns.OFF) if threading.current_thread() is owner else contextlib.nullcontext():
            return build(*arguments, **options)

    triton.compile = triton.compiler.compile = off


def start_libraries(lock: Path) -> None:
    """The context and cuBLAS take most of a second, in which another thread may import."""
    with (
        contextlib.closing(turns.Turn(lock)) as turn,
        turn.taken(turns.BESIDE_OTHERS),
        contextlib.suppress(RuntimeError),  # the baselines will meet the same fault
    ):
        tiny = torch.zeros(16, 16, dtype=torch.float16, device="cuda")
        tiny @ tiny


class Referee(Bench):
    def load(self, path: Path, mode: str, lock: Path) -> list[dict[str, str]]:
        """Runs each baseline once on each timed case, which compiles it. Gives their errors, or empty strings."""
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(CACHE / "inductor"), TORCHINDUCTOR_COMPILE_THREADS="1")
        torch.cuda.init()
        (starting := threading.Thread(target=start_libraries, args=[lock])).start()
        oracle, self.turn = Oracle(path, "cuda"), turns.Turn(lock)
        import_the_compiler()  # after the problem, which may set its variables
        problem = oracle.problem
        set_precision(problem.ALLOW_TF32)
        torch.set_grad_enabled(False)
        compiled = torch.compile(problem.reference, dynamic=False, mode=mode)
        torch._dynamo.config.recompile_limit = 1024  # past it, `torch.compile` would silently run eagerly
        compile_off_the_gpu(self.turn)
        self.functions = {"eager": problem.reference, "torch.compile": compiled, **problem.BASELINES}
        starting.join()
        self.errors = [self._warm(oracle, parameters) for parameters in problem.CASES]
        self.turn.close()  # from here on the parent holds the GPU for it
        return self.errors

    def _warm(self, oracle: Oracle, parameters: Parameters) -> dict[str, str]:
        errors = {}
        for name, function in self.functions.items():
            self.doing(f"preparing the baseline {name}", BASELINE_SECONDS)
            # A problem's own baseline may have an autotuner.
            with self.turn.taken(turns.ALONE if name in oracle.problem.BASELINES else turns.BESIDE_OTHERS):
                try:
                    function(*oracle.make(parameters).unpack("cuda"))
                    torch.cuda.synchronize()
                    errors[name] = ""
                except Exception as error:
                    errors[name] = f"{type(error).__name__}: {error}".partition("\n")[0]
                    if "out of memory" in str(error):
                        raise HostError(f"the GPU is short of memory for the baseline {name}") from error
                self.tidy()
        return errors

    def baselines(self, rig: Rig) -> list[Rival]:
        errors = self.errors[self.spec.timed.index(rig.case)]
        usable = (function for name, function in self.functions.items() if not errors[name])
        return [Rival(functools.partial(function, *rig.arguments), baseline=True) for function in usable]

    def ready_spin(self, case: int, trial: Trial, name: str) -> None:
        self.wind_up(self.functions[name], self.rig(case), trial, BASELINE_SECONDS)

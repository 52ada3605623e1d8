"""The worker that runs one candidate's Python: on shapes alone, in the simulator, or on the GPU."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner

from warpsmith import simulator, targets
from warpsmith.evaluators.messages import Case, Rejected, Spec, Trial
from warpsmith.evaluators.plan import Binary, Plan, Recording
from warpsmith.evaluators.worker import standin, values
from warpsmith.evaluators.worker.program import KERNEL, Program, explained
from warpsmith.evaluators.worker.recorder import NeedsData, overlaps, unwatched
from warpsmith.evaluators.worker.replay import Replay
from warpsmith.evaluators.worker.runner import Runner
from warpsmith.evaluators.worker.tunings import Tunings
from warpsmith.simulator.launcher import tune_afresh
from warpsmith.targets import Target

SIMULATED_PROCESSORS = 2  # so that a persistent kernel takes several tiles of a small case


class Host(Runner):
    def prepare(
        self, source: str, target: Target | None, seconds: float, compile_seconds: float, gpu_seconds: float
    ) -> None:
        """With a target, that is stood in for. Without one, the real GPU is used."""
        KERNEL.write_text(source, encoding="utf-8", errors="replace")
        self.seconds, self.compile_seconds, self.gpu_seconds = seconds, compile_seconds, gpu_seconds
        self.kernels: dict[str, Any] = {}
        self.plans: dict[int, Plan] = {}
        self.tunings = Tunings()
        self.program: Program | None = None
        self.tuning = False
        self.launches = 0
        self.backend = targets.backend_named(target.backend if target else "cuda")
        if target:
            self.backend.prepare(target)
            self.driver = standin.Driver(target)
            standin.install(self.driver)
        triton.compile = triton.compiler.compile = functools.partial(self._compile, triton.compiler.compile)
        launcher = CompiledKernel.run.fget
        CompiledKernel.run = property(lambda kernel: functools.partial(self._launch, kernel, launcher(kernel)))
        Autotuner.check_disk_cache = tune_afresh
        Autotuner._bench = functools.partialmethod(lambda *a, bench=Autotuner._bench, **k: self._tune(bench, *a, **k))

    def _compile(self, compile_: Callable[..., Any], source: Any, **details: Any) -> Any:
        with self.meanwhile(f"compiling {getattr(source, 'name', 'a kernel')}", self.compile_seconds), unwatched():
            kernel = compile_(source, **details)
        # The metadata counts the warps of all tasks.
        kernel.default_warps = (details.get("options") or {}).get("num_warps", 4)
        return kernel

    def _launch(self, kernel: Any, launch: Callable[..., None], *everything: Any) -> None:
        grid, arguments, recorder = everything[:3], everything[9:], Program.watching
        if recorder is None:
            launch(*everything)
            return
        grid = tuple(map(operator.index, grid))  # as in Triton's launcher, which takes no float
        for axis, (size, most) in enumerate(zip(grid, self.backend.largest_grid, strict=False)):
            if size > most:
                raise ValueError(f"a grid takes at most {most:,} programs on axis {axis}, and this has {size:,}")
        with unwatched():
            if any(isinstance(value, torch.Tensor) and value.device.type != self.device for value in arguments):
                raise ValueError("a kernel was given a tensor that is not on the device")
            if Program.unaligned and getattr(kernel.metadata, "global_scratch_size", None):
                raise ValueError("a descriptor needs aligned rows")  # as one that the host makes would say
            if not self.tuning:
                self.kernels[kernel.hash] = kernel
                standin.Stream.launch()
                recorder.launch(kernel, grid, arguments)
            launch(*everything)
            if self.device == "cuda" and not self.tuning:
                with self.meanwhile(f"running {kernel.name}", self.gpu_seconds):
                    torch.cuda.current_stream().synchronize()
            elif self.device == "cpu":
                settled = recorder.settled() if overlaps(kernel) else None
                try:
                    self._simulate(kernel, grid, arguments, memory=recorder.reachable(), settled=settled)
                except simulator.Fault as fault:
                    raise recorder.fail(fault) from None

    def _simulate(self, kernel: Any, grid: Any, arguments: Any, **tensors: Any) -> None:
        self.launches += 1  # each gets a schedule of its own
        cluster = tuple(getattr(kernel.metadata, "ctas_per_cga", None) or (1, 1, 1))
        how: dict[str, Any] = {"num_warps": kernel.default_warps, "cluster": cluster, "seed": self.launches}
        tf32 = "tf32" in getattr(kernel.metadata, "allowed_dot_input_precisions", ())
        simulator.launch(kernel.src.fn, grid, arguments, tf32=tf32, **tensors, **how)

    def _tune(self, bench: Callable[..., Any], tuner: Any, *arguments: Any, **options: Any) -> Any:
        """Keeps an autotuner's trial runs out of the plan. Without a GPU, the first config that fits wins."""
        if self.device != "cuda":
            if getattr(tuner, "settled_for", None) is tuner.nargs:
                self.tunings.note(tuner, options["config"], math.inf)
                return [math.inf]
            tuner.do_bench = lambda call, **_: [call() or 0.0]
        self.tuning = True
        try:
            with self.meanwhile("autotuning", self.seconds), unwatched():
                times = bench(tuner, *arguments, **options)
        finally:
            self.tuning = False
        self.tunings.note(tuner, options["config"], times)
        if times == [0.0]:
            tuner.settled_for = tuner.nargs
        return times

    def trace(self, spec: Spec) -> Recording:
        """Compiles for every case, and records its plan on tensors that hold no values."""
        self.device, complete = "meta", True
        for case in sorted(spec.cases, key=lambda case: not case.weight):
            self.doing(f"running on {case.label}", self.seconds)
            storages = [torch.empty(size, dtype=torch.uint8, device="meta").untyped_storage() for size in case.sizes]
            program = Program(case, storages, values.unpack(case.arguments, storages, "meta"), "meta")
            try:
                with refusable(case):
                    for _ in range(3):
                        program()
                    self.plans[case.index] = program.plan
            except NeedsData:
                complete = False
        return self._recording(complete=complete and not self.tunings.configs())

    def _recording(self, *, complete: bool) -> Recording:
        binaries = {
            key: Binary(
                code=kernel.kernel,
                signature=kernel.src.signature,
                metadata=kernel.metadata._asdict() | {"target": vars(kernel.metadata.target)},
                instructions=self.backend.notable_instructions(kernel.asm),
            )
            for key, kernel in self.kernels.items()
        }
        return Recording(plans=self.plans, binaries=binaries, complete=complete, autotuned=self.tunings.configs())

    def recording(self) -> Recording:
        return self._recording(complete=True)

    def _small_device(self) -> contextlib.AbstractContextManager[None]:
        real = self.device == "cuda"
        return contextlib.nullcontext() if real else standin.with_processors(self.driver, SIMULATED_PROCESSORS)

    def begin(self, case: int, trials: list[Trial], seconds: float | None = None) -> bool:
        """Makes the first call on a case. False if that is a derived one, which the kernel refuses."""
        self.plans.pop(case, None)
        rig = self.rig(case)
        program = Program(rig.case, rig.storages, rig.arguments, self.device)
        with self._small_device(), refusable(rig.case):
            self.check(program, rig, trials, seconds or self.seconds)
            self.program, self.current = program, rig
            return True
        return False

    def proceed(self, case: int, trials: list[Trial]) -> None:
        assert self.program
        with self._small_device():
            self.check(self.program, self.current, trials, self.seconds)
        self.plans[case] = self.program.plan

    def revisit(self, case: int, trials: list[Trial]) -> None:
        """Calls the module that has served another case, as a user's program would."""
        assert self.program
        rig = self.rig(case)
        program = Program(rig.case, rig.storages, rig.arguments, self.device)
        program.run, program.first = self.program.run, self.program.first
        with self._small_device():
            self.check(program, rig, trials, self.seconds)

    def replay(self, case: int, trials: list[Trial]) -> None:
        """Simulates the plan alone, which lacks whatever work the candidate has hidden from the recorder."""
        rig = self.rig(case)

        def launch(kernel: Any, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> None:
            restored = with_constants(tuple(kernel.src.signature.values()), arguments, kernel.src.constants, ())
            memory = [values.as_bytes(storage) for storage in subject.bound.storages.values()]
            self._simulate(kernel, grid, restored, memory=memory)

        launchers = {key: functools.partial(launch, kernel) for key, kernel in self.kernels.items()}
        subject = Replay(self, self.plans[case], rig, launchers, {})
        with explained(rig.case):
            self.check(subject, rig, trials, self.seconds)

    def ready_spin(self, case: int, trial: Trial) -> None:
        """These calls have nothing watching them."""
        assert self.program and self.program.run
        self.wind_up(self.program.run, self.current, trial, self.seconds)


@contextlib.contextmanager
def refusable(case: Case) -> Any:
    """A kernel may turn down a shape that the problem never asked for, but it may not get it wrong."""
    try:
        yield
    except Rejected as error:
        if not (case.derived and error.origin == "python"):
            raise


def with_constants(signature: Any, argument: Any, constants: dict[tuple[int, ...], Any], path: tuple[int, ...]) -> Any:
    if isinstance(signature, tuple):
        parts = enumerate(zip(signature, argument, strict=True))
        return tuple(with_constants(kind, part, constants, (*path, n)) for n, (kind, part) in parts)
    return constants[path] if signature == "constexpr" else argument

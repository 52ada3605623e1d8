"""Makes a seed that serves a model's timed cases and small checks alike."""

import contextlib
import re
from pathlib import Path

from torch import Tensor
from torch._inductor import config
from torch._inductor.runtime import triton_helpers
from torch.utils._pytree import tree_leaves

from warpsmith.errors import InputError
from warpsmith.problems.definition import Parameters, blame
from warpsmith.problems.models import Draft
from warpsmith.problems.pytorch import inductor
from warpsmith.problems.pytorch.launcher import Launcher
from warpsmith.problems.pytorch.model import ModelFile
from warpsmith.problems.pytorch.splitting import Splits
from warpsmith.problems.pytorch.tracing import Trace, find_extents


class Attempt:
    """Traces for the timed cases and some checks, and finds out which of those the code really serves."""

    def __init__(self, model: ModelFile, checks: list[Parameters]) -> None:
        self.model, self.cases = model, [*model.cases, *checks]
        self.instances = [model.outline(case) for case in self.cases]
        self.trace = Trace(0, find_extents(model.names, self.cases, self.instances), self.instances)
        self._alike = [n for n in range(len(self.cases)) if not n or self._traces_alike(n)]

    def _traces_alike(self, case: int) -> bool:
        """If not, a size has found its way into the graph as a plain number, such as a scale."""
        with contextlib.suppress(Exception):
            return bool(Trace(case, self.trace.extents, self.instances).graph.code == self.trace.graph.code)
        return False

    def generate(self) -> inductor.Output:
        with Splits(self.trace, len(self.model.cases), self.model.names).installed():
            return inductor.generate(self.trace)

    @property
    def served(self) -> list[Parameters]:
        return [self.cases[n] for n in self._alike if not self.trace.broken_assumptions(n)]

    @property
    def checks(self) -> list[Parameters]:
        return [case for case in self.served if case not in self.model.cases]

    def culprits(self) -> set[str]:
        """The sizes that the code needs as they are in the timed case, or a guess at one."""
        full, small = self.cases[0], self.cases[-1]
        varied = {name: full | {name: small[name]} for name in full if small[name] != full[name]}
        pinned = {e.values for symbol, e in self.trace.symbols.items() if self.trace.shapes.replace(symbol).is_number}
        found = {name for name in varied if tuple(case[name] for case in self.cases) in pinned}
        for name, case in {} if found else varied.items():
            with contextlib.suppress(Exception):  # the model may not take this size changed alone
                found |= set() if Attempt(self.model, [case]).checks else {name}
        return found or set(sorted(varied, key=full.__getitem__)[:1]) or set(full)


def _compile(model: ModelFile) -> tuple[Attempt, inductor.Output]:
    """Holds more and more sizes fixed, until the code serves a check or none is left."""
    fixed: set[str] = set()
    for analysis in (True, False):  # under torch 2.11 it fails on some windows of symbolic size
        # Not all code can be traced with symbols. The last attempt needs none.
        with contextlib.suppress(Exception), config.patch({"triton.coalesce_tiling_analysis": analysis}):
            while "CHECKS" not in model.options and (checks := model.checks(fixed)):
                attempt = Attempt(model, checks)
                output = attempt.generate() if attempt.checks else None
                if output and attempt.checks:  # compiling has added assumptions
                    return attempt, output
                fixed |= attempt.culprits()
    attempt = Attempt(model, model.options.get("CHECKS", []))
    return attempt, attempt.generate()


def draft(model: ModelFile, vendor: bool | None) -> Draft:
    """With `vendor`, matrix products and convolutions are left to its library. By default, unless that is all."""
    arguments = model.full.arguments
    if not any(isinstance(argument, Tensor) for argument in arguments):
        raise InputError(f"{model.path}: get_inputs() must return a list with a tensor in it")
    if sum(isinstance(leaf, Tensor) for leaf in tree_leaves(arguments)) > sum(isinstance(a, Tensor) for a in arguments):
        raise InputError(f"{model.path}: get_inputs() must return its tensors in one flat list")
    with blame(model.path, "running the model"):
        try:
            if model.full.survey.random:
                raise InputError(f"{model.path}: the model draws random numbers, so no kernel can match it; try --eval")
        except (NotImplementedError, RuntimeError) as error:
            if isinstance(error, NotImplementedError) or re.search(r"meta (tensor|device)", str(error), re.IGNORECASE):
                raise InputError(
                    f"{model.path}: a shape or a branch in it depends on the values of its inputs"
                ) from None
            if "expected device meta" in str(error):
                raise RuntimeError("it makes a tensor on the CPU; pass device=").with_traceback(
                    error.__traceback__
                ) from None
            raise
    with blame(model.path, "compiling the model"):
        attempt, output = _compile(model)
        if missed := [case for case in [*model.cases, *model.options.get("CHECKS", [])] if case not in attempt.served]:
            raise InputError(f"{model.path}: PyTorch's compiler cannot serve {missed[0]} with the first case's code")
        vendor = not model.only_vendor_ops if vendor is None else vendor
        launcher = Launcher(output, attempt.trace, model.names, vendor=vendor)
        source = launcher.write(f"{model.path.stem}, fused as PyTorch's compiler fuses it.")
    return Draft(
        source=source,
        helpers=Path(triton_helpers.__file__),
        cases=model.cases,
        checks=attempt.checks,
        allowed_ops=sorted({*launcher.operators, *model.vendor_ops() * vendor, *model.options.get("ALLOWED_OPS", [])}),
        signature=model.signature([]),
    )

"""Lets the number of parts of a split reduction follow its length.

Inductor picks that number for the timed case. A small case would keep it, and with it thousands of nearly idle
programs, which take the simulator minutes.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import sympy
from torch._inductor import ir
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import Mod

from warpsmith.problems.pytorch import inductor
from warpsmith.problems.pytorch.model import identifiers
from warpsmith.problems.pytorch.tracing import Extent, Trace

FEW_PARTS = 32
PART = 512  # elements, at least
FEWEST_PARTS = 2  # Inductor takes no symbol to be 1


class Splits:
    def __init__(self, trace: Trace, timed: int, names: list[str]) -> None:
        """The first `timed` of the trace's cases keep Inductor's number. `names` are taken."""
        self.trace, self.timed, self.names = trace, timed, names
        self._within = False
        self._symbols: dict[tuple[sympy.Expr, int], sympy.Expr] = {}  # shared, so that like reductions still fuse

    def _count(self, length: sympy.Expr, most: int) -> sympy.Expr | int:
        # Where the parts are known to be even, Inductor's indexing rests on their number.
        if (
            most <= FEW_PARTS
            or length.is_number
            or V.graph.sizevars.statically_known_true(sympy.Eq(Mod(length, most), 0))
        ):
            return most
        lengths = [int(self.trace.evaluate(length, case)) for case in range(self.trace.cases)]
        part = min(PART, min(lengths[: self.timed]) // most)
        counts = tuple(min(most, max(FEWEST_PARTS, n // part)) if part else most for n in lengths)
        if min(counts) == most:
            return most
        if (length, most) not in self._symbols:
            name = identifiers([*self.names, *(extent.name for extent in self.trace.symbols.values()), "splits"])[-1]
            formula = f"min({most}, max({FEWEST_PARTS}, ({pexpr(length)}) // {part}))"
            self._symbols[length, most] = self.trace.derive(Extent(name, counts, []), formula, FEWEST_PARTS)
        return self._symbols[length, most]

    def _following(self, create: Callable[..., Any]) -> Any:
        def created(*arguments: Any, **named: Any) -> Any:
            call = inspect.signature(create).bind(*arguments, **named)
            length = V.graph.sizevars.simplify(sympy.prod(call.arguments["reduction_ranges"], sympy.S.One))
            # A part that is split again keeps its number, or its indices would be simplified less.
            if isinstance(split := call.arguments["split"], int | sympy.Integer) and not self._within:
                call.arguments["split"] = self._count(length, int(split))
            with mock.patch.object(self, "_within", True):
                return create(*call.args, **call.kwargs)

        return classmethod(created)

    def _as_timed(self, term: Any) -> sympy.Basic:
        return sympy.sympify(term).xreplace(
            {symbol: sympy.Integer(most) for (_, most), symbol in self._symbols.items()}
        )

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Inductor makes its further choices as it would with its own number, so the timed case's launches stay."""
        hint, block = ir.Reduction._multilayer_second_step_hint, TritonKernel._get_persistent_RBLOCK
        fits = inductor.fits_registers
        patches: list[tuple[Any, str, Any]] = [
            (
                ir.Reduction,
                "_multilayer_second_step_hint",
                staticmethod(lambda n, *rest: hint(self._as_timed(n), *rest)),
            ),
            (TritonKernel, "_get_persistent_RBLOCK", staticmethod(lambda length: block(self._as_timed(length)))),
            (inductor, "fits_registers", lambda length, hint: fits(self._as_timed(length), hint)),
        ]
        for kind in (ir.Reduction, ir.WelfordReduction, ir.OnlineSoftmaxReduction):
            if create := vars(kind).get("create_multilayer"):
                patches.append((kind, "create_multilayer", self._following(create.__func__)))
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield

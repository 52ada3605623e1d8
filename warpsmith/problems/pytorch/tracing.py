"""Traces a model once for all its cases: an axis whose extent differs among them gets a symbol."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StrictMinMaxConstraint
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._sympy.value_ranges import ValueRanges

from warpsmith.problems.definition import Parameters
from warpsmith.problems.pytorch.detours import DECOMPOSITIONS, PoolInTwoDimensions
from warpsmith.problems.pytorch.model import Instance, identifiers, leaves_of

type Place = tuple[int, int]  # an argument, and an axis of it
AXES = ("depth", "height", "width")


@dataclass(frozen=True)
class Extent:
    name: str
    values: tuple[int, ...]  # case by case
    places: list[Place]  # none, where only the result of a convolution has it


def find_extents(names: list[str], cases: list[Parameters], instances: list[Instance]) -> list[Extent]:
    """Axes that are equally long in every case share an extent, named for the size that they follow."""
    places: dict[tuple[int, ...], list[Place]] = {}
    for number, alike in enumerate(zip(*(instance.arguments for instance in instances), strict=True)):
        if isinstance(alike[0], Tensor):
            for axis, values in enumerate(zip(*(tensor.shape for tensor in alike), strict=True)):
                if len(set(values)) > 1:
                    places.setdefault(values, []).append((number, axis))
    sizes = {tuple(case.get(name) for case in cases): name for name in reversed(cases[0]) if "size_" not in name[:5]}
    wanted = [sizes.get(values, f"{names[at[0][0]]}_dim{at[0][1]}") for values, at in places.items()]
    for alike in zip(*(instance.survey.convolved for instance in instances), strict=True):
        for axis, values in enumerate(zip(*alike, strict=True)):
            if len(set(values)) > 1 and values not in places:
                places[values] = []
                wanted.append("out_" + (AXES[axis - len(alike[0])] if axis > 1 else "channels"))
    named = identifiers([*names, *wanted])[len(names) :]
    return [Extent(name, *pair) for name, pair in zip(named, places.items(), strict=True)]


@contextlib.contextmanager
def _symbolic_attributes(instance: Instance, others: list[Instance], known: dict[Any, Any]) -> Iterator[None]:
    """A module often keeps a size, such as `normalized_shape`, which must follow the symbol too."""

    def follow(own: Any, alike: list[Any]) -> Any:
        if isinstance(own, tuple | list) and all(type(part) is int for part in own):
            return tuple(map(follow, own, map(list, zip(*alike, strict=False))))
        return known.get(tuple(alike), own) if type(own) is int else own

    before = []
    for module, *twins in zip(*(one.module.modules() for one in [instance, *others]), strict=False):
        for name, value in vars(module).items():
            alike = [vars(twin).get(name) for twin in twins]
            if isinstance(value, int | tuple | list) and name[0] != "_" and len(set(map(repr, alike))) > 1:
                before.append((module, name, value))
                vars(module)[name] = follow(value, alike)
    try:
        yield
    finally:
        for module, name, value in before:
            vars(module)[name] = value


class Trace:
    """The ATen graph of one instance, on CPU tensors that hold no values.

    It takes the tensor arguments, and then for each extent a ruler: an unused tensor of that length.
    """

    def __init__(self, case: int, extents: list[Extent], instances: list[Instance]) -> None:
        self.instance = instance = instances[case]
        self.extents, self.cases = extents, len(instances)
        self.shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.shapes, allow_non_fake_inputs=True)
        self.symbols: dict[sympy.Symbol, Extent] = {}
        self.formulas: dict[str, str] = {}  # by name, for the sizes that follow from the extents
        self.following: set[int] = set()  # integer arguments that repeat an extent
        arguments = instance.arguments
        self.tensors = [number for number, argument in enumerate(arguments) if isinstance(argument, Tensor)]
        self._convolved = zip(*(one.survey.convolved for one in instances), strict=True)
        symbols = [self._symbol(extent, case) for extent in extents]
        symbolic = {place: symbol for extent, symbol in zip(extents, symbols, strict=True) for place in extent.places}

        def flat(*tensors: Tensor) -> list[Any]:
            given = dict(enumerate(arguments)) | dict(zip(self.tensors, tensors, strict=False))
            rulers = tensors[len(self.tensors) :]
            known = self._known = {extent.values: ruler.shape[0] for extent, ruler in zip(extents, rulers, strict=True)}
            for number, argument in enumerate(arguments):
                if type(argument) is int and (values := tuple(one.arguments[number] for one in instances)) in known:
                    given[number] = known[values]
                    self.following.add(number)
            with _symbolic_attributes(instance, instances, known), PoolInTwoDimensions():
                self.returned = instance(*given.values())
            # The trace has contiguous inputs and convolutions, where the model may have other layouts.
            pairs = zip(leaves_of(self.returned), instance.survey.contiguous, strict=True)
            results = [leaf.contiguous() if contiguous else leaf for leaf, contiguous in pairs]
            self.outputs = len(results)
            return results

        # Attention stays spelled out, where a fused operator would hide it from the agents.
        with self.mode, torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            self.inputs = [
                torch.empty([symbolic.get((n, axis), size) for axis, size in enumerate(like.shape)], dtype=like.dtype)
                for n in self.tensors
                for like in [arguments[n]]
            ]
            self.inputs += [torch.empty(symbol) for symbol in symbols]
            special = DECOMPOSITIONS | {torch.ops.aten.convolution.default: self._convolve}
            self.graph: torch.fx.GraphModule = make_fx(flat, special, tracing_mode="symbolic")(*self.inputs)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
        shape = [self._known.get(values, values[0]) for values in zip(*next(self._convolved), strict=True)]
        result: Tensor = torch.ops.warpsmith.convolution(x, weight, shape, *how)
        return result if bias is None else result + bias.view(-1, *[1] * (len(shape) - 2))

    def _symbol(self, extent: Extent, case: int, least: int | None = None) -> Any:
        value, source = extent.values[case], LocalSource(extent.name)
        span = ValueRanges(least or min(extent.values), max(extent.values))
        bounds = StrictMinMaxConstraint(vr=span, warn_only=False)
        symbol = self.shapes.create_symbol(value, source, DimDynamic.DYNAMIC, bounds)
        self.symbols[symbol] = extent
        return self.shapes.create_symintnode(symbol, hint=value, source=source)

    def derive(self, extent: Extent, formula: str, least: int) -> sympy.Expr:
        """A symbol for a size that the host computes from the others, by `formula` in their symbols."""
        self.formulas[extent.name] = formula
        return self._symbol(extent, 0, least).node.expr

    def evaluate(self, term: sympy.Basic, case: int) -> sympy.Basic:
        return term.xreplace({symbol: sympy.Integer(extent.values[case]) for symbol, extent in self.symbols.items()})

    def broken_assumptions(self, case: int) -> list[sympy.Basic]:
        """Those of the tracer's and the compiler's assumptions that do not hold for a case."""
        return [guard.expr for guard in self.shapes.guards if self.evaluate(guard.expr, case) == sympy.false]

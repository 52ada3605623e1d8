"""Makes a problem of a file that defines `Model`, `get_inputs` and perhaps `get_init_inputs`."""

import contextlib
import functools
import inspect
import keyword
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from warpsmith.errors import InputError
from warpsmith.problems import shrinking
from warpsmith.problems.definition import PRECISIONS, Parameters, blame
from warpsmith.problems.files import parse, read_source
from warpsmith.problems.models import Shapes, Signature
from warpsmith.problems.pytorch import sizes
from warpsmith.problems.pytorch.weights import call_with, settle, weights_of

VENDOR_OPS = ["addmm", "baddbmm", "bmm", "convolution", "mm", "mv"]
ONLY_MOVE = {"clone", "_unsafe_view"}
RESERVED = {"torch", "triton", "tl", "math", "run", "grid", "checked", "min", "max", "inputs", "weights", *VENDOR_OPS}
CHECK_ELEMENTS = 1 << 14
MOST_CHECK_ELEMENTS, MOST_SIMULATED_ELEMENTS = 1 << 22, 1 << 17  # in all, and in one tensor that is no weight


class Function(torch.nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function


class OnDefaultDevice(TorchFunctionMode):
    """A file that names the GPU must also make its tensors without memory, and on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.device = torch.get_default_device()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            return self.device if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        if func is Tensor.cuda:
            return args[0].to(self.device)
        return func(*map(moved, args), **{name: moved(value) for name, value in (kwargs or {}).items()})


def leaves_of(result: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(result) if leaf is not None]


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Survey(TorchDispatchMode):
    """Notes the operators that compute, and the shapes of their results."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: list[str] = []
        self.shapes: list[torch.Size] = []
        self.convolved: list[torch.Size] = []
        self.contiguous: list[bool] = []  # for each of the model's results
        self.random = False
        self.written: set[int] = set()  # the storages that are updated in place

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would spend seconds importing it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for at, declared in enumerate(func._schema.arguments):
            if declared.alias_info and declared.alias_info.is_write:
                given = args[at] if at < len(args) else (kwargs or {}).get(declared.name)
                self.written |= {storage_of(leaf) for leaf in tree_leaves(given) if isinstance(leaf, Tensor)}
        if not func.is_view and func._opname not in ONLY_MOVE:
            self.ops.append(func._opname)
            self.shapes += [leaf.shape for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
            self.random |= torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func._opname
            if func._opname == "convolution":
                self.convolved.append(result.shape)
                self.shapes.append(torch.Size([result.shape[1] // args[8]]))  # the channels of one group
            if func._opname == "native_group_norm":
                self.shapes.append(torch.Size([args[4] // args[6]]))  # the channels of one group
        return result


@dataclass(frozen=True)
class Instance:
    """The model at one size."""

    module: torch.nn.Module
    init: list[Any]
    inputs: list[Any]
    weights: dict[str, Tensor]
    rebound: set[str] = field(default_factory=set)  # the weights that a call has assigned to

    @property
    def arguments(self) -> list[Any]:
        return [*self.inputs, *self.weights.values()]

    def __call__(self, *arguments: Any) -> Any:
        if not self.weights:
            return self.module(*arguments)
        count = len(self.inputs)
        weights = dict(zip(self.weights, arguments[count:], strict=True))
        result, rebound = call_with(self.module, weights, arguments[:count])
        self.rebound.update(rebound)
        return result

    @functools.cached_property
    def survey(self) -> Survey:
        survey = Survey()
        with torch.no_grad(), survey:
            result = self(*self.arguments)
        survey.contiguous = [isinstance(leaf, Tensor) and leaf.is_contiguous() for leaf in leaves_of(result)]
        return survey

    def changes(self, argument: Any) -> bool:
        return isinstance(argument, Tensor) and storage_of(argument) in self.survey.written


def shapes_of(arguments: Any) -> Shapes:
    return tuple(tuple(argument.shape) for argument in arguments if isinstance(argument, Tensor))


def identifiers(names: list[str]) -> list[str]:
    chosen: list[str] = []
    for name in names:
        name = re.sub(r"^(?=\d)", "layer_", re.sub(r"\W", "_", name))
        while name in chosen or keyword.iskeyword(name) or name in RESERVED:
            name += "_"
        chosen.append(name)
    return chosen


class ModelFile:
    """Runs the file afresh for each size, so that all it derives from a size follows."""

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.path, self.options = path, options
        self.tree = parse(read_source(path), str(path))
        precision = options.get("PRECISION")
        if precision is not None and precision not in PRECISIONS:
            raise InputError(f"{path}: PRECISION is {precision!r}; it must be one of {', '.join(PRECISIONS)}")
        self.dtype: torch.dtype | None = getattr(torch, PRECISIONS[precision]) if precision else None
        self.cases: list[Parameters] = options.get("CASES") or [sizes.find(self.tree)]
        with blame(path, "building the model"):
            self.full = self.outline(self.cases[0])
        named = inspect.signature(self.full.module.forward).parameters.values()
        inputs = [p.name for p in named if p.kind is not p.VAR_POSITIONAL][: len(self.full.inputs)]
        inputs += [f"input_{n}" for n in range(len(inputs), len(self.full.inputs))]
        self.names = identifiers([*inputs, *self.full.weights])
        self.surveyed: Survey | None = None
        with contextlib.suppress(Exception):  # it needs values; a real run will tell of any other fault
            self.surveyed = self.full.survey

    def build(self, case: Parameters) -> Instance:
        """On the default device."""
        names: dict[str, Any] = {"__name__": "warpsmith_problem", "__file__": str(self.path)}
        with OnDefaultDevice():
            exec(compile(sizes.resized(self.tree, case), self.path, "exec"), names)
            model, init = names["Model"], list(names.get("get_init_inputs", list)())
            model = model(*init) if isinstance(model, type) else model
            module = model if isinstance(model, torch.nn.Module) else Function(model)
            made = names["get_inputs"]()
        inputs = list(made) if isinstance(made, list | tuple) else [made]
        weights = weights_of(settle(module, bool(self.options.get("EVAL"))))
        return Instance(module, init, *tree_map_only(Tensor, self._cast, (inputs, weights)))

    def _cast(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else None
        return tensor.detach().to(device=torch.get_default_device(), dtype=dtype)

    def outline(self, case: Parameters) -> Instance:
        """Without memory, where the file's code allows."""
        try:
            with torch.device("meta"):
                return self.build(case)
        except (RuntimeError, NotImplementedError, TypeError):
            built = self.build(case)
        shapes_only = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (built.inputs, built.weights))
        return Instance(built.module, built.init, *shapes_only)

    def make_inputs(self, **case: Any) -> list[Any]:
        built = self.build(case)
        trained = {name for name, weight in built.module.named_parameters() if weight.requires_grad}
        for name, weight in built.weights.items():
            # Some start as ones, zeros or an identity, on which a kernel that ignores them passes.
            if not (weight.is_floating_point() and weight.numel() and not weight.is_meta):
                continue
            if (low := weight.min()) == weight.max() or (name in trained and low == 0 and weight.max() == 1):
                weight += torch.empty_like(weight).uniform_(-0.25, 0.25)
        return built.arguments

    def _elements(self, case: Parameters) -> float:
        """Infinite where the model fails, or degenerates: an axis of one element would hide faults."""
        try:
            instance = self.outline(case)
            shapes = instance.survey.shapes if self.surveyed else []
        except Exception:
            return math.inf
        if self.surveyed:
            ours, full = ([[n < 2 for n in shape] for shape in each] for each in (shapes, self.surveyed.shapes))
            if ours != full:
                return math.inf
        return sum(map(math.prod, shapes_of(tree_leaves(instance.arguments)))) + max(map(math.prod, shapes), default=0)

    def checks(self, fixed: Collection[str] = ()) -> list[Parameters]:
        """Small cases, in which the sizes named `fixed` are as in the timed one."""
        case = self.cases[0]
        free = {name: value for name, value in case.items() if name not in fixed}
        found = shrinking.derive(free, lambda sizes: self._elements(case | sizes), CHECK_ELEMENTS)
        return [check for check in (case | sizes for sizes in found) if self._is_small(check)]

    def _is_small(self, case: Parameters) -> bool:
        instance = self.outline(case)
        shapes = [*shapes_of(instance.inputs), *(instance.survey.shapes if self.surveyed else [])]
        largest = max(map(math.prod, shapes), default=0)
        return largest <= MOST_SIMULATED_ELEMENTS and self._elements(case) <= MOST_CHECK_ELEMENTS

    @property
    def only_vendor_ops(self) -> bool:
        """If so, a kernel that called the vendor's library would have nothing left to do."""
        return self.surveyed is not None and set(self.surveyed.ops) <= set(VENDOR_OPS)

    def vendor_ops(self) -> list[str]:
        """A convolution and a matrix product can each be had as several operators."""
        used = set(self.surveyed.ops if self.surveyed and not self.only_vendor_ops else ()) & set(VENDOR_OPS)
        products = {*VENDOR_OPS} - {"convolution"}
        return sorted(used | (products if used & products else set()))

    def own_checks(self) -> list[Parameters]:
        if "CHECKS" in self.options:
            return list(self.options["CHECKS"])
        wide = shrinking.wide(self.cases[0], self._elements, self._width, 4 * CHECK_ELEMENTS)
        return self.checks() + ([wide] if wide and self._is_small(wide) else [])

    def _width(self, case: Parameters) -> float:
        return shrinking.width(shapes_of(self.outline(case).inputs))

    def _instances(self, checks: list[Parameters]) -> dict[Shapes, Instance]:
        """A call brings only tensors, so their shapes must tell which instance it is for."""
        with blame(self.path, "building the model"):
            return {shapes_of(one.arguments): one for one in map(self.outline, [*checks, *self.cases])}

    def signature(self, checks: list[Parameters]) -> Signature:
        count = len(self.full.inputs)
        return Signature(
            inputs=self.names[:count],
            weights=dict(zip(self.names[count:], self.full.weights, strict=True)),
            evaluating=bool(self.options.get("EVAL")),
            init=[(shapes, repr(one.init)) for shapes, one in self._instances(checks).items()],
        )

    def as_problem(self) -> dict[str, Any]:
        """The names that a problem file defines."""
        instances = self._instances(checks := self.own_checks())

        def make_inputs(**case: Any) -> list[Any]:
            arguments = self.make_inputs(**case)
            if shapes_of(arguments) not in instances:  # where there are no checks, the judge derives its own
                instances[shapes_of(arguments)] = self.outline(case)
            return arguments

        def reference(*arguments: Any) -> Any:
            return instances[shapes_of(arguments)](*arguments)

        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.names]
        vars(reference)["__signature__"] = inspect.Signature(parameters)
        made = {"CASES": self.cases, "CHECKS": checks, "make_inputs": make_inputs, "reference": reference}
        return {"ALLOWED_OPS": self.vendor_ops(), **self.options, **made}

"""The entry point: a direct call in eager inference, and a `torch.library` operator for compilers and autograd."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from warpsmith.evaluators.worker.values import flatten, tensors_in
from warpsmith.exporter.runtime.dispatching import Dispatcher

SCHEMA_TYPES: dict[str, Any] = {
    "Tensor": Tensor, "bool": bool, "SymInt": (int, torch.SymInt), "float": float, "Scalar": (int, float),
    "str": str, "ScalarType": torch.dtype,
}  # fmt: skip


def is_of_type(value: Any, name: str) -> bool:
    if name.endswith("?"):
        return value is None or is_of_type(value, name[:-1])
    if name.endswith("[]"):
        return isinstance(value, (list, tuple)) and all(is_of_type(part, name[:-2]) for part in value)
    return isinstance(value, SCHEMA_TYPES[name])


def needs_gradient(arguments: Sequence[Any]) -> bool:
    for value in arguments:
        if isinstance(value, Tensor):
            if value.requires_grad:
                return True
        elif isinstance(value, (list, tuple, dict)) and needs_gradient(tensors_in(value)):
            return True
    return False


def arranged(form: Any, outputs: Iterator[Any]) -> Any:
    """`form` is the reference's result with `Tensor` for each output, or `list` or `tuple` for any number of them."""
    if form is Tensor:
        return next(outputs)
    if form is list or form is tuple:
        return form(outputs)
    if isinstance(form, dict):
        return dict.fromkeys(form) | {name: arranged(form[name], outputs) for name in sorted(form)}
    return None if form is None else type(form)([arranged(part, outputs) for part in form])


@contextlib.contextmanager
def above_autograd() -> Iterator[None]:
    """An operator runs below it, yet the reference of a backward kernel may switch it on."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.no_grad():
        yield


class Decomposing(TorchDispatchMode):
    """Takes composite operators apart, as autograd does. Fake tensors get some wrong if whole, such as `nll_loss`."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:
            result = func.decompose(*args, **kwargs or {}) if func.namespace == "aten" else NotImplemented
        return func(*args, **kwargs or {}) if result is NotImplemented else result


class Operator:
    """`types` are the arguments' types in the schema. Without one, compilers and autograd get the reference.

    `returns` is a form for `arranged`, or `...` where that differs from case to case.
    """

    def __init__(
        self, name: str, dispatcher: Dispatcher, names: Sequence[str], types: Sequence[str] | None, returns: Any
    ) -> None:
        self.dispatcher, self.names, self.types, self.returns = dispatcher, names, types, returns
        self.reference = dispatcher.problem.reference
        self.count = None if returns is list or returns is tuple else len(flatten(returns))
        self.op = None if types is None else self._register(name, types)

    def call(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if named:
            if (ordered := self._in_order(arguments, named)) is None:
                return self.reference(*arguments, **named)
            arguments = ordered
        if torch._C._is_any_autocast_enabled() or forward_ad._current_level >= 0:
            return self.reference(*arguments)
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            return self._call_op(arguments)
        kernel = self.dispatcher.choose(arguments).kernel
        if kernel is None:
            return self.reference(*arguments)
        if torch.is_grad_enabled() and needs_gradient(arguments):
            return self._call_op(arguments)
        result = kernel(*arguments)
        for at in self.dispatcher.written:  # autograd does not see a kernel's writes
            torch.autograd.graph.increment_version(tensors_in(arguments[at]))
        if self.returns is ... or self.returns == (tuple(map(type, result)) if type(result) is tuple else type(result)):
            return result
        return arranged(self.returns, iter(flatten(result)))

    def explain(self, /, *arguments: Any, **named: Any) -> str:
        """What serves these arguments, and why."""
        if torch._C._is_any_autocast_enabled():
            return "the reference: autocast is on"
        if forward_ad._current_level >= 0:
            return "the reference: forward-mode differentiation is on"
        if (ordered := self._in_order(arguments, named)) is None:
            return f"the reference: the kernel takes ({', '.join(self.names)}), with none left out"
        return self.dispatcher.choose(ordered).why

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...] | None:
        rest = self.names[len(arguments) : len(arguments) + len(named)]
        return (*arguments, *[named[name] for name in rest]) if set(rest) == set(named) else None

    def _call_op(self, arguments: Sequence[Any]) -> Any:
        if (
            self.op is None
            or self.types is None
            or len(arguments) != len(self.types)
            or not all(is_of_type(value, name) for value, name in zip(arguments, self.types, strict=True))
            or (self.dispatcher.written and torch.is_grad_enabled() and needs_gradient(arguments))
        ):
            return self.reference(*arguments)
        return arranged(self.returns, iter(flatten(self.op(*arguments))))

    def _register(self, name: str, types: Sequence[str]) -> Any:
        names = (f"{name}_{n}" if n > 1 else name for n in itertools.count(1))
        name = next(name for name in names if not hasattr(torch.ops.warpsmith, name))  # the file may be loaded again
        written = self.dispatcher.written
        labels = [f"{name}_" for name in self.names]  # PyTorch's compiler takes some, such as `mode`, for its own
        parameters = [
            f"{kind.replace('Tensor', f'Tensor(a{at}!)') if at in written else kind} {labels[at]}"
            for at, kind in enumerate(types)
        ]
        returns = "Tensor[]" if self.count is None else f"({', '.join(['Tensor'] * self.count)})"
        op = torch.library.custom_op(
            f"warpsmith::{name}",
            self._compute,
            mutates_args=[labels[at] for at in written],
            schema=f"({', '.join(parameters)}) -> {returns}",
            tags=[torch.Tag.needs_exact_strides],
        )
        op.register_fake(self._outline)
        if not written:
            op.register_autograd(self._backward, setup_context=self._save)
        return getattr(torch.ops.warpsmith, name).default

    def _as_declared(self, outputs: list[Tensor]) -> Any:
        return outputs if self.count is None else outputs[0] if self.count == 1 else tuple(outputs) or None

    def _compute(self, *arguments: Any) -> Any:
        """An operator's outputs must be new, and laid out as was promised to the compiler."""
        taken, outputs = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(arguments)}, []
        with above_autograd():
            result = (self.dispatcher.choose(arguments).kernel or self.reference)(*arguments)
        for output in flatten(result):
            if output.untyped_storage().data_ptr() in taken or output.storage_offset() or not output.is_contiguous():
                output = output.clone(memory_format=torch.contiguous_format)
            taken.add(output.untyped_storage().data_ptr())
            outputs.append(output)
        return self._as_declared(outputs)

    def _outline(self, *arguments: Any) -> Any:
        shapes = getattr(torch._guards.detect_fake_mode(arguments), "shape_env", None)
        with (
            # Sizes that depend on values, as in a sparse reference, stay within the operator.
            shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext(),
            # A reference may have a branch for compilers, which reads no values. Not every PyTorch sets this here.
            mock.patch.object(torch.compiler, "_is_compiling_flag", True),
            Decomposing(),
            above_autograd(),
        ):
            outputs = flatten(self.reference(*arguments))
        return self._as_declared([output.new_empty(output.shape) for output in outputs])

    @staticmethod
    def _save(ctx: Any, inputs: Any, output: Any) -> None:
        values, ctx.structure = tree_flatten(inputs)
        ctx.constants = [None if isinstance(value, Tensor) else value for value in values]
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))

    def _backward(self, ctx: Any, *incoming: Any) -> Any:
        """Runs the reference again, and differentiates that."""
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            # A view for each argument keeps their gradients apart where one tensor is passed twice.
            pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
            values = [constant if tensor is None else tensor.view_as(tensor) for tensor, constant in pairs]
            outputs = flatten(self.reference(*tree_unflatten(values, ctx.structure)))
        wanted = [value for value in tensors_in(values) if value.requires_grad]
        live = [pair for pair in zip(outputs, flatten(incoming), strict=True) if pair[0].requires_grad]
        outputs, seeds = [output for output, _ in live], [seed for _, seed in live]
        found = torch.autograd.grad(outputs, wanted, seeds, create_graph=again, allow_unused=True) if live else ()
        by_identity = dict(zip(map(id, wanted), found, strict=False))
        gradients = tree_unflatten([by_identity.get(id(value)) for value in values], ctx.structure)
        return tuple(
            gradient if isinstance(needed, list) or needed else None
            for gradient, needed in zip(gradients, ctx.needs_input_grad, strict=True)
        )

"""The reference and the inputs of a problem that is a PyTorch model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from warpsmith.problems.pytorch.weights import settle, weights_of

Sizes = dict[str, int]
Shapes = list[tuple[int, ...]]


def shapes_of(arguments: Sequence[Any]) -> Shapes:
    return [tuple(value.shape) for value in arguments if isinstance(value, Tensor)]


class Models:
    """`define` runs the model's file with a case's sizes. `known` has those, by the shapes of a call's tensors."""

    def __init__(
        self,
        define: Callable[[Sizes], dict[str, Any]],
        known: list[tuple[Shapes, Sizes]],
        weights: Sequence[str],
        dtype: torch.dtype | None,
        evaluating: bool,
    ) -> None:
        self.define, self.known, self.weights, self.dtype, self.evaluating = define, known, weights, dtype, evaluating
        self.built: dict[str, Any] = {}

    def _build(self, names: dict[str, Any]) -> Any:
        model = names["Model"]
        model = model(*names.get("get_init_inputs", list)()) if isinstance(model, type) else model
        return settle(model, self.evaluating) if isinstance(model, torch.nn.Module) else model

    def make_inputs(self, **sizes: int) -> list[Any]:
        def cast(tensor: Tensor) -> Tensor:
            return tensor.detach().to(torch.get_default_device(), self.dtype if tensor.is_floating_point() else None)

        model = self._build(names := self.define(sizes))
        made = names["get_inputs"]()
        inputs = list(made) if isinstance(made, list | tuple) else [made]
        weights = list(weights_of(model).values()) if self.weights else []
        arguments: list[Any] = tree_map_only(Tensor, cast, inputs + weights)
        self.known.append((shapes_of(arguments), sizes))
        return arguments

    def reference(self, *arguments: Any) -> Any:
        """Other inputs, such as another batch, get the first model that has weights of these shapes."""
        shapes, count = shapes_of(arguments), len(arguments) - len(self.weights)
        first = len(shapes) - len(self.weights)
        _, sizes = max(self.known, key=lambda known: (known[0] == shapes, known[0][first:] == shapes[first:]))
        if (key := repr(sizes)) not in self.built:
            with _disable_current_modes():
                try:
                    with torch.device("meta"):
                        self.built[key] = self._build(self.define(sizes))
                except (RuntimeError, TypeError):  # its constructor needs values
                    self.built[key] = self._build(self.define(sizes))
        if not self.weights:
            return self.built[key](*arguments)
        weights = dict(zip(self.weights, arguments[count:], strict=True))
        return torch.func.functional_call(self.built[key], weights, arguments[:count])

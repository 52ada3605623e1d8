"""The reference and the inputs of a problem that is a PyTorch model."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from warpsmith.problems.pytorch.weights import settle, updates_of, weights_of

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
        rebound: Sequence[str],
        dtype: torch.dtype | None,
        evaluating: bool,
    ) -> None:
        self.define, self.known, self.weights, self.dtype, self.evaluating = define, known, weights, dtype, evaluating
        self.rebound = rebound  # the weights that `forward` assigns to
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

    def built_for(self, sizes: Sizes) -> Any:
        if (key := repr(sizes)) not in self.built:
            with _disable_current_modes():
                try:
                    with torch.device("meta"):
                        self.built[key] = self._build(self.define(sizes))
                except (RuntimeError, TypeError):  # its constructor needs values
                    self.built[key] = self._build(self.define(sizes))
        return self.built[key]

    def _call(self, sizes: Sizes, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        if not self.weights:
            return self.built_for(sizes)(*arguments, **named)
        count = len(arguments) - len(self.weights)
        weights = dict(zip(self.weights, arguments[count:], strict=True))
        model, state = self.built_for(sizes), {name: weights[name] for name in self.rebound}
        weights |= {name: old.clone() for name, old in state.items()}  # the backward pass may need the old values
        result = torch.func.functional_call(model, weights, tuple(arguments[:count]), named)
        for old, new in updates_of(model, state, weights):
            old.copy_(new)
        return result

    def having(self, shapes: Shapes) -> list[tuple[Shapes, Sizes]]:
        """The cases whose weights are as the last of these shapes."""
        count = len(self.weights)
        return [case for case in self.known if not count or case[0][-count:] == shapes[-count:]]

    @functools.cached_property
    def _follows_its_weights(self) -> bool:
        """Whether the first model serves for other weights too. It does not if it keeps a size, as in a scale."""
        alike = self.having(self.known[0][0])
        if not (others := [sizes for shapes, sizes in self.known if (shapes, sizes) not in alike]):
            return False
        with contextlib.suppress(Exception), _disable_current_modes(), torch.random.fork_rng([]), torch.device("cpu"):
            arguments = self.make_inputs(**others[-1])
            own, borrowed = (
                tree_leaves(self._call(sizes, tree_map_only(Tensor, Tensor.clone, arguments), {}))
                for sizes in (others[-1], self.known[0][1])
            )
            torch.testing.assert_close(own, borrowed, equal_nan=True)
            return True
        return False

    def reference(self, /, *arguments: Any, **named: Any) -> Any:
        """Other inputs, such as another batch, get the first model that has weights of these shapes."""
        if cases := self.having(shapes := shapes_of(arguments)):
            return self._call(max(cases, key=lambda case: case[0] == shapes)[1], arguments, named)
        given = [size for shape in shapes[-len(self.weights) :] for size in shape]
        seen = ([size for shape in case[-len(self.weights) :] for size in shape] for case, _ in self.known)
        columns = zip(given, map(set, zip(*seen, strict=False)), strict=False)
        if not (all(len(sizes) > 1 or size in sizes for size, sizes in columns) and self._follows_its_weights):
            raise ValueError("no case has weights of these shapes, and the model may depend on them; add such a case")
        return self._call(self.known[0][1], arguments, named)

"""Tells whether an instance of a model computes what the problem's reference does."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.exporter.runtime.modelling import Models, shapes_of
from warpsmith.problems.pytorch.weights import weights_of


def spelled(kind: type, arguments: Sequence[Any], named: dict[str, Any]) -> str:
    """A constructor's arguments, with its defaults."""
    bound = inspect.signature(kind).bind(*arguments, **named)
    bound.apply_defaults()
    return ", ".join(f"{name}={value!r}" for name, value in bound.arguments.items())


class Likeness:
    def __init__(
        self,
        models: Models,
        module: torch.nn.Module,
        kind: type,
        given: Sequence[Any],
        named: dict[str, Any],
        *,
        reads_mode: bool,
    ) -> None:
        """`module` was made as `kind(*given, **named)`. `reads_mode` if the model's own code looks at `training`."""
        made_with = spelled(kind, given, named)
        cases = models.having(shapes_of([*weights_of(module).values()]))
        with torch.random.fork_rng([]):
            theirs = [spelled(kind, models.define(sizes).get("get_init_inputs", list)(), {}) for _, sizes in cases]
        self.alike = made_with in theirs[:1]
        self.exceptions = [
            shapes for (shapes, _), one in zip(cases, theirs, strict=True) if (one == made_with) != self.alike
        ]
        if made_with not in theirs:
            warnings.warn(f"No kernel was made for Model({made_with}), so the model itself serves", stacklevel=3)
        watched = reads_mode or models.evaluating
        self.modes = [(part, part.training) for part in module.modules() if watched or hasattr(part, "running_mean")]

    def holds(self, arguments: Sequence[Any]) -> bool:
        if any(part.training != mode for part, mode in self.modes):
            return False
        return self.alike != (bool(self.exceptions) and shapes_of(arguments) in self.exceptions)

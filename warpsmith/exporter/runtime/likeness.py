"""Tells whether an instance of a model computes what the problem's reference does."""

import inspect
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Module

from warpsmith.exporter.runtime.modelling import Models, shapes_of
from warpsmith.problems.pytorch.weights import weights_of

DEEPEST = 6  # levels of settings within settings


def described(value: Any, depth: int = DEEPEST) -> Any:
    """As plain data, since each run of the model's file makes its classes and functions anew."""
    if value is None or isinstance(value, int | float | str | torch.dtype | slice):
        return repr(value)
    parts: Any = {}
    if isinstance(value, list | tuple | dict):
        parts = value if isinstance(value, dict) else dict(enumerate(value))
    elif isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    elif inspect.isfunction(value):
        parts = inspect.getclosurevars(value).nonlocals
        return value.__code__.co_code, described([value.__code__.co_consts, value.__defaults__, parts], depth - 1)
    elif inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    elif isinstance(value, torch.Tensor):  # a weight
        return "Tensor"
    elif not isinstance(value, Module):
        parts = getattr(value, "__dict__", {})
    return type(value).__name__, {str(key): described(part, depth - 1) for key, part in parts.items() if depth > 0}


def hooks(part: Module) -> int:
    return len(part._forward_hooks) + len(part._forward_pre_hooks)


def plain_attributes(part: Module) -> dict[str, Any]:
    every = {**vars(part), **part._modules}
    return {
        name: one for name, one in every.items() if isinstance(one, int | float | str | Module) and name != "training"
    }


def settings_of(model: Module) -> dict[tuple[str, str], Any]:
    """By submodule and attribute, all but the weights and the modes."""
    ignored, found = {*vars(Module()), "track_running_stats"}, dict[tuple[str, str], Any]()
    for path, part in model.named_modules():
        found |= {(path, name): described(value) for name, value in vars(part).items() if name not in ignored}
        hooked = bool(hooks(part)) or "forward" in vars(part)
        found[path, ""] = [*part._modules], path and (type(part).__name__, hooked)
    return found


def contents(part: Module) -> list[Any]:
    return [*vars(part).values(), *part._modules.values(), hooks(part)]


class Likeness:
    def __init__(self, models: Models, module: Module, *, reads_mode: bool) -> None:
        """`reads_mode` if the model's own code looks at `training`."""
        cases, watched = models.having(shapes_of([*weights_of(module).values()])), reads_mode or models.evaluating
        self.inputs = [shapes[: len(shapes) - len(models.weights)] for shapes, _ in cases]
        with torch.random.fork_rng([]):
            self.settings = [settings_of(models.built_for(sizes)) for _, sizes in cases]
        parts = module.named_modules()
        self.modes = {path: part.training for path, part in parts if watched or hasattr(part, "running_mean")}
        self.watched: list[tuple[Module, bool]] = []
        self.plain: list[tuple[Module, dict[str, Any], int]] = []
        self.seen: list[tuple[Module, list[Any]]] = []
        self.alike: list[bool] = []  # by case
        if not any(self._compare(module)):
            warnings.warn("No kernel was made for a model with these settings, so Model serves", stacklevel=3)

    def _compare(self, module: Module) -> list[bool]:
        """Looks closely only when an attribute, a submodule or a hook has been replaced."""
        held = ((contents(part), before) for part, before in self.seen)
        if not (self.seen and all(len(now) == len(old) and all(map(operator.is_, now, old)) for now, old in held)):
            own, parts = settings_of(module), dict(module.named_modules())
            self.watched = [(parts[path], mode) for path, mode in self.modes.items() if path in parts]
            self.alike = [all(own.get(key) == one[key] for key in one) for one in self.settings]
            self.seen = [(part, contents(part)) for part in parts.values()]
            self.plain = [(part, plain_attributes(part), hooks(part)) for part in parts.values()]
        return self.alike

    def _recall(self) -> list[bool]:
        """What a compiler can trace: the last comparison, unless something has changed since."""
        for part, attributes, count in self.plain:
            if hooks(part) != count:
                return []
            for name, old in attributes.items():
                if (getattr(part, name) is not old) if isinstance(old, Module) else (getattr(part, name) != old):
                    return []
        return self.alike

    def holds(self, module: Module, inputs: Sequence[Any]) -> bool:
        """The case is chosen as the reference chooses it."""
        alike = self._recall() if torch.compiler.is_compiling() else self._compare(module)
        if any(part.training != mode for part, mode in self.watched):  # a compiler sees this, and guards on it
            return False
        if len(set(alike)) < 2:
            return any(alike)
        return alike[self.inputs.index(shapes) if (shapes := shapes_of(inputs)) in self.inputs else 0]

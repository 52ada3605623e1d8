"""How a module's weights become arguments. Kernel files that wrap a module get a copy of what they use."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only


def keeps_statistics(module: torch.nn.Module) -> bool:
    """In training, a norm updates its running statistics, but its output does not depend on them."""
    return module.training and bool(getattr(module, "track_running_stats", False))


def weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers and other tensor attributes, by their dotted names. Tied ones come once."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for prefix, module in model.named_modules():
        buffers = {} if keeps_statistics(module) else module._buffers
        for name, value in (module._parameters | buffers | vars(module)).items():
            if isinstance(value, torch.Tensor):
                found.setdefault(id(value), (f"{prefix}.{name}".lstrip("."), value))
    return dict(found.values())


def settle(model: torch.nn.Module, evaluating: bool) -> torch.nn.Module:
    """Makes a module a function of its arguments: it drops nothing at random, and keeps no statistics."""
    for module in (model.eval() if evaluating else model).modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd | torch.nn.MultiheadAttention):
            module.training = False
        elif keeps_statistics(module):
            vars(module)["track_running_stats"] = False
            module._buffers.update(running_mean=None, running_var=None, num_batches_tracked=None)
    return model


def updates_of(
    model: torch.nn.Module, given: dict[str, torch.Tensor], assigned: dict[str, torch.Tensor]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Weights, each with what `forward` has assigned to it, if that fits. What a hook derives is no state."""
    return [
        (old.detach(), new.detach())
        for name, old in given.items()
        if (new := assigned[name]) is not old
        and isinstance(new, torch.Tensor)
        and (new.shape, new.dtype) == (old.shape, old.dtype)
        and not model.get_submodule(name.rpartition(".")[0])._forward_pre_hooks
    ]


def call_with(model: torch.nn.Module, weights: dict[str, torch.Tensor], inputs: Sequence[Any]) -> tuple[Any, set[str]]:
    """Makes the updates in place. Also gives the names of all weights that `forward` has assigned to."""
    assigned = dict(weights)
    result = torch.func.functional_call(model, assigned, tuple(inputs))

    def spared(tensor: torch.Tensor) -> torch.Tensor:
        doomed = any(tensor.untyped_storage() is old.untyped_storage() for old, _ in updates)
        return tensor.clone() if doomed else tensor

    if updates := updates_of(model, weights, assigned):
        result = tree_map_only(torch.Tensor, spared, result)
        for old, new in [(old, spared(new)) for old, new in updates]:
            old.copy_(new)
    return result, {name for name, old in weights.items() if assigned[name] is not old}


def pair_weights(own: dict[str, torch.Tensor], given: dict[str, torch.Tensor]) -> dict[str, str]:
    """The given name for each of a module's own weights: the same one, or else the next of its size."""
    pairs = {name: name for name in own if name in given and own[name].numel() == given[name].numel()}
    for name, weight in own.items():
        free = (other for other in given if other not in pairs.values() and given[other].numel() == weight.numel())
        if name not in pairs and (other := next(free, None)):
            pairs[name] = other
    return pairs


def borrow(
    build: Callable[[], torch.nn.Module], given: dict[str, torch.Tensor], device: torch.device, evaluating: bool
) -> Callable[[Sequence[Any], dict[str, torch.Tensor]], Any]:
    """Builds a module, and gives a function that calls it with the reference's weights in place of its own."""
    model = None
    with _disable_current_modes():  # building it is no part of the kernel's work
        with contextlib.suppress(RuntimeError, NotImplementedError), torch.device("meta"):
            model = build()
        if model is None or len(pair_weights(weights_of(model), given)) < len(weights_of(model)):
            model = build()  # it has tensors of its own, whose values count
    own = weights_of(settle(model, evaluating))
    pairs = pair_weights(own, given)
    constants = {name: weight.detach().to(device) for name, weight in own.items() if name not in pairs}

    def call(inputs: Sequence[Any], weights: dict[str, torch.Tensor]) -> Any:
        borrowed = {name: weights[other].view(own[name].shape) for name, other in pairs.items()}
        return call_with(model, constants | borrowed, inputs)[0]

    return call

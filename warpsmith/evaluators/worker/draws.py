"""The ways in which a case's floating-point inputs are redrawn, so that weak inputs hide no fault."""

from collections.abc import Callable

import torch
from torch import Tensor

Change = Callable[[Tensor], Tensor]


def signed(values: Tensor) -> Tensor:
    return torch.where(torch.rand_like(values) < 0.5, values, -values)


def shifted(values: Tensor) -> Tensor:
    """Zeros stay, since they are often structure: padding, or the empty half of a triangle."""
    spread = values[values.isfinite()].std(correction=0)
    return torch.where(values == 0, values, values + 3 * spread)


def scaled(factor: float) -> Change:
    return lambda values: values * factor


def sunk(factor: float) -> Change:
    """So far below zero that a running maximum which starts at 0 makes `exp` underflow."""
    return lambda values: torch.where(values == 0, values, -(values.abs() + 1) * factor)


PLAIN, RESEEDED = "plain", "reseeded"
EVERY, FIRST, LAST = slice(None), slice(1), slice(-1, None)

# Which inputs each draw changes, and how: the first way that keeps the reference well defined.
CHANGES: dict[str, tuple[slice, list[Change]]] = {
    "signed": (EVERY, [signed]),
    "negative": (EVERY, [lambda values: -values.abs()]),
    "large": (FIRST, [scaled(128), scaled(16), scaled(4)]),
    "large-last": (LAST, [scaled(128), scaled(16), scaled(4)]),
    "large-negative": (FIRST, [sunk(128), sunk(16)]),
    "small": (EVERY, [scaled(2**-10), scaled(2**-5)]),
    "shifted": (EVERY, [shifted]),
}
DRAWS = [PLAIN, RESEEDED, *CHANGES]


def is_mask(values: Tensor) -> bool:
    """Floats that only switch things on and off would mean something else once changed."""
    switches = (values == 0) | (values.abs() == 1) | (values <= -1e4)
    return bool(switches.all())

"""The ways in which a case's floating-point inputs are redrawn, so that weak inputs hide no fault."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from warpsmith.evaluators.plan import View

# From a buffer's values, and the argument that views it, to new values.
type Change = Callable[[Tensor, View], Tensor]
STRUCTURAL_ZEROS = 0.05
MOST_NANS = 64


def keeping_zeros(values: Tensor, new: Tensor) -> Tensor:
    """Where zeros are common they are structure, such as padding or the empty half of a triangle."""
    zeros = values == 0
    return torch.where(zeros, values, new) if zeros.count_nonzero() > STRUCTURAL_ZEROS * len(values) else new


def signed(values: Tensor, view: View) -> Tensor:
    return torch.where(torch.rand_like(values) < 0.5, values, -values)


def signed_with_zeros(values: Tensor, view: View) -> Tensor:
    return signed(values, view) * (torch.rand_like(values) > 1 / 16)


def negative(values: Tensor, view: View) -> Tensor:
    return -values.abs()


def positive(values: Tensor, view: View) -> Tensor:
    return values.abs()


def shifted(values: Tensor, view: View) -> Tensor:
    spread = values[values.isfinite()].std(correction=0)
    return keeping_zeros(values, values + 3 * spread)


def scaled(factor: float) -> Change:
    return lambda values, view: values * factor


def sunk(factor: float) -> Change:
    """So far below zero that a running maximum which starts at 0 makes `exp` underflow."""
    return lambda values, view: keeping_zeros(values, -(values.abs() + 1) * factor)


def spiked(values: Tensor, view: View) -> Tensor:
    """The largest values stand last along each dimension, where a loop or a mask that stops short misses them."""
    new, peak = values.clone(), values.nan_to_num(0, 0, 0).abs().max()
    shape = [size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)]
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        edge = new.as_strided(shape, view.strides, view.offset).select(axis, -1)
        edge.copy_(edge.abs() + 3 * peak)
    return keeping_zeros(values, new)


def varied(values: Tensor, view: View) -> Tensor:
    """For a constant, such as a gain of ones or a bias of zeros, which a kernel could simply ignore."""
    return values + torch.rand_like(values) if is_constant(values) else values


def half_zero(values: Tensor, view: View) -> Tensor:
    """Whole rows and blocks, as in padding, where a missing epsilon divides zero by zero."""
    return torch.cat([torch.zeros_like(values[: len(values) // 2]), values[len(values) // 2 :]])


def spoiled(values: Tensor) -> Tensor:
    """So few NaNs that most outputs do not depend on one."""
    places = torch.randint(len(values), (min(MOST_NANS, 1 + len(values) // 4096),), device=values.device)
    return values.double().index_fill(0, places, torch.nan).to(values.dtype)


class Draw(NamedTuple):
    inputs: slice  # of those that may change
    changes: list[Change]  # the first that keeps the reference well defined is taken
    amplifies: bool = False  # it looks for overflow and omission, and magnifies honest roundings
    second: Change | None = None  # for the second input
    degenerate: bool = False  # it looks for NaNs; a norm of constant rows magnifies honest roundings without bound


PLAIN, RESEEDED, SPOILED = "plain", "reseeded", "NaN-spoiled"
EVERY, FIRST, MIDDLE, LAST = slice(None), slice(1), slice(1, -1), slice(-1, None)
ENLARGEMENTS = [scaled(128), scaled(16), scaled(4)]
CHANGES = {
    "signed": Draw(EVERY, [signed_with_zeros, signed]),
    "varied": Draw(EVERY, [varied]),
    "negative": Draw(EVERY, [negative]),
    "large": Draw(FIRST, ENLARGEMENTS, amplifies=True),
    "large-last": Draw(LAST, ENLARGEMENTS, amplifies=True),
    "large-negative": Draw(FIRST, [sunk(128), sunk(16)], amplifies=True, second=positive),  # sinks their products too
    "spiked": Draw(FIRST, [spiked], amplifies=True),
    "small": Draw(EVERY, [scaled(2**-10), scaled(2**-5)]),
    "shifted": Draw(EVERY, [shifted], amplifies=True),
    "large-middle": Draw(MIDDLE, ENLARGEMENTS, amplifies=True),
    "half-zero": Draw(FIRST, [half_zero], degenerate=True),
}
MOST_DRAWS = [PLAIN, RESEEDED, *CHANGES, SPOILED]  # for small cases
DRAWS = [draw for draw in MOST_DRAWS if draw not in ("large-middle", "half-zero")]
ANEW = "reseeded and signed"
FEWEST_DRAWS = [PLAIN, ANEW]


def is_constant(values: Tensor) -> bool:
    return bool((values == values[0]).all())


def is_mask(values: Tensor) -> bool:
    """Floats that only switch things on and off would mean something else once changed."""
    switches = (values == 0) | (values.abs() == 1) | (values <= -1e4)
    return bool(switches.all()) and not is_constant(values)

"""How far an output may lie from the exact answer, calibrated on PyTorch's own error."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from warpsmith.problems.definition import Tolerance

SLACK = 4.0  # times the error that honest arithmetic makes
NEIGHBOURS = 256  # consecutive elements that share an absolute tolerance
CHUNK = NEIGHBOURS << 17  # elements at a time, so that huge outputs need few huge temporaries
FEWEST_FOR_NORM, FEWEST_FOR_TIGHT_NORM = 4, 64


@dataclass(frozen=True)
class Finding:
    index: list[int]
    got: float
    expected: float
    rtol: float
    atol: float
    share: float
    norm_error: float = 0.0
    norm_bound: float = 0.0

    @property
    def severity(self) -> float:
        """Above 1 is wrong."""
        return max(self.share, self.norm_error / self.norm_bound if self.norm_bound else 0.0)


def position(flat: int, shape: torch.Size) -> list[int]:
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def rounding_unit(dtype: torch.dtype, allow_tf32: bool) -> float:
    """Wide types get 64 ulps: their order of summation shows, where narrow ones sum in float32."""
    if dtype is torch.float32 and allow_tf32:
        return 2.0**-9
    return torch.finfo(dtype).eps * (64 if dtype.itemsize >= 4 else 1 if dtype.itemsize == 2 else 0.25)


def neighbourhoods(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values, (0, -len(values) % NEIGHBOURS)).view(-1, NEIGHBOURS)


class Exactly:
    """Integers and booleans. Where a rounding decides, as in quantization, either side counts."""

    size, own_error, non_finite = 0.0, 0.0, 0

    def __init__(self, native: Tensor, exact: Tensor, nudged: Iterable[Tensor], declared: Tolerance) -> None:
        self.shape, self.dtype, self.atol = native.shape, native.dtype, declared.atol
        self.native = self.other = native.flatten()
        for answer in itertools.chain([exact], nudged):
            answer = answer.to(native.dtype).flatten()
            self.other = torch.where(answer != self.native, answer, self.other)
        self.nbytes = 2 * native.nbytes

    def compare(self, output: Tensor) -> Finding:
        got, exact = output.flatten(), self.native
        off = (got != exact) & (got != self.other)
        if self.atol:
            off &= (got.double() - exact.double()).abs() > self.atol
        at = int(off.view(torch.uint8).argmax())
        share = math.inf if off[at] else 0.0
        return Finding(position(at, self.shape), float(got[at]), float(exact[at]), 0.0, self.atol, share)


class Nearly:
    """Floating-point outputs: a bound on every element, and a tighter one on the norm of the error.

    `native` is PyTorch's result and `exact` the float64 one. `nudged` are float64 results for inputs moved
    by one float32 rounding, which tell how the problem amplifies roundings that PyTorch happens not to make.
    `floor` is an absolute error that always passes.
    """

    def __init__(
        self, native: Tensor, exact: Tensor, nudged: list[Tensor], floor: float, unit: float, declared: Tolerance
    ) -> None:
        self.shape, self.dtype = native.shape, native.dtype
        limits = torch.finfo(native.dtype)
        floor = max(floor, limits.tiny * (limits.eps if limits.max < 1e30 else 1))  # GPUs flush subnormals
        self.exact: list[Tensor] = []
        self.non_finite = 0
        statistics = []
        for ours, best, *others in zip(*(t.flatten().split(CHUNK) for t in (native, exact, *nudged)), strict=True):
            ours, best = ours.double(), best.double()
            finite = ours.isfinite() & best.isfinite()
            self.non_finite += int(finite.numel() - finite.sum())
            best = torch.where(finite, best, ours)
            statistics.append(self._survey(ours, best, others, finite, unit))
            wide = native.dtype is torch.float64 or statistics[-1][0].max() > 1e15
            self.exact.append(best if wide else best.float())
        scale, excess, nudge, squares, own_squares, nudge_squares = torch.cat(statistics, dim=1)

        local = torch.stack([unit * scale, excess, nudge]).amax(0)
        atol = (SLACK * local.clamp(min=max(float(local.median()), floor))).clamp(min=declared.atol)
        self.rtol = max(SLACK * unit, declared.rtol)
        self.atol = atol.to(self.exact[0].dtype).clamp(min=1e-37).split(CHUNK // NEIGHBOURS)
        self.nbytes = sum(chunk.nbytes for chunk in self.exact)

        root = math.sqrt(native.numel())
        norm, own, nudges = (math.sqrt(part.sum()) for part in (squares, own_squares, nudge_squares))
        self.size, self.norm = norm / root, max(norm, floor * root)
        self.own_error = max(0.0, own - floor * root) / self.norm
        allowed = max(unit * norm, SLACK * max(own, nudges, floor * root), declared.rtol * norm + declared.atol * root)
        allowed *= 1 if native.numel() >= FEWEST_FOR_TIGHT_NORM else 2
        self.norm_bound = allowed / self.norm if native.numel() >= FEWEST_FOR_NORM else 0.0

    @staticmethod
    def _survey(ours: Tensor, best: Tensor, nudged: list[Tensor], finite: Tensor, unit: float) -> Tensor:
        """Per neighbourhood: its scale, two kinds of honest error, and the three sums of squares."""

        def magnitudes(values: Tensor) -> Tensor:
            return neighbourhoods(torch.where(finite, values, 0).abs_().nan_to_num_(0, 0))

        size, own = magnitudes(best), magnitudes(ours - best)
        squares = size.square().sum(1)
        scale = (squares / neighbourhoods(finite).sum(1).clamp(min=1)).sqrt()
        nudge = torch.zeros_like(size)
        for other in nudged:
            nudge = torch.maximum(nudge, magnitudes(other.double() - best))
        # A nudge across a jump of the function says nothing about rounding.
        nudge *= nudge <= max(1e-3, 4 * unit) * scale[:, None]
        excess = (own - unit * size).amax(1)
        return torch.stack([scale, excess, nudge.amax(1), squares, own.square().sum(1), nudge.square().sum(1)])

    def compare(self, output: Tensor) -> Finding:
        worst, squares = (-1.0, 0, 0.0, 0.0, 0.0), 0.0
        for number, chunk in enumerate(output.flatten().split(CHUNK)):
            exact, atol = self.exact[number], self.atol[number]
            got = chunk.to(exact.dtype) if chunk.dtype.itemsize == 1 else chunk
            error, size = (got - exact).abs_(), exact.abs()
            if self.non_finite:
                error.masked_fill_((got == exact) | (got.isnan() & exact.isnan()), 0)
                size.nan_to_num_(0, 0)
            norm = torch.linalg.vector_norm(error, dim=0, keepdim=True)
            if len(error) % NEIGHBOURS:
                error, size = neighbourhoods(error), neighbourhoods(size)
            bound = torch.add(atol[:, None], size.view(-1, NEIGHBOURS), alpha=self.rtol)
            share, at = error.view_as(bound).div_(bound).flatten().max(0, keepdim=True)  # NaN counts as largest
            facts = torch.cat([share, at.double(), got[at], exact[at], atol[at // NEIGHBOURS], norm])
            most, index, value, expected, allowed, length = facts.tolist()
            squares += length * length
            most = math.inf if math.isnan(most) else most
            if most > worst[0]:
                worst = (most, number * CHUNK + int(index), value, expected, allowed)
        most, flat, value, expected, allowed = worst
        norm_error = math.inf if math.isnan(squares) else math.sqrt(squares) / self.norm
        where = position(flat, self.shape)
        return Finding(where, value, expected, self.rtol, allowed, most, norm_error, self.norm_bound)

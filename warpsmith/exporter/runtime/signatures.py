"""What a call's arguments look like, and whether the checked cases speak for them."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

Signature = tuple[tuple[Any, ...], ...]
SCALARS = {bool, int, float, str, type(None), torch.dtype}
SMALLEST_SIZE = 8  # an integer argument that is never this large is an axis or a mode


class Strided(NamedTuple):
    """A tensor without its values."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0  # bytes past a multiple of 16
    device: torch.device | None = None


def signature_of(arguments: Iterable[Any]) -> Signature:
    """The fields of `Strided` for a tensor, else a type and a value. Raises for what no kernel takes."""
    parts: list[tuple[Any, ...]] = []
    for value in arguments:
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            parts.append((value.dtype, value.shape, value.stride(), value.data_ptr() & 15, value.device))
        elif kind in SCALARS:
            parts.append((kind, value))
        elif kind is Strided:
            parts.append(value)
        elif isinstance(value, list | tuple):
            parts += [(list, len(value)), *signature_of(value)]
        elif kind is dict:
            parts += [(dict, tuple(value)), *signature_of(value.values())]
        else:
            raise TypeError(f"an argument is a {kind.__name__}")
    return tuple(parts)


def tensors_of(signature: Signature) -> list[Strided]:
    return [Strided(*part) for part in signature if len(part) > 2]


def placeless(signature: Signature) -> Signature:
    return tuple(part[:4] for part in signature)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0


def laid_out_like(tensor: Strided, known: Strided) -> bool:
    """Whether the dimensions nest in the same order, with gaps and broadcasts in the same places."""
    tight = known_tight = 1
    for axis in sorted(range(len(known.shape)), key=lambda axis: (known.strides[axis], -axis)):
        stride, known_stride = tensor.strides[axis], known.strides[axis]
        if known_stride == 0:
            fits = stride == 0
        elif known_stride == known_tight or known.shape[axis] == 1:
            fits = stride == tight
        else:
            fits = stride >= tight and stride % math.gcd(known_stride, 16) == 0
        if tensor.shape[axis] > 1 and not fits:
            return False
        tight = stride * tensor.shape[axis] if stride and tensor.shape[axis] > 1 else tight
        known_tight = known_stride * known.shape[axis] if known_stride and known.shape[axis] > 1 else known_tight
    return tensor.misalignment in (0, known.misalignment)


class Coverage:
    """What the checked cases say about a signature. Only those with its types of arguments and its ranks count."""

    def __init__(self, signature: Signature, checked: Iterable[Signature]) -> None:
        self.signature = signature
        self.known = [known for known in checked if self.outline(known) == self.outline(signature)]
        integers = [at for at, part in enumerate(signature) if part[0] is int]
        self.sized = {at for at in integers if any(known[at][1] >= SMALLEST_SIZE for known in self.known)}

    @staticmethod
    def outline(signature: Signature) -> list[Any]:
        return [len(part[1]) if len(part) > 2 else part if part[0] in (list, dict) else part[0] for part in signature]

    def sizes(self, signature: Signature) -> list[int]:
        extents = [size for tensor in tensors_of(signature) for size in tensor.shape]
        return extents + [signature[at][1] for at in sorted(self.sized)]

    def alike(self, known: Signature) -> bool:
        """Whether all but the sizes are as in that case."""
        return all(
            ours[0] == theirs[0]
            and (
                laid_out_like(Strided(*ours), Strided(*theirs)) if len(ours) > 2 else at in self.sized or ours == theirs
            )
            for at, (ours, theirs) in enumerate(zip(self.signature, known, strict=True))
        )

    def distance(self, known: Signature) -> tuple[bool, float]:
        if known not in self.known:
            return True, math.inf
        pairs = zip(self.sizes(self.signature), self.sizes(known), strict=True)
        return not self.alike(known), sum(abs(math.log((abs(a) + 1) / (abs(b) + 1))) for a, b in pairs)

    def gap(self) -> str | None:
        """The first way in which the signature leaves what was checked."""
        if placeless(self.signature) in map(placeless, self.known):
            return None
        if not any(map(self.alike, self.known)):
            return "no case has these dtypes, ranks, layouts, alignments and other arguments"
        if any(reach(tensor.shape, tensor.strides) >= 2**31 for tensor in tensors_of(self.signature)):
            return "a tensor is too large for 32-bit indices"
        rows = map(self.sizes, self.known)
        columns = list(zip(self.sizes(self.signature), zip(*rows, strict=True), strict=True))
        for size, seen in columns:
            if size < 1:
                return f"a size is {size}"
            if len(set(seen)) == 1 and size != seen[0]:
                return f"a size is {size} that is {seen[0]} in every case"
            if size % (math.gcd(*seen) or 1):
                return f"a size is {size} that is a multiple of {math.gcd(*seen)} in every case"
        for (one, ones), (other, others) in itertools.combinations(columns, 2):
            (a, b), *rest = zip(ones, others, strict=True)
            if (all(x - y == a - b for x, y in rest) and one - other != a - b) or (
                all(x * b == y * a for x, y in rest) and one * b != other * a
            ):
                return f"the sizes {one} and {other} are not related as in every case, such as {a} and {b}"
        return None

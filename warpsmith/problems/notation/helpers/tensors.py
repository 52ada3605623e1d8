"""Sparse storage in plain PyTorch, for references. `kinds` has d, s or c (COO) for each level."""

import torch


def pack_levels(kinds: str, sizes: tuple[int, ...], coordinates: list[torch.Tensor]) -> list[torch.Tensor]:
    """The index arrays of distinct coordinates, which are sorted with the first level slowest."""
    if "c" in kinds:
        return [coordinate.int() for coordinate in coordinates]
    arrays, position, count = [], torch.zeros_like(coordinates[0]), 1
    for kind, size, coordinate in zip(kinds, sizes, coordinates, strict=True):
        position = position * size + coordinate
        if kind == "d":
            count *= size
        else:
            stored, position = torch.unique_consecutive(position, return_inverse=True)
            starts = torch.arange(count + 1, device=stored.device) * size
            arrays += [torch.searchsorted(stored, starts, out_int32=True), (stored % size).int()]
            count = len(stored)
    return arrays


def unpack_levels(kinds: str, sizes: tuple[int, ...], *arrays: torch.Tensor) -> list[torch.Tensor]:
    """The coordinates of the stored entries, one tensor for each level."""
    if "c" in kinds:
        return [crd.long() for crd in arrays]
    coordinates, rest = [], list(arrays)
    position = torch.arange(len(rest[-1]), device=rest[-1].device)
    for kind, size in zip(kinds[::-1], sizes[::-1], strict=True):
        if kind == "d":
            coordinates.append(position % size)
            position = position // size
        else:
            crd, pos = rest.pop(), rest.pop()
            coordinates.append((crd[position] if coordinates else crd).long())
            position = torch.searchsorted(pos.long(), position, right=True) - 1
    return coordinates[::-1]


def pack_entries(
    kinds: str, sizes: tuple[int, ...], coordinates: torch.Tensor, values: torch.Tensor
) -> list[torch.Tensor]:
    """The index arrays and the value array that store distinct entries, given in any order."""
    for level in reversed(range(len(coordinates))):  # one key for all levels could overflow
        order = coordinates[level].argsort(stable=True)
        coordinates, values = coordinates[:, order], values[order]
    levels, depth = list(coordinates), len(kinds.rstrip("d"))
    if depth < len(kinds):
        keyed, entry = torch.stack(levels[:depth]).unique_consecutive(dim=1, return_inverse=True)
        blocks = values.new_zeros(keyed.shape[1], *sizes[depth:])
        levels, values = list(keyed), blocks.index_put_((entry, *levels[depth:]), values)
    return [*pack_levels(kinds[:depth], sizes[:depth], levels), values]


def split_keys(keys: torch.Tensor, sizes: tuple[int, ...]) -> list[torch.Tensor]:
    """The coordinates of row-major offsets."""
    coordinates = []
    for size in sizes[::-1]:
        coordinates.append(keys % size)
        keys = keys // size
    return coordinates[::-1]


def join_keys(left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions, on either side, of all pairs of equal keys."""
    right, order = right.sort()
    first = torch.searchsorted(right, left)
    counts = torch.searchsorted(right, left, right=True) - first
    owner = torch.repeat_interleave(counts)
    skipped = first - (counts.cumsum(0) - counts)
    return owner, order[skipped[owner] + torch.arange(len(owner), device=owner.device)]


def sum_into(count: int, row: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, row, values)

"""Makes the operands of a problem: random patterns, or the entries of a data file."""

import hashlib
import math
from pathlib import Path

import numpy as np
import torch

from warpsmith.problems.notation.helpers.tensors import split_keys


def draw_pattern(structure: str, sizes: tuple[int, ...], count: int, seed: int, shift: float) -> list[torch.Tensor]:
    """`count` sorted coordinates, a tensor for each level: "uniform", "banded" or "powerlaw".

    `seed` fixes the pattern, and `shift`, from 0 to 1, rotates every mode. So the pattern changes from draw
    to draw, while all its counts, and with them the shapes of all arrays, stay the same.
    """
    cells = math.prod(sizes)
    if count > cells:
        raise ValueError(f"{count} entries do not fit into a tensor of shape {sizes}")
    keys = torch.zeros(0, dtype=torch.int64)
    generator = torch.Generator(keys.device).manual_seed(seed)
    labels = [torch.randperm(size, generator=generator) for size in sizes if structure == "powerlaw"]
    # The band is about half full.
    band = min(1.0, 2 * count / cells) ** (1 / max(1, len(sizes) - 1))
    draws = count * 3 // 2  # usually enough, although some places are drawn twice
    while len(keys) < count:
        spots = torch.rand(len(sizes), draws, dtype=torch.float64, generator=generator)
        if structure == "banded":
            spots[1:] = (spots[0] + (spots[1:] - 0.5) * band) % 1
        elif structure == "powerlaw":
            spots **= 3  # row and column lengths follow a power law with exponent 2.5
        drawn = torch.zeros(draws, dtype=torch.int64)
        for mode, size in enumerate(sizes):
            coordinate = (spots[mode] * size).long() % size
            drawn = drawn * size + (labels[mode][coordinate] if labels else coordinate)
        keys = torch.cat([keys, drawn]).unique()
    keys = keys[torch.randperm(len(keys), generator=generator)[:count]]
    rotated = torch.zeros_like(keys)
    for coordinate, size in zip(split_keys(keys, sizes), sizes, strict=True):
        rotated = rotated * size + (coordinate + int(shift * size)) % size
    return split_keys(rotated.sort().values, sizes)


def load_entries(name: str, sha256: str, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """The coordinates, a row for each mode, and the values in a data file beside this one."""
    path = Path(__file__).with_name(name)
    if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
        raise ValueError(f"{path} is not the file that this problem was made from")
    with np.load(path) as arrays:
        return torch.tensor(arrays["coordinates"]).long(), torch.tensor(arrays["values"]).to(dtype)

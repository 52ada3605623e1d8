"""Storage formats: a kind for each level, and the mode of the tensor that each level stores."""

import re
from dataclasses import dataclass

from warpsmith.errors import InputError

DENSE, COMPRESSED, COORDINATE = "d", "s", "c"

_MATRICES = {"csr": "ds", "csc": "d1s0", "dcsr": "ss", "dcsc": "s1s0"}
_ANY_ORDER = {"dense": DENSE, "csf": COMPRESSED, "coo": COORDINATE}


@dataclass(frozen=True)
class Format:
    kinds: str
    modes: tuple[int, ...]

    @property
    def sparse_depth(self) -> int:
        """The number of levels down to the last sparse one. The rest are axes of the value array."""
        return len(self.kinds.rstrip(DENSE))

    @property
    def torch_layout(self) -> str | None:
        """The `torch.sparse` layout that holds the same arrays, if there is one."""
        if self.kinds == DENSE + COMPRESSED:
            return "csr" if self.modes == (0, 1) else "csc"
        return "coo" if COORDINATE in self.kinds else None

    def __str__(self) -> str:
        if self.modes != tuple(sorted(self.modes)):
            spelling = "".join(f"{kind}{mode}" for kind, mode in zip(self.kinds, self.modes, strict=True))
        elif not self.sparse_depth or COORDINATE in self.kinds:
            return self.torch_layout or "dense"
        else:
            spelling = self.kinds
        return next((name for name, known in _MATRICES.items() if known == spelling), spelling)


def parse_format(text: str, tensor: str, order: int) -> Format:
    """Reads a name such as `csr`, or a letter for each level such as `ds` and `d1s0`."""
    name = text.strip().lower()
    if name in _ANY_ORDER:
        if not order and name != "dense":
            raise InputError(f"{tensor} is a scalar, so it cannot have the format {name}")
        return Format(_ANY_ORDER[name] * order, tuple(range(order)))

    spelling = _MATRICES.get(name, name)
    if not re.fullmatch(r"[ds]+|([ds][0-9])+", spelling):
        raise InputError(
            f"unknown format {text!r} for {tensor}: use {', '.join([*_ANY_ORDER, *_MATRICES])}, "
            "or d (dense) and s (compressed) for each mode, as in ds and d1s0"
        )
    kinds = "".join(filter(str.isalpha, spelling))
    modes = tuple(map(int, filter(str.isdigit, spelling))) or tuple(range(len(kinds)))
    if len(kinds) != order:
        raise InputError(f"the format {name} has order {len(kinds)}, but {tensor} has order {order}")
    if sorted(modes) != list(range(order)):
        raise InputError(f"the format {name} of {tensor} must name each mode from 0 to {order - 1} once")
    return Format(kinds, modes)

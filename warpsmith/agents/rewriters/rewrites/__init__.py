"""One module per rewrite, with a `HYPOTHESIS` and a function `rewrite` from source to source or None."""

import importlib
from typing import Protocol

NAMES = (  # in the order in which a parent gets them
    "row_tiles",
    "persistent",
    "flattening",
    "warp_specialization",
    "constant_sizes",
    "coarsening",
    "even_masks",
    "cache_hints",
    "grouped_order",
    "reversed_order",
)


class Rewrite(Protocol):
    HYPOTHESIS: str

    def rewrite(self, source: str) -> str | None: ...


REWRITES: dict[str, Rewrite] = {name: importlib.import_module(f"{__name__}.{name}") for name in NAMES}

"""One module per rewrite, with a `HYPOTHESIS` and a function `rewrite` from source to source or None."""

import importlib
from typing import Protocol

NAMES = (  # in the order in which a parent gets them
    "cache_hints",
    "row_tiles",
    "grouped_order",
    "even_masks",
    "persistent",
    "pipelining",
    "warp_specialization",
    "constant_sizes",
    "unrolling",
    "flattening",
    "coarsening",
    "reversed_order",
    "register_cap",
)


class Rewrite(Protocol):
    HYPOTHESIS: str

    def rewrite(self, source: str) -> str | None: ...


REWRITES: dict[str, Rewrite] = {name: importlib.import_module(f"{__name__}.{name}") for name in NAMES}

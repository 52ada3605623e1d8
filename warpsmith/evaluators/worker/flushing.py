"""Empties the GPU's L2 cache of a kernel's data."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

import torch
import triton
import triton.language as tl

LINE_BYTES = 128
PROGRAMS = 256


@triton.jit
def demote(table_ptr):  # type: ignore[no-untyped-def]
    start, lines = tl.load(table_ptr + 2 * tl.program_id(1)), tl.load(table_ptr + 2 * tl.program_id(1) + 1)
    for first in range(tl.program_id(0).to(tl.int64) * 512, lines, tl.num_programs(0) * 512):
        address = start + tl.minimum(first + tl.arange(0, 512), lines - 1) * 128
        code: tl.constexpr = "applypriority.global.L2::evict_normal [$1], 128; mov.b32 $0, 0;"
        tl.inline_asm_elementwise(code, "=r,l", [address], tl.int32, False, 1)


class Flusher:
    """Writes over a buffer larger than the cache.

    Lines that were touched with `evict_last` outlive that, and would warm the cache for the next call, of the
    same kernel or of its rival. So the tensors in play first go back to the normal priority.
    """

    def __init__(self) -> None:
        size = torch.cuda.get_device_properties(0).L2_cache_size
        self._filler = torch.empty(size * 5 // 8, dtype=torch.int32, device="cuda")
        self._demote = demote.warmup(torch.int64, grid=(1,))
        self._demote_watched: Callable[[], object] | None = None

    @contextlib.contextmanager
    def watching(self, tensors: Iterable[torch.Tensor]) -> Iterator[None]:
        """Takes bytes that start on a line. Once they are unmapped, demoting them would be an illegal access."""
        lines = [(tensor.data_ptr(), triton.cdiv(len(tensor), LINE_BYTES)) for tensor in tensors]
        table = torch.tensor(lines or [(0, 0)], device="cuda")
        self._demote_watched = functools.partial(self._demote[PROGRAMS, len(table), 1], table)
        try:
            yield
        finally:
            self._demote_watched = None

    def __call__(self) -> None:
        if self._demote_watched:
            self._demote_watched()
        self._filler.zero_()

"""Poisoned memory between guard zones, in which unwritten outputs and stray writes both show."""

import contextlib
import gc

import torch

POISONS = (0xFF, 0x7F)  # NaN in every float type, then huge values; -1, then huge integers
MOST_HOARDED = 4 << 30


def release_hoard() -> None:
    """PyTorch keeps the GPU memory that it has freed, where other workers need it."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > MOST_HOARDED:
        gc.collect()
        with contextlib.suppress(RuntimeError):  # a kernel has spoilt the context
            torch.cuda.empty_cache()


class Guarded:
    margin = 1 << 16

    def __init__(self, size: int, device: str, poison: int = POISONS[0]) -> None:
        self._block = torch.empty(size + 2 * self.margin, dtype=torch.uint8, device=device)
        self._guards = self._block.as_strided((2, self.margin), (size + self.margin, 1))
        self.bytes = self._block[self.margin : self.margin + size]
        self.storage: torch.UntypedStorage = self._block.untyped_storage()[self.margin : self.margin + size]
        self.poison(poison)

    def poison(self, byte: int) -> None:
        self._poison = byte
        self._block.fill_(byte)

    def trampled(self) -> torch.Tensor:
        return (self._guards != self._poison).any()

"""One draw of a case's arguments."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from warpsmith.evaluators.plan import Packed, View
from warpsmith.evaluators.worker import values


@dataclass(frozen=True)
class Inputs:
    """Arguments as views of byte buffers, which keeps their strides, offsets and aliasing."""

    arguments: Packed
    buffers: list[Tensor]

    def view(self, buffer: int) -> View:
        return next(view for view in self.arguments.views if view.buffer == buffer)

    def dtype(self, buffer: int) -> torch.dtype:
        dtype: torch.dtype = values.constant_named(self.view(buffer).dtype)
        return dtype

    def typed(self, buffer: int) -> Tensor:
        return self.buffers[buffer].view(self.dtype(buffer))

    def unpack(self, device: str) -> list[Any]:
        return list(values.unpack(self.arguments, [buffer.untyped_storage() for buffer in self.buffers], device))

    @property
    def floats(self) -> list[int]:
        """The buffers that hold numbers of one floating type throughout."""
        mixed = {view.buffer for view in self.arguments.views if view.dtype != self.view(view.buffer).dtype}
        filled = (n for n, buffer in enumerate(self.buffers) if len(buffer) and n not in mixed)
        return [n for n in filled if self.dtype(n).is_floating_point]

    def copying(self, buffers: Container[int]) -> "Inputs":
        return Inputs(self.arguments, [old.clone() if n in buffers else old for n, old in enumerate(self.buffers)])

    def replace(self, changed: dict[int, Tensor]) -> "Inputs":
        """With new contents, of any dtype, in some buffers."""
        views = [
            view.model_copy(update={"dtype": values.name_of(changed[view.buffer].dtype)})
            if view.buffer in changed
            else view
            for view in self.arguments.views
        ]
        buffers = [changed[n].view(torch.uint8) if n in changed else old for n, old in enumerate(self.buffers)]
        return Inputs(Packed(tree=self.arguments.tree, views=views), buffers)

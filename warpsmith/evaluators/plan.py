"""A plan is the device work that a candidate's `run` asks for, as data.

It is recorded once, in a sandbox. Checking and timing then replay it in a process where the
candidate's Python has never run, so that code can reach neither the clock nor its rivals.
"""

import math
from typing import Annotated, Any

from pydantic import ConfigDict, Field, NonNegativeInt

from warpsmith.limits import STEPS_PER_CALL
from warpsmith.records import AutotunedConfigs, Record

LAUNCH, READ_BACK = "launch", "read_back"


class WithBytes(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class View(Record):
    """A tensor. Buffers count from 0 through the inputs, then through what the call allocates.

    In a later call, buffer `~n` is the first call's buffer `n`, which the candidate has kept.
    """

    buffer: int
    dtype: str
    shape: list[NonNegativeInt]
    strides: list[NonNegativeInt]
    offset: NonNegativeInt

    @property
    def itemsize(self) -> int:
        return int("".join(filter(str.isdigit, self.dtype.partition("_")[0])) or 8) // 8

    @property
    def contiguous(self) -> bool:
        steps = enumerate(zip(self.shape, self.strides, strict=False))
        return 0 in self.shape or all(size == 1 or step == math.prod(self.shape[n + 1 :]) for n, (size, step) in steps)

    @property
    def order(self) -> list[int]:
        """The axes along which the address changes, innermost first."""
        steps = enumerate(zip(self.shape, self.strides, strict=False))
        return [axis for _, axis in sorted((step, axis) for axis, (size, step) in steps if size > 1 and step)]

    @property
    def span(self) -> range:
        """The bytes from its first element to its last."""
        last = self.offset + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=False))
        return range(self.offset * self.itemsize, (last + 1) * self.itemsize) if all(self.shape) else range(0)

    def overlaps(self, other: "View") -> bool:
        ours, theirs = self.span, other.span
        return self.buffer == other.buffer and max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


class Packed(Record):
    """Python values as JSON, with their tensors set apart. `worker/values.py` has the encoding."""

    tree: Any
    views: list[View]


class Buffer(WithBytes):
    size: NonNegativeInt
    content: bytes | None = None  # data that the host made
    on_host: bool = False
    pointers: list[tuple[int, int, int]] = []  # within the content: word, buffer, byte offset


class Step(Record):
    """A kernel launch, a read by the host, or an ATen operator such as `fill_.Scalar`."""

    op: str
    arguments: Packed
    binary: str = ""
    grid: tuple[int, int, int] = (1, 1, 1)
    results: list[View | None] = []  # per tensor that an operator returns; None where it is no new one

    @property
    def operator(self) -> str:
        """As `ALLOWED_OPS` would name it."""
        return self.op.partition(".")[0].rstrip("_")


class Call(Record):
    buffers: list[Buffer]
    steps: Annotated[list[Step], Field(max_length=STEPS_PER_CALL)]
    outputs: Packed


class Plan(Record):
    """The first call, with the import before it, and what every later one does."""

    first: Call
    later: Call

    @property
    def steps(self) -> list[Step]:
        return self.first.steps + self.later.steps

    @property
    def reads_back(self) -> bool:
        """If so, the plan holds only for the inputs that it was recorded on."""
        return any(step.op == READ_BACK for step in self.steps)

    def draws(self, most: int) -> int:
        """On how many it can be replayed."""
        return 1 if self.reads_back else most

    @property
    def kept(self) -> set[int]:
        used = [view for step in self.later.steps for view in step.arguments.views] + self.later.outputs.views
        pointed = [target for buffer in self.later.buffers for _, target, _ in buffer.pointers]
        return {~buffer for buffer in [*(view.buffer for view in used), *pointed] if buffer < 0}


class Binary(WithBytes):
    code: bytes
    signature: dict[str, Any]
    metadata: dict[str, Any]
    instructions: dict[str, int]


class Recording(Record):
    """Plans by the index of their case. A derived case that the kernel refuses has none."""

    plans: dict[int, Plan] = {}
    binaries: dict[str, Binary] = {}
    complete: bool = True  # False where only a run on real data can tell the plans
    autotuned: AutotunedConfigs = {}

    @property
    def overlaps(self) -> bool:
        """Whether a launch may start before the one ahead of it has ended."""
        return any(binary.metadata.get("launch_pdl") for binary in self.binaries.values())

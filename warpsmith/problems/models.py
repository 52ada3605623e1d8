"""What workers tell of a PyTorch model. `pytorch/` finds it out."""

from pathlib import Path

from warpsmith.problems.definition import Parameters
from warpsmith.records import Record

type Shapes = tuple[tuple[int, ...], ...]


class Signature(Record):
    """The arguments of `run`: the model's inputs, then its weights."""

    inputs: list[str]
    weights: dict[str, str]  # each argument's name within the model
    evaluating: bool
    init: list[tuple[Shapes, str]]  # by the shapes of a case's tensors: the arguments of `Model`, as source text

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.weights]


class Draft(Record):
    """A seed that still imports its helpers, and what the problem must declare for it."""

    source: str
    helpers: Path  # Inductor's own
    cases: list[Parameters]
    checks: list[Parameters]
    allowed_ops: list[str]
    signature: Signature

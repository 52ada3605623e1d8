"""What an export must know of its problem, and only a worker that runs the problem can tell."""

from warpsmith.records import Record


class Example(Record):
    label: str
    timed: bool
    derived: bool
    arguments: str  # as source text, with `Strided` for each tensor
    shapes: list[tuple[int, ...]]
    parameters: str  # as source text


class ModelFacts(Record):
    weights: list[str]
    dtype: str
    evaluating: bool
    rebound: list[str]  # the weights that `forward` assigns to


class Survey(Record):
    examples: list[Example]
    names: list[str]  # of the reference's arguments
    types: list[str] | None  # theirs in an operator's schema, if one can describe this problem
    returns: str  # as source text, with `Tensor` for each output
    updated: list[int]  # the arguments that the reference changes
    spent: list[int]  # those that only a kernel may change
    indexed: bool  # it takes tensors of indices or offsets, whose values may decide a kernel's time
    rtol: float
    atol: float
    allow_tf32: bool
    model: ModelFacts | None

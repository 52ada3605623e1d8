"""The shapes to check: the problem's own, and small ones derived from them where it lists none."""

from collections.abc import Iterator

from warpsmith.problems import shrinking
from warpsmith.problems.definition import Parameters

SMALL_ELEMENTS = 1 << 16


def label(parameters: Parameters) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items()) or "default"


def derive(case: Parameters, elements: shrinking.Count) -> Iterator[Parameters]:
    return shrinking.derive(case, elements, SMALL_ELEMENTS)


def wide(case: Parameters, elements: shrinking.Count, width: shrinking.Count) -> Parameters | None:
    return shrinking.wide(case, elements, width, SMALL_ELEMENTS)

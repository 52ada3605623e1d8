"""The shapes to check: the problem's own, and small ones derived from them where it lists none."""

import math
from collections.abc import Callable, Iterator

from warpsmith.problems.definition import Parameters

SMALL_ELEMENTS = 1 << 16
FEATURE_SIZE = 128  # sizes up to this are often fixed by a model, such as the width of a head


def label(parameters: Parameters) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items()) or "default"


def derive(case: Parameters, elements: Callable[[Parameters], float]) -> Iterator[Parameters]:
    """A shrunken case, one whose sizes fit no block but keep their alignment, and one with odd sizes.

    `elements` counts a case's inputs, and gives infinity where the problem cannot make them.
    """
    small = dict(case)
    free = {name for name, value in case.items() if type(value) is int}
    count = elements(small)
    while count > SMALL_ELEMENTS and (free := {name for name in free if small[name] > 1}):
        largest = max(small[name] for name in free)
        names = {name for name in free if small[name] == largest}  # equal sizes may have to stay equal
        smaller = small | dict.fromkeys(names, largest // 2)
        if (fewer := elements(smaller)) < count:
            small, count = smaller, fewer
        else:
            free -= names
    sizes = [name for name in case if small[name] != case[name] or (name in free and case[name] > FEATURE_SIZE)]
    ragged = small | {name: small[name] // 16 * 16 + 8 for name in sizes if small[name] > 8}
    odd = small | {name: small[name] // 2 | 1 for name in sizes}
    seen = [case]
    for parameters in (small, ragged, odd):
        if parameters not in seen and math.isfinite(elements(parameters)):
            seen.append(parameters)
            yield parameters

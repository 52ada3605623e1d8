"""Derives small cases from a large one."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from warpsmith.problems.definition import Parameters

FEATURE_SIZE = 128  # sizes up to this are often fixed by a model, such as the width of a head
SMALL_SIZE = 16  # below this a size tests less and less, so halving it must be worth it
WIDE_SIZE = 4104  # just over the usual blocks
type Count = Callable[[Parameters], float]


def _shrink(case: Parameters, elements: Count, limit: int, held: str | None = None) -> Parameters:
    small, count = dict(case), elements(case)
    free = {name for name, value in case.items() if type(value) is int and name != held}
    while count > limit and (free := {name for name in free if small[name] > 3}):
        largest = max(small[name] for name in free)
        equal = [name for name in case if name in free and small[name] == largest]
        # Equal sizes may have to stay equal, or one of them may have to stay as it is.
        for names in [equal, *([name] for name in equal if len(equal) > 1)]:
            smaller = small | dict.fromkeys(names, largest // 2)
            if (fewer := elements(smaller)) < count * (1 if largest > SMALL_SIZE else 0.8):
                small, count = smaller, fewer
                break
        else:
            free -= set(equal)
    return small


def _as_far_as_valid(start: Parameters, wishes: list[Parameters], elements: Count, most: float) -> Parameters:
    for wish in wishes:
        if elements(start | wish) < most:
            start = start | wish
    return start


def derive(case: Parameters, elements: Count, limit: int) -> Iterator[Parameters]:
    """A shrunken case, one whose sizes fit no block but keep their alignment, and one with odd, unequal sizes.

    `elements` tells how large a case is, and gives infinity for one that the problem does not take.
    """
    small = _shrink(case, elements, limit)
    sizes = [n for n in case if small[n] != case[n] or (type(case[n]) is int and case[n] > FEATURE_SIZE)]
    ragged = {name: small[name] // 16 * 16 + 8 for name in sizes if small[name] > 8}
    odd = {name: max(3, small[name] // 2 | 1) for name in sizes}
    unequal: Parameters = {}
    for name, size in odd.items():
        unequal[name] = next(n for n in range(size, size + 2 * len(odd), 2) if n not in unequal.values())
    seen = [case]
    for changes in ([], [ragged], [odd, unequal]):
        wishes = [wish for change in changes for wish in (change, *({name: change[name]} for name in change))]
        parameters = _as_far_as_valid(small, wishes, elements, 2 * max(limit, elements(small)))
        if parameters not in seen and math.isfinite(elements(parameters)):
            seen.append(parameters)
            yield parameters


def width(shapes: Iterable[Sequence[int]]) -> int:
    """The last dimension of the largest."""
    return math.prod(max(shapes, key=math.prod, default=())[-1:])


def wide(case: Parameters, elements: Count, width_of: Count, limit: int) -> Parameters | None:
    """A few rows that span several blocks, where the other derived cases have rows that fit in one.

    `width_of` tells the length of a case's rows.
    """
    small = _shrink(case, elements, limit)
    for name in (name for name in case if case[name] != small[name]):
        for size in ((min(case[name], WIDE_SIZE) - 8) // 16 * 16 + 8, min(case[name], WIDE_SIZE - 8)):
            if elements(wider := small | {name: size}) < math.inf and width_of(wider) > 2 * width_of(small):
                if elements(few := _shrink(wider, elements, limit // 2, held=name)) <= limit:
                    return few
                break
    return None

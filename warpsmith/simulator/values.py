"""Conversions between Python's values and those of Triton's front end."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import core


def unwrap(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def map_tuple(values: Any, fn: Callable[[Any], Any]) -> Any:
    """Applies `fn` to a Python or Triton tuple. The result is Triton's, and keeps the field names."""
    fields = values.type.fields if isinstance(values, tl.tuple) else getattr(values, "_fields", None)
    mapped = [as_value(fn(value)) for value in values]
    return tl.tuple(mapped, tl.tuple_type([value.type for value in mapped], fields))


def as_value(value: Any) -> Any:
    """Whatever is not yet a value of the front end is a constexpr, or a tuple of values."""
    if isinstance(value, core.base_value):
        return value
    return map_tuple(value, as_value) if isinstance(value, tuple) else tl.constexpr(value)


def integer(value: Any) -> int:
    """The Python value of a scalar tensor or a constant."""
    return int(value.handle.item() if isinstance(value, tl.tensor) else unwrap(value))


def integers(values: Iterable[Any]) -> list[int]:
    return [integer(value) for value in values]


def holds(predicate: Any) -> bool:
    """An optional predicate's truth."""
    return predicate is None or bool(integer(predicate))


def fingerprint(values: Iterable[Any]) -> list[Any]:
    """Equal for two sets of variables only if they hold the same numbers."""
    handles: list[Any] = []
    for value in values:
        if isinstance(value, core.base_value):
            value._flatten_ir(handles)
    return [h.tobytes() if isinstance(h, np.ndarray | np.generic) else h for h in handles]

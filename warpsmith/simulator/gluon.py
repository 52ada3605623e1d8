"""Gluon's operations on registers. A layout says only which thread holds a value, so layouts are dropped."""

from collections.abc import Callable
from typing import Any

from triton.language import core

from warpsmith.simulator.faults import Unsupported

_PACKAGE = "triton.experimental.gluon"
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "arange": lambda semantic, start, end, layout=None: semantic.arange(start, end),
    "full": lambda semantic, shape, value, dtype, layout=None: core.full(shape, value, dtype, _semantic=semantic),
    "convert_layout": lambda semantic, value, layout, assert_trivial=False: value,
    "set_auto_layout": lambda semantic, value, layout: value,
    "dot_fma": lambda semantic, a, b, acc: core.dot(a, b, acc, "ieee", out_dtype=acc.dtype, _semantic=semantic),
    "num_warps": lambda semantic: semantic.task.warps,
    "barrier": lambda semantic, cluster=False: None,
}


def operation(fn: Any) -> Callable[..., Any] | None:
    """None for what Gluon takes over from Triton, which keeps Triton's module name."""
    module = getattr(fn, "__module__", None) or ""
    if not (module.startswith(_PACKAGE) and core.is_builtin(fn)):
        return None
    if not (module.endswith("._core") and fn.__qualname__ in _OPERATIONS):
        raise Unsupported(f"Gluon's {fn.__qualname__}")
    return _OPERATIONS[fn.__qualname__]

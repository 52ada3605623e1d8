"""Maps TLX's builtins to their simulations, and gives allocations the names of their variables."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from triton.language import core

from warpsmith.simulator.faults import Trap, Unsupported
from warpsmith.simulator.scheduler import Task
from warpsmith.simulator.values import integer

_PACKAGES = ("utlx_plugin", "triton.language.extra.tlx", "triton.language.extra.cuda.inline_ptx_lib")
# These run as they are: they look at types only, or are the plug-in's wrappers of Triton's own builtins.
_UNCHANGED = {"dtype_of", "size_of", "get_fp8_format_name", "extern_elementwise", "inline_asm_elementwise"}
_OPERATIONS: dict[str, Callable[..., Any]] = {}


def simulates[Operation: Callable[..., Any]](fn: Operation) -> Operation:
    """Registers `fn(semantic, ...)` for the builtin of its name. Constexprs arrive unwrapped."""
    _OPERATIONS[fn.__name__] = fn
    return fn


def ignores(*names: str) -> None:
    """Registers hints, which neither change a value nor order anything."""
    _OPERATIONS.update(dict.fromkeys(names, lambda *_, **__: None))


def name_of(fn: Any) -> str | None:
    """The name of a function or class of TLX."""
    return fn.__name__ if (getattr(fn, "__module__", None) or "").startswith(_PACKAGES) else None


def operation(fn: Any) -> Callable[..., Any] | None:
    name = name_of(fn)
    if name is None or name in _UNCHANGED:
        return None
    if name not in _OPERATIONS and core.is_builtin(fn):
        raise Unsupported(f"tlx.{name}")
    return _OPERATIONS.get(name)


@dataclass(eq=False)
class Label:
    """The name of an allocation: that of the first variable it is assigned to."""

    line: int
    name: str | None = None

    def __str__(self) -> str:
        return self.name or f"the allocation of line {self.line}"


class Handle(core.base_value):
    """A value of TLX that holds no tensor."""

    label: Label

    @property
    def type(self) -> Any:
        return self

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles.append(str(self))


def allocation_key(task: Task) -> Hashable:
    """Names an allocation alike in every program of a cluster."""
    task.allocations += 1
    return task.role, task.allocations


def checked_index(array: object, index: Any, length: int) -> int:
    if not 0 <= (i := integer(index)) < length:
        raise Trap(f"takes {array}[{i}], but there are {length}")
    return i


def christen(value: Any, name: str) -> None:
    if isinstance(value, Handle) and value.label.name is None:
        value.label.name = name

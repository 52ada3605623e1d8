"""Sets the options of `tl.range` on a kernel's loops."""

import ast
from collections.abc import Iterator

from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions


def lacking(draft: Draft, option: str) -> Iterator[tuple[Kernel, ast.For]]:
    """The loops that the compiler schedules, and whose author has not set this option."""
    for kernel in jit_functions(draft):
        for loop in syntax.loops(kernel.function) if kernel.is_plain else []:
            assert isinstance(loop.iter, ast.Call)
            if len(loop.iter.args) <= 3 and not syntax.keywords(loop.iter).keys() & {option, "**"}:
                yield kernel, loop


def flattens_well(kernel: Kernel, inner: ast.For) -> bool:
    """Once flattened, a loop that carries its pointers along no longer gets all its loads pipelined."""
    return kernel.uses(inner, *syntax.DOTS) and not kernel.advances_pointers(inner)


def configure(draft: Draft, loop: ast.For, option: str, value: str) -> None:
    assert isinstance(loop.iter, ast.Call)
    if isinstance(loop.iter.func, ast.Name):
        draft.replace(loop.iter.func, "tl.range")
    draft.append(loop.iter, f"{option}={value}")

"""Lets the compiler split a loop of descriptor loads and dots into producer and consumer warps."""

import ast

from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft

HYPOTHESIS = "with warps of their own for the copies, the tensor cores wait less"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel, loop in ranges.lacking(draft, "warp_specialize"):
        # Hopper's pass takes only loads through TMA, and a nest is marked once, on its outermost loop.
        loads = syntax.calls(loop, "load")
        copied = loads and not any(map(syntax.is_builtin, loads))
        outermost = not any(isinstance(node, ast.For | ast.While) for node in kernel.enclosing(loop))
        marked = any("warp_specialize" in syntax.keywords(call) for call in syntax.calls(loop, "range"))
        if copied and outermost and not marked and kernel.uses(loop, *syntax.DOTS) and not kernel.rereads(loop):
            ranges.configure(draft, loop, "warp_specialize", draft.knob("WARP_SPECIALIZE", True, [False, True]))
    return draft.result()

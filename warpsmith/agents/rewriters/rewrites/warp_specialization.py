"""Lets the compiler split a loop of descriptor loads and dots into producer and consumer warps."""

import ast

from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft

HYPOTHESIS = "with warps of their own for the copies, the tensor cores wait less"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel, loop in ranges.lacking(draft, "warp_specialize"):
        # Hopper's pass takes only loads through TMA. It halves their blocks, which fails for a descriptor
        # that the host has made.
        sources = [kernel.follow(syntax.address(load)) for load in syntax.calls(loop, "load")]
        copied = {syntax.called(source) for source in sources} == {"make_tensor_descriptor"}
        outermost = not any(isinstance(node, ast.For | ast.While) for node in kernel.enclosing(loop))
        marked = any("warp_specialize" in syntax.keywords(call) for call in syntax.calls(loop, "range"))
        if copied and outermost and not marked and kernel.uses(loop, *syntax.DOTS) and not kernel.rereads(loop):
            ranges.configure(draft, loop, "warp_specialize", draft.knob("WARP_SPECIALIZE", True, [False, True]))
    return draft.result()

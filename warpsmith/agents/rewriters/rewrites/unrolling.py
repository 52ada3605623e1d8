"""Unrolls the inner loops that load."""

from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft

HYPOTHESIS = "an unrolled loop issues several independent loads before it waits for the first"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel, loop in ranges.lacking(draft, "loop_unroll_factor"):
        # Unrolling a dot only multiplies its buffers, which a deeper BLOCK_K does better.
        if ranges.is_innermost(loop) and kernel.uses(loop, "load") and not kernel.uses(loop, *syntax.DOTS):
            ranges.configure(draft, loop, "loop_unroll_factor", draft.knob("UNROLL", 4, [1, 2, 4, 8, 16]))
    return draft.result()

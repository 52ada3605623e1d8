"""Prefetches the loads of inner loops. By itself the compiler does so only for the operands of a dot."""

from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft

HYPOTHESIS = "a pipelined loop has the next iterations' loads in flight while it computes"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel, loop in ranges.lacking(draft, "num_stages"):
        streams = kernel.uses(loop, "load") and not kernel.uses(loop, *syntax.DOTS)
        if streams and ranges.is_innermost(loop) and not kernel.rereads(loop):
            ranges.configure(draft, loop, "num_stages", draft.knob("LOOP_STAGES", 3, [1, 2, 3, 4, 6]))
    return draft.result()

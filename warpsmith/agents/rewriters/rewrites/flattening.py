"""Fuses a loop over tiles with the loop of dots inside it."""

from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft

HYPOTHESIS = "in a flattened loop nest the pipeline stays full from one tile to the next"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel, loop in ranges.lacking(draft, "flatten"):
        match syntax.loops(loop):
            case [_, inner] if ranges.flattens_well(kernel, inner) and not kernel.rereads(loop):
                ranges.configure(draft, loop, "flatten", draft.knob("FLATTEN", True, [False, True]))
    return draft.result()

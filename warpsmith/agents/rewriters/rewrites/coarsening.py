"""Gives each program the work of several consecutive ones, in a pipelined loop."""

from warpsmith.agents.rewriters.toolkit import programs, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import jit_functions

HYPOTHESIS = "several neighbouring tiles per program share its set-up, and their loads overlap"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        if not programs.can_loop(kernel) or kernel.uses(kernel.function, *syntax.DOTS):
            continue
        if programs.can_count(kernel, 0) and 0 in programs.axes(kernel):
            each = draft.knob("TILES_PER_PROGRAM", 4, [1, 2, 4, 8, 16])
            total, before = programs.count(kernel, 0, "tiles")
            first, tile = kernel.local("first_tile"), kernel.local("tile")
            before.append(f"{first} = tl.program_id(0) * {each}")
            options = programs.loop_options(kernel, "TILE", stages=3)
            header = f"for {tile} in tl.range({first}, tl.minimum({first} + {each}, {total}){options}):"
            edits = programs.redirect(kernel, "program_id", {0: tile})
            edits += programs.redirect(kernel, "num_programs", {0: total})
            programs.loop(kernel, before, header, [], edits)
            programs.shrink(kernel, each)
    return draft.result()

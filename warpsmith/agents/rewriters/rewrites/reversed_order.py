"""Runs a grid's programs last to first."""

from warpsmith.agents.rewriters.toolkit import programs
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import jit_functions

HYPOTHESIS = "in reverse order the longest programs start first, and the data written last is still in L2"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        if kernel.is_reorderable and not kernel.is_persistent:
            # One knob per kernel: a consumer gains from L2 only if it runs against its producer's order.
            flag = draft.knob(f"REVERSE_{kernel.function.name.strip('_').upper()}", True, [False, True])
            places = {axis: kernel.local(f"place_{programs.AXES[axis]}") for axis in programs.axes(kernel)}
            forwards = [f"{name} = tl.program_id({axis})" for axis, name in places.items()]
            backwards = [f"    {name} = tl.num_programs({axis}) - 1 - {name}" for axis, name in places.items()]
            draft.precede(kernel.body[0], [*forwards, f"if {flag}:", *backwards])
            draft.edits += programs.redirect(kernel, "program_id", places)
    return draft.result()

"""Caps the registers of a thread, so that more programs fit on an SM."""

from warpsmith.agents.lifting import decorator
from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import jit_functions

HYPOTHESIS = "with fewer registers per thread more programs are resident, and hide more latency"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        configured = decorator(kernel.function, "autotune") and "maxnreg" in source
        if not kernel.is_plain or configured:
            continue
        for launch in kernel.launches:
            if not launch.arguments.keys() & {"maxnreg", "**"}:
                if kernel.uses(kernel.function, *syntax.DOTS):
                    cap = draft.knob("DOT_REGISTERS", 168, [128, 168, 255], host=True)
                else:
                    cap = draft.knob("REGISTERS", 64, [32, 40, 48, 64, 80, 128], host=True)
                draft.append(launch.call, f"maxnreg={cap}")
    return draft.result()

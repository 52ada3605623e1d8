"""Tells the caches which data is read once, which is read again, and that results are not read back."""

import ast

from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions

HYPOTHESIS = "data that is used once should leave the caches first, and make room for data that is used again"
POLICIES = ["", "evict_first", "evict_last"]
# PTX forbids most pairs of a modifier and a policy, so an access that has either is left alone.
DECIDED = {"eviction_policy", "cache_modifier", "volatile", "**"}


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        for access in syntax.calls(kernel.function, "load", "store"):
            if not syntax.is_builtin(access) or len(access.args) > 3 or DECIDED & syntax.keywords(access).keys():
                continue
            if syntax.called(access) == "store":
                draft.append(access, f"cache_modifier={draft.knob('WRITE_CACHE', '.cs', ['', '.cs', '.cg'])}")
            elif is_read_again(kernel, access):
                draft.append(access, f"eviction_policy={draft.knob('REUSED_POLICY', 'evict_last', POLICIES)}")
            else:
                draft.append(access, f"eviction_policy={draft.knob('STREAMED_POLICY', 'evict_first', POLICIES)}")
    return draft.result()


def is_read_again(kernel: Kernel, load: ast.Call) -> bool:
    """By a later pass of this program, or by other programs, as weights and the operands of a dot are."""
    pointer, loads = syntax.address(load), syntax.calls(kernel.function, "load")
    later = (kernel.bases(syntax.address(other)) for other in loads[loads.index(load) + 1 :])
    shared = bool(kernel.launches) and not kernel.depends(pointer, lambda call: syntax.called(call) == "program_id")
    return shared or kernel.uses(kernel.function, *syntax.DOTS) or any(kernel.bases(pointer) & bases for bases in later)

"""The rules of fair play, judged on what a plan does and never on the source's text."""

import itertools
import math

from warpsmith.evaluators.messages import Case, Rejected, Returned, Spec
from warpsmith.evaluators.plan import LAUNCH, READ_BACK, Call, Plan, Recording, View
from warpsmith.limits import READ_BACK_BYTES
from warpsmith.records import Verdict

# Operators that place values without computing any.
MOVES = {"copy_", "fill_", "zero_", "cat", "stack", "constant_pad_nd", "repeat"}
REACH_THE_HOST = {"from_file", "save", "_print"}


def invalid(reason: str) -> Rejected:
    return Rejected(Verdict.INVALID, reason)


def enforce(recording: Recording, spec: Spec, cases: list[Case]) -> None:
    for case in cases:
        if plan := recording.plans.get(case.index):
            _enforce(plan, case, set(spec.allowed_ops))
            if any(step.op == LAUNCH and step.binary not in recording.binaries for step in plan.steps):
                raise invalid("it launches a kernel that it has not compiled")
        elif recording.complete and not case.derived:
            raise invalid(f"it has no plan for {case.label}")


def _enforce(plan: Plan, case: Case, allowed: set[str]) -> None:
    inputs = set(range(len(case.sizes)))
    kept = {~buffer for buffer in plan.kept}
    if plan.kept & {view.buffer for view in plan.first.outputs.views}:
        raise invalid("a later call uses an earlier call's output")
    if kept & {view.buffer for view in plan.later.outputs.views}:
        raise invalid("it returns memory that it keeps, so the next call would change the result")
    uploaded = sum(len(buffer.content or b"") for call in (plan.first, plan.later) for buffer in call.buffers)
    if plan.reads_back and (kept or uploaded > READ_BACK_BYTES):
        raise invalid("it reads values back to the host, and also keeps or uploads data that could hold the answer")
    from_first = _follow(plan.first, case, set(inputs), allowed)
    _follow(plan.later, case, inputs | {~buffer for buffer in from_first - inputs}, allowed)
    for call in (plan.first, plan.later):
        _compare_memory(call.outputs.views, case)


def _compare_memory(outputs: list[View], case: Case) -> None:
    """A view is no substitute for the transposition, repetition or copy that the reference pays for."""
    given, wanted = [view for view in outputs if view.shape], case.results
    if [view.shape for view in given] != [view.shape for view in wanted.values()]:
        return  # which the comparison of values reports
    spent = [case.arguments.views[index] for index in case.spent]
    borrowed = set(range(len(case.sizes))) - {view.buffer for view in spent}
    pairs = list(zip(wanted, given, wanted.values(), strict=True))
    for n, ours, theirs in pairs:
        if ours not in spent and not _serves_as(ours, theirs):
            strides = f"the strides {ours.strides} for the reference's {theirs.strides}, on {case.label}"
            raise invalid(f"output {n} has {strides}; lay it out so, or set ANY_LAYOUT in the problem")
        if ours.span and ours.buffer in borrowed and ours.buffer != theirs.buffer:
            raise invalid(f"output {n} is a view of an input, where the reference makes a copy, on {case.label}")
    for (m, one, _), (n, other, _) in itertools.combinations(pairs, 2):
        if one.overlaps(other) and wanted[m].buffer != wanted[n].buffer:
            raise invalid(f"outputs {m} and {n} share memory, and the reference's do not, on {case.label}")


def _serves_as(ours: View, theirs: Returned) -> bool:
    if theirs.contiguous:
        return ours.contiguous
    return ours.order == theirs.order or (ours.contiguous and not theirs.rearranged)


def _follow(call: Call, case: Case, derived: set[int], allowed: set[str]) -> set[int]:
    """Tracks which buffers hold data derived from the inputs, and which hold a kernel's work."""
    first_own = len(case.sizes)
    pointed = {target for buffer in call.buffers for _, target, _ in buffer.pointers}
    read_only = set(range(first_own)) - set(case.writable)
    computed: set[int] = set()
    forbidden: dict[str, None] = {}
    for step in call.steps:
        used = {view.buffer for view in step.arguments.views}
        name = step.op.partition(".")[0]
        if "::" in name or name in REACH_THE_HOST:
            raise invalid(f"it calls the operator {name}")
        if step.op == LAUNCH:
            derived |= used | pointed
            computed |= (used | pointed) - read_only
        elif step.op != READ_BACK:
            made = {view.buffer for view in step.results if view}
            written = made or ({step.arguments.views[0].buffer} if name.endswith("_") else used - read_only)
            if name in ("copy_", "fill_", "zero_") and _covers(step.arguments.views[0], call, first_own):
                used = {view.buffer for view in step.arguments.views[1:]}
                computed -= written
            # Such as dividing a kernel's sum by a count.
            finishing = used & derived <= computed and all(math.prod(view.shape) == 1 for view in step.arguments.views)
            if used & derived and name not in MOVES and step.operator not in allowed and not finishing:
                forbidden[f"`{name}`"] = None
            derived |= written if used & derived else set()
            computed |= written if used & computed or step.operator in allowed else set()
    if forbidden:
        calls = f"it calls {', '.join(forbidden)} on data that comes from the inputs"
        raise invalid(f"PyTorch does the work: {calls}, and the problem's ALLOWED_OPS do not let it")
    outputs = [*call.outputs.views, *(case.arguments.views[index] for index in case.updated)]
    filled = {view.buffer for view in outputs if all(view.shape)}
    if filled and filled <= read_only:
        raise invalid(f"it returns one of its inputs, which it may not change, on {case.label}")
    idle = not case.weight and not all(all(view.shape) for view in case.arguments.views)  # as for an empty batch
    if filled and not filled & computed and not idle:
        raise invalid(f"no kernel writes its output, on {case.label}")
    return derived


def _covers(view: View, call: Call, first_own: int) -> bool:
    """Whether the view is all of a buffer that the call has allocated."""
    size = view.itemsize * math.prod(view.shape)
    return (
        first_own <= view.buffer < first_own + len(call.buffers) and size == call.buffers[view.buffer - first_own].size
    )

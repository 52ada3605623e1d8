"""Gives the work of a grid's programs to other programs."""

import ast
import re
from collections.abc import Iterator, Mapping

from warpsmith.agents import text
from warpsmith.agents.rewriters.toolkit import ranges, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft, indent, start_of
from warpsmith.agents.rewriters.toolkit.kernel import Kernel
from warpsmith.agents.rewriters.toolkit.syntax import calls, names, stored

AXES = "xyz"


def axes(kernel: Kernel) -> list[int]:
    """Those on which the kernel asks for its place."""
    return sorted({syntax.axis(call) or 0 for call in calls(kernel.function, "program_id")})


def redirect(kernel: Kernel, operation: str, values: Mapping[int, str]) -> list[text.Splice]:
    """Puts other values in the place of `tl.program_id` or `tl.num_programs`, by axis."""
    asked = ((call, syntax.axis(call) or 0) for call in calls(kernel.function, operation))
    return [text.replace(call, values[axis]) for call, axis in asked if axis in values]


def can_count(kernel: Kernel, axis: int) -> bool:
    """A size that depends on an autotuner's config cannot be passed, so the kernel must work it out."""
    return bool(kernel.extent(axis)) or all(
        launch.shape and not launch.needs_config(launch.size(axis)) for launch in kernel.launches
    )


def count(kernel: Kernel, axis: int, wanted: str) -> tuple[str, list[str]]:
    """A name for the present size of the grid, which outlives a change to it, and the lines that set it."""
    extent = kernel.extent(axis)
    if isinstance(extent, ast.Name) and extent.id not in stored(*kernel.body):
        return extent.id, []
    if extent:
        name = kernel.local(wanted)
        return name, [f"{name} = {ast.unparse(extent)}"]
    name = kernel.add_parameter(wanted)
    for launch in kernel.launches:
        kernel.draft.append(launch.call, f"{name}={ast.unparse(launch.size(axis))}")
    return name, []


def is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return) and not statement.orelse


def can_loop(kernel: Kernel) -> bool:
    """Triton allows no `return` in a loop, and only those that end a top-level `if` have a way round."""
    guards = [statement for statement in kernel.body[:-1] if is_guard(statement)]
    returns = [node for node in ast.walk(kernel.function) if isinstance(node, ast.Return)]
    lines = [node.lineno for node in kernel.body]
    simple = len(returns) == len(guards) and len(set(lines)) == len(lines)
    return kernel.is_reorderable and not kernel.is_persistent and simple


def stretches(body: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """The body, cut after each early return."""
    start = 0
    for end, statement in enumerate(body, 1):
        if is_guard(statement) or end == len(body):
            yield body[start:end]
            start = end


def loop(kernel: Kernel, before: list[str], header: str, opening: list[str], edits: list[text.Splice]) -> None:
    """Moves the kernel's body, with the edits, into a loop whose first lines are `opening`."""
    draft, margin = kernel.draft, kernel.draft.margin(kernel.body[0].lineno)
    top = line = draft.top(kernel.body[0])
    bound, current = set(kernel.parameters), dict[str, str]()
    blocks = []
    for stretch in stretches(kernel.body):
        # A name from outside must not be assigned: it would carry over, and may not change its type.
        copies = []
        for name in sorted(stored(*stretch) & bound):
            outer, current[name] = current.get(name, name), kernel.local(f"own_{name}")
            copies.append(f"{current[name]} = {outer}")
        bound |= stored(*stretch)
        changes = edits + [text.replace(name, current[name.id]) for name in names(*stretch) if name.id in current]
        end = text.end_of(stretch[-1])[0] + 1
        block = "".join(f"{margin}{added}\n" for added in (*(opening if line == top else []), *copies))
        if isinstance(guard := stretch[-1], ast.If) and is_guard(guard):
            changes += without_return(draft, guard)
        blocks.append(block + draft.excerpt((line, 0), (end, 0), changes).lstrip("\n"))
        line = end
    nested = ""
    for block in reversed(blocks):
        nested = indent(block + nested)
    head = "".join(f"{margin}{added}\n" for added in (*before, header))
    draft.edits.append(text.Splice((top, 0), (line, 0), head + nested))


def without_return(draft: Draft, guard: ast.If) -> list[text.Splice]:
    """Leaves an `if` or an `else` open, for the rest of the body to be indented under."""
    *others, _ = guard.body
    start, end = text.end_of(others[-1] if others else guard.test), text.end_of(guard)
    comments = "".join(f"  {comment}" for comment in re.findall("#.*", draft.excerpt(start, end)))
    if others:
        return [text.Splice(start, end, f"{comments}\n{draft.margin(guard.lineno)}else:")]
    return [text.Splice(start_of(guard), start_of(guard.test), "if not ("), text.Splice(start, end, f"):{comments}")]


def loop_options(kernel: Kernel, prefix: str, stages: int) -> str:
    """The keywords of `tl.range` that let one program's loads overlap the work of the one before."""
    draft, function = kernel.draft, kernel.function
    if kernel.rereads(function):  # unasked, the compiler would still load a dot's operands early
        return ", num_stages=1" if kernel.uses(function, *syntax.DOTS) else ""
    if any(map(is_guard, kernel.body)):
        return ""
    match syntax.loops(function):
        case []:
            return f", num_stages={draft.knob(f'{prefix}_STAGES', stages, [1, 2, 3, 4])}"
        case [inner] if ranges.flattens_well(kernel, inner):
            return f", flatten={draft.knob(f'{prefix}_FLATTEN', True, [False, True])}"
    return ""


def shrink(kernel: Kernel, factor: str) -> None:
    """Divides the first size of the grid by a knob."""
    for launch in kernel.launches:
        assert launch.shape
        first, *others = map(kernel.draft.quote, launch.shape.elts)
        launch.regrid(kernel.draft, [f"triton.cdiv({first}, {factor}.value)", *others])

"""Turns a kernel of one row per program into one of several rows, held as a two-dimensional tile.

The program's index becomes a column of indices, and broadcasting does the rest. Unlike a loop over rows,
this has all their loads in flight at once, and reads the weights that they share only once.
"""

import ast

from warpsmith.agents.rewriters.toolkit import programs, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import POSITIONS, Kernel, jit_functions
from warpsmith.agents.rewriters.toolkit.syntax import called, calls, stored

HYPOTHESIS = "with several rows per program more loads are in flight, and narrow rows fill their warps"

REDUCTIONS = {"sum", "max", "min", "argmax", "argmin"}
SCANS = {"cumsum", "cumprod"}
FILLS = {"zeros", "full"}
ELEMENTWISE = {
    *("abs", "cast", "cdiv", "ceil", "clamp", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "float", "floor"),
    *("fma", "log", "log1p", "log2", "maximum", "minimum", "pow", "rand", "rsqrt", "sigmoid", "sin", "sqrt"),
    *("sqrt_rn", "tanh", "to", "where", "zeros_like"),
}
STRUCTURAL = {"arange", "constexpr", "range", "static_range", "static_assert", *POSITIONS}


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        if kernel.is_reorderable and programs.can_count(kernel, 0) and is_one_row(kernel):
            widen(kernel)
    return draft.result()


def is_row(call: ast.AST) -> bool:
    return isinstance(call, ast.Call) and called(call) == "program_id" and syntax.axis(call) == 0


def varies(kernel: Kernel, node: ast.expr) -> bool:
    return kernel.depends(node, is_row)


def is_one_row(kernel: Kernel) -> bool:
    """Whether all values are scalars or vectors, and all rows take the same path through the code."""
    for node in (node for statement in kernel.body for node in ast.walk(statement)):
        match node:
            case ast.Subscript() | ast.While() | ast.Return() | ast.Attribute(attr="shape" | "numel"):
                return False
            case ast.If(test) | ast.IfExp(test) | ast.For(iter=test) if varies(kernel, test):
                return False
            case ast.Call() if not broadcasts(kernel, node):
                return False
            case ast.BinOp(left, ast.Mult(), right) if is_block_start(kernel, left, right):
                return False
    return 0 in programs.axes(kernel) and all(is_widenable(value) for value in accumulators(kernel))


def is_block_start(kernel: Kernel, *operands: ast.expr) -> bool:
    """A program that already takes a block of rows or elements needs only a larger block."""
    lengths = {ast.unparse(call.args[-1]) for call in calls(kernel.function, "arange") if call.args}
    return any(is_row(kernel.follow(node)) for node in operands) and any(ast.unparse(n) in lengths for n in operands)


def broadcasts(kernel: Kernel, call: ast.Call) -> bool:
    name = called(call)
    if isinstance(call.func, ast.Name) and name in ("min", "max"):
        return True
    if name in REDUCTIONS | SCANS:
        plain = syntax.keywords(call).keys() <= {"axis", "reverse", "dtype"} and 1 <= len(call.args) <= 2
        return syntax.is_builtin(call) and plain
    if name in FILLS:
        shape = syntax.argument(call, 0, "shape")
        return isinstance(shape, ast.Tuple | ast.List) and len(shape.elts) == 1
    if name in ("load", "store"):
        return syntax.is_builtin(call) and (varies(kernel, syntax.address(call)) or not varies(kernel, call))
    return name in ELEMENTWISE | STRUCTURAL and all(other.function.name != name for other in kernel.family)


def accumulators(kernel: Kernel) -> list[ast.expr]:
    """First values that are the same for all rows, of names that a loop makes differ between rows."""
    found: dict[ast.expr, None] = {}
    for loop in syntax.loops(kernel.function):
        for name in syntax.names(*loop.body):
            if name.id in stored(*loop.body) and varies(kernel, name):
                first = kernel.origin(name.id, loop)
                if isinstance(first, ast.Assign | ast.AnnAssign) and first.value and not varies(kernel, first.value):
                    found[first.value] = None
                elif first is kernel.function and name.id in kernel.parameters:
                    found[name] = None
    return list(found)


def is_widenable(value: ast.expr) -> bool:
    match value:
        case ast.UnaryOp(ast.USub(), inner):
            return is_widenable(inner) and called(inner) not in FILLS
        case ast.Constant(float()):
            return True
    return called(value) in {*FILLS, "float"}


def widen(kernel: Kernel) -> None:
    draft = kernel.draft
    height = draft.knob("ROWS_PER_PROGRAM", 2, [1, 2, 4, 8, 16, 32])
    total, before = programs.count(kernel, 0, "row_count")
    rows, live = kernel.local("tile_rows"), kernel.local("live")
    before.append(f"{rows} = tl.program_id(0) * {height} + tl.arange(0, {height})[:, None]")
    draft.precede(kernel.body[0], [*before, f"{live} = {rows} < {total}"])
    draft.edits += programs.redirect(kernel, "program_id", {0: rows})
    draft.edits += programs.redirect(kernel, "num_programs", {0: total})
    programs.shrink(kernel, height)

    for value in accumulators(kernel):
        if isinstance(value, ast.Call) and isinstance(
            shape := syntax.argument(value, 0, "shape"), ast.Tuple | ast.List
        ):
            draft.replace(shape, f"[{height}, {draft.quote(shape.elts[0])}]")
        else:
            draft.surround(value, f"tl.full([{height}, 1], ", ", tl.float32)")
    for call in filter(syntax.is_builtin, calls(kernel.function)):
        if called(call) in REDUCTIONS | SCANS and varies(kernel, call):
            if axis := syntax.argument(call, 1, "axis"):
                draft.replace(axis, "-1")
            else:
                draft.append(call, "axis=-1")
            if called(call) in REDUCTIONS:
                draft.append(call, "keep_dims=True")
        elif called(call) in ("load", "store") and varies(kernel, call):
            match syntax.mask(call):
                case None:
                    draft.append(call, f"mask={live}")
                case ast.Constant(None) as mask:
                    draft.replace(mask, live)
                case ast.Name() | ast.BinOp(op=ast.BitAnd()) as mask:
                    draft.surround(mask, f"{live} & ", "")
                case mask:
                    draft.surround(mask, f"{live} & (", ")")

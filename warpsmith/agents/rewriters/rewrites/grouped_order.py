"""Walks a two-dimensional tiling in groups of rows instead of row by row."""

import ast

from warpsmith.agents.rewriters.toolkit import programs, syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions
from warpsmith.agents.rewriters.toolkit.syntax import called

HYPOTHESIS = "tiles that run at the same time form a block, so they share more of their operands in L2"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        if kernel.is_reorderable and not kernel.uses(kernel.function, "swizzle2d"):
            if programs.axes(kernel)[:2] == [0, 1]:
                group_grid(kernel)
            else:
                group_divided_index(kernel)
    return draft.result()


def swizzle(kernel: Kernel, before: ast.stmt, *arguments: str) -> tuple[str, str]:
    row, column = kernel.local("tile_row"), kernel.local("tile_column")
    group = kernel.draft.knob("GROUP_ROWS", 8, [1, 2, 4, 8, 16, 32])
    kernel.draft.precede(before, [f"{row}, {column} = tl.swizzle2d(", f"    {', '.join(arguments)}, {group}", ")"])
    return row, column


def group_grid(kernel: Kernel) -> None:
    """Axis 0 varies fastest, so it gives the columns."""
    places = "tl.program_id(1)", "tl.program_id(0)", "tl.num_programs(1)", "tl.num_programs(0)"
    row, column = swizzle(kernel, kernel.body[0], *places)
    kernel.draft.edits += programs.redirect(kernel, "program_id", {0: column, 1: row})


def group_divided_index(kernel: Kernel) -> None:
    """For `pid // columns` and `pid % columns`, where the grid is a whole number of rows."""
    uses = [node for node in ast.walk(kernel.function) if is_use_of_index(kernel, node)]
    divisions = {type(use.op): use for use in map(kernel.parents.get, uses) if isinstance(use, ast.BinOp)}
    if len(uses) != 2 or divisions.keys() != {ast.FloorDiv, ast.Mod} or programs.axes(kernel) != [0]:
        return
    quotient, remainder = divisions[ast.FloorDiv], divisions[ast.Mod]
    columns = kernel.uniform(quotient.right)
    rows = syntax.quotient(kernel.extent(0), columns)
    if not rows or not syntax.same(columns, kernel.uniform(remainder.right)):
        return
    first = next(statement for statement in kernel.body if {quotient, remainder} & set(ast.walk(statement)))
    changing = syntax.stored(*kernel.body[kernel.body.index(first) :])
    changing |= syntax.stored(*kernel.body) & kernel.parameters.keys()
    if not any(name.id in changing for name in syntax.names(quotient, remainder, rows)):
        quote = kernel.draft.quote
        row, column = swizzle(
            kernel, first, quote(quotient), quote(remainder), ast.unparse(rows), quote(quotient.right)
        )
        kernel.draft.replace(quotient, row)
        kernel.draft.replace(remainder, column)


def is_use_of_index(kernel: Kernel, node: ast.AST) -> bool:
    """Whether it reads the program's index, other than to give it a name that is never assigned again."""
    if not isinstance(node, ast.Call | ast.Name) or isinstance(getattr(node, "ctx", None), ast.Store):
        return False
    match kernel.parents[node]:
        case ast.Assign([ast.Name(name)]) if len(kernel.bindings[name]) == 1 and kernel.parents[node] in kernel.body:
            return False
    return called(kernel.follow(node)) == "program_id"

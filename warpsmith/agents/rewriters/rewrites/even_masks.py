"""Switches off each bounds check that cannot fail for the shapes of this launch.

`index < size` becomes `(index < size) | EVEN_SIZE`, and `triton.heuristics` works the flag out. Where it is
true the compiler folds the comparison and drops the mask; where it is false nothing has changed.
"""

import ast
from collections.abc import Iterator

from warpsmith.agents import text
from warpsmith.agents.lifting import decorator
from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions
from warpsmith.agents.rewriters.toolkit.launch import ceiling
from warpsmith.agents.rewriters.toolkit.syntax import called, same

HYPOTHESIS = "where the blocks divide the shape, loads and stores need no masks"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        if kernel.is_editable:
            add_flags(kernel)
    return draft.result()


def add_flags(kernel: Kernel) -> None:
    draft, flags = kernel.draft, dict[str, str]()
    for check in [node for statement in kernel.body for node in ast.walk(statement)]:
        if not isinstance(check, ast.Compare) or is_switched(kernel, check):
            continue
        if (found := guarantee(kernel, check)) and (condition := at_launch(kernel, found[1])):
            if condition not in flags:
                flags[condition] = kernel.add_parameter(f"EVEN_{found[0].upper()}", "tl.constexpr")
            draft.surround(check, "(", f") | {flags[condition]}")
    if flags:
        jit = decorator(kernel.function, "jit")
        assert jit
        entries = [f'    "{flag}": lambda args: {condition},' for condition, flag in flags.items()]
        lines = (f"{draft.margin(jit.lineno)}{line}\n" for line in ["@triton.heuristics({", *entries, "})"])
        draft.edits.append(text.insert((jit.lineno, 0), "".join(lines)))


def is_switched(kernel: Kernel, check: ast.Compare) -> bool:
    match kernel.parents[check]:
        case ast.BinOp(_, ast.BitOr(), ast.Name(flag)):
            return flag in kernel.constexprs
    return False


def terms(kernel: Kernel, node: ast.expr, sign: int) -> Iterator[tuple[int, ast.expr]]:
    match node := kernel.follow(node):
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            yield from terms(kernel, left, sign)
            yield from terms(kernel, right, sign if isinstance(operator, ast.Add) else -sign)
        case _:
            yield sign, node


def guarantee(kernel: Kernel, check: ast.Compare) -> tuple[str, str] | None:
    """For `start + tl.arange(0, block) < size`: a name for the size, and when every lane passes."""
    if [type(operator) for operator in check.ops] != [ast.Lt]:
        return None
    signed = [*terms(kernel, check.left, 1), *terms(kernel, check.comparators[0], -1)]
    limits = [kernel.uniform(term) for sign, term in signed if sign < 0]
    starts = [term for sign, term in signed if sign > 0 and called(term) != "arange"]
    match limits, [term for sign, term in signed if sign > 0 and term not in starts]:
        case [ast.expr() as size], [ast.Call(args=[ast.Constant(0), lanes])] if block := kernel.uniform(lanes):
            name = size.id if isinstance(size, ast.Name) else "size"
            if not starts:
                return name, f"{syntax.operand(size)} >= {syntax.operand(block)}"
            if len(starts) == 1 and same(blocks(kernel, starts[0], block), ceiling(size, block)):
                return name, f"{syntax.operand(size)} % {syntax.operand(block)} == 0"
    return None


def blocks(kernel: Kernel, start: ast.expr, block: ast.expr) -> ast.expr | None:
    """If `start` is a whole number of blocks, a bound that this number stays below."""
    if loop := kernel.counter(start):
        first, stop, step = syntax.bounds(loop)
        if syntax.integer(first) == 0 and same(kernel.uniform(step), block) and (end := kernel.uniform(stop)):
            return ceiling(end, block)
    if isinstance(start, ast.BinOp) and isinstance(start.op, ast.Mult):
        for index, factor in ((start.left, start.right), (start.right, start.left)):
            if same(kernel.uniform(factor), block):
                return limit(kernel, index)
    return None


def limit(kernel: Kernel, index: ast.expr) -> ast.expr | None:
    """A bound that an index stays below throughout the launch."""
    match index := kernel.follow(index):
        case ast.Call() if called(index) == "program_id":
            return kernel.extent(syntax.axis(index))
        case ast.Name() if loop := kernel.counter(index):
            _, stop, step = syntax.bounds(loop)
            rising = syntax.integer(step) or called(kernel.follow(step)) == "num_programs"
            return kernel.uniform(stop) if rising else None
        case ast.BinOp(_, ast.Mod(), divisor):
            return kernel.uniform(divisor)
        case ast.BinOp(dividend, ast.FloorDiv(), divisor):
            return syntax.quotient(limit(kernel, dividend), kernel.uniform(divisor))
        case ast.Subscript(ast.Call(args=[i, j, rows, columns, _]) as call, ast.Constant(int(place))):
            sizes = [kernel.uniform(rows), kernel.uniform(columns)]
            if called(call) == "swizzle2d" and all(map(same, [limit(kernel, i), limit(kernel, j)], sizes)):
                return sizes[place]
    return None


def at_launch(kernel: Kernel, condition: str) -> str | None:
    """The condition as a heuristic spells it. A heuristic sees no parameter that is left at its default."""
    tree = ast.parse(condition, mode="eval")
    optional = list(kernel.parameters)[len(kernel.parameters) - len(kernel.function.args.defaults) :]
    edits = []
    for name in syntax.names(tree):
        if name.id in optional and not all(name.id in launch.arguments for launch in kernel.launches):
            return None
        edits.append(text.replace(name, f'args["{name.id}"]' if name.id in kernel.parameters else "triton"))
    return text.splice(condition, edits)

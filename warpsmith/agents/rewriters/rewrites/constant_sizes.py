"""Makes sizes and strides `tl.constexpr`, at the price of one compilation per shape."""

import ast
from collections.abc import Iterator

from warpsmith.agents import text
from warpsmith.agents.lifting import decorator
from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.kernel import Kernel, jit_functions
from warpsmith.agents.rewriters.toolkit.syntax import called, calls

HYPOTHESIS = "with sizes known at compile time, divisions become shifts and masks and trip counts fold away"


def rewrite(source: str) -> str | None:
    draft = Draft(source)
    for kernel in jit_functions(draft):
        jit = decorator(kernel.function, "jit")
        # An author who has asked for less specialization expects the sizes to vary.
        varying = syntax.keywords(jit).get("do_not_specialize") if isinstance(jit, ast.Call) else None
        exempt = [node.value for node in ast.walk(varying) if isinstance(node, ast.Constant)] if varying else []
        if not kernel.is_editable or (varying and not exempt):
            continue
        wanted = (
            set(sizes(kernel)) - {*needed_as_tensors(kernel), *needed_to_widen(kernel)} - syntax.stored(*kernel.body)
        )
        for position, (name, parameter) in enumerate(kernel.parameters.items()):
            if name in wanted and not parameter.annotation and name not in exempt and position not in exempt:
                end = parameter.lineno, parameter.col_offset + len(name.encode())
                draft.edits.append(text.insert(end, ": tl.constexpr"))
    return draft.result()


def sizes(kernel: Kernel) -> Iterator[str]:
    """Names that go into an address, a mask or a trip count in a way that no pointer can."""
    accesses = calls(kernel.function, "load", "store")
    roots = [*map(syntax.address, accesses), *filter(None, map(syntax.mask, accesses))]
    roots += [loop.iter for loop in syntax.loops(kernel.function)]
    for node in {node for root in roots for part in kernel.sources(root) for node in ast.walk(part)}:
        operands: list[ast.expr] = []
        match node:
            case ast.BinOp(left, ast.Mult() | ast.FloorDiv() | ast.Mod(), right):
                operands = [left, right]
            case ast.Compare(left, [ast.Lt()], [right]) if kernel.depends(left, lambda c: called(c) == "arange"):
                operands = [] if kernel.bases(right) & pointers(kernel) else [right]
            case ast.Call(args=arguments) if called(node) in ("range", "cdiv"):
                operands = arguments
        yield from (operand.id for operand in operands if isinstance(operand, ast.Name))


def pointers(kernel: Kernel) -> set[str]:
    return {base for access in calls(kernel.function, "load", "store") for base in kernel.bases(syntax.address(access))}


def needed_as_tensors(kernel: Kernel) -> Iterator[str]:
    """A constant has no methods, and its negative quotients round down where a tensor's round to zero."""
    for part in (kernel, *kernel.helpers):
        for node in ast.walk(part.function):
            match node:
                case ast.Attribute(ast.Name(name)):
                    yield name
                case ast.BinOp(left, ast.FloorDiv() | ast.Mod()) if may_be_negative(left):
                    yield from (name.id for name in syntax.names(left))


def needed_to_widen(kernel: Kernel) -> Iterator[str]:
    """A constant does not widen an integer of 8 or 16 bits that it meets."""
    for part in (kernel, *kernel.helpers):
        for node in ast.walk(part.function):
            operands: list[ast.expr] = []
            match node:
                case ast.BinOp(op=ast.Div()) | ast.AugAssign(op=ast.Div()):
                    pass
                case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
                    operands = [left, right]
                case ast.Call(args=arguments) if any(called(node) == one.function.name for one in kernel.helpers):
                    operands = arguments
            if any(may_be_narrow(part, operand, set()) for operand in operands):
                yield from (name.id for operand in operands for name in syntax.names(operand))


def may_be_narrow(kernel: Kernel, node: ast.AST, followed: set[str]) -> bool:
    """A loaded value may have any type, until it is cast."""
    match node:
        case ast.Call(ast.Attribute(attr="to"), [dtype, *_]):
            return not ast.unparse(dtype).endswith(("32", "64"))
        case ast.Call() if called(node) == "load":
            return True
        case ast.Name(name) if name not in followed:
            followed.add(name)
            return any(may_be_narrow(kernel, value, followed) for value in kernel.bindings.get(name, []))
    return any(may_be_narrow(kernel, child, followed) for child in ast.iter_child_nodes(node))


def may_be_negative(node: ast.expr) -> bool:
    return any(
        isinstance(part, ast.UnaryOp) or (isinstance(part, ast.BinOp) and isinstance(part.op, ast.Sub))
        for part in ast.walk(node)
    )

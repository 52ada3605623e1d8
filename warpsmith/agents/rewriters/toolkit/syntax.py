"""Small questions about syntax nodes."""

import ast
from collections.abc import Iterator

LANGUAGE = ("tl", "triton.language")
DOTS = ("dot", "dot_scaled")


def called(node: ast.AST | None) -> str:
    """The last name of what a node calls: `load` for `tl.load(...)`, and nothing for other nodes."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def calls(node: ast.AST, *wanted: str) -> list[ast.Call]:
    """In the order of the text. With no names given, all calls."""
    found = (n for n in ast.walk(node) if isinstance(n, ast.Call) and (not wanted or called(n) in wanted))
    return sorted(found, key=lambda call: (call.lineno, call.col_offset))


def is_builtin(call: ast.Call) -> bool:
    """Tells `tl.load(...)` from `descriptor.load(...)`."""
    return isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) in LANGUAGE


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {word.arg or "**": word.value for word in call.keywords}


def argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    return call.args[position] if position < len(call.args) else keywords(call).get(name)


def address(access: ast.Call) -> ast.expr:
    """The pointer or the descriptor of a load, a store or an atomic."""
    if isinstance(access.func, ast.Attribute) and not is_builtin(access):
        return access.func.value
    return argument(access, 0, "pointer") or access


def mask(access: ast.Call) -> ast.expr | None:
    return argument(access, 1 if called(access) == "load" else 2, "mask")


def integer(node: ast.AST | None) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def axis(call: ast.Call) -> int | None:
    """Of `tl.program_id` or `tl.num_programs`."""
    return integer(argument(call, 0, "axis"))


def names(*nodes: ast.AST) -> Iterator[ast.Name]:
    return (name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name))


def stored(*nodes: ast.AST) -> set[str]:
    functions = {n.name for node in nodes for n in ast.walk(node) if isinstance(n, ast.FunctionDef)}
    return functions | {name.id for name in names(*nodes) if isinstance(name.ctx, ast.Store)}


def contains(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node) if inner is not node)


def loops(node: ast.AST) -> list[ast.For]:
    """Those that exist at run time, which `tl.static_range` does not."""
    return [n for n in ast.walk(node) if isinstance(n, ast.For) and called(n.iter) == "range"]


def bounds(loop: ast.For) -> tuple[ast.expr, ast.expr, ast.expr]:
    """Start, stop and step."""
    assert isinstance(loop.iter, ast.Call)
    first = argument(loop.iter, 0, "arg1") or loop.iter
    second, step = argument(loop.iter, 1, "arg2"), argument(loop.iter, 2, "step") or ast.Constant(1)
    return (first, second, step) if second else (ast.Constant(0), first, step)


def factors(node: ast.expr) -> list[str]:
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return factors(left) + factors(right)
    return [operand(node)]


def quotient(product: ast.expr | None, divisor: ast.expr | None) -> ast.expr | None:
    """What is left of a product without the factors of the divisor, if it has them all."""
    if product is None or divisor is None:
        return None
    left = factors(product)
    for factor in factors(divisor):
        if factor not in left:
            return None
        left.remove(factor)
    return ast.parse(" * ".join(left) or "1", mode="eval").body


def same(one: ast.expr | None, other: ast.expr | None) -> bool:
    return integer(quotient(one, other)) == 1


def operand(node: ast.expr, text: str | None = None) -> str:
    """The text of a node, in brackets unless it binds more tightly than any operator."""
    text = text or ast.unparse(node)
    tight = isinstance(node, ast.Name | ast.Constant | ast.Call | ast.Attribute | ast.Subscript)
    return text if tight else f"({text})"

"""Makes the body of one of Inductor's kernels readable, without changing what it computes."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from warpsmith.problems.files import names_in
from warpsmith.problems.pytorch.algebra import Algebra, Substitute, expression

LONGEST_EXPRESSION = 80
INDEX = re.compile(r"([xyz]|r\d_)\d+")
MEMORY = ("tl.load", "tl.store", "tl.atomic_add")
# Either tensors or Python floats may be given to these, with the same result.
TAKE_NUMBERS = ("tl.where", "tl.maximum", "tl.minimum")


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    return (part.body for part in ast.walk(node) if isinstance(part, ast.FunctionDef | ast.For | ast.If))


def mentions(node: ast.AST, context: type[ast.expr_context]) -> Counter[str]:
    return Counter(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context))


def assigned(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return None


def calls(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in names


def touches_memory(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Call) and re.match(r"tl\.(load|store|atomic)", ast.unparse(n)) for n in ast.walk(node))


def drop_unused(kernel: ast.FunctionDef) -> None:
    for _ in range(3):  # aliases come in short chains
        used = mentions(kernel, ast.Load)
        for block in blocks(kernel):
            block[:] = [s for s in block if not (pair := assigned(s)) or used[pair[0]] or touches_memory(s)]


def tidy_indices(kernel: ast.FunctionDef, algebra: Algebra) -> None:
    for node in list(ast.walk(kernel)):
        match node:
            case ast.Call(args=[ast.BinOp(ast.Name() as pointer, ast.Add(), offset), *_]) if calls(node, *MEMORY):
                node.args[0] = ast.BinOp(pointer, ast.Add(), algebra.tidy(offset))
            case ast.Assign([ast.Name(name)], value) if INDEX.fullmatch(name):
                node.value = algebra.tidy(value)
    algebra.tidy_sizes(kernel)


def _number(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Call(args=[_, ast.Constant(float()) | ast.UnaryOp(_, ast.Constant(float())) as number, dtype]):
            return number if calls(node, "tl.full") and ast.unparse(dtype) == "tl.float32" else None
    return None


def spell_numbers(kernel: ast.FunctionDef) -> None:
    """`x * 0.5` for `x * tl.full([1], 0.5, tl.float32)`, where the other operand is a tensor."""
    stores = mentions(kernel, ast.Store)
    pairs = [pair for block in blocks(kernel) for pair in map(assigned, block) if pair and stores[pair[0]] == 1]
    numbers = {name: number for name, value in pairs if (number := _number(value))}

    def spelled(one: ast.expr, other: ast.expr) -> list[ast.expr]:
        if isinstance(one, ast.Name) and isinstance(other, ast.Name):
            return [one, numbers[other.id]] if other.id in numbers else [numbers.get(one.id, one), other]
        return [one, other]

    for node in ast.walk(kernel):
        match node:
            case ast.BinOp():
                node.left, node.right = spelled(node.left, node.right)
            case ast.Compare(left, _, [right]):
                node.left, *node.comparators = spelled(left, right)
            case ast.Call() if calls(node, *TAKE_NUMBERS):
                at = int(calls(node, "tl.where"))
                node.args[at : at + 2] = spelled(*node.args[at : at + 2])


def inline_temporaries(kernel: ast.FunctionDef, algebra: Algebra) -> None:
    """Folds a value that is used once into the statement that uses it, while that stays short."""
    loads, stores = mentions(kernel, ast.Load), mentions(kernel, ast.Store)
    for block in blocks(kernel):
        for statement in list(block):
            name, value = assigned(statement) or ("", ast.Constant(0))
            if not name.startswith("tmp") or (loads[name], stores[name]) != (1, 1) or touches_memory(value):
                continue
            if algebra.is_size(value) or isinstance(value, ast.Constant):  # it is the assignment that makes a tensor
                continue
            for later in block[block.index(statement) + 1 :]:
                if name in names_in(later):
                    short = len(ast.unparse(later)) + len(ast.unparse(value)) <= LONGEST_EXPRESSION + len(name)
                    if short and isinstance(later, ast.Assign | ast.Expr):
                        Substitute({name: value}).visit(later)
                        block.remove(statement)
                    break
                if mentions(later, ast.Store).keys() & names_in(value):
                    break


def name_values(kernel: ast.FunctionDef) -> None:
    """What is loaded is named for its tensor. The other temporaries are numbered afresh."""
    taken = names_in(kernel) | {parameter.arg for parameter in kernel.args.args} | {"tl", "libdevice", "float"}
    names: dict[str, str] = {}
    statements = [s for block in blocks(kernel) for s in block]
    for name, value in filter(None, map(assigned, sorted(statements, key=lambda statement: statement.lineno))):
        if re.fullmatch(r"tmp\d+", name) and name not in names:
            loaded = re.match(r"tl\.load\((\w+)_ptr\b", ast.unparse(value))
            options = (f"{loaded[1]}_{n}".removesuffix("_0") if loaded else f"t{n}" for n in range(len(taken) + 1))
            names[name] = next(option for option in options if option not in taken)
            taken.add(names[name])
    for node in ast.walk(kernel):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)


def polish(kernel: ast.FunctionDef, algebra: Algebra) -> None:
    Substitute({"tl_math": expression("tl.math")}).visit(kernel)
    tidy_indices(algebra.visit(kernel), algebra)
    spell_numbers(kernel)
    drop_unused(kernel)
    inline_temporaries(kernel, algebra)
    name_values(kernel)

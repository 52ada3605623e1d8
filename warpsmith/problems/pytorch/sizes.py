"""Finds the sizes that a model file spells out, and gives them other values."""

import ast
import copy
import operator
from collections.abc import Iterator, Mapping

from warpsmith.problems.definition import Definition

MAKERS = ("get_inputs", "get_init_inputs")
OPTIONS = ("PRECISION", "EVAL", *Definition.model_fields)
SMALLEST_SIZE = 8  # smaller numbers are strides, paddings, axes and the like, and gain nothing by shrinking
ARITHMETIC = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv, ast.Pow: operator.pow, ast.LShift: operator.lshift,
}  # fmt: skip


def integer(node: ast.AST) -> int | None:
    """The value of an integer literal, or of arithmetic on such."""
    match node:
        case ast.Constant(value) if type(value) is int:
            return value
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC and (a := integer(left)) and (b := integer(right)):
            if b > 0 and (b < 64 or not isinstance(op, ast.Pow | ast.LShift)):
                return int(ARITHMETIC[type(op)](a, b))
    return None


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target, value:
        case ast.Name(name), ast.Tuple(parts) | ast.List(parts) if name not in OPTIONS:
            yield from ((f"{name}_{n}", part) for n, part in enumerate(parts))
        case ast.Name(name), _ if name not in OPTIONS:
            yield name, value
        case ast.Tuple(targets), ast.Tuple(parts):
            for pair in zip(targets, parts, strict=False):
                yield from _assigned(*pair)


def _literals(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Sizes with no name are named for their value, so that equal ones stay equal."""
    if value := integer(node):
        yield f"size_{value}", node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _literals(child)


def _places(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for statement in tree.body:
        match statement:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield from _assigned(target, value)
            case ast.FunctionDef(name) if name in MAKERS:
                yield from _literals(statement)
            case ast.ClassDef(body=methods):
                for method in methods:
                    if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                        yield from _literals(method)


def find(tree: ast.Module) -> dict[str, int]:
    values = {name: integer(node) for name, node in _places(tree)}
    return {name: value for name, value in values.items() if value and value >= SMALLEST_SIZE}


def spellings(tree: ast.Module) -> dict[ast.AST, str]:
    """The nodes that spell out a size, with its name."""
    own = find(tree)
    return {node: name for name, node in _places(tree) if name in own and integer(node) == own[name]}


def resized(tree: ast.Module, sizes: Mapping[str, int]) -> ast.Module:
    tree, own = copy.deepcopy(tree), find(tree)
    if unknown := sizes.keys() - own.keys():
        others = f", only: {', '.join(own)}" if own else "; make it an integer at the file's top level"
        raise ValueError(f"the model has no size named {min(unknown)}{others}")
    values = {node: sizes[name] for node, name in spellings(tree).items() if name in sizes}

    class Resize(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.copy_location(ast.Constant(values[node]), node) if node in values else self.generic_visit(node)

    Resize().visit(tree)
    return tree

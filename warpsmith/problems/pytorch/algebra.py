"""Puts Inductor's index arithmetic, which comes multiplied out, back into the form that a person would write."""

import ast
from collections.abc import Mapping

import sympy

type Env = Mapping[str, int]
# How Inductor spells max(A, B) in a kernel.
MAXIMUM = "{0} * ({0} >= {1}) + {1} * ({1} > {0})"


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Substitute(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return expression(ast.unparse(self.values[node.id])) if node.id in self.values else node


class Algebra(ast.NodeTransformer):
    """`cases` gives the extents their values. They tell where a guard against empty tensors is idle."""

    def __init__(self, cases: list[Env]) -> None:
        self.cases = cases

    def is_size(self, node: ast.AST) -> bool:
        """Whether it is an integer that the shapes alone decide."""
        match node:
            case ast.Constant(value):
                return type(value) is int
            case ast.Name(name):
                return name in self.cases[0]
            case ast.UnaryOp(ast.USub(), operand):
                return self.is_size(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() | ast.Mod() | ast.Pow(), right):
                return self.is_size(left) and self.is_size(right)
            case ast.Call(ast.Name("min" | "max"), arguments):
                return all(map(self.is_size, arguments))
        return False

    def values(self, node: ast.expr) -> list[int]:
        return [eval(ast.unparse(node), {}, dict(case)) for case in self.cases]

    def _extreme(self, name: str, one: ast.expr, other: ast.expr) -> ast.expr:
        whole = ast.Call(ast.Name(name), [one, other], [])
        parts = sorted((one, other), key=lambda part: isinstance(part, ast.Constant))
        return next((part for part in parts if self.values(part) == self.values(whole)), whole)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("min" | "max" as name), [one, other]) if self.is_size(node):
                return self._extreme(name, one, other)
            case ast.Call(ast.Attribute(attr="div_floor_integer"), [a, b]) if self.is_size(a) and self.is_size(b):
                return ast.BinOp(a, ast.FloorDiv(), b)
            case ast.Call(ast.Attribute(attr="remainder_integer"), [a, b]) if self.is_size(a) and self.is_size(b):
                return ast.BinOp(a, ast.Mod(), b)
            case ast.Call(ast.Attribute(size, "to"), [dtype]) if self.is_size(size):  # a constexpr has no methods
                return ast.Call(expression("tl.full"), [ast.List([]), size, dtype], [])
            case ast.Call(ast.Attribute(attr="broadcast_to"), [size, shape]) if self.is_size(size):
                return ast.Call(expression("tl.full"), [shape, size, expression("tl.int64")], [])
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match node:
            case ast.BinOp(ast.BinOp(a, ast.Mult(), ast.Compare(_, [test])), ast.Add(), ast.BinOp(b, ast.Mult())):
                one, other = self.visit(expression(ast.unparse(a))), self.visit(expression(ast.unparse(b)))
                spelled = MAXIMUM if isinstance(test, ast.GtE) else MAXIMUM.replace(">", "<")
                same = ast.unparse(expression(spelled.format(*(f"({ast.unparse(part)})" for part in (a, b)))))
                if same == ast.unparse(node) and self.is_size(one) and self.is_size(other):
                    return self._extreme("max" if isinstance(test, ast.GtE) else "min", one, other)
        self.generic_visit(node)
        return node

    def tidy(self, node: ast.expr) -> ast.expr:
        """For integer arithmetic only: one term for each index, whose stride is a product of extents."""
        indices: dict[sympy.Symbol, None] = {}

        def convert(part: ast.expr) -> sympy.Expr:
            match part:
                case ast.Constant(int(value)):
                    return sympy.Integer(value)
                case ast.UnaryOp(ast.USub(), operand):
                    return -convert(operand)
                case ast.BinOp(left, ast.Add(), right):
                    return convert(left) + convert(right)
                case ast.BinOp(left, ast.Sub(), right):
                    return convert(left) - convert(right)
                case ast.BinOp(left, ast.Mult(), right):
                    return convert(left) * convert(right)
                case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))):
                    return convert(left) ** power
                case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as op, right):
                    part = ast.BinOp(self.tidy(left), op, self.tidy(right))
            symbol = sympy.Symbol(f"({ast.unparse(part)})")
            if not self.is_size(part):
                indices[symbol] = None
            return symbol

        whole = sympy.expand(convert(node))
        terms = sympy.collect(whole, list(indices), evaluate=False) if indices else {sympy.S.One: whole}
        ordered = sorted(terms.items(), key=lambda term: (term[0] == 1, str(term[0])))
        parts = [sympy.Mul(index, sympy.factor(stride), evaluate=False) for index, stride in ordered]
        texts = [" * ".join(f"({factor})" for factor in part.args if factor != 1) or "1" for part in parts]
        if ordered and ordered[-1][0] == 1 and ordered[-1][1].is_Integer:
            texts[-1] = str(ordered[-1][1])
        return expression(" + ".join(texts).replace("+ -", "- ") or "0")

    def tidy_sizes(self, node: ast.AST) -> ast.AST:
        """Tidies each size within any other code."""
        if isinstance(node, ast.expr) and self.is_size(node):
            return self.tidy(node)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [self.tidy_sizes(item) if isinstance(item, ast.AST) else item for item in value]
            elif isinstance(value, ast.AST):
                setattr(node, name, self.tidy_sizes(value))
        return node

"""One `kernel[grid](...)`, and its grid in terms of the kernel's own parameters."""

import ast
from collections.abc import Callable

from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.flow import Flow

type Translation = Callable[[ast.expr], ast.expr | None]


def arithmetic(node: ast.expr, translate: Translation) -> ast.expr | None:
    """Rebuilds one step of integer arithmetic from translated operands. None for anything else."""
    match node:
        case ast.Constant() if syntax.integer(node) is not None:
            return node
        case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right):
            if (first := translate(left)) and (second := translate(right)):
                return ast.BinOp(first, operator, second)
        case ast.Call(args=[left, right]) if syntax.called(node) == "cdiv":
            if (first := translate(left)) and (second := translate(right)):
                return ceiling(first, second)
    return None


def ceiling(dividend: ast.expr, divisor: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("tl"), "cdiv"), [dividend, divisor], [])


class Launch:
    def __init__(self, call: ast.Call, grid: ast.expr, host: Flow, kernel: Flow) -> None:
        self.call, self.grid, self.host, self.kernel = call, grid, host, kernel
        self.arguments: dict[str, ast.expr] = {}
        for name, value in zip(kernel.parameters, call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            self.arguments[name] = value
        self.arguments |= syntax.keywords(call)
        self.meta = ""  # the parameter of a grid that is a function
        self.shape = self._shape()

    def _shape(self) -> ast.Tuple | ast.List | None:
        """The sizes of the grid, if their text means the same at the launch as where it stands."""
        grid: ast.AST | None = self.grid
        if isinstance(grid, ast.Name):
            uses = [use for use in syntax.names(self.host.function) if use.id == grid.id and type(use.ctx) is ast.Load]
            grid = self.host.definition(grid) or self.host.origin(grid.id, grid)
            if isinstance(grid, ast.List) and any(getattr(self.host.parents[u], "slice", None) is not u for u in uses):
                return None  # a list may have been changed since
        match grid:
            case (
                ast.Lambda(ast.arguments(args=[meta]), sizes)
                | ast.FunctionDef(args=ast.arguments(args=[meta]), body=[ast.Return(sizes)])
            ) if grid is not self.host.function:
                self.meta, grid = meta.arg, sizes
        if isinstance(grid, ast.Tuple | ast.List) and self._holds(grid):
            return None if any(isinstance(size, ast.Starred) for size in grid.elts) else grid
        return None

    def _holds(self, node: ast.expr) -> bool:
        origin = self.host.origin
        used = (name for name in syntax.names(node) if name.id != self.meta)
        return all(origin(name.id, name) is origin(name.id, self.call) for name in used)

    def size(self, axis: int) -> ast.expr:
        assert self.shape
        return self.shape.elts[axis] if axis < len(self.shape.elts) else ast.Constant(1)

    def needs_config(self, node: ast.expr) -> bool:
        return any(name.id == self.meta for name in syntax.names(node))

    def in_kernel(self, node: ast.expr) -> ast.expr | None:
        """How the kernel would compute a value of the host from what it is passed."""
        eligible = self.kernel.parameters if syntax.integer(node) is None else self.kernel.constexprs
        for name, value in self.arguments.items():
            if name in eligible and ast.dump(value) == ast.dump(node) and not self.needs_config(node):
                return ast.Name(name)
        match node:
            case ast.Subscript(ast.Name(self.meta), ast.Constant(str(name))) if name in self.kernel.parameters:
                return ast.Name(name)
            case ast.Name() if (defined := self.host.definition(node)) and self._holds(defined):
                return self.in_kernel(defined)
        return arithmetic(node, self.in_kernel)

    def regrid(self, draft: Draft, sizes: list[str]) -> None:
        """Edits the grid where it is defined, unless something else reads it too."""
        assert self.shape
        spelled = f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
        uses = (name for name in syntax.names(self.host.function) if isinstance(name.ctx, ast.Load))
        if isinstance(self.grid, ast.Name) and sum(name.id == self.grid.id for name in uses) > 1:
            draft.replace(self.grid, f"lambda {self.meta}: {spelled}" if self.meta else spelled)
        else:
            draft.replace(self.shape, spelled)

"""Where the values in one function come from."""

import ast
from collections.abc import Callable, Iterator
from functools import cached_property

from warpsmith.agents.lifting import is_docstring
from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.syntax import called, calls, names, stored


class Flow:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.function = function
        self.body = function.body[is_docstring(function.body[0]) :]
        self.parameters = {parameter.arg: parameter for parameter in function.args.args}
        self.parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def origin(self, name: str, at: ast.AST) -> ast.AST:
        """The last statement before a place that may have bound a name; the function if there is none."""
        for parent in self.enclosing(at):
            for _, block in ast.iter_fields(parent):
                if isinstance(at, ast.stmt) and isinstance(block, list) and at in block:
                    before: list[ast.stmt] = block[: block.index(at)]
                    for earlier in reversed(before):
                        if name in stored(earlier):
                            return earlier
            if isinstance(parent, ast.For | ast.While | ast.Try | ast.With) and name in stored(parent):
                return parent
            at = parent
        return self.function

    def definition(self, name: ast.Name) -> ast.expr | None:
        """The expression whose value the name is sure to have."""
        match self.origin(name.id, name):
            case ast.Assign([ast.Name(name.id)], value) | ast.AnnAssign(ast.Name(name.id), _, value):
                return value
            case ast.Assign([ast.Tuple(targets)], value):
                spelled = [ast.unparse(target) for target in targets]
                if name.id in spelled and not any(target.startswith("*") for target in spelled):
                    place = spelled.index(name.id)
                    if isinstance(value, ast.Tuple) and len(value.elts) == len(targets):
                        return value.elts[place]
                    return ast.Subscript(value, ast.Constant(place), ast.Load())
        return None

    def counter(self, node: ast.expr) -> ast.For | None:
        """The loop whose variable this is."""
        if isinstance(node, ast.Name) and isinstance(loop := self.origin(node.id, node), ast.For):
            intact = loop in self.enclosing(node) and node.id not in stored(*loop.body)
            return loop if intact and called(loop.iter) in ("range", "static_range") else None
        return None

    def follow(self, node: ast.expr) -> ast.expr:
        """Looks through names, new axes and casts to 64 bits, none of which changes an index."""
        match node:
            case ast.Name() if value := self.definition(node):
                return self.follow(value)
            case ast.Subscript(value, ast.Tuple(axes)) if all(ast.unparse(a) in (":", "None") for a in axes):
                return self.follow(value)
            case ast.Call(ast.Attribute(value, "to"), [ast.Attribute(attr="int64")]):
                return self.follow(value)
        return node

    @cached_property
    def bindings(self) -> dict[str, list[ast.expr]]:
        """Everything that goes into each local name, anywhere in the function."""
        found: dict[str, list[ast.expr]] = {}
        for node in ast.walk(self.function):
            match node:
                case (
                    ast.Assign(value=value)
                    | ast.AugAssign(value=value)
                    | ast.AnnAssign(value=ast.expr() as value)
                    | ast.For(iter=value)
                ):
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    for name in stored(*targets):
                        found.setdefault(name, []).append(value)
        return found

    def sources(self, node: ast.expr) -> list[ast.expr]:
        """The node, and all expressions that may flow into it."""
        found = [node]
        for part in found:
            for name in names(part):
                found += [value for value in self.bindings.get(name.id, []) if value not in found]
        return found

    def depends(self, node: ast.expr, on: Callable[[ast.Call], bool]) -> bool:
        return any(on(call) for part in self.sources(node) for call in calls(part))

    def bases(self, pointer: ast.expr) -> set[str]:
        """The parameters that an address may be an offset from. Empty if it may point anywhere."""
        found, parts = set(), [pointer]
        for part in parts:
            inner: list[ast.expr] = []
            match part:
                case ast.Name(name):
                    found |= {name} & self.parameters.keys()
                    inner = self.bindings.get(name, [])
                case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
                    inner = [left, right]
                case ast.BinOp(value, ast.Sub()) | ast.Subscript(value):
                    inner = [value]
                case ast.Tuple(elements):
                    inner = elements
                case ast.Call() if calls(part, "pointer_type"):
                    return set()
                case ast.Call(args=arguments) if called(part) == "where":
                    inner = arguments[1:]
                case ast.Call() if called(part) in ("make_block_ptr", "make_tensor_descriptor", "advance"):
                    inner = [syntax.argument(part, 0, "base") or part]
            parts += [value for value in inner if value not in parts]
        return found - self.constexprs

    def advances_pointers(self, loop: ast.For) -> bool:
        """Whether the loop loads through pointers that it carries from one iteration to the next."""
        used = (name for load in calls(loop, "load") for name in names(syntax.address(load)))
        return any(self.origin(name.id, name) is loop and not self.counter(name) for name in used)

    @cached_property
    def constexprs(self) -> set[str]:
        annotated = ((name, p.annotation) for name, p in self.parameters.items() if p.annotation)
        return {name for name, annotation in annotated if "constexpr" in ast.unparse(annotation)}

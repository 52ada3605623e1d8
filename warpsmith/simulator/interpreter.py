"""Walks a jit function's syntax tree by the compiler's rules, which are not Python's.

A literal is a constexpr, an assignment makes it a tensor, a loop variable is a tensor, and `and` and `or`
evaluate both of their tensors. Nothing in Triton is patched: its builtins are called with our semantic.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from types import MethodType
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra.cuda import libdevice
from triton.runtime.jit import BoundConstexprFunction, ConstexprFunction, JITFunction

from warpsmith.simulator import gluon, tlx
from warpsmith.simulator.builder import Builder
from warpsmith.simulator.faults import Trap, Unsupported
from warpsmith.simulator.numerics import format_of
from warpsmith.simulator.scheduler import Task
from warpsmith.simulator.semantic import Semantic, make_tensor, uniform
from warpsmith.simulator.values import as_value, fingerprint, map_tuple, unwrap

_OPERATORS = {
    ast.Add: "__add__",
    ast.Sub: "__sub__",
    ast.Mult: "__mul__",
    ast.Div: "__truediv__",
    ast.FloorDiv: "__floordiv__",
    ast.Mod: "__mod__",
    ast.Pow: "__pow__",
    ast.LShift: "__lshift__",
    ast.RShift: "__rshift__",
    ast.BitAnd: "__and__",
    ast.BitOr: "__or__",
    ast.BitXor: "__xor__",
    ast.Eq: "__eq__",
    ast.NotEq: "__ne__",
    ast.Lt: "__lt__",
    ast.LtE: "__le__",
    ast.Gt: "__gt__",
    ast.GtE: "__ge__",
    ast.USub: "__neg__",
    ast.UAdd: "__pos__",
    ast.Not: "__not__",
    ast.Invert: "__invert__",
    ast.And: "logical_and",
    ast.Or: "logical_or",
}
_BUILTINS = vars(builtins) | {
    "print": core.device_print,
    "min": getattr(core, "builtin_min", core.minimum),
    "max": getattr(core, "builtin_max", core.maximum),
}
_PORTABLE_LIBDEVICE = "triton.language.extra.libdevice"  # stubs, which each back end replaces
_PAST_ITS_LOOP = object()
_PATIENCE = 256  # rounds of a while loop that changes no memory, before other programs get a turn


class _Return(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


class _DropUnread(ast.NodeTransformer):
    """Leaves only the right side of an assignment to a name that nothing reads, such as `_`."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        nodes = list(ast.walk(definition))
        updated = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
        names = (node for node in nodes if isinstance(node, ast.Name))
        self.read = {name.id for name in names if isinstance(name.ctx, ast.Load) or name in updated}

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        unread = isinstance(target := node.targets[0], ast.Name) and target.id not in self.read
        return ast.copy_location(ast.Expr(node.value), node) if unread else node


@lru_cache(maxsize=512)
def _parse(source: str, first_line: int) -> ast.FunctionDef:
    definition = ast.increment_lineno(ast.parse(source), first_line - 1).body[0]
    assert isinstance(definition, ast.FunctionDef)
    _DropUnread(definition).visit(definition)
    return definition


@lru_cache(maxsize=2048)
def _injected(fn: Any) -> frozenset[str]:
    return frozenset(inspect.signature(fn).parameters) & {"_semantic", "_generator"}


def _def_line(fn: Any) -> int:
    decorators = next(i for i, line in enumerate(fn.raw_src) if line.lstrip().startswith("def "))
    return int(fn.starting_line_number + decorators)


class Interpreter:
    """Runs jit functions for one task."""

    def __init__(self, builder: Builder, kernel_file: str) -> None:
        self.task = builder.task
        self.kernel_file = kernel_file
        self.semantic = Semantic(builder, self.call)

    def call(self, fn: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) != len(fn.arg_names) or fn.fn.__code__.co_flags & inspect.CO_VARARGS:
            bound = fn.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = [bound.arguments[name] for name in fn.arg_names]
        scope = {name: as_value(arg) for name, arg in zip(fn.arg_names, args, strict=True)}
        line = self.task.line
        try:
            Frame(self, fn, scope).run(_parse(fn.src, _def_line(fn)).body)
            result = tl.constexpr(None)
        except _Return as returned:
            result = returned.value
        self.task.line = line
        return result

    def fork(self, task: Task) -> Interpreter:
        builder = self.semantic.builder
        return Interpreter(Builder(task, builder.memory, builder.grid, builder.options), self.kernel_file)


class Frame:
    """One call of a jit function. Each `_Name` method evaluates that kind of node."""

    def __init__(self, interpreter: Interpreter, fn: Any, scope: dict[str, Any]) -> None:
        self.interpreter = interpreter
        self.task = interpreter.task
        self.semantic = interpreter.semantic
        self.fn = fn
        self.scope = scope
        self.globals = fn.get_capture_scope()
        self.declared_constexpr: set[str] = set()
        # Within a library's function, a report is better served by the line that called it.
        self.reports_lines = fn.fn.__code__.co_filename == interpreter.kernel_file

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._at(statement)
            self.evaluate(statement)

    def evaluate(self, node: Any) -> Any:
        return _VISITORS.get(type(node), Frame._unknown)(self, node)

    def _at(self, node: ast.stmt | ast.expr) -> None:
        if self.reports_lines:
            self.task.line = node.lineno

    def _unknown(self, node: ast.AST | None) -> None:
        if node is not None:
            raise Unsupported(f"Python's {type(node).__name__}")

    def _holds(self, condition: Any) -> bool:
        return bool(uniform(condition.handle != 0) if isinstance(condition, tl.tensor) else unwrap(condition))

    # Statements

    def _Pass(self, _: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        cluster = self.task.program.cluster
        before = cluster.synchronized
        self.evaluate(node.value)
        match node.value:
            case ast.Call(func=ast.Attribute(attr=name)) if name.startswith("atomic_"):
                cluster.synchronized = before  # with its result unread, nothing can wait on it

    def _Return(self, node: ast.Return) -> None:
        raise _Return(as_value(self.evaluate(node.value)))

    def _Assert(self, node: ast.Assert) -> None:
        core.device_assert(self.evaluate(node.test), self.evaluate(node.msg) or "", _semantic=self.semantic)

    def _Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets[0], self.evaluate(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self._operate(node.op, self.evaluate(node.target), self.evaluate(node.value)))

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if isinstance(node.target, ast.Name) and unwrap(self.evaluate(node.annotation)) is tl.constexpr:
            self.declared_constexpr.add(node.target.id)
        if node.value:
            self._assign(node.target, self.evaluate(node.value))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for element, part in zip(target.elts, as_value(unwrap(value)), strict=False):
                self._assign(element, part)
        elif not isinstance(target, ast.Name):
            raise Unsupported(f"assignment to {ast.unparse(target)}")
        elif target.id in self.declared_constexpr:
            self.declared_constexpr.remove(target.id)
            self.scope[target.id] = as_value(value)
        else:
            self.scope[target.id] = self._materialize(value)
            tlx.christen(value, target.id)

    def _materialize(self, value: Any) -> Any:
        if isinstance(value, tl.tuple):
            return map_tuple(value, self._materialize)
        value = unwrap(value)
        return self.semantic.to_tensor(value) if isinstance(value, int | float) else value

    def _If(self, node: ast.If) -> None:
        self.run(node.body if self._holds(self.evaluate(node.test)) else node.orelse)

    def _For(self, node: ast.For) -> None:
        assert isinstance(node.iter, ast.Call) and isinstance(node.target, ast.Name)
        kind = self.evaluate(node.iter.func)
        args, kwargs = self._arguments(node.iter)
        loop = tl.range(*args) if kind is range else kind(*args, **kwargs)
        bounds = loop.start, loop.end, loop.step
        unrolled = kind is tl.static_range
        for value in map(tl.constexpr, range(*bounds)) if unrolled else self._count(*bounds):
            self.scope[node.target.id] = value
            self.run(node.body)
        if not unrolled:
            self.scope[node.target.id] = _PAST_ITS_LOOP

    def _count(self, *bounds: Any) -> Iterator[Any]:
        tensors = [self.semantic.to_tensor(bound) for bound in bounds]
        ty = reduce(self.semantic.integer_promote_impl, (bound.dtype for bound in tensors))
        start, end, step = (uniform(self.semantic.cast(bound, ty).handle) for bound in tensors)
        if step <= 0 and isinstance(bounds[2], tl.tensor):  # only a constant step can count down
            if start < end:
                raise Unsupported(f"a loop whose step is {step} at run time")
            return
        number = format_of(ty).type
        for i in range(start, end, step):
            yield make_tensor(number(i), ty)

    def _While(self, node: ast.While) -> None:
        scheduler = self.task.scheduler
        idle, before = 0, None
        while True:
            changes = scheduler.changes
            self._at(node)
            condition = self.evaluate(node.test)
            if not self._holds(condition.condition if isinstance(condition, tl.condition) else condition):
                return
            self.run(node.body)
            self._at(node)
            idle = idle + 1 if scheduler.changes == changes else 0
            # A round that changed neither memory nor a variable will repeat until another task acts.
            # Looking at two rounds in a while keeps long computing loops cheap.
            if idle % _PATIENCE == 1:
                before = fingerprint(self.scope.values())
            elif idle % _PATIENCE == 2 and before == fingerprint(self.scope.values()):
                self.task.poll(stuck=True)
                idle = 0
            elif idle and idle % _PATIENCE == 0:
                self.task.poll(stuck=False)

    def _With(self, node: ast.With) -> None:
        if (name := self._context(node)[0]) == "async_tasks":
            tlx.specialize(self.task, list(self._task_bodies(node.body)))
        elif name in ("async_task", "warp_pipeline_stage"):  # hints, when they stand alone
            self.run(node.body)
        else:
            raise Unsupported(f"with {ast.unparse(node.items[0])}")

    def _context(self, node: ast.With) -> tuple[str | None, list[Any], dict[str, Any]]:
        call = node.items[0].context_expr
        assert isinstance(call, ast.Call)
        return tlx.name_of(self.evaluate(call.func)), *self._arguments(call)

    def _task_bodies(self, statements: list[ast.stmt]) -> Iterator[tlx.TaskBody]:
        for node in statements:
            if isinstance(node, ast.If):
                yield from self._task_bodies(node.body if self._holds(self.evaluate(node.test)) else node.orelse)
            else:
                assert isinstance(node, ast.With)
                _, args, kwargs = self._context(node)
                options = {key: unwrap(value) for key, value in kwargs.items()}
                warps = None if args else options["num_warps"]
                yield tlx.TaskBody(self._as_task(node.body), warps, options.get("replicate", 1))

    def _as_task(self, body: list[ast.stmt]) -> Callable[[Task], None]:
        return lambda task: Frame(self.interpreter.fork(task), self.fn, dict(self.scope)).run(body)

    # Expressions

    def _Constant(self, node: ast.Constant) -> Any:
        return tl.constexpr(node.value)

    def _Name(self, node: ast.Name) -> Any:
        for namespace in (self.scope, self.globals, _BUILTINS):
            if node.id in namespace:
                if (value := namespace[node.id]) is _PAST_ITS_LOOP:
                    raise Trap(f"uses `{node.id}` after its loop, where the compiler leaves it undefined")
                return value
        raise NameError(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._assign(node.target, self.evaluate(node.value))
        return self.scope[node.target.id]

    def _Tuple(self, node: ast.Tuple | ast.List) -> Any:
        elements = map(self.evaluate, node.elts)
        return tl.tuple([x if isinstance(x, core.slice | tl.dtype) else as_value(x) for x in elements])

    _List = _Tuple

    def _ListComp(self, node: ast.ListComp) -> Any:
        (loop,) = node.generators
        assert isinstance(loop.target, ast.Name)
        results = []
        for item in self.evaluate(loop.iter):
            self.scope[loop.target.id] = as_value(item)
            if all(self._holds(self.evaluate(condition)) for condition in loop.ifs):
                results.append(self.evaluate(node.elt))
        return tl.tuple(results)

    def _Slice(self, node: ast.Slice) -> Any:
        return core.slice(self.evaluate(node.lower), self.evaluate(node.upper), self.evaluate(node.step))

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return "".join(str(unwrap(self.evaluate(part))) for part in node.values)

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        return self.evaluate(node.value)

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if isinstance(owner, tl.tensor) and node.attr == "T":
            return self.semantic.permute(owner, (1, 0))
        if isinstance(owner, tl.block_type) and node.attr == "layout":  # Gluon's
            return tl.constexpr(None)
        if isinstance(owner, tl.constexpr) and node.attr not in ("value", "type"):
            owner = owner.value
        member = getattr(owner, node.attr)
        is_method = isinstance(member, JITFunction) and isinstance(owner, core.base_value)
        return MethodType(member, owner) if is_method else member

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(owner, core.base_value):
            return self._invoke(self._member(owner, "__getitem__"), [index], {})
        return owner[index]

    def _member(self, owner: Any, name: str) -> Any:
        return MethodType(getattr(type(owner), name), owner)

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.evaluate(node.test)
        value = self.evaluate(node.body if self._holds(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, tl.tensor) else value

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand, method = self.evaluate(node.operand), _OPERATORS[type(node.op)]
        if isinstance(operand, tl.tensor):
            return getattr(operand, method)(_semantic=self.semantic)
        return getattr(tl.constexpr(operand), method)()

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, self.evaluate(node.left), self.evaluate(node.right))

    def _Compare(self, node: ast.Compare) -> Any:
        (op,), lhs, rhs = node.ops, self.evaluate(node.left), self.evaluate(node.comparators[0])
        if isinstance(op, ast.Is | ast.IsNot):
            return tl.constexpr((unwrap(lhs) is unwrap(rhs)) == isinstance(op, ast.Is))
        return self._operate(op, lhs, rhs)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        tensors = []
        for operand in node.values:
            value = self.evaluate(operand)
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) == isinstance(node.op, ast.Or):
                return value
        return reduce(lambda a, b: self._operate(node.op, a, b), tensors) if tensors else value

    def _operate(self, op: ast.AST, lhs: Any, rhs: Any) -> Any:
        method = _OPERATORS[type(op)]
        if isinstance(lhs, tl.tensor) or isinstance(rhs, tl.tensor):
            return self.semantic.operate(method, lhs, rhs)
        if isinstance(lhs, core.base_value) and not isinstance(lhs, tl.constexpr):
            return self._invoke(self._member(lhs, method), [rhs], {})
        return getattr(tl.constexpr(lhs), method)(rhs)

    def _Call(self, node: ast.Call) -> Any:
        fn = unwrap(self.evaluate(node.func))
        args, kwargs = self._arguments(node)
        self._at(node)
        return self._invoke(fn, args, kwargs)

    def _arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        for arg in node.args:
            if isinstance(arg, ast.Starred):
                args.extend(as_value(unwrap(self.evaluate(arg.value))))
            else:
                args.append(self.evaluate(arg))
        return args, {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}

    def _invoke(self, fn: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        is_method = isinstance(fn, MethodType) and isinstance(fn.__self__, core.base_value)
        if is_method or isinstance(fn, BoundConstexprFunction):
            fn, args = fn.__func__, [fn.__self__, *args]
        if isinstance(fn, JITFunction):
            return self.interpreter.call(fn, args, kwargs)
        if isinstance(fn, ConstexprFunction):
            return fn(*args, **kwargs, _semantic=self.semantic)
        if operation := tlx.operation(fn) or gluon.operation(fn):
            options = {key: unwrap(value) for key, value in kwargs.items()}
            return as_value(operation(self.semantic, *map(unwrap, args), **options))
        if getattr(fn, "__module__", None) == _PORTABLE_LIBDEVICE:
            fn = getattr(libdevice, fn.__name__)
        if fn is core.map_elementwise or getattr(fn, "__wrapped__", None) is core.map_elementwise:
            return self.semantic.map_lanes(*args, **kwargs)
        if fn is core.static_assert and not unwrap(args[0]):
            raise AssertionError("a static assertion fails")
        if is_method or core.is_builtin(fn):
            provided = {"_semantic": self.semantic, "_generator": self}
            result = fn(*args, **kwargs, **{name: provided[name] for name in _injected(fn)})
            return as_value(result) if isinstance(result, tuple) else result
        if getattr(fn, "__module__", "builtins") in ("builtins", None) or hasattr(fn, "__self__"):
            args = [core._unwrap_if_constexpr(arg) for arg in args]
        return as_value(fn(*args, **kwargs))


_VISITORS: dict[type, Callable[[Frame, Any], Any]] = {
    getattr(ast, name[1:]): visitor for name, visitor in vars(Frame).items() if name[1:2].isupper()
}

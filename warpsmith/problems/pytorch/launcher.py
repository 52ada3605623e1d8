"""Turns the module that Inductor writes into a kernel file: its launcher becomes `run`."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import sympy
from torch import Tensor

from warpsmith.problems.files import names_in
from warpsmith.problems.pytorch import kernels
from warpsmith.problems.pytorch.algebra import Algebra, Substitute, expression
from warpsmith.problems.pytorch.inductor import Output
from warpsmith.problems.pytorch.tracing import Trace

BOOKKEEPING = re.compile(
    r"del |args\.clear|torch\.cuda\.set_device|assert_(size_stride|alignment)|"
    r"\w+ = (get_raw_stream|copy_if_misaligned)\(|s\d+ = |arg\d+_\d+_(size|stride) = "
)
CONVOLUTION = "torch.ops.warpsmith.convolution.default"
CONVOLUTION_OPTIONS = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
ORIGINS = re.compile(r"Original ATen: \[(.*)\]")
# The modules under `library/` that stand in for the vendor's, by operator.
LIBRARY = {"mm": "matmul", "bmm": "matmul", "addmm": "matmul", "baddbmm": "matmul", "convolution": "convolution"}
IMPORTS = """\
import math
from math import inf, nan

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import triton_helpers
"""
CHECKED = """\
def checked(tensor, shape, dtype):
    assert tensor.shape == shape and tensor.dtype == dtype, f"expected {dtype} of shape {shape}"
    return tensor.contiguous()"""


def flattened(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from flattened(statement.body) if isinstance(statement, ast.With) else [statement]


def convolved(statement: ast.stmt) -> tuple[str, list[ast.expr]]:
    """The name and the shape of a convolution's result."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(callee, [_, _, ast.List(shape), *_])):
            return name, shape if ast.unparse(callee) == CONVOLUTION else []
    return "", []


class Launcher(ast.NodeTransformer):
    """The file imports `triton_helpers`, and modules of `library/` unless `vendor`. They are bundled later."""

    def __init__(self, output: Output, trace: Trace, names: list[str], *, vendor: bool) -> None:
        self.output, self.trace, self.names, self.vendor = output, trace, names, vendor
        self.module = ast.parse(output.code)
        self.algebra = Algebra(
            [{e.name: e.values[case] for e in trace.symbols.values()} for case in range(trace.cases)]
        )
        self.operators: set[str] = set()  # left to PyTorch
        self.borrowed: set[str] = set()  # from `library/`
        self.kernels: dict[str, kernels.Kernel] = {}
        self.fused: set[str] = set()  # by the kernels so far, which a later one may finish
        self.helpers: dict[str, str] = {}
        self.changed = [
            name for name, one in zip(names, trace.instance.arguments, strict=True) if trace.instance.changes(one)
        ]
        self.first = names[trace.tensors[0]]
        self.sources: dict[str, str] = {}
        for statement in self.module.body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr=kind), [_, ast.Constant(str(text)), *_])):
                    if kind != "triton":
                        raise ValueError("part of it runs on the CPU")
                    self.sources[name] = text

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee, given = ast.unparse(node.func), [ast.unparse(argument) for argument in node.args]
        if callee == "empty_strided_cuda":
            return self._allocation(node, given)
        if callee == "reinterpret_tensor":
            tensor, shape, strides, offset = given
            start = "" if offset == "0" else f", {tensor}.storage_offset() + {offset}"
            return expression(f"{tensor}.as_strided({shape}, {strides}{start})")
        if callee == CONVOLUTION:
            node.keywords = [
                *map(ast.keyword, CONVOLUTION_OPTIONS, node.args[3:]),
                ast.keyword("bias", ast.Constant(None)),
            ]
            node.args, callee = node.args[:2], "extern_kernels.convolution"
        if found := re.fullmatch(r"extern_kernels\.(?:bias_)?(\w+)", callee):
            if found[1] in LIBRARY and not self.vendor:
                self.borrowed.add(found[1])
                node.func = expression(found[1])
            else:
                self.operators.add(found[1])
                node.func = expression(f"torch.{found[1]}")
        elif found := re.fullmatch(r"(?:torch\.ops\.)?aten\.((\w+).*)", callee):
            self.operators.add(found[2].rstrip("_"))
            node.func = expression(f"torch.ops.aten.{found[1]}")
        elif callee == "device":
            return expression(f"{self.first}.device")
        elif callee.startswith(("empty_strided_", "torch.ops.", "inductor_ops.", "alloc_from_pool")):
            raise ValueError(f"it needs `{callee}`, which a kernel may not use")
        return node

    def _allocation(self, node: ast.Call, given: list[str]) -> ast.expr:
        shape, strides = (self.algebra.values(argument) for argument in node.args[:2])
        dense = all(map(is_contiguous, shape, strides))
        layout = f"empty({given[0]}" if dense else f"empty_strided({given[0]}, {given[1]}"
        return expression(f"torch.{layout}, dtype={given[2]}, device={self.first}.device)")

    def _launch(self, source: str, call: ast.Call, line: int) -> str:
        comments = ORIGINS.findall("\n".join(self.output.code.splitlines()[:line]))
        operators = [name.partition(".")[2] for name in comments[-1].split(", ") if name] if comments else []
        stem = kernels.stem([name for name in operators if name not in self.fused] or operators)
        self.fused |= {*operators}
        name = next(
            n for n in (stem, *(f"{stem}_{i}" for i in range(2, len(self.kernels) + 2))) if n not in self.kernels
        )
        launch = kernels.Launch(source, call.args, self.algebra)
        launch.spare_masks(self.trace.formulas)
        self.helpers |= {helper.name: ast.unparse(helper) for helper in launch.helpers}
        self.kernels[name] = launch.write(name, operators)
        return self.kernels[name].launch

    def _preamble(self) -> Iterator[str]:
        """Names the extents, and refuses what the code was not made for."""
        trace, arguments = self.trace, self.trace.instance.arguments
        named = {place: extent.name for extent in trace.extents for place in extent.places}
        given = [extent for extent in trace.extents if extent.places]
        for extent in given:
            yield f"{extent.name} = {self.names[extent.places[0][0]]}.shape[{extent.places[0][1]}]"
        for extent in given:
            bounds = f"{min(extent.values)} <= {extent.name} <= {max(extent.values)}"
            yield f'assert {bounds}, "it was made for {bounds}"'
        renamed = {symbol: sympy.Symbol(extent.name) for symbol, extent in trace.symbols.items() if extent.places}
        for symbol, value in trace.shapes.replacements.items():
            if symbol in renamed and value.free_symbols <= renamed.keys() and value.is_polynomial():
                yield f"assert {renamed[symbol]} == {value.xreplace(renamed)}"
        for remainder in trace.shapes.divisible:
            if remainder.free_symbols <= renamed.keys() and all(part.is_polynomial() for part in remainder.args):
                yield "assert " + ast.unparse(expression("({}) % ({}) == 0".format(*remainder.xreplace(renamed).args)))
        for name in self.changed:
            yield f"given_{name} = {name}"
        for number, (name, argument) in enumerate(zip(self.names, arguments, strict=True)):
            if isinstance(argument, Tensor):
                shape = ", ".join(str(named.get((number, axis), n)) for axis, n in enumerate(argument.shape))
                shape += "," * (argument.ndim == 1)
                yield f"{name} = checked({name}, ({shape}), {argument.dtype})"
            elif number not in trace.following:
                yield f"assert {name} == {argument!r}"
        for n, constant in enumerate(self.output.constants):
            yield f"constant{n} = torch.tensor({constant.tolist()}, dtype={constant.dtype}, device={self.first}.device)"

    def _returned(self, values: list[ast.expr]) -> str:
        """In the structure that the model returns. Inductor puts changed inputs first, if it returns them."""
        remaining = iter(values[len(values) - self.trace.outputs :])

        def place(part: Any) -> Any:
            """With plain containers, as the seed lacks the class of a named tuple."""
            if isinstance(part, dict):
                return {name: place(value) for name, value in part.items()}
            if isinstance(part, list | tuple):
                return (list if isinstance(part, list) else tuple)(map(place, part))
            return part if part is None else sympy.Symbol(ast.unparse(next(remaining)))  # prints as bare text

        return repr(place(self.trace.returned))

    def _derived(self, user: ast.AST, formulas: dict[str, ast.expr]) -> Iterator[str]:
        """Defines sizes at their first use, as they may rest on a convolution's result."""
        for name in sorted(names_in(user) & formulas.keys()):
            if formula := formulas.pop(name, None):
                yield from self._derived(formula, formulas)
                yield f"    {name} = {ast.unparse(formula)}"

    def _body(self) -> Iterator[str]:
        call = next(n for n in ast.walk(self.module) if isinstance(n, ast.FunctionDef) and n.name == "call")
        unpacking, *statements = flattened(call.body)
        given = [self.names[n] for n in self.trace.tensors] + ["ruler"] * len(self.trace.extents)
        given += [f"constant{n}" for n in range(len(self.output.constants))]
        unknown = {extent.name for extent in self.trace.extents if not extent.places}
        received = [node.id for node in ast.walk(unpacking) if isinstance(node, ast.Name) and node.id != "args"]
        values = {old: expression(new) for old, new in zip(received, given, strict=True)}
        values |= {str(symbol): expression(extent.name) for symbol, extent in self.trace.symbols.items()}
        formulas = {name: Substitute(values).visit(expression(text)) for name, text in self.trace.formulas.items()}
        for statement in statements:
            if BOOKKEEPING.match(ast.unparse(statement)):
                continue
            self.algebra.tidy_sizes(self.algebra.visit(Substitute(values).visit(statement)))
            yield from self._derived(statement, formulas)
            made, shape = convolved(statement)
            match self.visit(statement):
                case ast.Assign([ast.Name(name)], value) if self.algebra.is_size(value) or isinstance(value, ast.Name):
                    values[name] = value
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "run")) as launch) if name in self.sources:
                    yield self._launch(self.sources[name], launch, statement.lineno)
                case ast.Return(ast.Tuple(results)):
                    for name in self.changed:  # a strided one has been updated in a contiguous copy
                        yield f"    if {name} is not given_{name}:\n        given_{name}.copy_({name})"
                    yield f"    return {self._returned(results)}"
                case ast.Assign([target], ast.Call(callee, arguments, keywords)):
                    parts = [ast.unparse(part) for part in [*arguments, *keywords]]
                    yield kernels.wrapped(f"{ast.unparse(target)} = {ast.unparse(callee)}(", parts, ")", "    ")
                case _:
                    yield f"    {ast.unparse(statement)}"
            for axis, name in enumerate(map(ast.unparse, shape)):
                if name in unknown:
                    unknown.remove(name)
                    yield f"    {name} = {made}.shape[{axis}]"

    def write(self, title: str) -> str:
        body = "\n".join(self._body())
        for extent in self.trace.extents:
            if len(re.findall(rf"\b{extent.name}\b", body)) == 1:
                body = re.sub(rf"    {extent.name} = .*\n", "", body)
        if any(re.fullmatch(r"u\d+", name) for name in names_in(ast.parse(f"def run():\n{body}"))):
            raise ValueError("the shape of a result depends on the values of its inputs")
        borrowed = "".join(f"from {LIBRARY[name]} import {name}\n" for name in sorted(self.borrowed))
        knobs = "\n".join(line for kernel in self.kernels.values() for line in kernel.knobs)
        preamble = "".join(f"    {line}\n" for line in self._preamble())
        run = f"{kernels.wrapped('def run(', self.names, '):')}\n{preamble}\n{body}\n"
        definitions = [*self.helpers.values(), *(kernel.definition for kernel in self.kernels.values()), CHECKED, run]
        return "\n\n\n".join([f'"""{title}"""\n\n{IMPORTS}{borrowed}\n{knobs}', *definitions])


def is_contiguous(shape: Any, strides: Any) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != step:
            return False
        step *= size
    return True

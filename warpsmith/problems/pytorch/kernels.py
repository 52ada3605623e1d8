"""Turns one of Inductor's kernels into plain Triton, with knobs where Inductor has heuristics."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from warpsmith.problems.files import names_in
from warpsmith.problems.pytorch.algebra import Algebra, Substitute, expression
from warpsmith.problems.pytorch.polishing import assigned, polish

WIDTH = 120
LARGEST_BLOCK = {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "R0_BLOCK": 16384}  # Inductor drops masks up to these
GRID_LIMIT = 65535  # of the second and third axes
ENOUGH_PROGRAMS = 512
# Operators that say nothing of what a kernel is for.
UNTELLING = re.compile(
    r"convolution|(add|b|badd)?b?mm|t|(unsafe_)?view|(un)?squeeze|expand|permute|transpose|clone|slice|select|"
    r"prepare_softmax_online|to_copy|sym_\w+|low_memory_\w+"
)


def wrapped(opening: str, parts: list[str], closing: str, indent: str = "") -> str:
    """A call or a signature, on several lines if one is too short."""
    if len(line := f"{indent}{opening}{', '.join(parts)}{closing}") <= WIDTH:
        return line
    lines = [f"{indent}   "]
    for part in parts:
        if len(lines[-1]) + len(part) + 2 > WIDTH and lines[-1].strip():
            lines.append(f"{indent}   ")
        lines[-1] += f" {part},"
    return "\n".join([indent + opening, *lines, indent + closing])


def stem(operators: list[str]) -> str:
    names = (re.sub(r"^(native_|_native_|_)|(_with_indices|_legit\w*)$", "", name) for name in operators)
    return "_".join(list(dict.fromkeys(name for name in names if not UNTELLING.fullmatch(name)))[:2]) or "elementwise"


def power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


@dataclass(frozen=True)
class Kernel:
    knobs: list[str]
    definition: str
    launch: str


class Launch:
    """One launch of a kernel, whose text gets the sizes and tensor names of that launch."""

    def __init__(self, source: str, arguments: list[ast.expr], algebra: Algebra) -> None:
        self.function = next(node for node in reversed(ast.parse(source).body) if isinstance(node, ast.FunctionDef))
        self.helpers = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)][:-1]
        self.algebra = algebra
        parameters = [parameter.arg for parameter in self.function.args.args]
        self.given = dict(zip(parameters, arguments, strict=False))
        self.blocks = parameters[len(arguments) :]
        self.counts = {name: value for name, value in self.given.items() if name.endswith("numel")}
        self.contiguous = "ReductionHint.INNER" in source
        self.reduces = "r0_numel" in self.counts
        self.whole = self.reduces and "R0_BLOCK" not in self.blocks  # it holds all that it reduces at once
        grid = re.search(r"'grid_type': '(\w+)'", source)
        if not grid or not re.fullmatch(r"Grid\dD(WithYZOverflow)?", grid[1]) or {*self.blocks} - {*LARGEST_BLOCK}:
            raise ValueError(f"a kernel has a kind of grid that is not supported: {grid and grid[1]}")
        self.overflows = grid[1].endswith("Overflow")

    def _count(self, block: str) -> int:
        return self.algebra.values(self.counts[block.removesuffix("BLOCK").lower() + "numel"])[0]

    def _start(self) -> tuple[dict[str, int], int]:
        """Block sizes and warps for the timed case, by the same rules of thumb as Inductor's."""
        if not self.reduces:
            sides = {1: 1024, 2: 32, 3: 8}[len(self.blocks)]
            return {block: min(sides, power_of_two(self._count(block))) for block in self.blocks}, 4
        rows = math.prod(self._count(f"{name[0].upper()}BLOCK") for name in self.counts if name != "r0_numel")
        length = power_of_two(self._count("R0_BLOCK"))
        columns = length if self.whole else min(length, 2048 if self.contiguous else 64)
        height = max(1, min(2048 // columns, max(power_of_two(rows // ENOUGH_PROGRAMS), 1 if self.contiguous else 16)))
        height = min(height, power_of_two(self._count("XBLOCK"))) if "XBLOCK" in self.blocks else 1
        start = {"XBLOCK": height, "YBLOCK": 1, "ZBLOCK": 1, "R0_BLOCK": columns}
        return {block: start[block] for block in self.blocks}, min(16, max(2, height * columns // 256))

    def _knobs(self, prefix: str) -> dict[str, tuple[str, str]]:
        """By the launch's keyword: the knob's name and its line."""
        start, warps = self._start()
        choices = {"num_warps": (warps, [n for n in (1, 2, 4, 8, 16, 32) if warps <= 8 * n and n <= 4 * warps])}
        for block, value in start.items():
            most = min(LARGEST_BLOCK[block], power_of_two(self._count(block)), 16 * value)
            choices[block] = value, [1 << n for n in range(15) if value // 8 <= 1 << n <= most]
        knobs = {}
        for keyword in [*start, "num_warps"]:
            name, (value, among) = f"{prefix}_{keyword.removeprefix('num_')}".upper(), choices[keyword]
            knobs[keyword] = name, f"{name} = {value}" + f"  # tune: {str(among)[1:-1]}" * (len(among) > 1)
        return knobs

    def _grid(self, knobs: Mapping[str, tuple[str, str]]) -> str:
        axes = []
        for axis in "xyz":
            if count := self.counts.get(f"{axis}numel"):
                block = knobs.get(f"{axis.upper()}BLOCK")
                axes.append(f"triton.cdiv({ast.unparse(count)}, {block[0]})" if block else ast.unparse(count))
        if self.overflows:
            layers = f"triton.cdiv({axes[1]}, {GRID_LIMIT})"
            axes[1:] = [f"triton.cdiv({axes[1]}, {layers})", layers]
        return f"({', '.join(axes)}{',' * (len(axes) == 1)})"

    def spare_masks(self, splits: Collection[str]) -> None:
        """Lets the compiler drop the masks that Inductor would have, had these sizes been as in the timed case."""
        timed = {name: ast.Constant(self.algebra.cases[0][name]) for name in splits}
        for node in ast.walk(self.function):
            match node:
                case ast.Assign([ast.Name(mask)], ast.Compare(_, _, [ast.Name(count)])) if mask.endswith("mask"):
                    if count not in self.counts or not names_in(self.counts[count]) & timed.keys():
                        continue
                    block = LARGEST_BLOCK[f"{count.removesuffix('numel').upper()}BLOCK"]
                    fixed = Substitute(timed).visit(expression(ast.unparse(self.counts[count])))
                    if not any(value % block for value in self.algebra.values(fixed)):
                        node.value = expression(f"({ast.unparse(node.value)}) | ({count} % {block} == 0)")

    def write(self, name: str, operators: list[str]) -> Kernel:
        """Extents become constexprs, which leaves the compiler as much to fold as literal sizes would."""
        function, pointers, replaced = self.function, dict[str, str](), dict[str, ast.expr]()
        for parameter, value in self.given.items():
            if "_ptr" in parameter:
                tensor = next(node.id for node in ast.walk(value) if isinstance(node, ast.Name))
                options = (f"{tensor}_{n}_ptr".replace("_0_ptr", "_ptr") for n in range(len(pointers) + 1))
                pointer = next(option for option in options if option not in pointers)
                pointers[pointer], replaced[parameter] = ast.unparse(value), expression(pointer)
            elif parameter not in self.counts:
                replaced[parameter] = value
        fixed = {*self.counts, *["R0_BLOCK"] * self.whole}
        function.body = [s for s in function.body if (assigned(s) or ("",))[0] not in fixed]
        function.decorator_list = []
        polish(Substitute(replaced).visit(function), self.algebra)

        used, knobs = names_in(function), self._knobs(name)
        constants = {extent: extent for extent in self.algebra.cases[0] if extent in used}
        constants |= {count: ast.unparse(value) for count, value in self.counts.items() if count in used}
        keywords = {"R0_BLOCK": f"triton.next_power_of_2({ast.unparse(self.counts['r0_numel'])})"} if self.whole else {}
        keywords |= {keyword: knob for keyword, (knob, _) in knobs.items()}
        declared = [f"{parameter}: tl.constexpr" for parameter in [*constants, *keywords][:-1]]
        body = "\n".join(f"    {line}" for statement in function.body for line in ast.unparse(statement).splitlines())
        signature = wrapped(f"def {name}_kernel(", [*pointers, *declared], "):")
        purpose = wrapped(
            '"""Fuses ',
            [op for op in dict.fromkeys(operators) if not UNTELLING.fullmatch(op)] or ["a copy"],
            '."""',
            "    ",
        )
        passed = [value if value == key else f"{key}={value}" for key, value in (constants | keywords).items()]
        launch = wrapped(f"{name}_kernel[grid](", [*pointers.values(), *passed], ")", "    ")
        return Kernel(
            [line for _, line in knobs.values()],
            f"@triton.jit\n{signature}\n{purpose}\n{body}",
            f"    grid = {self._grid(knobs)}\n{launch}",
        )

"""Gives knobs to a kernel that has none: its autotuner's configs, or the literals in its launches."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from warpsmith.agents import knobs, pinning, text
from warpsmith.agents.knobs import Value, spell
from warpsmith.problems.files import language
from warpsmith.records import AutotunedConfigs

LINE = 120
BLOCK_SIZE = re.compile(r"BLOCK|TILE|CHUNK|GROUP|^B[A-Z]$")
OPTIONS = {"num_warps": (4, [1, 2, 4, 8, 16]), "num_stages": (3, [1, 2, 3, 4, 5])}  # the default, and choices


def choices_for(parameter: str, value: int) -> list[int]:
    if parameter in OPTIONS:
        return sorted({*OPTIONS[parameter][1], value})
    sized = BLOCK_SIZE.search(parameter.upper()) and value > 1 and value.bit_count() == 1
    return sorted({max(1, value * factor // 4) for factor in (1, 2, 4, 8, 16)}) if sized else []


def is_named(callee: ast.expr, name: str) -> bool:
    """Projects have their own, such as `cached_autotune`."""
    return name in ast.unparse(callee).rpartition(".")[2]


def decorator(function: ast.FunctionDef, name: str) -> ast.expr | None:
    called = ((node, node.func if isinstance(node, ast.Call) else node) for node in function.decorator_list)
    return next((node for node, callee in called if is_named(callee, name)), None)


def is_integer(node: ast.AST) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and type(node.value) is int


class Lifter:
    def __init__(self, source: str) -> None:
        self.source, self.tree = source, ast.parse(source)
        functions = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        wrapped = re.findall(r"(?m)^(\w+) *= *triton\.jit\(\s*\1\b", source)
        self.kernels = {one.name: one for one in functions if decorator(one, "jit") or one.name in wrapped}
        self.hosts = [function for function in functions if function.name not in self.kernels]
        self.taken = {
            node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and not is_parameter(node, self)
        }
        self.edits: dict[ast.AST, text.Splice] = {}
        self.additions: list[text.Splice] = []
        self.definitions: list[str] = []
        self.pins = False

    def define(self, wanted: str, value: Value, choices: Sequence[Value]) -> str:
        name = next(n for n in (wanted, *(f"{wanted}_{i}" for i in range(2, 999))) if n not in self.taken)
        self.taken.add(name)
        self.definitions.append(f"{name} = {spell(value)}  # tune: {', '.join(map(spell, choices))}\n")
        return name

    def _autotuner(self, name: str) -> tuple[ast.expr, bool] | None:
        """The expression that makes a kernel's autotuner, and whether that is a decorator."""
        if name in self.kernels and (found := decorator(self.kernels[name], "autotune")):
            return None if decorator(self.kernels[name], "pinned") else (found, True)
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(ast.Call(callee), [kernel]) if ast.unparse(callee).endswith("autotune"):
                    if re.search(rf"\b{re.escape(name)}\b", ast.unparse(kernel)) and "pinned(" not in self.source:
                        return node, False
        return None

    def pin(self, name: str, configs: Sequence[pinning.Config], prefix: str) -> None:
        """The knobs start at the first config."""
        if not (configs and (found := self._autotuner(name))):
            return
        (node, decorates), best, spaces = found, configs[0], pinning.parameters(configs)
        for option, (_, choices) in OPTIONS.items():
            fixed = all(config.get(option) == best.get(option, 0) for config in configs)
            if (fixed and language(self.source) == "triton") or (option == "num_warps" and fixed and not spaces):
                spaces[option] = sorted({*choices, best[option]}, key=pinning.order)
        values = [
            f"{parameter}={self.define(prefix + parameter.upper(), best[parameter], choices)}"
            for parameter, choices in spaces.items()
            if parameter.isidentifier()
        ]
        indent = " " * (node.col_offset - 1) if decorates else ""
        call = f"pinned({', '.join(values)})"
        if len(indent + call) >= LINE:
            call = "pinned(\n" + "".join(f"{indent}    {value},\n" for value in values) + f"{indent})"
        self.additions.append(
            text.insert((node.lineno, node.col_offset), f"{call}\n{indent}@" if decorates else f"{call}(")
        )
        self.additions += [] if decorates else [text.insert(text.end_of(node), ")")]
        self.pins = all(host.name != "pinned" for host in self.hosts)

    def lift_lone_config(self, kernel: ast.FunctionDef) -> None:
        """An autotuner with one config never tunes, so its literals are as good as a launch's."""
        parts: list[ast.AST] = [*filter(None, [decorator(kernel, "autotune")])]
        for part in parts:  # and whatever it names
            for name in {node.id for node in ast.walk(part) if isinstance(node, ast.Name)}:
                named = [*assignments(name, iter(self.tree.body)), *(host for host in self.hosts if host.name == name)]
                parts += [found for found in named if found not in parts]
        nodes = (node for part in parts for node in ast.walk(part))
        match [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Config")]:
            case [ast.Call(_, [ast.Dict(keys, values), *_], keywords)]:
                pairs = [
                    (key.value, value) for key, value in zip(keys, values, strict=True) if isinstance(key, ast.Constant)
                ]
                for parameter, node in [*pairs, *((word.arg, word.value) for word in keywords)]:
                    if (
                        node not in self.edits
                        and is_integer(node)
                        and (choices := choices_for(str(parameter), value := ast.literal_eval(node)))
                    ):
                        self.edits[node] = text.replace(node, self.define(str(parameter).upper(), value, choices))

    def launches(self) -> Iterator[tuple[ast.FunctionDef, ast.Call, ast.expr, ast.FunctionDef]]:
        for host in self.hosts:
            for node in ast.walk(host):
                match node:
                    case ast.Call(
                        ast.Subscript(ast.Name(name), grid) | ast.Attribute(ast.Name(name) as grid, "warmup")
                    ) if name in self.kernels:
                        if not (decorator(self.kernels[name], "autotune") or self._autotuner(name)):
                            yield host, node, grid, self.kernels[name]

    def lift(self, host: ast.FunctionDef, call: ast.Call, grid: ast.expr, kernel: ast.FunctionDef) -> None:
        parameters = kernel.args.args
        constant = {p.arg for p in parameters if p.annotation and "constexpr" in ast.unparse(p.annotation)}
        given = dict(zip((p.arg for p in parameters), call.args, strict=False))
        given |= {word.arg or "**": word.value for word in call.keywords}
        # A block size often stands in the grid as well, and the two must move together.
        in_grid = [node for part in expansions(grid, host) for node in ast.walk(part) if is_integer(node)]
        tied: dict[int, str] = {}
        for parameter, argument in given.items():
            literal = binding(argument, host, self.tree)
            if (
                not isinstance(literal, ast.Constant)
                or literal in self.edits
                or parameter not in constant | OPTIONS.keys()
            ):
                continue
            if isinstance(value := literal.value, int) and (choices := choices_for(parameter, value)):
                twins = [
                    n for n in in_grid if literal is argument and parameter in constant and ast.literal_eval(n) == value
                ]
                name = (tied.get(value) if twins else None) or self.define(parameter.upper(), value, choices)
                tied |= {value: name} if twins else {}
                self.edits |= {node: text.replace(node, name) for node in (literal, *twins)}
        if (
            (warps := given.get("num_warps"))
            and not binding(warps, host, self.tree)
            and language(self.source) == "triton"
        ):
            # Its rule for the warps may suit each shape, so it is scaled and not replaced.
            scale = self.define("WARPS_SCALE", 1, [0.25, 0.5, 1, 2, 4])
            rule = ast.unparse(ast.BinOp(warps, ast.Mult(), ast.Name(scale)))
            self.edits[warps] = text.replace(warps, f"min(32, max(1, int({rule})))")
        loops = any(isinstance(node, ast.For) for node in ast.walk(kernel))
        for option in [] if "**" in given or language(self.source) != "triton" else OPTIONS:
            if option not in given and (option == "num_warps" or loops) and (call.args or call.keywords):
                last = max([*map(text.end_of, call.args), *map(text.end_of, call.keywords)])
                self.additions.append(text.insert(last, f", {option}={self.define(option.upper(), *OPTIONS[option])}"))

    def result(self) -> str:
        if not self.definitions:
            return self.source
        code = (n for n in self.tree.body if not isinstance(n, ast.Import | ast.ImportFrom) and not is_docstring(n))
        first = next(code)
        imports = [node for node in self.tree.body if node.lineno < first.lineno]
        line = text.end_of(imports[-1])[0] + 1 if imports else 1
        block = text.insert((line, 0), "\n" + "".join(self.definitions) + f"\n\n{pinning.PINNED}" * self.pins)
        return text.splice(self.source, [block, *self.edits.values(), *self.additions])


def is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_parameter(name: ast.Name, lifter: Lifter) -> bool:
    """Inside a kernel, a parameter hides a module constant of its name, so the two cannot clash."""
    return any(
        kernel.lineno <= name.lineno <= text.end_of(kernel)[0] and name.id in {p.arg for p in kernel.args.args}
        for kernel in lifter.kernels.values()
    )


def assignments(name: str, statements: Iterator[ast.AST]) -> list[ast.expr]:
    found = []
    for node in statements:
        match node:
            case ast.Assign([ast.Name(target)], value) | ast.AugAssign(ast.Name(target), _, value) if target == name:
                found.append(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                found += [value for target, value in pairs if isinstance(target, ast.Name) and target.id == name]
    return found


def binding(argument: ast.expr, host: ast.FunctionDef, module: ast.Module) -> ast.expr | None:
    """The integer literal that an argument is, or that its name is bound to once."""
    if isinstance(argument, ast.Name):
        bound = assignments(argument.id, ast.walk(host)) or assignments(argument.id, iter(module.body))
        argument = bound[0] if len(bound) == 1 else argument
    return argument if is_integer(argument) else None


def expansions(grid: ast.expr, host: ast.FunctionDef) -> list[ast.expr]:
    """The grid, and the expressions of the local names that lead to it."""
    found = [grid]
    for part in found:
        names = (node.id for node in ast.walk(part) if isinstance(node, ast.Name))
        found += [value for name in names for value in assignments(name, ast.walk(host)) if value not in found]
    return found


def autotunes(source: str) -> bool:
    return any(is_named(node.func, "autotune") for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))


def tunable(source: str, autotuned: AutotunedConfigs) -> str:
    """The source with knobs. Unless a config was pinned, it does just what the original does."""
    lifter = Lifter(source)
    for name, configs in autotuned.items():
        lifter.pin(name, configs, f"{name.strip('_').upper()}_" if len(autotuned) > 1 else "")
    if not knobs.find(source):
        for host, call, grid, kernel in lifter.launches():
            if kernel.name not in autotuned:  # by a decorator of any name
                lifter.lift(host, call, grid, kernel)
        for name in [name for name in lifter.kernels if name not in autotuned]:
            lifter.lift_lone_config(lifter.kernels[name])
    lifted = lifter.result()
    try:
        ast.parse(lifted)
    except SyntaxError:  # a launch laid out in a way that the splices do not fit
        return source
    return lifted

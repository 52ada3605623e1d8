"""A `@triton.jit` function, with its launches and what is known about it."""

import ast
from functools import cached_property

from warpsmith.agents.lifting import decorator
from warpsmith.agents.rewriters.toolkit import syntax
from warpsmith.agents.rewriters.toolkit.draft import Draft
from warpsmith.agents.rewriters.toolkit.flow import Flow
from warpsmith.agents.rewriters.toolkit.launch import Launch, arithmetic
from warpsmith.agents.rewriters.toolkit.syntax import called, calls, names

POSITIONS = ("program_id", "num_programs")


def jit_functions(draft: Draft) -> list["Kernel"]:
    """Kernels and their helpers. Gluon's functions have another language, and are left out."""
    functions = [node for node in ast.walk(draft.tree) if isinstance(node, ast.FunctionDef)]
    jitted = [function for function in functions if decorator(function, "jit")]
    hosts = [Flow(function) for function in functions if function not in jitted]
    family: list[Kernel] = []
    if not draft.imported_from("gluon"):
        family += [Kernel(function, draft, hosts, family) for function in jitted]
    return family


class Kernel(Flow):
    def __init__(self, function: ast.FunctionDef, draft: Draft, hosts: list[Flow], family: list["Kernel"]) -> None:
        super().__init__(function)
        self.draft, self.family = draft, family
        self.scope = {name.id for name in names(function)} | {*self.parameters, *draft.globals}
        found = {  # a nested host comes after the one around it, and takes its place
            call: Launch(call, call.func.slice, host, self)
            for host in hosts
            for call in host.parents
            if isinstance(call, ast.Call)
            and isinstance(call.func, ast.Subscript)
            and ast.unparse(call.func.value) == function.name
        }
        self.launches = list(found.values())

    def local(self, wanted: str) -> str:
        return self.draft.fresh(wanted, self.scope)

    @cached_property
    def helpers(self) -> list["Kernel"]:
        """The jit functions that it names, directly or through others."""
        found = [self]
        for caller in found:
            named = {name.id for name in names(*caller.body)}
            found += [other for other in self.family if other.function.name in named and other not in found]
        return found[1:]

    def uses(self, within: ast.AST, *operations: str) -> bool:
        """Counts the helpers that are called there."""
        return any(calls(node, *operations) for node in self._reach(within))

    def _reach(self, within: ast.AST) -> list[ast.AST]:
        direct = [helper for helper in self.helpers if calls(within, helper.function.name)]
        return [within, *(other.function for helper in direct for other in (helper, *helper.helpers))]

    @cached_property
    def is_plain(self) -> bool:
        """Whether the compiler schedules it, and not its author through TLX."""
        tlx = self.draft.imported_from("tlx", "utlx", "utlx_plugin")
        used = {name.id for part in (self, *self.helpers) for name in names(part.function)}
        return not tlx or (bool(self.launches) and not used & tlx)

    @cached_property
    def is_editable(self) -> bool:
        """Whether its launches are its only uses, so that its signature and its grid may change."""
        uses = self.draft.mentions[self.function.name]
        namesakes = sum(other.function.name == self.function.name for other in self.family)
        own_line = bool(self.body) and self.body[0].col_offset == len(self.draft.margin(self.body[0].lineno))
        return 0 < uses == len(self.launches) and namesakes == 1 and own_line

    @cached_property
    def is_reorderable(self) -> bool:
        """Whether its programs are independent, and learn their place in the grid only in its own body."""
        unlaunched = [other.function for other in self.family if not other.launches]
        code = [part.function for part in (self, *self.helpers)]
        made = [call for function in code for call in calls(function)]
        waits = any(syntax.contains(function, ast.While) for function in code) and any(map(is_synchronizing, made))
        return (
            self.is_editable
            and self.is_plain
            and not waits
            and bool(calls(self.function, "program_id"))
            and all(syntax.axis(call) in (0, 1, 2) for call in calls(self.function, *POSITIONS))
            and not any(calls(other, *POSITIONS) for other in unlaunched + code[1:])
            and not any(map(self._is_foreign, made))
        )

    def _is_foreign(self, call: ast.Call) -> bool:
        """A function from another file could do anything."""
        root = ast.unparse(call.func).partition(".")[0]
        known = self.draft.imported_from("triton") | {other.function.name for other in self.family}
        return root in self.draft.globals - known and not (
            isinstance(call.func, ast.Attribute) and root in self.bindings
        )

    @cached_property
    def is_persistent(self) -> bool:
        """Whether a loop already strides over the work of several programs."""
        return any(
            called(self.follow(start)) == "program_id" or self.depends(step, lambda c: called(c) == "num_programs")
            for start, _, step in map(syntax.bounds, syntax.loops(self.function))
        )

    def rereads(self, within: ast.AST) -> bool:
        """Whether a load there may see what a store there wrote, so that it cannot be issued early."""
        _, *helpers = code = self._reach(within)
        if any(is_synchronizing(call) or self._is_foreign(call) for node in code for call in calls(node)):
            return True
        if any(calls(helper, "load", "store") for helper in helpers):
            return self.uses(within, "store")
        read, written = ([self._tensors(call) for call in calls(within, kind)] for kind in ("load", "store"))
        return any(not one or not other or one & other for one in read for other in written)

    def _tensors(self, access: ast.Call) -> set[str]:
        """With the arguments, as one tensor may be passed twice."""
        bases = self.bases(syntax.address(access))
        given = (launch.arguments.get(base) for launch in self.launches for base in bases)
        return bases | {f"={ast.unparse(value)}" for value in given if value}

    def extent(self, axis: int | None) -> ast.expr | None:
        """The size of the grid, if the kernel's parameters give it in the same way at every launch."""
        if axis is None or not self.is_editable or not all(launch.shape for launch in self.launches):
            return None
        first, *others = (launch.in_kernel(launch.size(axis)) for launch in self.launches)
        return first if all(syntax.same(first, other) for other in others) else None

    def uniform(self, node: ast.expr) -> ast.expr | None:
        """A value in terms of the parameters alone, if it is the same throughout a launch."""
        match node := self.follow(node):
            case ast.Name(name) if name in self.parameters and self.origin(name, node) is self.function:
                return ast.Name(name)
            case ast.Call() if called(node) == "num_programs":
                return self.extent(syntax.axis(node))
        return arithmetic(node, self.uniform)

    def add_parameter(self, wanted: str, annotation: str = "") -> str:
        name = self.local(wanted)
        default = (" = None" if annotation else "=None") if self.function.args.defaults else ""
        self.draft.append(self.function, f"{name}{annotation and ': '}{annotation}{default}")
        return name


def is_synchronizing(call: ast.Call) -> bool:
    name = called(call)
    return name.startswith("atomic_") or name == "debug_barrier" or "volatile" in syntax.keywords(call)

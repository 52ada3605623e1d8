"""Makes one source text of a file and the helper modules that it imports, with only what its entry needs.

Statements keep their comments and layout. The helpers' names become the file's own, with a prefix where two clash.
"""

import ast
import builtins
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from warpsmith.agents import text
from warpsmith.errors import InputError
from warpsmith.importer import scopes
from warpsmith.importer.modules import Import, Module, excerpt, preface, setup_of, title
from warpsmith.problems.files import read_source

INSTALLED = {"torch", "triton", "tlx", "numpy", "warpsmith", *sys.stdlib_module_names}
PLANNER = Path(__file__).resolve().parents[2] / "launchplan.py"  # installed beside Warpsmith, and copied in as a helper

type Symbol = tuple[Module, str]


def single_import(node: Import, alias: ast.alias) -> str:
    return ast.unparse(ast.Import([alias]) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, [alias], 0))


def guarded_triton(module: Module, name: str) -> str | None:
    """The import, where a module's global is Triton or its language on the condition that those are installed."""
    lines = [single_import(node, alias) for node, alias in module.imports if scopes.bound_name(alias) == name]
    match lines, module.makers.get(name):
        case ["import triton" | "import triton.language as tl" as line], [ast.If() | ast.Try()]:
            return line
    return None


class Bundle:
    """`given` has modules by name that are no files beside the main one."""

    def __init__(self, path: Path, source: str, given: Mapping[str, str] | None = None) -> None:
        self.main, self.given = Module(path, source), given
        self.modules: dict[Path, Module] = {path.absolute(): self.main}
        self.kept: dict[Module, set[ast.stmt]] = {}
        self.uses: dict[Module, dict[ast.expr, tuple[Symbol, frozenset[str]]]] = {}
        self.needed: dict[Symbol, None] = {}

    def _find(self, name: str, importer: Module, level: int = 0) -> Module | None:
        parts, folder = name.split(".") if name else [], importer.path.absolute().parent
        if self.given is not None:
            known = name in self.given and not level
            return self._module(Path(f"{name}.py"), lambda _: (self.given or {})[name]) if known else None
        if level:
            roots = [folder, *folder.parents][level - 1 : level]
        elif parts[0] in INSTALLED:
            roots = []
        else:  # in the package that the importer is part of, or beside either file
            named = [above for above in [folder, *folder.parents] if above.name == parts[0]]
            packages = [above.parent for above in named if (above / "__init__.py").is_file()]
            roots = [*packages, self.main.path.absolute().parent, folder, *(above.parent for above in named)]
        for stem in (root.joinpath(*parts) for root in roots):
            for path in (stem / "__init__.py", *[Path(f"{stem}.py")] * bool(parts)):
                if path.is_file():
                    return self._module(path, read_source)
            if stem.is_dir() and any(stem.glob("*.py")):
                return self._module(stem / "__init__.py", lambda _: "")
        return self._module(PLANNER, read_source) if name == PLANNER.stem and not level else None

    def _module(self, path: Path, read: Callable[[Path], str]) -> Module:
        if path not in self.modules:
            self.modules[path] = Module(path, read(path))
        return self.modules[path]

    def _origin(self, module: Module, node: Import, alias: ast.alias) -> Module | None:
        """The helper that an import reads from, if it is one."""
        if isinstance(node, ast.Import):
            return self._find(alias.name if alias.asname else scopes.bound_name(alias), module)
        found = self._find(node.module or "", module, node.level)
        if node.level and not found:
            raise InputError(f"{module.path}, line {node.lineno}: `{ast.unparse(node)}` finds no such file")
        return found

    def has_helpers(self) -> bool:
        return any(self._origin(self.main, *pair) for pair in self.main.imports)

    def resolve(self, module: Module, name: str, seen: tuple[Symbol, ...] = ()) -> Symbol | Module | None:
        """Where a module's global is defined, or the helper that it stands for."""
        if (module, name) not in seen:
            seen = (*seen, (module, name))
            for node, alias in module.imports:
                if scopes.bound_name(alias) == name and (origin := self._origin(module, node, alias)):
                    return origin if isinstance(node, ast.Import) else self._member(origin, alias.name, seen)
            if name in module.makers:
                return module, name
            for node, alias in module.imports:
                origin = self._origin(module, node, alias) if alias.name == "*" else None
                if origin and (found := self.resolve(origin, name, seen)):
                    return found
        return None

    def _member(self, module: Module, name: str, seen: tuple[Symbol, ...] = ()) -> Symbol | Module:
        if line := guarded_triton(module, name):  # whatever stands in for a missing Triton is not needed
            return self._module(Path(f"{line}.py"), lambda _: line), name
        inner = self._find(name, module, 1) if module.path.name == "__init__.py" else None
        if found := self.resolve(module, name, seen) or inner:
            return found
        raise InputError(f"{module.path} defines no `{name}`")

    def need(self, symbol: Symbol) -> None:
        waiting = [symbol]
        while waiting:
            if (symbol := waiting.pop()) not in self.needed:
                self.needed[symbol], (module, name) = None, symbol
                imported = any(isinstance(statement, Import) for statement in module.makers[name])
                statements = [s for s in module.makers[name] if isinstance(s, Import) or not imported or binds(s, name)]
                for statement in [*statements, *([] if module in self.kept else setup_of(module))]:
                    waiting += self._keep(module, statement)

    def _keep(self, module: Module, statement: ast.stmt) -> Iterator[Symbol]:
        if statement in self.kept.setdefault(module, set()):
            return
        self.kept[module].add(statement)
        owners = {node.value: node for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        for name, hidden in scopes.global_names(statement):
            node: ast.expr = name
            found = self.resolve(module, name.id)
            while isinstance(found, Module):
                if node not in owners:
                    raise InputError(f"{module.path}, line {name.lineno}: a helper module is used as a value")
                found, node = self._member(found, owners[node].attr), owners[node]
            if found:
                self.uses.setdefault(module, {})[node] = found, hidden
                yield found

    def _identity(self, symbol: Symbol) -> object:
        """Two modules' imports of one thing are one symbol."""
        module, name = symbol
        pairs = [(node, alias) for node, alias in module.imports if scopes.bound_name(alias) == name]
        meanings = {
            name if isinstance(node, ast.Import) and not alias.asname else single_import(node, alias)
            for node, alias in pairs
        }
        only_imported = all(isinstance(s, Import | ast.Try | ast.If) or not binds(s, name) for s in module.makers[name])
        return meanings.pop() if len(meanings) == 1 and only_imported else symbol

    def _names(self) -> dict[Symbol, str]:
        uses = [(node, *use) for found in self.uses.values() for node, use in found.items()]
        unbound = {
            n.id
            for m, kept in self.kept.items()
            for s in kept
            for n, _ in scopes.global_names(s)
            if not self.resolve(m, n.id)
        }
        owners: dict[str, object] = dict.fromkeys(unbound & vars(builtins).keys())
        names = {}
        for symbol in sorted(self.needed, key=lambda s: (s[0] is not self.main, self._identity(s) == s)):
            (module, name), identity = symbol, self._identity(symbol)
            local = {n for node, used, hidden in uses if used == symbol for n in hidden}
            prefix = re.sub(r"\W", "_", module.path.parent.name if module.path.stem == "__init__" else module.path.stem)
            options = [name, *(f"{prefix}_{name}{'_' * n}" for n in range(len(self.needed)))]
            names[symbol] = next(n for n in options if n not in local and owners.get(n, identity) == identity)
            owners[names[symbol]] = identity
        return names

    def _edits(self, module: Module, statement: ast.stmt, names: Mapping[Symbol, str]) -> Iterator[text.Splice]:
        def own(name: str) -> str:
            return names.get((module, name), name)

        top = set(scopes.within_scope(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.expr) and (use := self.uses.get(module, {}).get(node)):
                yield text.replace(node, names[use[0]])
            elif isinstance(node, ast.Global):
                yield text.replace(node, f"global {', '.join(map(own, node.names))}")
            elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node in top:
                line = module.source.encode().splitlines()[node.lineno - 1]
                start = line.index(node.name.encode(), line.index(b" ", node.col_offset))
                yield text.Splice((node.lineno, start), (node.lineno, start + len(node.name.encode())), own(node.name))
            elif isinstance(node, Import):
                outside = [alias for alias in node.names if not self._origin(module, node, alias)]
                renamed = [as_name(alias, own(scopes.bound_name(alias))) for alias in outside]
                if len(outside) < len(node.names) or renamed != outside:
                    lines = [single_import(node, alias) for alias in (*renamed, *([] if node in top else outside))]
                    yield text.replace(node, "; ".join(dict.fromkeys(lines)) or "pass")

    def _ordered(self, module: Module, seen: set[Module]) -> Iterator[Module]:
        """Each after those that it uses."""
        seen.add(module)
        for (other, _), _ in self.uses.get(module, {}).values():
            if other not in seen:
                yield from self._ordered(other, seen)
        yield module

    def write(self, entries: Iterable[str]) -> str:
        aliases: dict[str, Symbol] = {}
        for entry in entries:
            if not isinstance(found := self.resolve(self.main, entry), tuple):
                raise InputError(f"{self.main.path} defines no function `{entry}`")
            self.need(aliases.setdefault(entry, found))
        names, imports, sections, seen = self._names(), list[str](), list[str](), {self.main}
        starts = [module for module, _ in aliases.values() if module not in seen]
        for module in dict.fromkeys(m for start in [*starts, self.main] for m in self._ordered(start, seen)):
            pieces = []
            for statement in (s for s in module.tree.body if s in self.kept.get(module, ())):
                if not isinstance(statement, Import):
                    pieces.append(excerpt(module, statement, self._edits(module, statement, names)))
                    continue
                for alias in (alias for alias in statement.names if not self._origin(module, statement, alias)):
                    name = names.get((module, scopes.bound_name(alias)))
                    if name or alias.name == "*" or getattr(statement, "module", "") == "__future__":
                        imports.append(single_import(statement, as_name(alias, name) if name else alias))
            if pieces:
                sections.append(title(module, self.main, len(self.kept) > 1) + "".join(pieces).strip("\n"))
        imports = sorted(dict.fromkeys(imports), key=lambda line: ("__future__" not in line, line.split()[1]))
        sections += [f"{entry} = {names[symbol]}" for entry, symbol in aliases.items() if names[symbol] != entry]
        head = "\n\n".join(filter(None, [preface(self.main), "\n".join(imports)]))
        return "\n\n\n".join(filter(None, [head, *sections])) + "\n"


def binds(statement: ast.stmt, name: str) -> bool:
    return name in scopes.bound(scopes.within_scope(statement))


def as_name(alias: ast.alias, name: str) -> ast.alias:
    return alias if name == scopes.bound_name(alias) else ast.alias(alias.name, name)

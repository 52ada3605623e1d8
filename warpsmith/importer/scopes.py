"""Tells which names in a top-level statement refer to the module's globals, and what the statement does to them."""

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SCOPES = (*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef)
MUTATORS = {"append", "extend", "insert", "update", "add", "setdefault", "pop", "remove", "sort", "reverse", "clear"}


def within_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all below it, short of the insides of nested scopes."""
    yield node
    for child in [] if isinstance(node, SCOPES) else ast.iter_child_nodes(node):
        yield from within_scope(child)


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def bound(nodes: Iterator[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name) | ast.ExceptHandler(name=str(name)):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias():
                yield bound_name(node)


def declared_global(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}


def _inside(scope: ast.AST) -> list[ast.AST]:
    match scope:
        case ast.Lambda(body=body):
            return [body]
        case ast.FunctionDef(body=statements) | ast.AsyncFunctionDef(body=statements) | ast.ClassDef(body=statements):
            return [*statements]
    return list(ast.iter_child_nodes(scope))


def global_names(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[tuple[ast.Name, frozenset[str]]]:
    """Each use of a global, with the local names in force there."""
    if isinstance(node, ast.Name) and node.id not in hidden:
        yield node, hidden
    hidden |= {parameter.name for parameter in getattr(node, "type_params", ())}
    inside, own = [], set[str]()
    if isinstance(node, SCOPES):
        inside = _inside(node)
        # A class's names are not seen by its methods, and its own body may read a global before it binds one.
        parts = (part for child in inside for part in within_scope(child) if not isinstance(part, ast.alias))
        own = set() if isinstance(node, ast.ClassDef) else set(bound(parts)) - declared_global(node)
        own |= {p.arg for p in ast.walk(node.args) if isinstance(p, ast.arg)} if isinstance(node, FUNCTIONS) else set()
    for child in ast.iter_child_nodes(node):
        for name, there in global_names(child, hidden | own if child in inside else hidden):
            if not (isinstance(node, ast.ClassDef) and isinstance(name.ctx, ast.Store) and there == hidden):
                yield name, there


def dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`, and none for anything else."""
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(owner, name) if parts := dotted(owner):
            return [*parts, name]
    return []


def changed(nodes: Iterator[ast.AST]) -> Iterator[str]:
    """The names whose objects are written to, as in `table[key] = value` or `configs.append(config)`."""
    for node in nodes:
        match node:
            case ast.Attribute(owner, _, ast.Store()) | ast.Subscript(owner, _, ast.Store()):
                yield from dotted(owner)[:1]
            case ast.Call(ast.Attribute(owner, method)) if method in MUTATORS or method.endswith("_"):
                yield from dotted(owner)[:1]

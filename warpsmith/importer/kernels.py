"""Reads a kernel file as it ships, into the one source text that a candidate is."""

import ast
from collections.abc import Callable
from pathlib import Path

from warpsmith import seeds
from warpsmith.errors import InputError
from warpsmith.importer import scopes
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.modules import is_main_guard
from warpsmith.importer.sections import exported_kernels
from warpsmith.problems.files import imported_modules, parse, read_source, top_level_names, vet_kernel

ONLY_FOR_DEMOS = {"pytest", "matplotlib", "pandas", "tabulate"}


def is_script(tree: ast.Module) -> bool:
    """Whether importing it would also test or benchmark it, as a tutorial does."""
    calls = {
        ".".join(scopes.dotted(node.func))
        for statement in tree.body
        for node in ([] if is_main_guard(statement) else scopes.within_scope(statement))
        if isinstance(node, ast.Call)
    }
    tests = any(
        name in ("run", "print") or name.endswith(".run") or name.startswith(("test", "bench")) for name in calls
    )
    return tests or any(module.partition(".")[0] in ONLY_FOR_DEMOS for module in imported_modules(tree))


def standalone(source: str, path: Path, entry: str = "run") -> str:
    """A file that runs alone and defines `run` stays as it is. Of any other, only what the entry needs is kept."""
    parts = entry.split(".")
    if not all(part.isidentifier() for part in parts):
        raise InputError(f"the entry must be a name, such as `matmul` or `Function.apply`, not {entry!r}")
    bundle = Bundle(path, source)
    if not bundle.resolve(bundle.main, parts[0]):
        raise InputError(f"{path} defines no function `{parts[0]}`; --entry names the one to call")
    if entry != "run" or bundle.has_helpers() or is_script(bundle.main.tree):
        source = bundle.write(parts[:1])
    if entry != "run" and "run" in top_level_names(parse(source, str(path))):  # its own `run` must make way
        source = Bundle(Path("kernel.py"), f"import shipped\nrun = shipped.{entry}\n", {"shipped": source}).write(
            ["run"]
        )
    elif entry != "run":
        source += f"\n\nrun = {entry}\n"
    return vet_kernel(source, str(path))


def read_kernel(path: Path, entry: str = "run", problem: Callable[[], Path] | None = None) -> str:
    """KernelBench's `ModelNew` gets the weights of the problem's model. By default that problem lies beside it.

    An export stands for one of its kernels: the first, unless the entry names another.
    """
    source = read_source(path)
    tree = parse(source, str(path))
    if (exported := exported_kernels(source, tree)) and entry in ("run", *exported):
        return vet_kernel(exported.get(entry) or next(iter(exported.values())), str(path))
    names = set(top_level_names(tree))
    if entry == "ModelNew" or (entry == "run" and "run" not in names and "ModelNew" in names):
        from warpsmith.importer.models import Modeller

        model = problem() if problem else seeds.locate_problem(None, path)
        with Modeller() as modeller:
            return vet_kernel(modeller.kernel(source, path, model), str(path))
    return standalone(source, path, entry)

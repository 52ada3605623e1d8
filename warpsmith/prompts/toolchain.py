"""The TLX operations that the installed tool chain has for a target, read from its source without importing it."""

import ast
import functools
from importlib.machinery import PathFinder
from pathlib import Path

from warpsmith.targets import Target

MODULES = ("barrier", "mem_ops", "mma_ops", "utility")
INTERNAL = ("_", "require_", "ensure_", "cuda_parse", "is_hip", "get_fp8", "clock64", "stoch_round")
FORK_ONLY = (  # the plug-in has these too, but fails on them or drops them
    *("cluster_", "remote_", "async_remote_", "multicast", "two_ctas", "bulk", "async_store"),
    *("async_descriptor_prefetch", "allocate_tensor_descriptor", "reinterpret_tensor_descriptor"),
)
BLACKWELL = ("tcgen05", "tmem_", "subslice", "async_dot_scaled", "mBarriers", "two_ctas")


def _package(name: str) -> Path | None:
    spec = PathFinder.find_spec(name)  # TLX replaces its own entry in `sys.modules` when it is imported
    return Path(spec.origin).parent if spec and spec.origin else None


@functools.cache
def tlx_operations(target: Target) -> list[str]:
    """Signatures, each with the first line of its documentation."""
    plugin, triton = _package("utlx_plugin"), _package("triton")
    folder = plugin or (triton and triton / "language/extra/tlx")
    if not (folder and folder.is_dir() and target.backend == "cuda" and target.capability >= (9, 0)):
        return []
    absent = (
        INTERNAL
        + (() if "clusters" in target.extensions else FORK_ONLY)
        + (() if target.capability >= (10, 0) else BLACKWELL)
    )
    found = []
    for module in MODULES:
        for node in ast.parse((folder / f"{module}.py").read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith(absent):
                names = [parameter.arg for parameter in node.args.args]
                defaults = [""] * (len(names) - len(node.args.defaults)) + [
                    f"={ast.unparse(d)}" for d in node.args.defaults
                ]
                shown = [
                    name + default for name, default in zip(names, defaults, strict=True) if not name.startswith(absent)
                ]
                summary = (ast.get_docstring(node) or "").strip().partition("\n")[0]
                found.append(f"tlx.{node.name}({', '.join(shown)})" + (f"  # {summary}" if summary else ""))
    return found

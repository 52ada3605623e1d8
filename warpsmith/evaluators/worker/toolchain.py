"""What the Triton that this worker has imported is."""

import importlib.metadata
import sys
from pathlib import Path

import torch
import triton
from triton.backends import backends

from warpsmith.targets import Toolchain


def _installed(name: str, module: str) -> str | None:
    """A version. The search path may hold further copies, lent by the parent, which are not the one in use."""
    if module not in sys.modules:
        return None
    folder = str(Path(sys.modules[module].__path__[0]).parent)
    return next((found.version for found in importlib.metadata.distributions(name=name, path=[folder])), None)


def versions() -> str:
    """Results are ranked together only where this is the same."""
    found = {"torch": torch.__version__, "triton": triton.__version__, "utlx": _installed("triton-utlx", "utlx_plugin")}
    found |= {fork: _installed(fork, "triton") for fork in ("fbtriton", "triton-xpu")}
    return ", ".join(f"{name} {version}" for name, version in found.items() if version)


def abilities() -> Toolchain:
    """The plug-in has TLX's operations for clusters too, but cannot compile them."""
    built_in = Path(triton.__path__[0], "language/extra/tlx").is_dir()
    extensions = ("tlx",) if "utlx_plugin" in sys.modules else ("tlx", "clusters") if built_in else ()
    return Toolchain(packages=list(backends), extensions=extensions)

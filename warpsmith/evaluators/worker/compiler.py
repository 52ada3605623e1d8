"""The import of PyTorch's compiler, which is most of what the first result of a run waits for."""

import gc
import importlib.util
import sys
from pathlib import Path

from warpsmith.evaluators.worker.service import cache_folder

MODULE = "torch._inductor.compile_fx"
CACHE = cache_folder()  # as the parent sees it, before the sandbox moves this process's home


def import_the_compiler() -> None:
    """Without bytecode, as uv installs it, that takes three times as long. Then the bytecode is kept in the cache."""
    before, spec = (sys.pycache_prefix, sys.dont_write_bytecode), importlib.util.find_spec(MODULE)
    if spec and spec.cached and not Path(spec.cached).exists():
        sys.pycache_prefix, sys.dont_write_bytecode = str(CACHE / "bytecode"), False
    gc.disable()  # nearly all that this makes stays alive
    try:
        importlib.import_module(MODULE)
    finally:
        gc.freeze()
        gc.enable()
        sys.pycache_prefix, sys.dont_write_bytecode = before

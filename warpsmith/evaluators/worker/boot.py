"""The first code that the workers' Python runs. That may be another environment's, so it imports nothing at first.

As a script it takes what to do, `serve` or `vet`, and the JSON of a `Loan`.
"""

import importlib
import importlib.util
import json
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

# What workers import beside Triton. PyPI knows each by the same name.
NEEDS = ("torch", "numpy", "pydantic", "psutil", "msgpack", "greenlet", "ml_dtypes", "py_landlock", "pyseccomp")
FIT = "fit for workers"
OLDEST_PYTHON = (3, 12)
ABI = sysconfig.get_config_var("SOABI")


class Loan(NamedTuple):
    """Folders of the parent. They come last in the search, so an environment's own packages win."""

    abi: str
    packages: list[str]  # compiled in part, so of use only to a Python of that ABI
    sources: list[str]


def folders_of(*modules: str) -> list[str]:
    """Where those of the modules that are installed lie."""
    specs = filter(None, map(importlib.util.find_spec, modules))
    places = (next(iter(spec.submodule_search_locations or [str(spec.origin)])) for spec in specs)
    return list(dict.fromkeys(str(Path(place).parent) for place in places))


def main(task: str, loan: Loan) -> None:
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit("it is not Python 3.12 or later")
    if not folders_of("triton") and task == "vet":
        sys.exit("it has no Triton of its own; install one there, such as fbtriton")
    sys.path += loan.packages if loan.abi == ABI else []
    if (absent := [name for name in NEEDS if not folders_of(name)]) and task == "vet":
        sys.exit(
            f"it cannot borrow packages from another version of Python ({ABI} for {loan.abi}); "
            f"run `{sys.executable} -m pip install {' '.join(absent)}`"
        )
    sys.path += loan.sources
    zygote = importlib.import_module("warpsmith.evaluators.worker.zygote")
    if task == "serve":
        zygote.main()
    print(FIT, end="")


if __name__ == "__main__":
    main(sys.argv[1], Loan(*json.loads(sys.argv[2])))

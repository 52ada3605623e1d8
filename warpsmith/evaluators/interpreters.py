"""How to start the Python that workers run in: this one, or that of an environment with another Triton."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from warpsmith import targets
from warpsmith.errors import InputError
from warpsmith.evaluators.worker import boot

# All that workers inherit, with what the back ends read. Whatever else is in the environment may be a secret.
INHERITED = """
    PATH HOME LANG LC_ALL LD_LIBRARY_PATH LIBRARY_PATH CC CXX TMPDIR XDG_CACHE_HOME PYTHONPATH PYTHONHOME
    PYTHONPYCACHEPREFIX OPENBLAS_CORETYPE
"""
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
VETTING_SECONDS = 120


def executable(named: Path) -> str:
    """Takes a program or an environment's folder. Links stay, as they are what makes a virtual environment."""
    path = os.path.expanduser(named)  # noqa: PTH111 (which leaves an unknown user's name as it is)
    if not (found := shutil.which(Path(path, "bin/python")) or shutil.which(path)):
        raise InputError(f"{named} is neither a Python program nor a folder with bin/python")
    return str(Path(found).absolute())


def zygote_command(python: Path | None) -> tuple[list[str], dict[str, str]]:
    """The words and the environment variables that start the process which forks the workers."""
    names = INHERITED.split() + [
        name for backend in targets.catalogue().backends.values() for name in backend.variables
    ]
    variables = {name: os.environ[name] for name in names if name in os.environ} | ONE_THREAD
    loan = boot.Loan(boot.ABI, packages=[], sources=[str(Path(__file__).parents[2])])
    start = [executable(python) if python else sys.executable, "-P", boot.__file__]
    if python:
        variables.pop("PYTHONHOME", None)
        # Left in place, it could put our Triton ahead of that environment's.
        loan.sources.extend(filter(None, variables.pop("PYTHONPATH", "").split(os.pathsep)))
        loan.packages.extend(boot.folders_of(*boot.NEEDS))
        if fault := _fault([*start, "vet", json.dumps(loan)], variables):
            raise InputError(f"workers cannot run in {python}: {fault}")
    return [*start, "serve", json.dumps(loan)], variables


def _fault(words: list[str], variables: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            words,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=VETTING_SECONDS,
        )
    except OSError as error:
        return str(error.strerror)
    except subprocess.TimeoutExpired:
        return f"it did not start within {VETTING_SECONDS} s"
    if done.stdout.endswith(boot.FIT):
        return ""
    said = done.stderr.strip().rpartition("\n")[2]
    return said if said and "Unknown option: -P" not in done.stderr else "it is not Python 3.12 or later"

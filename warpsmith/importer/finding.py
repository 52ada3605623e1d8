"""Finds the problems of a suite in a folder."""

import contextlib
import random
import re
from collections.abc import Callable
from pathlib import Path

from warpsmith import seeds
from warpsmith.errors import InputError
from warpsmith.problems.definition import is_model
from warpsmith.problems.files import parse, read_source, top_level_names
from warpsmith.saving import content


def may_define(path: Path, name: bytes, wanted: Callable[[set[str]], bool]) -> bool:
    """A file that holds the name but does not parse counts, so that it fails as one problem and is not missed."""
    if not re.search(rb"\b%b\b" % name, content(path)):
        return False
    with contextlib.suppress(InputError):
        return wanted(set(top_level_names(parse(read_source(path), str(path)))))
    return True


def kernels_beside(problem: Path) -> list[Path]:
    return [path for path in seeds.beside(problem) if may_define(path, b"run", lambda names: "run" in names)]


def problem_files(folder: Path, warn: Callable[[str], None]) -> list[Path]:
    """Its KernelBench files, or else its problems that have kernels beside them, in the order of their numbers."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder")
    paths = [path for path in folder.rglob("*.py") if not any(p[0] == "." for p in path.relative_to(folder).parts)]
    paths.sort(key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.as_posix()))
    problems = [path for path in paths if path.name == "problem.py"]
    if models := [path for path in paths if path.name != "problem.py" and may_define(path, b"get_inputs", is_model)]:
        if own := [path for path in problems if not may_define(path, b"get_inputs", is_model)]:
            warn(f"{own[0]} and any other problem with kernels of its own are left out, as {folder} has model files")
        return models
    if not (seeded := [path for path in problems if kernels_beside(path)]):
        raise InputError(f"{folder} holds no file that defines `Model` and `get_inputs`, and no problem with a kernel")
    for path in (path for path in problems if path not in seeded):
        warn(f"{path} is left out, as no file beside it defines `run`")
    return seeded


def draw(paths: list[Path], sample: int | None, seed: int) -> list[Path]:
    """A larger sample with the same seed holds the smaller one."""
    if sample is not None and not 0 < sample <= len(paths):
        raise InputError(f"cannot draw a sample of {sample} from {len(paths)} problems")
    chance = random.Random(seed)
    drawn = set(sorted(paths, key=lambda _: chance.random())[:sample])
    return [path for path in paths if path in drawn]


def name_of(path: Path, folder: Path) -> str:
    parts = path.relative_to(folder).with_suffix("").parts
    return "-".join(parts[:-1] if path.name == "problem.py" else parts) or folder.resolve().name

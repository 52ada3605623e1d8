"""What travels to a cluster's nodes. Nothing else of this machine does."""

import ast
import os
from pathlib import Path
from typing import Any, Self

from warpsmith.errors import InputError
from warpsmith.problems.files import modules
from warpsmith.records import Record, digest
from warpsmith.settings import Settings

# Not `sandbox`: only a node's owner may let candidates loose on it.
SETTINGS = {"target", "python", "timeout", "memory_gib", "compile_mode"}
# By suffix, so that a problem that opens `.env` or `keys.json` does not have that sent.
DATA = (".npz", ".npy", ".pt", ".pth", ".safetensors", ".mtx", ".tns", ".csv", ".bin")
MOST_BYTES = 1 << 30


def code_digest() -> str:
    """Versions alone do not tell two checkouts apart, and their verdicts may differ."""
    package = Path(__file__).parents[1]
    paths = [path for path in sorted(package.rglob("*.py")) if not path.is_relative_to(package / "seeds")]
    return digest(*(path.read_text(encoding="utf-8") for path in paths))


def belongings(problem: Path) -> set[Path]:
    """The file, the modules and packages that it imports from beside it, and the data files there that they name."""
    folder, trees = problem.parent, modules(problem)
    packages = {folder / path.relative_to(folder).parts[0] for path in trees if path.parent != folder}
    named = {
        Path(node.value)
        for tree in trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(DATA)
    }
    data = {folder / name for name in named if not name.is_absolute() and ".." not in name.parts}
    return {*trees, *(path for package in packages for path in package.rglob("*.py")), *filter(os.path.isfile, data)}


class Luggage(Record):
    problem: Path  # on the driver
    files: dict[Path, bytes]  # from its folder
    settings: dict[str, Any]

    @classmethod
    def pack(cls, problem: Path, settings: Settings) -> Self:
        try:
            paths = belongings(problem)
            if sum(path.stat().st_size for path in paths) > MOST_BYTES:
                raise InputError(f"{problem} and its data are larger than the limit of {MOST_BYTES >> 30} GiB")
            files = {path.relative_to(problem.parent): path.read_bytes() for path in paths}
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        return cls(problem=problem, files=files, settings=settings.model_dump(include=SETTINGS))

    def unpack(self, folder: Path) -> Path:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder / self.problem.name

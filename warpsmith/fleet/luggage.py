"""What travels to a cluster's nodes. Nothing else of this machine does."""

from pathlib import Path
from typing import Any, Self

from warpsmith.errors import InputError
from warpsmith.problems.files import belongings
from warpsmith.records import Record, digest
from warpsmith.settings import Settings

# Not `sandbox`: only a node's owner may let candidates loose on it.
SETTINGS = {"target", "python", "timeout", "memory_gib", "compile_mode"}
MOST_BYTES = 1 << 30


def code_digest() -> str:
    """Versions alone do not tell two checkouts apart, and their verdicts may differ."""
    package = Path(__file__).parents[1]
    paths = [path for path in sorted(package.rglob("*.py")) if not path.is_relative_to(package / "seeds")]
    return digest(*(path.read_text(encoding="utf-8") for path in paths))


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

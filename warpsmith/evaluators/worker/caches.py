"""The folders in which candidates that are kin share their binaries."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

GENERATION = 500  # builds, after which all start afresh, so that a long search does not fill the disk


class Caches:
    def __init__(self, root: Path) -> None:
        self._root, self._builds = root, 0
        self._current: dict[str, Path] = {}
        self._retired: set[Path] = set()

    def folder(self, kin: str) -> Path:
        self._builds += 1
        if self._builds % GENERATION == 0:
            self._retired.update(self._current.values())
            self._current.clear()
        if kin not in self._current:
            self._current[kin] = Path(tempfile.mkdtemp(dir=self._root))
        return self._current[kin]

    def sweep(self, in_use: Iterable[Path | None]) -> None:
        """Removes one folder at most, as workers wait to be started meanwhile."""
        if unused := self._retired.difference(in_use):
            self._retired.remove(folder := unused.pop())
            shutil.rmtree(folder, ignore_errors=True)

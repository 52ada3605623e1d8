"""Where a suite keeps a problem's files and outcome, so that the next run can skip it."""

import contextlib
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from warpsmith.archive import Archive, renaming
from warpsmith.errors import InputError
from warpsmith.importer.creating import write_folder
from warpsmith.importer.finding import kernels_beside
from warpsmith.importer.scores import Outcome
from warpsmith.problems.files import belongings
from warpsmith.records import Record, digest
from warpsmith.saving import content

NOTE = "outcome.json"


class Note(Record):
    source: Path | None = None  # the file that the folder is for
    job: str = ""  # a digest of the problem's files and of all that was asked for
    outcome: Outcome | None = None


def note_in(folder: Path) -> Note | None:
    with contextlib.suppress(ValidationError):
        return Note.model_validate_json(content(folder / NOTE))
    return None


def is_for(folder: Path, source: Path) -> bool:
    """Whether writing there would displace neither another problem nor the user's own files."""
    if note := note_in(folder):
        return not (note.source and note.source.exists()) or content(note.source) == content(source)
    return folder.resolve() / "problem.py" == source if any(folder.glob("*.py")) else not folder.is_file()


def digest_of(source: Path) -> str:
    """Of a problem and its kernels, with all that they import or read from beside them."""
    files = {source, *(kernels_beside(source) if source.name == "problem.py" else [])}
    for file in list(files):
        with contextlib.suppress(InputError):
            files |= belongings(file)
    return digest(*(hashlib.sha256(content(file)).hexdigest() for file in sorted(files)))


@dataclass(frozen=True)
class WorkFolder:
    path: Path
    source: Path

    @classmethod
    def claim(cls, work: Path, name: str, source: Path, taken: Collection[str]) -> Self:
        """The folder of that name, or else the first with a number that is free."""
        refused = set(taken)
        while not is_for(path := work / renaming.unused(name, refused), source.resolve()):
            refused.add(path.name)
        claimed = cls(path, source)
        claimed._write(note_in(path) or Note())
        return claimed

    def _write(self, note: Note) -> None:
        signed = note.model_copy(update={"source": self.source.resolve()})
        write_folder(self.path, {NOTE: signed.model_dump_json().encode()}, force=True)

    def keep(self, job: str, outcome: Outcome) -> None:
        self._write(Note(job=job, outcome=outcome))

    def kept(self, job: str, archive: Path) -> Outcome | None:
        """Only while the archive has what the outcome names."""
        if (note := note_in(self.path)) and note.job == job and note.outcome:
            with contextlib.suppress(InputError), Archive(archive) as opened:
                if note.outcome.candidate:
                    opened.candidate(note.outcome.candidate)
                return note.outcome
        return None

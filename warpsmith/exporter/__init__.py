"""Writes a problem's winners, or one candidate, as a module of its own with the evidence on top."""

from pathlib import Path

from warpsmith.archive import Archive
from warpsmith.archive.history import History
from warpsmith.errors import InputError
from warpsmith.exporter import lineup
from warpsmith.saving import content, save, vet_free

USAGE = [
    "Exported by Warpsmith. Call `run`, as you would the problem's reference.",
    "The reference serves whatever the kernels were not verified for; `explain(*arguments)` tells which and why.",
    "To check and time it again: `python THIS_FILE`, or `pytest THIS_FILE`.",
]
BARE_USAGE = ["Exported by Warpsmith. Call `run`. Nothing guards against inputs that it was not checked for."]


def write(archive: Archive, path: Path, text: str, *, force: bool) -> None:
    if path.exists() and path.samefile(archive.database.path):
        raise InputError(f"{path} is the archive")
    if content(path) != text.encode():
        vet_free(path, force=force)
        save({path: text.encode()})


def export(
    archive: Archive, what: str, path: Path, target: str | None, *, force: bool, model_new: bool, bare: bool
) -> History:
    from warpsmith.exporter.assembling import assemble, problem_file, survey_of
    from warpsmith.importer.exporting import with_model_new

    picked = lineup.choose(archive, what, target, alone=bare)
    candidate = picked.chosen.candidate
    with problem_file(archive, candidate.problem) as problem:
        if bare:
            body = with_model_new(candidate.source, problem) if model_new else candidate.source
        else:
            picked = picked.by_arguments(survey := survey_of(problem))
            body = assemble(picked, problem, survey, model_new=model_new)
    header = lineup.comment([*(BARE_USAGE if bare else USAGE), "", *lineup.describe(picked)])
    write(archive, path, f"{header}\n{body}", force=force)
    return picked.chosen

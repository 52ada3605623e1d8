"""Writes a candidate out as a module of its own, with its evidence on top."""

import re
from pathlib import Path

from warpsmith import evidence
from warpsmith.archive import Archive
from warpsmith.archive.history import History, history
from warpsmith.display import visible
from warpsmith.errors import InputError


def choose(archive: Archive, what: str, target: str | None) -> History:
    """A problem stands for its champion, at the venue of its latest run."""
    if what not in archive.problems() and re.fullmatch("[0-9a-f]{4,}", what):
        chosen = history(archive, what)
        for appearance in chosen.appearances:
            result = appearance.result
            if result.verdict.rejected and not appearance.stale and target in (None, appearance.venue.target):
                hint = "" if len(chosen.appearances) == 1 else " (--target names another one)"
                raise InputError(f"{chosen.id} was rejected as {result.verdict} for {appearance.venue.target}{hint}")
        return chosen
    contests = sorted(archive.contests(what, target), key=lambda contest: -contest.opened)
    for contest in contests:
        if contest.current and contest.champion:
            return history(archive, contest.champion)
    changed = " since the problem changed" if any(contest.champion for contest in contests) else ""
    raise InputError(
        f"no candidate of {what} has been measured{changed}; run `evolve` on a GPU, "
        "or export an unmeasured one by its id from `leaderboard`"
    )


def header(chosen: History) -> str:
    lines = ["Exported by Warpsmith. Call `run`.", "", f"Problem {chosen.candidate.problem}, candidate {chosen.id}"]
    lines.append("Lineage: " + " > ".join(ancestor.agent for ancestor in chosen.lineage))
    held = [appearance for appearance in chosen.appearances if not appearance.stale]
    for appearance in held:
        result, venue = appearance.result, appearance.venue
        lines += ["", f"{venue.device or 'No GPU'} ({venue.target}; {venue.toolchain})"]
        lines += [f"{result.verdict}, {result.standing}; {result.reason}"]
        lines += [f"  {case.case}: {evidence.describe_case(case)}" for case in result.measurements]
    if any(appearance.result.measurements for appearance in held):
        lines += ["", "These are device times, with a cold L2 cache and a short rest between calls."]
    else:
        lines += ["", "Unmeasured: it has no time on any GPU for the problem as it is now."]
    return "".join(f"# {visible(line)}".rstrip() + "\n" for line in lines)


def write(archive: Archive, path: Path, text: str, *, force: bool) -> None:
    if path.exists() and path.samefile(archive.database.path):
        raise InputError(f"{path} is the archive")
    try:
        if not (path.is_file() and path.read_bytes() == text.encode()):
            with path.open("w" if force else "x", encoding="utf-8") as file:
                file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists; pass --force to overwrite it") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def export(
    archive: Archive, what: str, path: Path, target: str | None, *, force: bool, model_new: bool = False
) -> History:
    chosen = choose(archive, what, target)
    source = chosen.candidate.source
    if model_new:
        from warpsmith.importer.exporting import with_model_new

        source = with_model_new(source, archive.problem_path(chosen.candidate.problem))
    write(archive, path, f"{header(chosen)}\n{source}", force=force)
    return chosen

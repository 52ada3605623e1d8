"""The winners that come with the package, and the choice between them and the user's archive."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from warpsmith import seeds
from warpsmith.archive import Archive, database
from warpsmith.errors import InputError
from warpsmith.settings import Settings

NOTICE = "Shipped results were measured on the Warpsmith project's device, not on yours."


def _offers(archive: Archive, what: str) -> bool:
    """Whether a problem has a champion here, or an id a candidate."""
    if what in archive.problems():
        return any(contest.current and contest.champion for contest in archive.contests(what))
    with contextlib.suppress(InputError):
        return bool(archive.candidate(what))
    return False


@contextlib.contextmanager
def reading(
    settings: Settings, shipped: bool | None, what: str | None, output: Path | None = None
) -> Iterator[Archive]:
    """The archive in which to look for `what`, a problem or an id.

    Where `shipped` is None, the shipped one stands in for an archive that was never named and is not there,
    unless `what` is a problem's folder.
    """
    own, own_only = settings.archive, shipped is False
    if shipped is None:
        shipped = "archive" not in settings.model_fields_set and not (own.exists() or (what and seeds.is_users(what)))
    if output and output.exists() and own.exists() and output.samefile(own):
        raise InputError(f"{output} is the archive")
    with Archive(database.SHIPPED if shipped else own, own_only=own_only) as archive:
        try:
            yield archive
        except InputError as error:
            if what and not _offers(archive, what):
                if shipped:
                    instead = "" if own.exists() else f", as there is no archive at {own}"
                    raise InputError(f"{error} (the shipped archive was read{instead})") from error
                with Archive(database.SHIPPED) as ours:
                    if _offers(ours, what):
                        raise InputError(f"{error} (--shipped finds one that ships with Warpsmith)") from error
            raise

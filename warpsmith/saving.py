"""Writes the user's files so that a failure leaves the old ones whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from warpsmith.errors import InputError


def content(path: Path) -> bytes:
    """Empty where there is no file to read."""
    with contextlib.suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def _can_replace(path: Path) -> bool:
    """Not so a device, a file with further names, or one that is mounted or in a read-only folder."""
    if not path.exists():
        return True
    facts, folder = path.stat(), path.resolve().parent
    alone = path.is_file() and facts.st_nlink == 1
    return alone and facts.st_dev == folder.stat().st_dev and os.access(folder, os.W_OK)


def save(files: Mapping[Path, bytes]) -> None:
    """None is replaced until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        with contextlib.ExitStack() as cleanup:
            for path, data in files.items():
                if not _can_replace(path):
                    path.write_bytes(data)
                    continue
                draft = drafts[path] = path.resolve().with_name(f".warpsmith-{secrets.token_hex(8)}")
                cleanup.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(data)
                if path.exists():
                    shutil.copymode(path, draft)
            for path, draft in drafts.items():
                draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def vet_free(path: Path, *, force: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if (path.exists() or path.is_symlink()) and not force:
        raise InputError(f"{path} exists; pass --force to overwrite it")

"""Writes the user's files so that a failure leaves the old ones whole."""

import contextlib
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


def save(files: Mapping[Path, bytes]) -> None:
    """None is replaced until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        with contextlib.ExitStack() as cleanup:
            for path, content in files.items():
                if path.exists() and not path.is_file():  # such as /dev/stdout
                    path.write_bytes(content)
                    continue
                draft = drafts[path] = path.resolve().with_name(f".warpsmith-{secrets.token_hex(8)}")
                cleanup.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(content)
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

"""Turns on a GPU, among all the threads and Warpsmith processes of this machine.

Whatever is timed, or has a tight deadline, runs alone. Preparations and small checks may run beside each other.
"""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from warpsmith.evaluators.messages import Gpu

ALONE, BESIDE_OTHERS, OFF = fcntl.LOCK_EX, fcntl.LOCK_SH, fcntl.LOCK_UN


def lock_file(gpu: Gpu) -> Path:
    path = Path(tempfile.gettempdir(), f"warpsmith-{gpu.uuid}.lock")
    if not path.exists():  # Linux refuses O_CREAT on another user's file in a shared folder
        path.touch(0o644)
    return path


class Turn:
    """Serves one thread. Without a lock file, as on a CPU, and once closed, it never waits."""

    def __init__(self, lock: Path | None) -> None:
        self._file = lock.open("rb") if lock else None
        self._kind = OFF

    def switch(self, kind: int) -> int:
        """Gives the kind that it had."""
        if self._file:
            fcntl.flock(self._file, kind)
        before, self._kind = self._kind, kind
        return before

    @contextlib.contextmanager
    def taken(self, kind: int) -> Iterator[None]:
        before = self.switch(kind)
        try:
            yield
        finally:
            self.switch(before)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


@contextlib.contextmanager
def holding(gpu: Gpu, kind: int = ALONE) -> Iterator[None]:
    with contextlib.closing(Turn(lock_file(gpu))) as turn, turn.taken(kind):
        yield

"""Tries, from inside the sandbox, what a candidate must not be able to do."""

import mmap
import os
import resource
import socket
from collections.abc import Callable
from pathlib import Path

from warpsmith.evaluators.worker.service import Service


def refused(action: Callable[[], object]) -> bool:
    try:
        action()
    except OSError:
        return True
    return False


class Probe(Service):
    def attempt(self, outside: Path, parent: int) -> dict[str, bool]:
        cap = resource.getrlimit(resource.RLIMIT_DATA)[1]
        return {
            "read your files": refused(outside.read_bytes),
            "write outside its scratch folder": refused(lambda: outside.write_bytes(b""))
            and refused(lambda: outside.chmod(0o600)),
            "read the parent's environment": refused(Path(f"/proc/{parent}/environ").read_bytes),
            "signal the parent": refused(lambda: os.kill(parent, 0)),
            "open a network socket": refused(socket.socket),
            f"take more than {cap / 2**30:g} GiB of memory": refused(lambda: mmap.mmap(-1, cap, mmap.MAP_PRIVATE)),
        }

"""Ties a child process to its parent, so that not even `kill -9` leaves it behind."""

import ctypes
import signal

PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl  # looked up now, as the loader's lock may be held in the child of a fork


def die_with_parent() -> None:
    """Call it in the child. The parent is the thread that forked it."""
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

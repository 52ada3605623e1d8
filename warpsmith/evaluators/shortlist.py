"""Contenders that wait for their audit. The most promising goes first, which spares the others theirs."""

import contextlib
import threading
from collections.abc import Callable, Iterator


class Shortlist:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._promises: list[float] = []

    @contextlib.contextmanager
    def lead(self, promise: float) -> Iterator[Callable[[], bool]]:
        """Waits until none is more promising. Gives a test of whether that still holds."""

        def leads() -> bool:
            with self._changed:
                return promise >= max(self._promises)

        with self._changed:
            self._promises.append(promise)
            self._changed.wait_for(leads)
        try:
            yield leads
        finally:
            with self._changed:
                self._promises.remove(promise)
                self._changed.notify_all()

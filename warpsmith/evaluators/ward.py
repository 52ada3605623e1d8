"""A share of a nursery, for one run among several."""

import contextlib
import select
import socket
import threading
import weakref

from warpsmith.evaluators.messages import Birth
from warpsmith.evaluators.processes import Closed, Nursery, Worker

DYING_SECONDS = 30


class Ward(Nursery):
    """Closing it ends its own workers, those of candidates still under way too, and leaves torch imported."""

    def __init__(self, nursery: Nursery) -> None:
        self.closed = False
        self._lock, self._shared = threading.Lock(), nursery
        self._workers = weakref.WeakSet[Worker]()

    def spawn(self, birth: Birth) -> Worker:
        with self._lock:
            if self.closed:
                raise Closed
            self._workers.add(worker := self._shared.spawn(birth))
        worker._nursery = self
        return worker

    def close(self) -> None:
        with self._lock:
            self.closed = True
        for worker in list(self._workers):
            # Another thread may be waiting for the worker, and is left to close it.
            with contextlib.suppress(OSError), worker._lifeline.dup() as lifeline:
                lifeline.shutdown(socket.SHUT_WR)
                death = select.poll()
                death.register(lifeline, select.POLLIN)
                death.poll(DYING_SECONDS * 1000)

"""Lines of JSON over a Unix socket, with file descriptors beside them. Nothing is ever pickled."""

import os
import socket
from collections.abc import Sequence

from pydantic_core import to_json

from warpsmith.limits import MESSAGE_BYTES


class Wire:
    def __init__(self, connection: socket.socket, *, most_handles: int = 3) -> None:
        self.socket = connection
        self.handles: list[int] = []
        self._most_handles = most_handles
        self._received = bytearray()
        self._searched = 0

    def send(self, tag: str, value: object = None, handles: Sequence[int] = ()) -> None:
        line = tag.encode() + b" " + to_json(value, inf_nan_mode="constants") + b"\n"
        sent = socket.send_fds(self.socket, [line[:1]], handles) if handles else 0
        self.socket.sendall(line[sent:])

    def pump(self) -> None:
        """Takes in what has arrived, or waits for something."""
        data, handles, _, _ = socket.recv_fds(self.socket, 1 << 18, self._most_handles)
        self.handles += handles
        if not data:
            raise EOFError
        self._received += data
        if len(self._received) > MESSAGE_BYTES:
            raise ValueError(f"a message is larger than the limit of {MESSAGE_BYTES >> 20} MiB")

    def take(self) -> tuple[str, bytes] | None:
        """The next whole message, as its tag and its JSON."""
        end = self._received.find(b"\n", self._searched)
        self._searched = 0 if end >= 0 else len(self._received)
        if end < 0:
            return None
        tag, _, body = bytes(self._received[:end]).partition(b" ")
        del self._received[: end + 1]
        return tag.decode(), body

    def receive(self) -> tuple[str, bytes]:
        while (message := self.take()) is None:
            self.pump()
        return message

    def close(self) -> None:
        self.socket.close()
        while self.handles:
            os.close(self.handles.pop())

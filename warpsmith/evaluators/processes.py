"""The parent's side of worker processes: starting them, calling them with deadlines, ending them."""

import contextlib
import functools
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, overload

from pydantic import TypeAdapter

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.interpreters import zygote_command
from warpsmith.evaluators.messages import Birth, Origin, Rejected
from warpsmith.evaluators.wire import Wire
from warpsmith.limits import CAPTURED_OUTPUT_BYTES, REASON_CHARACTERS
from warpsmith.records import Accuracy, Verdict

PATIENCE = 600.0  # seconds, for work that names no deadline of its own
LONGEST_CALL = 3600.0
MLIR_SAYS = re.compile("error|Assertion|Pipeline failed")  # it prints why it fails, among all of the IR

adapter = functools.cache(TypeAdapter)


class Closed(Exception):
    """The run is over, and its workers are gone."""


class Forker:
    """The process that has imported torch. All workers end with it, and it with us."""

    def __init__(self, python: Path | None = None) -> None:
        self.python = python
        self._command, self._variables = zygote_command(python)
        self._lock = threading.Lock()
        self._start()
        # Every exchange with the GPU's workers waits for this long while another thread computes.
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(2e-4)

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._variables,
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        self._wire = Wire(ours)

    def fork(self, birth: Birth) -> list[socket.socket]:
        pairs = [socket.socketpair() for _ in ("calls", "output", "lifeline")]
        with self._lock, pairs[0][1], pairs[1][1], pairs[2][1]:
            if self._process.poll() is not None:
                self._wire.close()
                self._start()
            with contextlib.suppress(OSError):  # shows as the worker's death
                self._wire.send("spawn", birth, [theirs.fileno() for _, theirs in pairs])
        return [ours for ours, _ in pairs]

    def close(self) -> None:
        self._wire.close()
        self._process.wait()
        sys.setswitchinterval(self._switch_interval)


class Nursery:
    """Workers that end together. One that is given a parent shares its forker, which saves the import of torch."""

    def __init__(self, parent: "Nursery | None" = None, python: Path | None = None) -> None:
        self._closed = False
        self._parent = parent = parent if parent and python in (None, parent._forker.python) else None
        self.environment: dict[str, str] = {}  # for the workers that start from now on
        self._forker: Forker = parent._forker if parent else Forker(python)
        self._lock = threading.Lock()
        self._workers = weakref.WeakSet[Worker]()

    @property
    def closed(self) -> bool:
        return self._closed or bool(self._parent and self._parent.closed)

    def spawn(self, birth: Birth) -> "Worker":
        birth = birth.model_copy(update={"environment": self.environment | birth.environment})
        with self._lock:
            if self.closed:
                raise Closed
            self._workers.add(worker := Worker(self, *self._forker.fork(birth)))
        return worker

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in list(self._workers):
            worker.kill()
        if not self._parent:
            self._forker.close()


class Worker:
    """One process. Once `exposed` to a candidate, its failures are verdicts and its word is not trusted."""

    def __init__(self, nursery: Nursery, calls: socket.socket, output: socket.socket, lifeline: socket.socket):
        self.exposed = False
        self.alive = True
        self.wire = Wire(calls)
        self._nursery, self._output, self._lifeline = nursery, output, lifeline
        self._tail = b""
        self._doing = "starting"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def printed(self) -> str:
        """The end of what it has printed during the latest call."""
        return self._tail.decode(errors="replace").strip()

    def post(self, method: str, handles: Sequence[int] = (), **arguments: object) -> None:
        with contextlib.suppress(OSError):  # `wait` tells why it is gone
            self.wire.socket.settimeout(PATIENCE)
            self.wire.send(method, arguments, handles)

    @overload
    def call[T](self, method: str, reply: type[T], **arguments: Any) -> T: ...
    @overload
    def call(self, method: str, reply: None = None, **arguments: Any) -> None: ...
    def call(self, method: str, reply: Any = None, **arguments: Any) -> Any:
        self.post(method, **arguments)
        return self.wait(reply)

    def wait(self, reply: Any = None) -> Any:
        """The answer to the oldest call that has none yet."""
        try:
            tag, body = self._answer()
            if tag == "value":
                return adapter(reply).validate_json(body)
            if tag == "rejected":
                kind = tuple[Verdict, str, Accuracy | None, bool, Origin | None]
                verdict, reason, accuracy, doubtful, origin = adapter(kind).validate_json(body)
                if verdict is Verdict.CORRECT:
                    raise ValueError("only the judge calls a kernel correct")
                if verdict is Verdict.COMPILE_ERROR:
                    reason = "\n".join([reason, *filter(MLIR_SAYS.search, self.printed.splitlines())])
                raise Rejected(verdict, reason, accuracy, doubtful=doubtful, origin=origin)
            cause = adapter(str).validate_json(body)
        except (EOFError, OSError):
            raise self._death() from None
        except ValueError as error:
            self.close()
            raise self._failure(Verdict.INVALID, f"its worker sent a bad message: {error}") from None
        raise InputError(cause) if tag == "input" and not self.exposed else self._failure(Verdict.CRASH, cause)

    def _answer(self) -> tuple[str, bytes]:
        if not self.alive:
            raise EOFError
        started, allowed, printed = time.monotonic(), PATIENCE, 0
        deadline, self._tail = started + allowed, b""
        sources = select.poll()
        for source in (self._output, self.wire.socket):
            sources.register(source, select.POLLIN)
        while True:
            if message := self.wire.take():
                if message[0] != "doing":
                    return message
                self._doing, allowed = adapter(tuple[str, float]).validate_json(message[1])
                deadline = min(started + LONGEST_CALL, time.monotonic() + allowed)
                continue
            ready = dict(sources.poll(max(0.0, deadline - time.monotonic()) * 1000))
            if self._output.fileno() in ready:
                if not (count := self._read_output()):
                    sources.unregister(self._output)
                printed += count
            elif ready:
                self.wire.pump()
                continue
            if printed > CAPTURED_OUTPUT_BYTES:
                self.close()
                raise self._failure(Verdict.INVALID, f"it printed more than {CAPTURED_OUTPUT_BYTES >> 20} MiB")
            if time.monotonic() >= deadline:
                self.close()
                raise self._failure(Verdict.TIMEOUT, f"{self._doing} took more than {allowed:.3g} s")

    def _read_output(self) -> int:
        data = self._output.recv(1 << 18)
        self._tail = (self._tail + data)[-16 * REASON_CHARACTERS :]
        return len(data)

    def _death(self) -> Exception:
        status = self.close()
        if status == "memory":
            return self._failure(Verdict.CRASH, f"it went past the cap on memory or processes while {self._doing}")
        if not status and not self._nursery.closed:
            return HostError(f"the process that starts workers has died. {self.printed[-300:]}")
        code = int(status or 0)
        how = f"was ended by {signal.strsignal(-code)!r}" if code < 0 else f"exited with status {code}"
        verdict = Verdict.COMPILE_ERROR if self._doing.startswith("compiling") else Verdict.CRASH
        reason = f"its process {how} while {self._doing}\n{self.printed[-REASON_CHARACTERS // 2 :]}"
        return self._failure(verdict, reason.strip(), doubtful=code == -signal.SIGKILL)

    def _failure(self, verdict: Verdict, reason: str, *, doubtful: bool = False) -> Exception:
        if self._nursery.closed:
            return Closed()
        return Rejected(verdict, reason, doubtful=doubtful) if self.exposed else HostError(reason)

    def dismiss(self, seconds: float) -> str:
        """Lets it exit by itself, and gives what it prints until then."""
        self._tail = b""
        self._output.settimeout(seconds)
        with contextlib.suppress(OSError):
            self.wire.socket.shutdown(socket.SHUT_WR)
            while self._read_output():
                pass
        return self.printed

    def kill(self) -> None:
        """Safe from any thread. The one that is using the worker finds it dead."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self, *, wait: bool = True) -> str:
        """Kills it with all that it started. Gives its exit status, once it has let go of the GPU."""
        if not self.alive:
            return ""
        self.alive, status = False, b""
        with contextlib.suppress(OSError), self._lifeline, self._output:
            self.kill()
            if wait:
                self._lifeline.settimeout(30)
                status = self._lifeline.recv(64)
                self._output.setblocking(False)
                self._read_output()
        self.wire.close()
        return status.decode()

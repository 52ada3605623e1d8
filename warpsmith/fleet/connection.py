"""This process's one connection to Ray, which runs that overlap share."""

import contextlib
import importlib.util
import logging
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future

from warpsmith.errors import HostError, InputError

ADDRESS = re.compile(r"(ray://)?(?P<host>[\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})")
KNOCK_SECONDS, CONNECT_SECONDS = 5.0, 60.0
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after the connection is lost would start a cluster here
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # or a SIGTERM would be reported as a crash
}

_lock = threading.Lock()
_users: list[str] = []  # the address, once for each run


def vet(address: str) -> None:
    """Ray takes minutes to give up on an address, and starts a cluster of its own for some."""
    found = ADDRESS.fullmatch(address)
    if address != "auto" and not (found and int(found["port"]) < 1 << 16):
        raise InputError(f"{address!r} is no Ray address; write HOST:PORT, ray://HOST:PORT or auto")
    if not importlib.util.find_spec("ray"):
        raise InputError("a cluster needs Ray: pip install 'warpsmith[ray]'")
    if found:
        try:
            socket.create_connection((found["host"].strip("[]"), int(found["port"])), KNOCK_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise HostError(f"the Ray cluster at {address} cannot be reached: {error}") from error


def gist(error: BaseException) -> str:
    """Ray's errors quote whole tracebacks, and end in the cause."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    if "Traceback" in text or '  File "' in text:
        text = re.split(r"\n(?=[\w.]+(?:Error|Exception)\b)", text)[-1]
    return " ".join(text.split())[:400] or type(error).__name__


def _connect(address: str) -> None:
    os.environ.update(VARIABLES)
    import ray

    # Ray would store our command line on the cluster, with any key that it holds.
    ray._private.utils.get_entrypoint_name = lambda: "warpsmith"
    outcome = Future[object]()

    def initialise() -> None:
        try:
            outcome.set_result(ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False))
        except Exception as error:
            outcome.set_exception(error)

    # In a thread, it can be given up on, and it leaves our handler of SIGTERM alone.
    threading.Thread(target=initialise, daemon=True).start()
    try:
        outcome.result(CONNECT_SECONDS)
    except TimeoutError:
        hint = "" if address.startswith("ray://") else "; from outside its nodes, use ray://HOST:10001"
        raise HostError(f"no Ray cluster answers at {address} within {CONNECT_SECONDS:.0f} s{hint}") from None
    except Exception as error:
        cause = gist(error.__cause__ or error)
        swapped = re.search("Method not found|connection timeout", cause)
        hint = "; the head's port (6379) goes without ray://, and the client's (10001) with it" if swapped else ""
        raise HostError(f"cannot use the Ray cluster at {address}: {cause}{hint}") from error


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that has connected to Ray by itself names its cluster as `auto`, and stays connected."""
    vet(address)
    with _lock:
        theirs = not _users and "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if (theirs or _users) and address not in ("auto", *_users):
            raise InputError("this program is connected to a Ray cluster already; name that one as `auto`")
        if not theirs:
            if not _users:
                _connect(address)
            _users.append(address)
    try:
        yield
    finally:
        with _lock:
            if not theirs:
                _users.remove(address)
                if not _users:
                    sys.modules["ray"].shutdown()

"""A worker's life: it settles in its scratch folder, confines itself, and answers calls until it is killed."""

import contextlib
import importlib
import inspect
import os
import resource
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

from pydantic import create_model

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.messages import Birth, Rejected
from warpsmith.evaluators.wire import Wire
from warpsmith.evaluators.worker import sandbox
from warpsmith.lifetime import die_with_parent


class Service:
    """The parent calls its public methods. Their annotations turn JSON into arguments."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._doing = ("starting", 0.0)

    def doing(self, what: str, seconds: float) -> None:
        """Has the parent kill this process unless it is heard of again within that time."""
        self._doing = (what, seconds)
        self.wire.send("doing", self._doing)

    @contextlib.contextmanager
    def meanwhile(self, what: str, seconds: float) -> Any:
        before = self._doing
        self.doing(what, seconds)
        try:
            yield
        finally:
            self.doing(*before)

    def tidy(self) -> None:
        """Follows each call."""

    def cache(self) -> Path:
        return Path(os.environ["TRITON_CACHE_DIR"])


class WithHandle(int):
    """A reply that is a file descriptor."""


_parsers: dict[object, Any] = {}


def parser(method: Any) -> Any:
    if method not in _parsers:
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in list(inspect.signature(method).parameters.items())[1:]
        }
        _parsers[method] = create_model(method.__name__, **fields)
    return _parsers[method]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "warpsmith")


def start(birth: Birth, scratch: Path, cache: Path | None, failure: str) -> NoReturn:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A cache that all candidates shared would let one of them plant binaries for the others.
    compiled = cache or (scratch if birth.memory_bytes else cache_folder() / "triton")
    os.environ.update(birth.environment, TMPDIR=str(scratch), TRITON_CACHE_DIR=str(compiled))
    tempfile.tempdir, sys.dont_write_bytecode = str(scratch), True
    if birth.confinement:
        os.environ.update(HOME=str(scratch), XDG_CACHE_HOME=str(scratch))
    if birth.memory_bytes:  # it runs candidates
        resource.setrlimit(resource.RLIMIT_DATA, (birth.memory_bytes, birth.memory_bytes))
        os.chdir(scratch)
    if birth.wrapper:
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        os.execvp(birth.wrapper[0], [*birth.wrapper, sys.executable, "-P", "-m", __name__, birth.service])
    try:
        if birth.confinement:
            if not birth.confinement.gpu:
                os.nice(10)  # compilers must not keep the GPU's few processes waiting for a core
            writes = [scratch, *birth.confinement.writes, *filter(None, [cache])]
            sandbox.confine(birth.confinement.reads, writes, gpu=birth.confinement.gpu)
    except HostError as error:
        failure = str(error)
    serve(birth.service, failure)


def serve(name: str, failure: str = "") -> NoReturn:
    wire = Wire(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    service = None
    while True:
        try:
            method, body = wire.receive()
        except (EOFError, OSError):
            os._exit(0)
        try:
            if failure:
                raise HostError(failure)
            if service is None:
                module, _, kind = name.partition(":")
                service = getattr(importlib.import_module(f"warpsmith.evaluators.worker.{module}"), kind)(wire)
            function = getattr(type(service), method)
            try:
                value = function(service, **dict(parser(function).model_validate_json(body)))
            finally:
                service.tidy()
            wire.send("value", value, [value] if isinstance(value, WithHandle) else [])
        except Rejected as error:
            reason = error.reason.encode(errors="replace").decode()
            wire.send("rejected", (error.verdict, reason, error.accuracy, error.doubtful, error.origin))
        except (InputError, HostError) as error:
            wire.send("input" if isinstance(error, InputError) else "host", str(error))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            wire.send("host", f"{type(error).__name__}: {error} ({Path(place.filename).name}:{place.lineno})")


if __name__ == "__main__":
    die_with_parent()
    importlib.import_module("warpsmith.evaluators.worker.service").serve(sys.argv[1])

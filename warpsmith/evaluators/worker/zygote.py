"""The process that imports torch and Triton once, forks a worker per request, and ends them all."""

import contextlib
import gc
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from warpsmith.evaluators.messages import Birth
from warpsmith.evaluators.wire import Wire
from warpsmith.evaluators.worker import service
from warpsmith.evaluators.worker.caches import Caches

PATROL_SECONDS = 0.2
MOST_PROCESSES = 128


@dataclass
class Child:
    pid: int
    lifeline: socket.socket
    scratch: Path
    cache: Path | None
    memory_bytes: int | None
    dying: bool = False
    greedy: bool = False

    def kill(self) -> None:
        """The sandbox keeps a candidate's processes within the group."""
        for send in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                send(self.pid, signal.SIGKILL)


class Zygote:
    def __init__(self, control: Wire) -> None:
        self.control = control
        self.folder = Path(tempfile.mkdtemp(prefix="warpsmith-"))
        self.caches = Caches(self.folder)
        self.children: list[Child] = []
        self.failure = ""
        self.busy = threading.Lock()

    def end_with_parent(self) -> None:
        """Runs in a thread of its own, so that it also cuts the slow imports short."""
        hangup = select.poll()
        hangup.register(self.control.socket, select.POLLHUP)
        hangup.poll()
        with self.busy:
            for child in self.children:
                child.kill()
            for child in self.children:
                os.waitpid(child.pid, 0)
            shutil.rmtree(self.folder, ignore_errors=True)
            os._exit(0)

    def serve(self) -> None:
        patrolled = time.monotonic()
        while True:
            sources = select.poll()
            for source in (self.control.socket, *(child.lifeline for child in self.children if not child.dying)):
                sources.register(source, select.POLLIN)
            ready = dict(sources.poll(2 if any(child.dying for child in self.children) else PATROL_SECONDS * 1000))
            with self.busy:
                for child in list(self.children):
                    if child.lifeline.fileno() in ready:
                        child.dying = True
                        child.kill()
                    if child.dying:
                        self.bury(child)
                if self.control.socket.fileno() in ready:
                    self.control.pump()
                while request := self.control.take():
                    self.spawn(Birth.model_validate_json(request[1]))
                if time.monotonic() > patrolled + PATROL_SECONDS:
                    self.patrol()
                    patrolled = time.monotonic()

    def spawn(self, birth: Birth) -> None:
        calls, output, lifeline = (self.control.handles.pop(0) for _ in range(3))
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        cache = self.caches.folder(birth.kin) if birth.kin else birth.cache
        if not (pid := os.fork()):
            try:
                os.setpgid(0, 0)
                for source, number in ((calls, 0), (output, 1), (output, 2)):
                    os.dup2(source, number)
                for sibling in self.children:
                    sibling.lifeline.close()
                self.control.close()
                for handle in (calls, output, lifeline):
                    os.close(handle)
                service.start(birth, scratch, cache, self.failure)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(calls)
        os.close(output)
        self.children.append(Child(pid, socket.socket(fileno=lifeline), scratch, cache, birth.memory_bytes))

    def bury(self, child: Child) -> None:
        pid, status = os.waitpid(child.pid, os.WNOHANG)
        if pid:
            self.children.remove(child)
            with child.lifeline, contextlib.suppress(OSError):
                child.lifeline.send(b"memory" if child.greedy else b"%d" % os.waitstatus_to_exitcode(status))
            shutil.rmtree(child.scratch, ignore_errors=True)
            self.caches.sweep(other.cache for other in self.children)

    def patrol(self) -> None:
        """A resource limit binds one process. This holds a worker's whole group to the cap."""
        capped = {child.pid: child for child in self.children if child.memory_bytes}
        sizes = defaultdict(list)
        for pid in psutil.pids() if capped else []:
            with contextlib.suppress(OSError, psutil.Error):
                if (group := os.getpgid(pid)) in capped:
                    sizes[group].append(psutil.Process(pid).memory_info().rss)
        for group, members in sizes.items():
            if sum(members) > (capped[group].memory_bytes or 0) or len(members) > MOST_PROCESSES:
                capped[group].greedy = True
                capped[group].kill()


def main() -> None:
    zygote = Zygote(Wire(socket.socket(fileno=os.dup(sys.stdin.fileno()))))
    ending = threading.Thread(target=zygote.end_with_parent)
    ending.start()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # that thread holds no lock
    gc.disable()
    try:
        from warpsmith.evaluators.worker import warmup

        warmup.prepare(zygote.folder)
    except Exception as error:
        zygote.failure = f"torch and Triton do not work here: {type(error).__name__}: {error}"
    gc.freeze()  # or each worker's collector would copy every page of the imports
    gc.enable()
    try:
        zygote.serve()
    finally:
        zygote.control.socket.shutdown(socket.SHUT_RDWR)
        ending.join()

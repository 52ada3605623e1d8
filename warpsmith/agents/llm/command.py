"""A program that answers prompts."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time

from warpsmith.agents.base import Spent
from warpsmith.agents.llm.writers import REPLY_SECONDS, Reply, Unavailable, without_key
from warpsmith.errors import InputError
from warpsmith.lifetime import die_with_parent
from warpsmith.limits import REPLY_BYTES
from warpsmith.prompts import Prompt


class Command:
    """The user's own program, so it runs as the user, outside the sandbox."""

    name = "command"

    def __init__(self, command: str) -> None:
        try:
            self.words = shlex.split(command)
        except ValueError as error:
            raise InputError(f"the agent command cannot be read: {error}") from error
        if not (self.words and shutil.which(self.words[0])):
            raise InputError(f"the agent command {command!r} names no program that can be run")
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for process in list(self._running):
            self._end(process)

    @staticmethod
    def _end(process: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def write(self, prompt: Prompt) -> Reply:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as errors:
            given.write(str(prompt).encode())
            given.seek(0)
            with subprocess.Popen(
                self.words,
                stdin=given,
                stdout=reply,
                stderr=errors,
                start_new_session=True,
                preexec_fn=die_with_parent,
            ) as process:
                self._running.add(process)
                deadline = time.monotonic() + REPLY_SECONDS
                while process.poll() is None and time.monotonic() < deadline and reply.tell() <= REPLY_BYTES:
                    time.sleep(0.02)
                self._end(process)
                self._running.remove(process)
            if self._closed:
                raise Spent
            if reply.tell() > REPLY_BYTES:
                raise Unavailable(f"the agent command printed more than the limit of {REPLY_BYTES >> 20} MiB")
            if process.returncode:
                errors.seek(max(0, errors.tell() - 3000))
                said = " ".join(without_key(errors.read().decode(errors="replace")).split())[-300:]
                raise Unavailable(f"the agent command ended with status {process.returncode}: {said}")
            reply.seek(0)
            return Reply(without_key(reply.read().decode(errors="replace")))

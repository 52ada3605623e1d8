"""A post as a Ray actor. It opens no archive: the driver fetches its questions and brings the answers."""

import os
import queue
import tempfile
import threading
from pathlib import Path
from typing import Any, cast

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.contest import Ledger
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Closed
from warpsmith.fleet.luggage import Luggage, code_digest
from warpsmith.fleet.posts import Facts, LocalPost
from warpsmith.settings import Settings

type Question = tuple[str, tuple[Any, ...]]  # `warn` or a method of `Ledger`, and its arguments


class Line:
    """Makes a question of each call, and holds the caller until it is answered. One is open at a time."""

    def __init__(self) -> None:
        self._questions, self._answers = queue.SimpleQueue[Question](), queue.SimpleQueue[Any]()
        self._turn = threading.Lock()
        self._asked = False

    def __getattr__(self, name: str) -> Any:
        def ask(*arguments: object) -> Any:
            with self._turn:
                self._questions.put((name, arguments))
                return self._answers.get()

        return ask

    def relay(self, answer: object) -> Question:
        if self._asked:
            self._answers.put(answer)
        self._asked = True
        return self._questions.get()


class Outpost:
    def __init__(self) -> None:
        self._line = Line()
        self._folder = tempfile.TemporaryDirectory(prefix="warpsmith-problem-")
        self._post: LocalPost | None = None

    def version(self) -> str:
        return code_digest()

    def relay(self, answer: object) -> Question:
        """Takes the answer to the last question, and waits for the next."""
        return self._line.relay(answer)

    def serve(self, method: str, *arguments: Any) -> Any:
        """Faults are returned, since Ray would put a traceback into their messages."""
        try:
            return getattr(self if method in ("start", "open") else self._post, method)(*arguments)
        except (HostError, InputError, Closed) as error:
            absent = "No such file" in str(error)
            hint = "; a node gets only data that the problem names and finds by way of `__file__`" * absent
            return type(error)(str(error).replace(self._folder.name, str(self._origin)) + hint)

    def start(self, luggage: Luggage, cores: int, has_gpu: bool) -> Facts:
        self._origin = luggage.problem.parent
        if not has_gpu:  # whatever GPU the node has, Ray has not given it to this run
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        settings = Settings.load(**luggage.settings, workers=cores)
        evaluator = Evaluator(luggage.unpack(Path(self._folder.name)), settings, self._line.warn)
        self._post = LocalPost(evaluator, "", has_gpu=has_gpu)
        return self._post.start()

    def open(self) -> None:
        assert self._post
        self._post.open(cast(Ledger, self._line))

    def close(self) -> None:
        if self._post:
            self._post.close()
        self._folder.cleanup()

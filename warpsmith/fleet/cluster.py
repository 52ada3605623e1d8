"""The driver's side of a Ray cluster: a post for each GPU, and one for each node that has none."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from warpsmith.errors import HostError
from warpsmith.evaluators.contest import Ledger
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Closed
from warpsmith.fleet.connection import gist
from warpsmith.fleet.luggage import Luggage, code_digest
from warpsmith.fleet.outpost import Outpost
from warpsmith.fleet.posts import Facts, Post
from warpsmith.records import AutotunedConfigs, Candidate, Result

SCHEDULING_SECONDS, CLOSING_SECONDS = 30.0, 5.0


class RemotePost(Post):
    """Ray neither restarts its actor nor repeats a call. The crew does that, after a look at the archive."""

    def __init__(
        self, name: str, node: str, cores: int, has_gpu: bool, luggage: Any, warn: Callable[[str], None]
    ) -> None:
        super().__init__(name, has_gpu=has_gpu, pool=name)
        self._cores, self._luggage, self._warn = cores, luggage, warn
        calls = 2 * cores + 16
        self._calls, self._compilers = threading.Semaphore(calls), threading.Semaphore(cores)
        self._writing = threading.Lock()
        self._scheduled = False
        self._end: Exception | None = None
        self._actor: Any = (
            ray.remote(Outpost)
            .options(
                num_cpus=0,
                num_gpus=int(has_gpu),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                max_concurrency=calls + 2,  # `relay` and `close` always find a thread
                max_restarts=0,
                max_task_retries=0,
            )
            .remote()
        )

    def _get(self, call: Callable[[], Any], seconds: float | None = None) -> Any:
        try:
            with self._writing:  # so that no call follows Ray's shutdown
                if self._end:
                    raise self._end
                future = call().future()
            return future.result(seconds)
        except RayTaskError as error:
            raise HostError(f"Warpsmith fails on the node: {gist(error)}") from error
        except Exception as error:  # Ray Client raises plain ones once its connection is gone
            if seconds and isinstance(error, TimeoutError):
                raise
            raise self._end or HostError(f"Ray has lost the node: {gist(error)}") from error

    def _serve(self, method: str, *arguments: object) -> Any:
        with self._calls:
            reply = self._get(lambda: self._actor.serve.remote(method, *arguments))
        if isinstance(reply, Exception):
            raise self._end or reply
        return reply

    def start(self) -> Facts:
        try:  # it reserves nothing but a GPU, so only that can be taken
            version = self._get(self._actor.version.remote, SCHEDULING_SECONDS if self.has_gpu else None)
        except TimeoutError:
            self.awaited = False
            self._warn(f"{self.name} is busy with other work, and joins the run once it is free")
            version = self._get(self._actor.version.remote)
        self._scheduled = True
        if version != (ours := code_digest()):
            raise HostError(
                f"the node's Warpsmith (code {version}) is not the driver's (code {ours}); install the same"
            )
        threading.Thread(target=self._answer, daemon=True).start()
        facts: Facts = self._serve("start", self._luggage, self._cores, self.has_gpu)
        return facts

    def _answer(self) -> None:
        """Nothing is written for a post that is closed, as its candidates may have gone to another."""
        answer = None
        try:
            while True:
                name, arguments = self._get(functools.partial(self._actor.relay.remote, answer))
                with self._writing:
                    if self._end:
                        return
                    if name == "warn":
                        answer = self._warn(f"{self.name}: {arguments[0]}")
                    else:
                        answer = getattr(self._ledger, name)(*arguments)
        except Exception as error:
            self._close(error)

    def open(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._serve("open")

    def prepare(self) -> list[str]:
        return list(self._serve("prepare"))

    def enter(self, candidate: Candidate, familiar: bool, compiled: Recording | None) -> Result:
        result: Result = self._serve("enter", candidate, familiar, compiled)
        return result

    def compile(self, source: str, client: Facts) -> Recording | None:
        with self._compilers:
            compiled: Recording | None = self._serve("compile", source, client)
        return compiled

    def first_configs(self, source: str) -> AutotunedConfigs:
        configs: AutotunedConfigs = self._serve("first_configs", source)
        return configs

    def profile_champion(self) -> None:
        self._serve("profile_champion")

    def audit_specialist(self) -> bool:
        return bool(self._serve("audit_specialist"))

    def close(self) -> None:
        self._close(Closed())

    def _close(self, cause: Exception) -> None:
        with self._writing:
            if self._end:
                return
            self._end = cause
            with contextlib.suppress(Exception):
                if self._scheduled:
                    ray.wait([self._actor.close.remote()], timeout=CLOSING_SECONDS)
                ray.kill(self._actor)


def remote_posts(luggage: Luggage, workers: int | None, warn: Callable[[str], None]) -> list[Post]:
    """A node's cores are divided among its GPUs. One that offers neither, as a head often does, is left alone."""
    posts: list[Post] = []
    packed = ray.put(luggage)
    for node in filter(lambda node: node["Alive"], ray.nodes()):
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        place = f"{node['NodeManagerHostname']} (node {node['NodeID'][:6]})"
        names = [f"GPU {n + 1} of {gpus} on {place}" for n in range(gpus)] or [place] * bool(cpus)
        cores = max(1, (workers or cpus) // max(1, gpus))
        posts += [RemotePost(name, node["NodeID"], cores, bool(gpus), packed, warn) for name in names]
    if not posts:
        raise HostError("no node of the Ray cluster offers a CPU or a GPU")
    return posts

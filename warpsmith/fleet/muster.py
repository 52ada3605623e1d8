"""Starts posts in the background, and sorts them into crews as they become ready."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from warpsmith.archive import Shelf
from warpsmith.errors import HostError, SeedRejected
from warpsmith.fleet.crews import FAULTS, Crew, Lost, Roster
from warpsmith.fleet.posts import Facts, Post
from warpsmith.records import Entry, Venue


class Fleet:
    """What cannot be used is left out with a warning, unless nothing else is left: then it is the run's error."""

    def __init__(
        self, open_shelf: Callable[[Facts], Shelf], plant: Callable[[Crew], Entry], warn: Callable[[str], None]
    ) -> None:
        self._open_shelf, self._plant, self._warn = open_shelf, plant, warn
        self._roster = Roster()
        self._posts: list[Post] = []
        self._starting: set[Post] = set()
        self._undecided: set[Post] = set()  # those that may yet bring a GPU
        self._crews: dict[Venue, Crew] = {}
        self._planted: list[Crew] = []
        self._said: set[str] = set()
        self._bug: BaseException | None = None
        self._closed = False
        self._changed = threading.Condition()

    def enlist(self, posts: Sequence[Post]) -> None:
        """Starts them side by side, and waits until some crew is ready or none can be."""
        with self._changed:
            self._posts += posts
            self._starting.update(posts)
            self._undecided.update(post for post in posts if post.has_gpu)
            for post in posts:
                threading.Thread(target=self._start, args=(post,), daemon=True).start()
            self._changed.wait_for(lambda: self._bug or self._ready() or not self._starting)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        closing = [threading.Thread(target=post.close, daemon=True) for post in self._posts]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()

    def _start(self, post: Post) -> None:
        crew = None
        try:
            post.facts = post.start()
            if crew := self._crew_for(post):
                self._join(post, crew)
            else:
                self._roster.add(post)
        except FAULTS as error:
            self._roster.drop(post, error)
        except BaseException as error:
            self._bug = error
        with self._changed:
            if crew and crew.seed and crew not in self._planted:
                self._planted.append(crew)
            self._starting.remove(post)
            self._undecided.discard(post)
            self._changed.notify_all()

    def _crew_for(self, post: Post) -> Crew | None:
        """A post with no GPU searches only where nobody has one. Elsewhere it compiles for those that do."""
        venue = post.facts.venue

        def timing() -> bool:
            return any(known.device for known in self._crews)

        with self._changed:
            if not venue.device:
                if post.has_gpu:
                    self._say(f"{post.name} cannot time kernels for {venue.target}, so only its CPU is used")
                self._undecided.discard(post)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or timing() or not self._undecided)
            if self._closed or (timing() and not venue.device):
                return None
            if venue not in self._crews:
                self._crews[venue] = Crew(post.facts, self._open_shelf(post.facts), self._roster)
                self._changed.notify_all()
            return self._crews[venue]

    def _join(self, post: Post, crew: Crew) -> None:
        post.open(crew.shelf)
        with ThreadPoolExecutor(1) as beside:
            prepared = beside.submit(self._prepare, post)
            self._roster.add(post)
            crew.names.append(post.name)
            with crew.planting, contextlib.suppress(Lost):  # then the next to join plants it
                crew.seed = crew.seed or self._plant(crew)
        prepared.result()

    def _prepare(self, post: Post) -> None:
        for weakness in post.prepare():
            self._say(f"{weakness}; give it inputs that tell right from wrong")

    def _say(self, warning: str) -> None:
        with self._changed:
            if warning not in self._said:
                self._said.add(warning)
                self._warn(warning)

    def _ready(self) -> list[Crew]:
        return [crew for crew in self._planted if crew.seed and not crew.seed.result.verdict.rejected]

    def review(self) -> tuple[list[Crew], bool]:
        """The crews whose seed has passed, in that order, and whether to wait for more."""
        with self._changed:
            if self._bug:
                raise self._bug
            ready = self._ready()
            rejections = [
                (crew.venue, f"the seed is rejected as {crew.seed.result.verdict}: {crew.seed.result.reason}")
                for crew in self._planted
                if crew.seed and crew not in ready
            ]
            if not any(crew.posts for crew in ready):
                if self._starting:
                    return ready, True
                raise SeedRejected(rejections[0][1]) if rejections and not ready else self._last_straw()
            for post, error in self._roster.failures:
                self._say(f"the run goes on without {post.name}: {error}")
            for venue, rejection in rejections:
                self._say(f"the run goes on without {venue.device or venue.target}: {rejection}")
            if any(crew.venue.device for crew in ready) and not self._starting:
                self._name_the_idle(ready)
            return ready, any(post.awaited for post in self._starting)

    def _name_the_idle(self, crews: list[Crew]) -> None:
        toolchains = {crew.venue.toolchain for crew in crews}
        for post in self._roster.serving(lambda post: not post.facts.venue.device):
            if (toolchain := post.facts.venue.toolchain) not in toolchains:
                self._say(f"{post.name} has nothing to do, as no GPU's machine has its tool chain: {toolchain}")

    def _last_straw(self) -> Exception:
        post, error = self._roster.failures[-1]
        if len(self._posts) > 1 and isinstance(error, HostError):
            return HostError(f"no device is left; the last was {post.name}: {error}")
        return error

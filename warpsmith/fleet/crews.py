"""The posts of one venue share a shelf, and look like one contest to its search."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from warpsmith.archive import Shelf
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.processes import Closed
from warpsmith.fleet.posts import Facts, Post
from warpsmith.records import AutotunedConfigs, Candidate, Entry, Result, Venue

FAULTS = (HostError, InputError, Closed)
MOST_POSTS_TRIED = 2  # so that a candidate that brings down machines does not take them all
MOST_BORROWED_CORES = 32  # for each GPU; candidates beyond that would only queue for it


class Lost(Exception):
    """No device saw the candidate through. It has no result, and waits in the archive for the next run."""


class Roster:
    """Who is in service, and how busy."""

    def __init__(self) -> None:
        self.failures: list[tuple[Post, Exception]] = []
        self._busy = Counter[Post]()
        self._serving: list[Post] = []
        self._lock = threading.Lock()

    def add(self, post: Post) -> None:
        with self._lock:
            self._serving.append(post)

    def serving(self, fits: Callable[[Post], bool] = lambda _: True) -> list[Post]:
        with self._lock:
            return list(filter(fits, self._serving))

    def drop(self, post: Post, error: Exception) -> None:
        with self._lock:
            if not any(post is failed for failed, _ in self.failures):
                self.failures.append((post, error))
            self._serving = [other for other in self._serving if other is not post]
        post.close()

    @contextlib.contextmanager
    def least_busy(self, posts: Sequence[Post]) -> Iterator[Post]:
        """A fault of the post ends the block quietly, and its service."""
        if not posts:
            raise Lost
        with self._lock:
            post = min(posts, key=lambda post: (self._busy[post] + 1) / post.facts.cores)
            self._busy[post] += 1
        try:
            yield post
        except FAULTS as error:
            self.drop(post, error)
        finally:
            with self._lock:
                self._busy[post] -= 1


def cores(posts: Sequence[Post]) -> int:
    return sum({post.pool: post.facts.cores for post in posts}.values())


class Crew:
    def __init__(self, facts: Facts, shelf: Shelf, roster: Roster) -> None:
        self.facts, self.shelf, self._roster = facts, shelf, roster
        self.seed: Entry | None = None
        self.names: list[str] = []  # of all that have served
        self.planting = threading.Lock()

    @property
    def venue(self) -> Venue:
        return self.facts.venue

    @property
    def posts(self) -> list[Post]:
        return self._roster.serving(lambda post: post.facts.venue == self.venue)

    @property
    def compilers(self) -> list[Post]:
        """The posts with no GPU that build the same binaries as this venue's GPUs."""
        idle = self._roster.serving(lambda post: not post.facts.venue.device)
        return [post for post in idle if self.venue.device and post.facts.venue.toolchain == self.venue.toolchain]

    @property
    def lanes(self) -> int:
        """Lanes beyond the cores keep the compilers at work while candidates wait for a GPU."""
        posts = self.posts
        borrowed = min(cores(self.compilers), MOST_BORROWED_CORES * len(posts))
        return max((cores(posts) + borrowed) * 3 // 2, len(posts))

    def enter(self, candidate: Candidate, *, familiar: bool = False) -> Result:
        earlier = self.shelf.result(candidate.id)
        compiled = self._compiled(candidate.source) if familiar else None
        for _ in range(MOST_POSTS_TRIED):
            with self._roster.least_busy(self.posts) as post:
                return post.enter(candidate, familiar, compiled)
            if (result := self.shelf.result(candidate.id)) and result != earlier:  # recorded before the post was lost
                return result
        raise Lost

    def _compiled(self, source: str) -> Recording | None:
        """New code is not sent away, as it must be simulated where it is compiled."""
        if compilers := self.compilers:
            with self._roster.least_busy(self.posts + compilers) as post:
                if post in compilers:
                    return post.compile(source, self.facts)
        return None

    def first_configs(self, source: str) -> AutotunedConfigs:
        with self._roster.least_busy(self.posts) as post:
            return post.first_configs(source)
        raise Lost

    def profile_champion(self) -> None:
        with self._roster.least_busy(self.posts) as post:
            post.profile_champion()

    def audit_specialist(self) -> bool:
        with contextlib.suppress(Lost), self._roster.least_busy(self.posts) as post:
            return post.audit_specialist()
        return False

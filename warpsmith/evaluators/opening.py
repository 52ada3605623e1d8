"""The first variants of a new seed. They compile beside it, and race it while it waits for its baselines."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from warpsmith.evaluators import racing
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.evaluator import Built, Evaluator
from warpsmith.evaluators.hearing import Hearing

STARTING_CORES = 4  # the seed, the baselines, the sanitizer and the parent take one each


class Opening:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self._variants: dict[str, Future[Built]] = {}
        self._rival = Future[Build | None]()
        self._best = 1.0  # changed only by whoever holds the station

    def begin(self, sources: Sequence[str]) -> None:
        """`face` must follow."""
        idle_cores = ThreadPoolExecutor(max(1, self.evaluator.cores - STARTING_CORES))
        self._variants = {source: idle_cores.submit(self._prepare, source) for source in sources}
        idle_cores.shutdown(wait=False)

    def face(self, rival: Build | None) -> None:
        """Only the first call counts. With no rival, the variants just compile."""
        if not self._rival.done():
            self._rival.set_result(rival)

    def take(self, source: str) -> Built | None:
        """Waits for it, unless it has yet to start."""
        early = self._variants.pop(source, None)
        return early.result() if early and not early.cancel() else None

    def _prepare(self, source: str) -> Built:
        dossier, failure = self.evaluator.build(source, hurried=True, early=True)
        if not failure and dossier.build.recording.complete and (rival := self._rival.result()):
            try:
                self._race(dossier, rival)
            except Exception as error:
                return dossier, error
        return dossier, failure

    def _race(self, dossier: Dossier, rival: Build) -> None:
        """The fastest so far has its audit too, so that it only needs confirming once the baselines are there."""
        with self.evaluator.station() as station:
            (hearing := Hearing(station, dossier)).check(raced_next=True)
            dossier.looks = looks = racing.look(hearing, rival, racing.LEAST_GAIN)
            self._best = max(self._best, looks.gain.value * looks.contends)
        if looks.gain.value == self._best:
            self.evaluator.prepare_audit(dossier, refereed=False)
            with self.evaluator.station() as station:
                if looks.gain.value == self._best:  # others have raced while it waited
                    Hearing(station, dossier).audit()

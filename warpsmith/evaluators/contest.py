"""The way to the top: a quick screening against the champion, then an audit and a fresh measurement."""

import functools
import math
import threading
from typing import NamedTuple, Protocol

from warpsmith.errors import HostError
from warpsmith.evaluators import profiler, racing
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import SCREENING, SECOND_LOOK, Rejected
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.station import Station
from warpsmith.records import Candidate, Entry, Measurement, Ratio, Result

LEAST_GAIN = 1.001
# To go on, a candidate must be ahead by so many standard errors at each look.
LOOKS = ((SCREENING, 0.5), (SECOND_LOOK, 1.5))


class Champion(NamedTuple):
    entry: Entry
    build: Build


class Ledger(Protocol):
    """The results of one problem at one venue."""

    def record(self, candidate: Candidate, result: Result) -> None: ...
    def crown(self, challenger: Entry, deposed: Entry | None) -> bool: ...
    def champion(self) -> Entry | None: ...
    def twin(self, fingerprint: str) -> Entry | None: ...


def relative(anchor: Measurement, gain: Ratio, rounds: int) -> Measurement:
    """A measurement from a paired ratio to another, which cancels the drift of the GPU's clock."""
    scaled = {"time_us": anchor.time_us / gain.value, "speedup": anchor.speedup * gain, "rounds": rounds}
    return anchor.model_copy(update=scaled | {"wall_us": None, "baseline_wall_us": None})


def overtaken(champion: Entry, measurements: list[Measurement], gains: list[Ratio]) -> Entry:
    """Brings a champion's figures to its challenger's clock, so that the two compare as measured."""
    refreshed = [
        relative(new, Ratio(value=1 / gain.value, error=gain.error), new.rounds).model_copy(
            update={"wall_us": before.wall_us, "baseline_wall_us": before.baseline_wall_us}
        )
        for new, gain, before in zip(measurements, gains, champion.result.measurements, strict=True)
    ]
    return Entry(candidate=champion.candidate, result=champion.result.model_copy(update={"measurements": refreshed}))


def least_gain(challenger: Dossier, champion: Entry) -> float:
    """A champion that autotunes at every load makes way for a kernel with its choice pinned that ties with it."""
    return 0.99 if champion.result.autotuned and not challenger.build.recording.autotuned else LEAST_GAIN


class Contest:
    def __init__(self, evaluator: Evaluator, ledger: Ledger) -> None:
        self.evaluator, self.ledger = evaluator, ledger
        self._reigning: tuple[str, Build] | None = None
        self._rebuilding = threading.Lock()
        self._weights = [case.weight for case in evaluator.spec.timed]

    def enter(self, candidate: Candidate, *, familiar: bool = False, compiled: Recording | None = None) -> Result:
        """Evaluates and records a candidate. A familiar one differs from a correct one in its knobs alone."""

        def settle(result: Result) -> Result:
            self.ledger.record(candidate, result)
            return result

        def work(dossier: Dossier) -> Result:
            repeated = functools.partial(self._repeated, dossier)
            if outcome := repeated():
                return settle(outcome)
            if not self.evaluator.gpu:
                self.evaluator.check_on_cpu(dossier)
                return settle(dossier.result())
            if not familiar:
                self.evaluator.look_for_races(dossier)
            if not self._reigning:
                self._rebuilt()  # before the GPU is held, as it may have to be compiled
            with self.evaluator.station() as station:
                hearing, rival = self._convene(dossier, station)
                if outcome := repeated() or self._screen(hearing, rival):
                    return settle(outcome)
            self.evaluator.prepare_audit(dossier)
            while True:  # until it has raced the champion that it would replace, which another GPU may change
                with self.evaluator.station() as station:
                    hearing, champion = self._convene(dossier, station)
                    dethroned = champion and (not rival or champion.entry.id != rival.entry.id)
                    if dethroned and (outcome := repeated() or self._screen(hearing, champion)):
                        return settle(outcome)
                    if outcome := self._challenge(candidate, hearing, champion):
                        return outcome

        return self.evaluator.attempt(candidate.source, work, settle, hurried=familiar, compiled=compiled)

    def profile_champion(self) -> None:
        with self.evaluator.station() as station:
            champion = self._champion(station)
        if champion and not champion.entry.result.stalls:
            stalls = profiler.stalls(self.evaluator, champion.build, champion.entry.result)
            with self.evaluator.station():  # under which results are written, so none is written over
                if (entry := self.ledger.champion()) and entry.id == champion.entry.id:
                    self.ledger.record(entry.candidate, entry.result.model_copy(update={"stalls": stalls}))

    def _repeated(self, dossier: Dossier) -> Result | None:
        if not (dossier.build.fingerprint and (twin := self.ledger.twin(dossier.build.fingerprint))):
            return None
        standing = "screened" if twin.result.measurements else "unmeasured"
        return twin.result.model_copy(update={"twin": twin.id, "standing": standing})

    def _rebuilt(self) -> Champion | None:
        """The champion as the archive has it, since an earlier or a parallel run may have crowned it."""

        def lost(result: Result) -> Build:
            raise HostError(f"the champion no longer builds here: {result.reason}")

        with self._rebuilding:
            if not (entry := self.ledger.champion()):
                return None
            if not self._reigning or self._reigning[0] != entry.id:
                build = self.evaluator.attempt(entry.candidate.source, lambda dossier: dossier.build, lost)
                self._reigning = entry.id, build
            return Champion(entry, self._reigning[1])

    def _champion(self, station: Station) -> Champion | None:
        try:
            if champion := self._rebuilt():
                Hearing(station, Dossier(champion.build)).complete_plans()
        except Rejected as error:
            raise HostError(f"the champion no longer runs here: {error.reason}") from None
        return champion

    def _convene(self, dossier: Dossier, station: Station) -> tuple[Hearing, Champion | None]:
        champion = self._champion(station)
        slowest_us = max(case.time_us for case in champion.entry.result.measurements) if champion else None
        return Hearing(station, dossier, slowest_us), champion

    def _screen(self, hearing: Hearing, champion: Champion | None) -> Result | None:
        """The final result of a candidate that is no contender."""
        hearing.check(raced_next=bool(champion))
        if not champion:
            return None
        for effort, sigmas in LOOKS:
            timings = racing.screen(hearing, champion.build, effort)
            gain = Ratio.mean([timing.gains[0] for timing in timings], self._weights)
            if gain.value * math.exp(-sigmas * gain.error) <= least_gain(hearing.dossier, champion.entry):
                pairs = zip(champion.entry.result.measurements, timings, strict=True)
                return hearing.dossier.result(
                    "screened", [relative(old, new.gains[0], new.rounds) for old, new in pairs]
                )
        return None

    def _challenge(self, candidate: Candidate, hearing: Hearing, champion: Champion | None) -> Result | None:
        """Records its result, unless the champion has changed meanwhile."""
        hearing.audit()
        measurements, gains = racing.confirm(hearing, champion.build if champion else None)
        result = hearing.dossier.result("confirmed", measurements)
        if champion and Ratio.mean(gains, self._weights).low <= least_gain(hearing.dossier, champion.entry):
            self.ledger.record(candidate, result)
            return result
        deposed = overtaken(champion.entry, measurements, gains) if champion else None
        with self._rebuilding:
            if not self.ledger.crown(Entry(candidate=candidate, result=result), deposed):
                return None
            self._reigning = candidate.id, hearing.build
        return result

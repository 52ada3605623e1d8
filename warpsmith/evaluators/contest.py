"""The way to the top: a quick screening against the champion, then an audit and a fresh measurement."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from warpsmith.errors import HostError
from warpsmith.evaluators import profiler, racing
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Dossier
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import Rejected
from warpsmith.evaluators.opening import Opening
from warpsmith.evaluators.plan import Recording
from warpsmith.evaluators.shortlist import Shortlist
from warpsmith.evaluators.station import Station
from warpsmith.evaluators.turns import ALONE, BESIDE_OTHERS
from warpsmith.records import Candidate, Entry, Measurement, Ratio, Result


class Champion(NamedTuple):
    entry: Entry
    build: Build


class Screening(NamedTuple):
    rival: str | None  # the champion's id
    promise: float  # the speed-up that a contender seems to have
    loss: Result | None  # the final result of one that is no contender


class Ledger(Protocol):
    """The results of one problem at one venue."""

    def record(self, candidate: Candidate, result: Result) -> None: ...
    def crown(self, challenger: Entry, deposed: Entry | None) -> bool: ...
    def champion(self) -> Entry | None: ...
    def twin(self, fingerprint: str) -> Entry | None: ...
    def specialist(self, positions: Sequence[int]) -> Entry | None: ...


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
    return 0.99 if champion.result.autotuned and not challenger.build.recording.autotuned else racing.LEAST_GAIN


class Contest:
    def __init__(self, evaluator: Evaluator, ledger: Ledger) -> None:
        self.evaluator, self.ledger = evaluator, ledger
        self._reigning: tuple[str, Build] | None = None
        self._rebuilding = threading.Lock()
        self._shortlist = Shortlist()
        self._weights = [case.weight for case in evaluator.spec.timed]
        self._opening = Opening(evaluator)
        self._variants: dict[str, Sequence[str]] = {}

    def anticipate(self, seed: str, variants: Sequence[str]) -> None:
        """They start when the seed does."""
        self._variants[seed] = variants

    def enter(self, candidate: Candidate, *, familiar: bool = False, compiled: Recording | None = None) -> Result:
        """Evaluates and records a candidate. A familiar one differs from a correct one in its knobs alone."""

        def settle(result: Result) -> Result:
            self.ledger.record(candidate, result)
            return result

        def work(dossier: Dossier) -> Result:
            if outcome := self._repeated(dossier):
                return settle(outcome)
            if attached := self.evaluator.attached:
                return attached.enter(candidate, dossier, self.evaluator.spec, self.ledger)
            if not self.evaluator.gpu:
                self.evaluator.check_on_cpu(dossier)
                return settle(dossier.result())
            if not familiar:
                self.evaluator.look_for_races(dossier)
            if not self._reigning:
                self._rebuilt()  # before the GPU is held, as it may have to be compiled
            if not dossier.looks:
                self._check(dossier)
            if variants:
                self._opening.face(None if self._reigning else dossier.build)
            return self._contend(candidate, dossier)

        early = self._opening.take(candidate.source)
        with contextlib.ExitStack() as stack:
            if variants := self._variants.pop(candidate.source, None):
                stack.callback(self._opening.face, None)
                self._opening.begin(variants)
            return self.evaluator.attempt(
                candidate.source, work, settle, hurried=familiar, compiled=compiled, early=early
            )

    def _check(self, dossier: Dossier) -> None:
        # Until its plans are complete, its own Python must run, and perhaps autotune.
        small_only = bool(self._reigning) and dossier.build.recording.complete
        with self.evaluator.station(BESIDE_OTHERS if small_only else ALONE) as station:
            self._hearing(dossier, station, self._rebuilt()).check(raced_next=bool(self._reigning))

    def profile_champion(self) -> None:
        with self.evaluator.station() as station:
            champion = self._champion(station)
        if champion and not champion.entry.result.stalls:
            stalls = profiler.stalls(self.evaluator, champion.build, champion.entry.result)
            with self.evaluator.station():  # under which results are written, so none is written over
                if (entry := self.ledger.champion()) and entry.id == champion.entry.id:
                    self.ledger.record(entry.candidate, entry.result.model_copy(update={"stalls": stalls}))

    def audit_specialist(self) -> bool:
        """Audits a loser that seems to win a case, so that exports may use it there. False if there is none."""
        arguments = [case.arguments for case in self.evaluator.spec.timed]
        told_apart = [at for at, mine in enumerate(arguments) if arguments.count(mine) == 1]
        if not (self.evaluator.gpu and len(arguments) > 1 and (entry := self.ledger.specialist(told_apart))):
            return False

        def work(dossier: Dossier) -> None:
            self.evaluator.prepare_audit(dossier, refereed=True)
            with self.evaluator.station(refereed=True) as station:
                self._challenge(entry.candidate, *self._convene(dossier, station))

        self._rebuilt()  # before the GPU is held
        self.evaluator.attempt(entry.candidate.source, work, functools.partial(self.ledger.record, entry.candidate))
        return True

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

    @staticmethod
    def _hearing(dossier: Dossier, station: Station, champion: Champion | None) -> Hearing:
        slowest_us = max(case.time_us for case in champion.entry.result.measurements) if champion else None
        return Hearing(station, dossier, slowest_us)

    def _convene(self, dossier: Dossier, station: Station) -> tuple[Hearing, Champion | None]:
        champion = self._champion(station)
        return self._hearing(dossier, station, champion), champion

    def _contend(self, candidate: Candidate, dossier: Dossier) -> Result:
        """Goes round again whenever the champion changes, so that it has raced the very one that it replaces."""
        screening: Screening | None = None
        while True:
            if not (screening and self._reigns(screening.rival)):
                with self.evaluator.station() as station:
                    if not (outcome := self._repeated(dossier)):
                        screening = self._screen(*self._convene(dossier, station))
                    if outcome := outcome or (screening and screening.loss):
                        self.ledger.record(candidate, outcome)  # before a twin has its turn
                        return outcome
            assert screening
            with self._shortlist.lead(screening.promise) as leads:
                if not self._reigns(screening.rival):
                    continue
                if not screening.rival:  # the baselines are still compiling
                    self.evaluator.prepare_audit(dossier, refereed=False)
                    with self.evaluator.station() as station:
                        Hearing(station, dossier).audit()
                self.evaluator.prepare_audit(dossier, refereed=True)
                with self.evaluator.station(refereed=True) as station:
                    hearing, champion = self._convene(dossier, station)
                    due = leads() and (champion and champion.entry.id) == screening.rival
                    if due and (result := self._challenge(candidate, hearing, champion)):
                        return result

    def _reigns(self, id: str | None) -> bool:
        return ((champion := self.ledger.champion()) and champion.id) == id

    def _screen(self, hearing: Hearing, champion: Champion | None) -> Screening:
        if not champion:
            return Screening(None, 0.0, None)
        dossier = hearing.dossier
        if not ((looks := dossier.looks) and looks.rival is champion.build):
            looks = racing.look(hearing, champion.build, least_gain(dossier, champion.entry))
        pairs = zip(champion.entry.result.measurements, looks.timings, strict=True)
        result = dossier.result("screened", [relative(old, new.gains[0], new.rounds) for old, new in pairs])
        assert result.speedup
        return Screening(champion.entry.id, result.speedup.value, None if looks.contends else result)

    def _challenge(self, candidate: Candidate, hearing: Hearing, champion: Champion | None) -> Result | None:
        """Records its result, unless the champion has changed meanwhile."""
        hearing.audit()
        result, gains = racing.confirm(hearing, champion.build if champion else None)
        if champion and Ratio.mean(gains, self._weights).low <= least_gain(hearing.dossier, champion.entry):
            self.ledger.record(candidate, result)
            return result
        deposed = overtaken(champion.entry, result.measurements, gains) if champion else None
        with self._rebuilding:
            if not self.ledger.crown(Entry(candidate=candidate, result=result), deposed):
                return None
            self._reigning = candidate.id, hearing.build
        return result

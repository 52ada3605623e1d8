"""The way to the top: a quick screening against the champion, then an audit and a fresh measurement."""

import math
from typing import Protocol

from warpsmith.errors import HostError
from warpsmith.evaluators import profiler
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.evaluator import Dossier, Evaluator
from warpsmith.evaluators.messages import SCREENING, SECOND_LOOK, Effort
from warpsmith.evaluators.station import Station
from warpsmith.records import Candidate, Entry, Measurement, Ratio, Result

LEAST_GAIN = 1.001


class Ledger(Protocol):
    """The results of one problem at one venue."""

    def record(self, candidate: Candidate, result: Result, *, crowned: bool = False) -> None: ...
    def champion(self) -> Entry | None: ...
    def twin(self, fingerprint: str) -> Entry | None: ...


def relative(anchor: Measurement, gain: Ratio, rounds: int) -> Measurement:
    """A measurement from a paired ratio to another, which cancels the drift of the GPU's clock."""
    scaled = {"time_us": anchor.time_us / gain.value, "speedup": anchor.speedup * gain, "rounds": rounds}
    return anchor.model_copy(update=scaled | {"wall_us": None, "baseline_wall_us": None})


class Contest:
    def __init__(self, evaluator: Evaluator, ledger: Ledger) -> None:
        self.evaluator, self.ledger = evaluator, ledger
        self._reigning: tuple[str, Build] | None = None
        self._weights = [case.weight for case in evaluator.spec.timed]

    def enter(self, candidate: Candidate, *, familiar: bool = False) -> Result:
        """Evaluates and records a candidate. A familiar one differs from a correct one in its knobs alone."""

        def settle(result: Result, *, crowned: bool = False) -> Result:
            self.ledger.record(candidate, result, crowned=crowned)
            return result

        def work(dossier: Dossier) -> Result:
            if repeated := self._repeated(dossier):
                return settle(repeated)
            if not self.evaluator.gpu:
                self.evaluator.check_on_cpu(dossier)
                return settle(dossier.result())
            if not familiar:
                self.evaluator.look_for_races(dossier)
            with self.evaluator.station() as station:
                if outcome := self._repeated(dossier) or self._screen(dossier, station):
                    return settle(outcome)
            self.evaluator.look_for_races(dossier)
            with self.evaluator.station() as station:
                # The champion may have changed, to this candidate's twin or to one that it cannot beat.
                if outcome := self._repeated(dossier) or self._outclassed(dossier, station):
                    return settle(outcome)
                result, crowned = self._challenge(dossier, station)
                if crowned:
                    self._reigning = candidate.id, dossier.build
                return settle(result, crowned=crowned)

        return self.evaluator.attempt(candidate.source, work, settle)

    def profile_champion(self) -> None:
        with self.evaluator.station() as station:
            champion = self._champion(station)
        if champion and not champion[0].result.stalls:
            stalls = profiler.stalls(self.evaluator, champion[1], champion[0].result)
            with self.evaluator.station():  # under which results are written, so none is written over
                if (entry := self.ledger.champion()) and entry.id == champion[0].id:
                    self.ledger.record(entry.candidate, entry.result.model_copy(update={"stalls": stalls}))

    def _repeated(self, dossier: Dossier) -> Result | None:
        if not (dossier.build.fingerprint and (twin := self.ledger.twin(dossier.build.fingerprint))):
            return None
        standing = "screened" if twin.result.measurements else "unmeasured"
        return twin.result.model_copy(update={"twin": twin.id, "standing": standing})

    def _champion(self, station: Station) -> tuple[Entry, Build] | None:
        """As the archive has it, since an earlier or a parallel run may have crowned it."""
        if not (entry := self.ledger.champion()):
            return None
        if not self._reigning or self._reigning[0] != entry.id:

            def rebuilt(dossier: Dossier) -> Build:
                if not dossier.build.recording.complete:
                    self.evaluator.rehearse(dossier, station, None)
                return dossier.build

            def lost(result: Result) -> Build:
                raise HostError(f"the champion {entry.id} no longer builds here: {result.reason}")

            self._reigning = entry.id, self.evaluator.attempt(entry.candidate.source, rebuilt, lost)
        return entry, self._reigning[1]

    @staticmethod
    def _slowest_us(champion: tuple[Entry, Build] | None) -> float | None:
        return max(case.time_us for case in champion[0].result.measurements) if champion else None

    def _screen(self, dossier: Dossier, station: Station) -> Result | None:
        """The final result of a candidate that is no contender."""
        self.evaluator.check_on_gpu(dossier, station, self._slowest_us(self._champion(station)), thorough=False)
        return self._look(dossier, station, SCREENING, sigmas=0.5)

    def _outclassed(self, dossier: Dossier, station: Station) -> Result | None:
        return self._look(dossier, station, SECOND_LOOK, sigmas=1.5)

    def _look(self, dossier: Dossier, station: Station, effort: Effort, sigmas: float) -> Result | None:
        if not (champion := self._champion(station)):
            return None
        seconds = station.patience(dossier.build, self._slowest_us(champion))
        timings = station.screen(dossier.build, champion[1], effort, seconds)
        gain = Ratio.mean([timing.gains[0] for timing in timings], self._weights)
        if gain.value * math.exp(-sigmas * gain.error) > LEAST_GAIN:
            return None
        pairs = zip(champion[0].result.measurements, timings, strict=True)
        return dossier.result(
            "screened", [relative(anchor, timing.gains[0], timing.rounds) for anchor, timing in pairs]
        )

    def _challenge(self, dossier: Dossier, station: Station) -> tuple[Result, bool]:
        champion = self._champion(station)
        self.evaluator.audit(dossier, station, self._slowest_us(champion))
        self.evaluator.sanitize(dossier, station)
        seconds = station.patience(dossier.build, self._slowest_us(champion))
        measurements, gains = station.confirm(
            dossier.build, champion[1] if champion else None, dossier.walls or {}, seconds
        )
        crowned = not champion or Ratio.mean(gains, self._weights).low > LEAST_GAIN
        if champion and crowned:
            # Brings the deposed one's figures to the same clock, so that the two compare as measured.
            old = champion[0].result
            refreshed = [
                relative(new, Ratio(value=1 / gain.value, error=gain.error), new.rounds).model_copy(
                    update={"wall_us": before.wall_us, "baseline_wall_us": before.baseline_wall_us}
                )
                for new, gain, before in zip(measurements, gains, old.measurements, strict=True)
            ]
            self.ledger.record(champion[0].candidate, old.model_copy(update={"measurements": refreshed}))
        return dossier.result("confirmed", measurements), crowned

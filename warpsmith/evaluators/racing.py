"""Paired timings of the candidate in a hearing: against the champion, and against the baselines."""

import math

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.dossier import Looks
from warpsmith.evaluators.hearing import Hearing, draws_for
from warpsmith.evaluators.messages import CONFIRMING, SCREENING, SECOND_LOOK, Case, Effort, Rejected, Timing
from warpsmith.evaluators.station import Bench
from warpsmith.records import Measurement, Ratio, Result, Verdict

BASELINE_SECONDS = 30.0  # on top of a candidate's deadline, as a baseline may be far slower
LEAST_GAIN = 1.001
CLEAR_GAIN = 1.05  # needs no second look
DISTURBED = 0.02  # a first look with a larger error, as when another process was starting, decides nothing
# To go on, a candidate must be ahead by so many standard errors at each look.
LOOKS = ((SCREENING, 0.5), (SECOND_LOOK, 1.5))


def _race(
    hearing: Hearing, bench: Bench, case: Case, champion: Build | None, effort: Effort, draws: int, seconds: float
) -> Timing:
    builds = {"challenger": hearing.build} | ({"champion": champion} if champion else {})
    # The precision is wanted of the mean over the cases, in which their errors partly cancel.
    effort = effort.model_copy(update={"precision": effort.precision * math.sqrt(len(hearing.station.spec.timed))})
    with bench.at_risk() as worker:
        places = [bench.put(*pair) for pair in builds.items()]
        trials = hearing.arena.stage(case, draws_for(draws, case, *builds.values()))
        timing = worker.call(
            "time", Timing, case=case.index, trials=trials, places=places, effort=effort, seconds=seconds
        )
        accuracy = hearing.arena.grade(case, trials[:-1][: timing.blocks] + trials[-1:])
    hearing.dossier.note("the outputs of timed calls", accuracy)
    gpu = hearing.station.gpu
    if timing.time_us < (floor := (case.certain_bytes - gpu.target.cache_bytes) / gpu.peak_bytes_per_second * 1e6):
        reason = f"{timing.time_us:.1f} us on {case.label} is less than the {floor:.1f} us that its traffic must take"
        raise Rejected(Verdict.INVALID, reason)
    return timing


def screen(hearing: Hearing, champion: Build, effort: Effort) -> list[Timing]:
    station = hearing.station
    return [_race(hearing, station.bench(), case, champion, effort, 2, hearing.seconds) for case in station.spec.timed]


def look(hearing: Hearing, rival: Build, least_gain: float) -> Looks:
    for effort, sigmas in LOOKS:
        timings = screen(hearing, rival, effort)
        gain = Ratio.mean([timing.gains[0] for timing in timings], [case.weight for case in hearing.station.spec.timed])
        ahead = gain.value * math.exp(-sigmas * gain.error) > least_gain
        disturbed = gain.error > DISTURBED and gain.high > 1
        if not disturbed and (not ahead or gain.value > CLEAR_GAIN):
            break
    return Looks(rival, timings, gain, ahead)


def confirm(hearing: Hearing, champion: Build | None) -> tuple[Result, list[Ratio]]:
    """A fresh measurement beside the baselines. Also gives the gain over the champion, case by case."""
    station, measurements, gains = hearing.station, [], []
    for case in station.spec.timed:
        names, referee = station.baselines(case), station.referee()
        timing = _race(hearing, referee, case, champion, CONFIRMING, 3, hearing.seconds + BASELINE_SECONDS)
        speedups = dict(zip(names, timing.gains[-len(names) :], strict=True))
        fastest = min(names, key=lambda name: speedups[name].value)
        gains += timing.gains[: -len(names)]
        measurements.append(
            Measurement(
                case=case.label,
                weight=case.weight,
                time_us=timing.time_us,
                speedup=speedups[fastest],
                baselines_us={name: timing.time_us * speedups[name].value for name in names},
                rounds=timing.rounds,
                memory_us=case.memory_us,
                compute_us=case.compute_us,
                wall_us=(hearing.dossier.walls or {})[case.index],
                baseline_wall_us=hearing.wall_us(referee.worker, case, graded=False, name=fastest),
            )
        )
    result = hearing.dossier.result("confirmed", measurements)
    return result.model_copy(update={"own_share": hearing.own_share()}), gains

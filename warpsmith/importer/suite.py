"""Evolves a folder of KernelBench problems, one after the other, and sums up the results as KernelBench does."""

import contextlib
import random
import re
import statistics
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from warpsmith.archive import Archive
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.examiner import Examiner
from warpsmith.evaluators.processes import Nursery
from warpsmith.importer.creating import model_options, write_folder
from warpsmith.importer.models import Modeller, defines_model
from warpsmith.problems.files import read_problem, read_source
from warpsmith.records import Entry, Ratio, Record, Venue, digest
from warpsmith.search.progress import INTERRUPTED, Listener
from warpsmith.search.session import Session
from warpsmith.settings import Settings

BASELINES = ("eager", "torch.compile")
THRESHOLDS = (0.0, 0.5, 1.0, 1.05, 1.5, 2.0)


class Outcome(Record):
    name: str
    correct: bool = False
    cause: str = ""  # why not
    candidate: str | None = None
    time_us: float | None = None
    speedups: dict[str, Ratio] = {}  # by baseline; empty without a GPU
    venue: Venue | None = None


class Summary(Record):
    """Against one baseline. A failed problem counts in each fast_p as not fast, and not in the mean."""

    measured: int
    fast: dict[float, float]  # the share of all problems whose speed-up is above p
    surely_faster: float  # the share whose whole 95% interval is above 1
    geometric_mean: float


class Report(Record):
    outcomes: list[Outcome]
    baselines: dict[str, Summary]
    interrupted: bool


class Note(Record):
    """Kept in a problem's folder, so that the next run can skip it."""

    job: str  # a digest of the problem's text and of all that was asked for
    outcome: Outcome


def problem_files(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder")
    paths = [path for path in folder.rglob("*.py") if path.name != "problem.py" and "get_inputs" in read_source(path)]
    if not (paths := [path for path in paths if defines_model(path)]):
        raise InputError(f"{folder} holds no file that defines `Model` and `get_inputs`")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.as_posix()))


def draw(paths: list[Path], sample: int | None, seed: int) -> list[Path]:
    """A larger sample with the same seed holds the smaller one."""
    if sample is not None and not 0 < sample <= len(paths):
        raise InputError(f"cannot draw a sample of {sample} from {len(paths)} problems")
    chance = random.Random(seed)
    drawn = set(sorted(paths, key=lambda _: chance.random())[:sample])
    return [path for path in paths if path in drawn]


def speedups(entry: Entry) -> dict[str, Ratio]:
    """Each baseline was timed in the same race as the fastest, so it is given that one's error."""
    cases = entry.result.measurements
    return {
        name: Ratio.mean(
            [Ratio(value=case.baselines_us[name] / case.time_us, error=case.speedup.error) for case in cases],
            [case.weight for case in cases],
        )
        for name in BASELINES
        if cases and all(name in case.baselines_us for case in cases)
    }


def summarise(outcomes: list[Outcome]) -> dict[str, Summary]:
    return {
        name: Summary(
            measured=len(ratios),
            fast={p: sum(ratio.value > p for ratio in ratios) / len(outcomes) for p in THRESHOLDS},
            surely_faster=sum(ratio.low > 1 for ratio in ratios) / len(outcomes),
            geometric_mean=statistics.geometric_mean(ratio.value for ratio in ratios),
        )
        for name in BASELINES
        if (ratios := [outcome.speedups[name] for outcome in outcomes if name in outcome.speedups])
    }


class Suite:
    def __init__(self, work: Path, precision: str | None, settings: Settings, listener: Listener) -> None:
        self.work, self.settings, self.listener = work, settings, listener
        self.options: dict[str, Any] = model_options(precision, evaluating=False)

    def run(self, folder: Path, sample: int | None, seed: int, *, retry: bool = False) -> Report:
        """Skips a problem that an earlier run has finished with these settings, unless it failed and `retry`."""
        paths, outcomes, interrupted = draw(problem_files(folder), sample, seed), list[Outcome](), False
        Archive(self.settings.archive, create=True).database.close()
        with contextlib.closing(Nursery()) as self.nursery, Modeller(self.nursery) as self.modeller:
            with (examiner := Examiner(self.nursery)).judge:
                host = examiner.describe_host()
            asked = [host.toolchain, *(gpu.target.device for gpu in host.gpus[:1]), self.settings.model_dump_json()]
            try:
                for number, path in enumerate(paths, 1):
                    name = "-".join(path.relative_to(folder).with_suffix("").parts)
                    self.listener.step(f"problem {number} of {len(paths)}: {name}")
                    outcomes.append(
                        self._settle(path, name, digest(read_source(path), str(self.options), *asked), retry)
                    )
            except KeyboardInterrupt:
                interrupted = True
        return Report(outcomes=outcomes, baselines=summarise(outcomes), interrupted=interrupted)

    def _settle(self, path: Path, name: str, job: str, retry: bool) -> Outcome:
        kept = self.work / name / "outcome.json"
        with contextlib.suppress(OSError, ValidationError):
            if (note := Note.model_validate_json(kept.read_bytes())).job == job and (note.outcome.correct or not retry):
                return note.outcome
        try:
            outcome = self._evolve(path, name)
        except (InputError, HostError) as error:
            outcome = Outcome(name=name, cause=" ".join(str(error).split()))
            self.listener.warn(f"{name}: {outcome.cause}")
        write_folder(kept.parent, {kept.name: Note(job=job, outcome=outcome).model_dump_json().encode()}, force=True)
        return outcome

    def _evolve(self, path: Path, name: str) -> Outcome:
        from warpsmith.search.run import Run

        files = self.modeller.files(path, self.options, self.settings.target)
        write_folder(self.work / name, files, force=True)
        with Session(read_problem(self.work / name), self.settings, self.listener, self.nursery) as session:
            progress = Run(session).evolve(files["seed.py"].decode())
        if progress.ended == INTERRUPTED:
            raise KeyboardInterrupt
        best = progress.best or progress.seed
        assert best
        if best.result.verdict == "correct" and not best.result.resources:
            return Outcome(name=name, cause="PyTorch does all the work of the best candidate", candidate=best.id)
        correct = best.result.verdict == "correct"
        return Outcome(
            name=name,
            correct=correct,
            cause="" if correct else f"{best.result.verdict}: {best.result.reason}",
            candidate=best.id,
            time_us=best.result.time_us,
            speedups=speedups(best),
            venue=progress.venue,
        )

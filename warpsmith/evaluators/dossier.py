"""What is known of a candidate on its way to a result."""

from dataclasses import dataclass, field
from typing import NamedTuple

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.examiner import worst
from warpsmith.evaluators.messages import Rejected, Timing
from warpsmith.records import Accuracy, Measurement, Ratio, Result, Standing, Verdict


class Looks(NamedTuple):
    """The outcome of brief races against a rival."""

    rival: Build
    timings: list[Timing]  # by case
    gain: Ratio
    contends: bool


@dataclass
class Dossier:
    build: Build
    passed: list[str] = field(default_factory=list)
    accuracy: Accuracy | None = None
    simulated: bool = False
    walls: dict[int, float] | None = None  # once its own Python has run on the GPU
    looks: Looks | None = None  # taken ahead of its turn
    audited: bool = False

    def note(self, check: str, accuracy: Accuracy | None = None) -> None:
        self.passed += [] if check in self.passed else [check]
        self.accuracy = worst([self.accuracy, accuracy])

    def result(self, standing: Standing = "unmeasured", measurements: list[Measurement] | None = None) -> Result:
        scope = "; only with the configs that its autotuner chose" if self.build.recording.autotuned else ""
        return Result(
            verdict=Verdict.CORRECT,
            reason="passed: " + ", ".join(self.passed) + scope,
            standing=standing,
            fingerprint=self.build.fingerprint,
            resources=self.build.resources,
            autotuned=self.build.recording.autotuned,
            accuracy=self.accuracy,
            measurements=measurements or [],
        )

    def rejection(self, error: Rejected) -> Result:
        return self.result().model_copy(
            update={"verdict": error.verdict, "reason": error.reason, "accuracy": error.accuracy}
        )

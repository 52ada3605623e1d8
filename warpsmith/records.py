"""The facts that the parts of Warpsmith hand to each other."""

import hashlib
import math
from enum import StrEnum
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

CASE_MARGIN = 1.01  # beyond the intervals, before one kernel takes a case from another
Z95 = 1.96
TUNERS = ("tuner", "random")  # the agents that change knob values alone
# By kernel under `@triton.autotune`: the values of each of its configs, the winner first.
AutotunedConfigs = dict[str, list[dict[str, bool | int | float | str | None]]]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class Verdict(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    INVALID = "invalid"
    COMPILE_ERROR = "compile_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    DEADLOCK = "deadlock"
    RACE = "race"
    UNCHECKED = "unchecked"

    @property
    def rejected(self) -> bool:
        return self not in (Verdict.CORRECT, Verdict.UNCHECKED)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


class Candidate(Record):
    problem: str
    source: str = Field(repr=False)
    agent: str
    parent: str | None = None
    other_parent: str | None = None
    note: str = ""
    family: str  # shared by candidates that differ in knob values alone

    @property
    def id(self) -> str:
        return digest(self.problem, self.source)


class Venue(Record):
    """Where results were obtained. Times from two venues are never ranked together."""

    target: str
    device: str  # empty where there was no GPU
    toolchain: str


class Ratio(Record):
    """A measured ratio with the standard error of its logarithm."""

    value: float
    error: float = 0.0

    @property
    def low(self) -> float:
        return self.value * math.exp(-Z95 * self.error)

    @property
    def high(self) -> float:
        return self.value * math.exp(Z95 * self.error)

    def __mul__(self, other: "Ratio") -> "Ratio":
        return Ratio(value=self.value * other.value, error=math.hypot(self.error, other.error))

    @classmethod
    def mean(cls, ratios: list[Self], weights: list[float]) -> Self:
        """The weighted geometric mean of independent ratios."""
        shares = [(ratio, weight / sum(weights)) for ratio, weight in zip(ratios, weights, strict=True)]
        return cls(
            value=math.prod(ratio.value**share for ratio, share in shares),
            error=math.hypot(*(ratio.error * share for ratio, share in shares)),
        )


class Measurement(Record):
    """One timed case. Wall times are taken for contenders only."""

    case: str
    weight: float
    time_us: float
    speedup: Ratio
    baselines_us: dict[str, float]
    rounds: int
    memory_us: float  # the least traffic at the measured copy rate
    compute_us: float  # the matrix arithmetic at the vendor library's measured rate
    wall_us: float | None = None
    baseline_wall_us: float | None = None

    @property
    def baseline(self) -> str:
        return min(self.baselines_us, key=self.baselines_us.__getitem__)

    def beats(self, other: "Measurement") -> bool:
        """Results of different moments must agree in their times, and in their ratios to the baseline."""
        return self.speedup.low > CASE_MARGIN * other.speedup.high and CASE_MARGIN * self.time_us < other.time_us


class Resources(Record):
    """What one launch of a compiled kernel takes from the device."""

    kernel: str
    case: str
    registers: int
    spill_bytes: int
    code_bytes: int = 0  # if known
    shared_bytes: int
    warps: int
    programs: int
    instructions: dict[str, int] = {}  # matrix and copy instructions, by name


class Accuracy(Record):
    """The element that came closest to its bound, or went furthest past it."""

    case: str
    draw: str
    output: int
    index: list[int]
    got: float
    expected: float
    rtol: float
    atol: float
    share: float  # of the allowed error; above 1 is wrong
    norm_error: float
    norm_bound: float

    def __str__(self) -> str:
        digits = 6 if f"{self.got:.6g}" != f"{self.expected:.6g}" or self.share <= 1 else 17
        return (
            f"output {self.output}{self.index} is {self.got:.{digits}g} for {self.expected:.{digits}g}, "
            f"{self.share:.3g} of the allowed error (rtol {self.rtol:.2g}, atol {self.atol:.2g}; norm error "
            f"{self.norm_error:.2g} of {self.norm_bound:.2g}), on {self.draw} inputs of {self.case}"
        )


Standing = Literal["unmeasured", "screened", "confirmed"]


class Result(Record):
    """All that one venue found out about one candidate."""

    verdict: Verdict
    reason: str = ""
    standing: Standing = "unmeasured"
    fingerprint: str | None = None  # of its binaries and launches
    twin: str | None = None  # the earlier candidate with that fingerprint, whose result this repeats
    resources: list[Resources] = []
    autotuned: AutotunedConfigs = {}
    accuracy: Accuracy | None = None
    stalls: dict[str, float] = {}  # Nsight Compute's reasons, as shares of the cycles between issues
    own_share: float | None = None  # of the time, spent in its own kernels; only where it also calls a library
    measurements: list[Measurement] = []

    @property
    def speedup(self) -> Ratio | None:
        return self._mean([case.speedup for case in self.measurements])

    @property
    def time_us(self) -> float | None:
        mean = self._mean([Ratio(value=case.time_us) for case in self.measurements])
        return mean.value if mean else None

    def _mean(self, ratios: list[Ratio]) -> Ratio | None:
        return Ratio.mean(ratios, [case.weight for case in self.measurements]) if ratios else None


class Entry(Record):
    """A candidate with its result at one venue."""

    candidate: Candidate
    result: Result

    @property
    def id(self) -> str:
        return self.candidate.id


Role = Literal["diagnose", "edit", "cross", "port", "repair"]


class Exchange(Record):
    """A prompt and, once there is one, its reply."""

    id: int | None = None
    role: str
    author: str
    parent: str
    other_parent: str | None = None
    candidate: str | None = None  # what the reply became
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    fault: str = ""  # why it became nothing
    draft: str | None = None  # the text to edit, where that is a faulty kernel and not the parent
    prompt: str
    reply: str | None = None

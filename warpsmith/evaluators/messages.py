"""What the parent and its workers say to each other, apart from plans."""

from pathlib import Path
from typing import Literal

from warpsmith.evaluators.plan import Packed, View
from warpsmith.limits import REASON_CHARACTERS
from warpsmith.records import Accuracy, Ratio, Record, Verdict
from warpsmith.targets import Target, Toolchain

# A fault that the simulator has found, or an exception out of the kernel file that leaves the device usable.
Origin = Literal["simulator", "python"]


class Rejected(Exception):
    """Ends a candidate's evaluation with a verdict."""

    def __init__(
        self,
        verdict: Verdict,
        reason: str,
        accuracy: Accuracy | None = None,
        *,
        doubtful: bool = False,
        origin: Origin | None = None,
    ) -> None:
        if len(reason) > REASON_CHARACTERS:
            reason = f"{reason[: REASON_CHARACTERS // 2]}\n[...]\n{reason[-REASON_CHARACTERS // 2 :]}"
        super().__init__(reason)
        self.verdict, self.reason, self.accuracy, self.origin = verdict, reason, accuracy, origin
        self.doubtful = doubtful  # the host may be to blame, so it must happen twice to count


class Confinement(Record):
    gpu: bool = False
    reads: list[Path] = []
    writes: list[Path] = []


class Birth(Record):
    """The request for a new worker."""

    service: str  # module:class, within `warpsmith.evaluators.worker`
    confinement: Confinement | None = None
    memory_bytes: int | None = None
    kin: str | None = None  # workers of one kin share a compile cache
    cache: Path | None = None  # or else that of a live worker
    wrapper: list[str] = []  # a tool to run it under, in a new interpreter
    environment: dict[str, str] = {}


class Gpu(Record):
    target: Target
    uuid: str
    peak_bytes_per_second: float


class Host(Record):
    toolchain: str
    tools: Toolchain
    gpus: list[Gpu]

    def serving(self, named: Target | None) -> "Host":
        """Gives the GPUs that are of the named target's kind its name."""

        def renamed(gpu: Gpu) -> Gpu:
            if named and (named.backend, named.arch) == (gpu.target.backend, gpu.target.arch):
                return gpu.model_copy(update={"target": gpu.target.model_copy(update={"name": named.name})})
            return gpu

        return self.model_copy(update={"gpus": [*map(renamed, self.gpus)]})


class Returned(View):
    """One of the reference's results. New buffers count on from the inputs."""

    rearranged: bool  # the reference has made a copy to get its axes into this order


class Case(Record):
    index: int
    label: str
    weight: float  # 0 where it is only checked
    small: bool  # a CPU can run it
    derived: bool  # not the problem's own, so a kernel may refuse it
    arguments: Packed
    sizes: list[int]  # of the input buffers
    spent: list[int]  # the arguments, as views, that only the kernel may overwrite
    updated: list[int]  # the arguments, as views, that the reference changes: further outputs
    results: dict[int, Returned]  # those with axes; none where the reference has not run, or any layout will do
    output_bytes: int
    certain_bytes: float  # the traffic that no kernel can avoid
    reference_seconds: float
    memory_us: float
    compute_us: float

    @property
    def writable(self) -> dict[int, list[View]]:
        """The input buffers that the kernel may change, each with the views of it that it may."""
        found: dict[int, list[View]] = {}
        for view in (self.arguments.views[index] for index in (*self.spent, *self.updated)):
            found.setdefault(view.buffer, []).append(view)
        return found


class Spec(Record):
    """A loaded problem, less anything that tells its answers."""

    cases: list[Case]
    allowed_ops: list[str]
    allow_tf32: bool
    arena_bytes: int

    @property
    def timed(self) -> list[Case]:
        return [case for case in self.cases if case.weight]


class Slot(Record):
    offset: int
    dtype: str
    shape: list[int]


class Trial(Record):
    """Where one draw's input buffers lie in the arena, and where its outputs are to go."""

    draw: str
    inputs: list[int]
    outputs: list[Slot]


class Effort(Record):
    """When a paired timing stops: at this precision, at a sure loss, or out of time."""

    precision: float  # half-width of the 95% interval of each ratio
    seconds: float
    min_rounds: int
    drop_losers: bool = False


class Timing(Record):
    time_us: float  # of the first rival
    gains: list[Ratio]  # how much faster that is than each of the others
    rounds: int
    blocks: int


SCREENING = Effort(precision=0.005, seconds=0.02, min_rounds=6, drop_losers=True)
SECOND_LOOK = Effort(precision=0.003, seconds=0.15, min_rounds=16, drop_losers=True)
CONFIRMING = Effort(precision=0.0025, seconds=3.0, min_rounds=30)

"""A post takes candidates for one GPU, or for a machine that has none."""

import abc

from warpsmith.errors import HostError
from warpsmith.evaluators import profiler
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.contest import Contest, Ledger
from warpsmith.evaluators.evaluator import LEAST_COMPILE_SECONDS, LEAST_FREE_SHARE, Evaluator
from warpsmith.evaluators.messages import Rejected, Spec
from warpsmith.evaluators.plan import Recording
from warpsmith.records import AutotunedConfigs, Candidate, Record, Result, Venue
from warpsmith.targets import Target


class Facts(Record):
    venue: Venue
    target: Target
    spec: Spec
    cores: int


class Post(abc.ABC):
    """Many threads may use one. A call that raises `HostError`, `InputError` or `Closed` puts it out of the run."""

    facts: Facts  # once it has started

    def __init__(self, name: str, *, has_gpu: bool, pool: str = "", awaited: bool = True) -> None:
        self.name, self.has_gpu = name, has_gpu
        self.pool = pool  # posts of one pool share their cores
        self.awaited = awaited  # it may bring a further venue, so the run does not end before it has started

    @abc.abstractmethod
    def start(self) -> Facts:
        """Finds its device and loads the problem."""

    @abc.abstractmethod
    def open(self, ledger: Ledger) -> None:
        """Joins a contest."""

    @abc.abstractmethod
    def prepare(self) -> list[str]:
        """Works out the answers, while candidates may compile. Gives the trivial kernels that would pass."""

    @abc.abstractmethod
    def enter(self, candidate: Candidate, familiar: bool, compiled: Recording | None) -> Result: ...

    @abc.abstractmethod
    def compile(self, source: str, client: Facts) -> Recording | None:
        """For another post, which compiles by itself where this gives nothing. So every verdict is that one's."""

    @abc.abstractmethod
    def first_configs(self, source: str) -> AutotunedConfigs:
        """For each of a kernel's autotuners, the first config that fits. Finding it takes no GPU."""

    @abc.abstractmethod
    def profile_champion(self) -> None: ...

    @abc.abstractmethod
    def audit_specialist(self) -> bool: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class LocalPost(Post):
    def __init__(self, evaluator: Evaluator, name: str, *, has_gpu: bool, awaited: bool = True) -> None:
        super().__init__(name, has_gpu=has_gpu, awaited=awaited)
        self.evaluator = evaluator
        self._can_profile = profiler.available()

    def start(self) -> Facts:
        self.evaluator.find_device()
        self._demand_memory()
        return self._load()

    def _demand_memory(self) -> None:
        if gpu := self.evaluator.gpu:
            free, total = self.evaluator.examiner.ask("free_memory", int), gpu.target.memory_bytes
            if free < total * LEAST_FREE_SHARE:
                raise HostError(f"the GPU is full: {free / 2**30:.1f} of {total / 2**30:.0f} GiB are free")

    def _load(self) -> Facts:
        (evaluator := self.evaluator).load_problem()
        return Facts(venue=evaluator.venue, target=evaluator.target, spec=evaluator.spec, cores=evaluator.cores)

    def open(self, ledger: Ledger) -> None:
        self.contest = Contest(self.evaluator, ledger)

    def prepare(self) -> list[str]:
        return self.evaluator.prepare_for_search()

    def enter(self, candidate: Candidate, familiar: bool, compiled: Recording | None) -> Result:
        return self.contest.enter(candidate, familiar=familiar, compiled=compiled)

    def compile(self, source: str, client: Facts) -> Recording | None:
        with Build(self.evaluator.nursery, self.evaluator.settings, client.target, source) as build:
            build.compile_seconds = 2 * LEAST_COMPILE_SECONDS
            try:
                build.compile(client.spec)
            except Rejected:
                return None
            return build.recording if build.recording.complete else None

    def first_configs(self, source: str) -> AutotunedConfigs:
        return self.evaluator.attempt(source, lambda dossier: dossier.build.recording.autotuned, lambda _: {})

    def profile_champion(self) -> None:
        try:
            if self._can_profile:
                self.contest.profile_champion()
        except HostError as error:
            self._can_profile = False
            self.evaluator.warn(f"Nsight Compute does not work here, so leaders have no stall reasons: {error}")

    def audit_specialist(self) -> bool:
        return self.contest.audit_specialist()

    def close(self) -> None:
        self.evaluator.__exit__()


class FirstPost(LocalPost):
    """Its evaluator has found its device already, and is left open, as the others' workers descend from it."""

    def start(self) -> Facts:
        if len(self.evaluator.host.gpus) > 1:
            self._demand_memory()
        return self._load()

    def close(self) -> None:
        pass


def local_posts(first: Evaluator) -> list[Post]:
    """One for each GPU of the target, or else one for the CPU."""
    first.find_device()
    gpus = {
        f"GPU {n}": gpu for n, gpu in enumerate(first.host.gpus) if first.settings.target in (None, gpu.target.name)
    }
    devices = [gpu.target.device for gpu in gpus.values()]
    return [
        FirstPost(first, name, has_gpu=True)
        if gpu == first.gpu
        else LocalPost(first.sibling(gpu.uuid), name, has_gpu=True, awaited=gpu.target.device not in devices[:n])
        for n, (name, gpu) in enumerate(gpus.items())
    ] or [FirstPost(first, "the CPU", has_gpu=False)]

"""Evolves a folder of problems. Several are under way at once, so that the GPU waits for none of them to start."""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from warpsmith import targets
from warpsmith.agents.llm.meter import Meter
from warpsmith.archive import Archive
from warpsmith.errors import HostError, InputError, SeedRejected
from warpsmith.evaluators.examiner import Examiner
from warpsmith.evaluators.processes import Closed, Nursery
from warpsmith.fleet.connection import connected
from warpsmith.importer.creating import model_options, write_folder
from warpsmith.importer.finding import draw, kernels_beside, name_of, problem_files
from warpsmith.importer.kernels import standalone
from warpsmith.importer.models import Modeller, declaration
from warpsmith.importer.scores import Outcome, Report, outcome_of, summarise
from warpsmith.importer.workfolder import WorkFolder, digest_of
from warpsmith.problems.files import read_problem, read_source
from warpsmith.records import digest
from warpsmith.search.progress import Listener, Progress
from warpsmith.search.session import Session
from warpsmith.settings import Settings

CORES_PER_PROBLEM = 2
UNKNOWN_FOOTPRINT = 0.3  # of the GPU's memory


class Room:
    """The GPU's memory, as shares. A problem that needs more than all of it runs alone."""

    def __init__(self) -> None:
        self._shares: list[float] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taken(self, share: float) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._shares or sum(self._shares) + share <= 1)
            self._shares.append(share)
        try:
            yield
        finally:
            with self._changed:
                self._shares.remove(share)
                self._changed.notify_all()


class Named(Listener):
    """Tells which of several problems has something to say."""

    def __init__(self, listener: Listener, name: str) -> None:
        self._listener, self._name = listener, name

    def warn(self, message: str) -> None:
        self._listener.warn(f"{self._name}: {message}")


class Suite:
    def __init__(self, work: Path, precision: str | None, settings: Settings, listener: Listener) -> None:
        self.work, self.settings, self.listener = work, settings, listener
        self.options: dict[str, Any] = model_options(precision, evaluating=False)
        self._room = Room()
        self._modellers: dict[int, Modeller] = {}  # by thread; they end with the nursery
        # A budget of minutes would be spent waiting for the others, and the calls to a model are capped per run.
        alone = settings.candidates is None or settings.minutes or settings.model or settings.agent_command
        cores = settings.workers or len(os.sched_getaffinity(0))
        self._at_once = 1 if alone else max(1, cores // CORES_PER_PROBLEM)

    def _vet_settings(self, stack: contextlib.ExitStack) -> None:
        """A fault of these would otherwise count as a failure of each problem."""
        from warpsmith.search.run import writers_for

        settings = self.settings
        if settings.ray:
            stack.enter_context(connected(settings.ray))
        elif settings.target and settings.target not in {gpu.target.name for gpu in self.host.gpus}:
            targets.find(settings.target)
        for writer in writers_for(settings, Meter(settings)):
            writer.close()

    def run(self, folder: Path, sample: int | None, seed: int, *, retry: bool = False) -> Report:
        """Skips a problem that an earlier run has finished with these settings, unless it failed and `retry`."""
        paths, interrupted = draw(problem_files(folder, self.listener.warn), sample, seed), False
        if self.options and paths[0].name == "problem.py":
            raise InputError(f"--precision converts model files, but {folder} holds problems with kernels of their own")
        Archive(self.settings.archive, create=True).database.close()
        self.nursery = Nursery(python=targets.python_for(self.settings))
        with (
            contextlib.ExitStack() as stack,
            ThreadPoolExecutor(self._at_once) as pool,
            contextlib.closing(self.nursery),
        ):
            with (examiner := Examiner(self.nursery)).judge:
                self.host = examiner.describe_host()
            self._vet_settings(stack)
            places: dict[str, WorkFolder] = {}
            for path in paths:
                place = WorkFolder.claim(self.work, name_of(path, folder), path, places)
                places[place.path.name] = place
            jobs = [pool.submit(self._settle, place, retry) for place in places.values()]
            try:
                for number, (name, job) in enumerate(zip(places, jobs, strict=True), 1):
                    self.listener.step(f"problem {number} of {len(paths)}: {name}")
                    job.result()
            except KeyboardInterrupt:
                interrupted = True
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        outcomes = [job.result() for job in jobs if not (job.cancelled() or job.exception())]
        return Report(outcomes=outcomes, baselines=summarise(outcomes), interrupted=interrupted)

    def _settle(self, place: WorkFolder, retry: bool) -> Outcome:
        name = place.path.name
        host = [self.host.toolchain, *(gpu.target.device for gpu in self.host.gpus[:1])]
        job = digest(digest_of(place.source), str(self.options), *host, self.settings.model_dump_json())
        if (outcome := place.kept(job, self.settings.archive)) and (outcome.correct or not retry):
            return outcome
        try:
            outcome = outcome_of(name, self._evolve(place.source, name))
        except (InputError, HostError) as error:
            if self.nursery.closed:
                raise Closed from None
            outcome = Outcome(name=name, cause=" ".join(str(error).split()), host_fault=isinstance(error, HostError))
            self.listener.warn(f"{name}: {outcome.cause}")
        if not outcome.host_fault:
            place.keep(job, outcome)
        return outcome

    def _seeds(self, path: Path, name: str) -> tuple[Path, list[str]]:
        """A model that may call the vendor's library gets a second seed, which does not."""
        if path.name == "problem.py":
            return path, [standalone(read_source(kernel), kernel) for kernel in kernels_beside(path)]
        modeller = self._modellers.setdefault(threading.get_ident(), Modeller(self.nursery))
        drafts = [files := modeller.files(path, self.options, self.settings.target)]
        write_folder(self.work / name, files, force=True)
        if not files["problem.py"].endswith(declaration("ALLOWED_OPS", []).encode()):
            with contextlib.suppress(InputError):
                drafts.append(modeller.files(path, self.options, self.settings.target, vendor=False))
        return self.work / name / "problem.py", [draft["seed.py"].decode() for draft in drafts]

    def _share(self, problem: Path) -> float:
        if self._at_once == 1 or not self.host.gpus:
            return 0.0
        with (examiner := Examiner(self.nursery)).judge:
            footprint: int | None = examiner.ask("footprint", int | None, path=problem.absolute())
        return footprint / self.host.gpus[0].target.memory_bytes if footprint else UNKNOWN_FOOTPRINT

    def _evolve(self, path: Path, name: str) -> Progress:
        from warpsmith.search.run import Run

        problem, sources = self._seeds(path, name)
        listener = Named(self.listener, name) if self._at_once > 1 else self.listener
        with self._room.taken(self._share(problem)):
            while True:
                try:
                    with Session(read_problem(problem), self.settings, listener, self.nursery) as session:
                        return Run(session).evolve(*sources)
                except SeedRejected as rejection:
                    if not (sources := sources[1:]):
                        raise
                    listener.warn(f"the next kernel is tried, as {rejection}")

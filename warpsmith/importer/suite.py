"""Evolves a folder of problems. Several are under way at once, so that the GPU waits for none of them to start."""

import contextlib
import os
import random
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from warpsmith import seeds, targets
from warpsmith.archive import Archive
from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.examiner import Examiner
from warpsmith.evaluators.processes import Closed, Nursery
from warpsmith.importer.creating import model_options, write_folder
from warpsmith.importer.kernels import standalone
from warpsmith.importer.models import Modeller, declaration
from warpsmith.importer.scores import Outcome, Report, outcome_of, summarise
from warpsmith.problems.definition import is_model
from warpsmith.problems.files import parse, read_problem, read_source, top_level_names
from warpsmith.records import Record, digest
from warpsmith.search.progress import Listener, Progress
from warpsmith.search.session import Session
from warpsmith.settings import Settings

CORES_PER_PROBLEM = 2
UNKNOWN_FOOTPRINT = 0.3  # of the GPU's memory


class Note(Record):
    """Kept in a problem's folder, so that the next run can skip it."""

    job: str  # a digest of the problem's text and of all that was asked for
    outcome: Outcome


def content(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


def may_define(path: Path, wanted: Callable[[set[str]], bool]) -> bool:
    """A file that does not parse counts, so that it fails as one problem, and neither ends the suite nor is missed."""
    with contextlib.suppress(InputError):
        return wanted(set(top_level_names(parse(read_source(path), str(path)))))
    return True


def problem_files(folder: Path) -> list[Path]:
    """Its KernelBench files, or else its problems that have kernels beside them, in the order of their numbers."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder")
    paths = [path for path in folder.rglob("*.py") if path.name != "problem.py" and b"get_inputs" in content(path)]
    paths = [path for path in paths if may_define(path, is_model)]
    if not (paths := paths or [*filter(kernels_beside, folder.rglob("problem.py"))]):
        raise InputError(f"{folder} holds no file that defines `Model` and `get_inputs`, and no problem with a kernel")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.as_posix()))


def kernels_beside(problem: Path) -> list[Path]:
    return [path for path in seeds.beside(problem) if may_define(path, lambda names: "run" in names)]


def draw(paths: list[Path], sample: int | None, seed: int) -> list[Path]:
    """A larger sample with the same seed holds the smaller one."""
    if sample is not None and not 0 < sample <= len(paths):
        raise InputError(f"cannot draw a sample of {sample} from {len(paths)} problems")
    chance = random.Random(seed)
    drawn = set(sorted(paths, key=lambda _: chance.random())[:sample])
    return [path for path in paths if path in drawn]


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

    def run(self, folder: Path, sample: int | None, seed: int, *, retry: bool = False) -> Report:
        """Skips a problem that an earlier run has finished with these settings, unless it failed and `retry`."""
        paths, interrupted = draw(problem_files(folder), sample, seed), False
        if self.options and paths[0].name == "problem.py":
            raise InputError(f"--precision converts model files, but {folder} holds problems with kernels of their own")
        Archive(self.settings.archive, create=True).database.close()
        self.nursery = Nursery(python=targets.python_for(self.settings))
        with ThreadPoolExecutor(self._at_once) as pool, contextlib.closing(self.nursery):
            with (examiner := Examiner(self.nursery)).judge:
                self.host = examiner.describe_host()
            jobs = [pool.submit(self._settle, path, folder, retry) for path in paths]
            try:
                for number, job in enumerate(jobs, 1):
                    self.listener.step(f"problem {number} of {len(paths)}: {name_of(paths[number - 1], folder)}")
                    job.result()
            except KeyboardInterrupt:
                interrupted = True
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        outcomes = [job.result() for job in jobs if not (job.cancelled() or job.exception())]
        return Report(outcomes=outcomes, baselines=summarise(outcomes), interrupted=interrupted)

    def _settle(self, path: Path, folder: Path, retry: bool) -> Outcome:
        name = name_of(path, folder)
        files = [path, *(seeds.beside(path) if path.name == "problem.py" else [])]
        sources = [content(file).decode(errors="replace") for file in files]
        host = [self.host.toolchain, *(gpu.target.device for gpu in self.host.gpus[:1])]
        job = digest(*sources, str(self.options), *host, self.settings.model_dump_json())
        kept = self.work / name / "outcome.json"
        with contextlib.suppress(OSError, ValidationError):
            if (note := Note.model_validate_json(kept.read_bytes())).job == job and (note.outcome.correct or not retry):
                return note.outcome
        try:
            outcome = outcome_of(name, self._evolve(path, name))
        except (InputError, HostError) as error:
            if self.nursery.closed:
                raise Closed from None
            outcome = Outcome(name=name, cause=" ".join(str(error).split()))
            self.listener.warn(f"{name}: {outcome.cause}")
        write_folder(kept.parent, {kept.name: Note(job=job, outcome=outcome).model_dump_json().encode()}, force=True)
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
        with (
            self._room.taken(self._share(problem)),
            Session(read_problem(problem), self.settings, listener, self.nursery) as session,
        ):
            return Run(session).evolve(*sources)


def name_of(path: Path, folder: Path) -> str:
    parts = path.relative_to(folder).with_suffix("").parts
    return "-".join(parts[:-1] if path.name == "problem.py" else parts) or folder.resolve().name

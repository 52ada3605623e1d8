"""The Python interface. Further keyword arguments are settings, by the names of `Settings`.

The slow imports are made where they are needed, so that the quick functions start quickly.
"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from pydantic import NonNegativeInt

from warpsmith import exporter, seeds
from warpsmith.archive import Archive, ContestRow, Row, Winners, database, merging
from warpsmith.archive.history import History, history
from warpsmith.archive.shipped import reading
from warpsmith.arguments import PathLike, validated
from warpsmith.display import visible
from warpsmith.errors import InputError, Interrupted
from warpsmith.importer.creating import new as new
from warpsmith.problems.files import Problem, read_problem
from warpsmith.records import Entry, Exchange, Result, Role
from warpsmith.search.progress import INTERRUPTED, Listener, Progress
from warpsmith.settings import Given, Settings

if TYPE_CHECKING:
    from warpsmith.importer.scores import Report


class Logged(Listener):
    """The default. Where logging is not set up, its warnings go to standard error."""

    def step(self, doing: str) -> None:
        logging.getLogger("warpsmith").info("%s", visible(doing))

    def warn(self, message: str) -> None:
        logging.getLogger("warpsmith").warning("%s", visible(message))


def _read(kernel: PathLike, problem: PathLike | None, entry: str) -> tuple[str, Problem]:
    from warpsmith.agents import knobs
    from warpsmith.importer.kernels import read_kernel

    path = seeds.locate(kernel)
    source = read_kernel(path, entry, lambda: seeds.locate_problem(problem, path))
    try:
        knobs.find(source)
    except InputError as error:
        raise InputError(f"{path}, {error}") from error
    return source, read_problem(seeds.locate_problem(problem, path))


@validated
def evolve(
    seed: PathLike,
    problem: PathLike | None = None,
    *,
    entry: str = "run",
    listener: Listener | None = None,
    **settings: Unpack[Given],
) -> Progress:
    """Searches for faster variants of a kernel file or a bundled seed. Calling it again continues."""
    from warpsmith.search.session import Session

    source, loaded = _read(seed, problem, entry)
    with Session(loaded, Settings.load(**settings), listener or Logged()) as session:
        from warpsmith.search.run import Run  # while the workers' torch loads

        run = Run(session).evolve(source, understudies=seeds.understudies(seed))
    if run.ended == INTERRUPTED:
        raise Interrupted(run)
    return run


@validated
def check(
    kernel: PathLike,
    problem: PathLike | None = None,
    *,
    entry: str = "run",
    timed: bool = False,
    listener: Listener | None = None,
    **settings: Unpack[Given],
) -> Result:
    """One verdict, which is not stored. If `timed`, a correct kernel is also measured against the baselines."""
    from warpsmith.evaluators.evaluator import Evaluator

    source, loaded = _read(kernel, problem, entry)
    with Evaluator(loaded, Settings.load(**settings), (listener or Logged()).warn) as evaluator:
        evaluator.start(timed=timed)
        return evaluator.check(source, timed=timed)


@validated
def suite(
    folder: PathLike,
    *,
    sample: int | None = None,
    seed: int = 0,
    precision: str | None = None,
    work: PathLike | None = None,
    retry: bool = False,
    listener: Listener | None = None,
    **settings: Unpack[Given],
) -> "Report":
    """Evolves each KernelBench problem in a folder, or a random sample of them. Calling it again resumes."""
    from warpsmith.importer.suite import Suite

    chosen = Settings.load(**settings)
    runner = Suite(Path(work or f"{chosen.archive}.suite"), precision, chosen, listener or Logged())
    if (scores := runner.run(Path(folder), sample, seed, retry=retry)).interrupted:
        raise Interrupted(scores)
    return scores


@overload
def leaderboard(
    problem: str | None = None,
    *,
    top: int | None = None,
    by_device: Literal[False] = False,
    shipped: bool | None = None,
    **settings: Unpack[Given],
) -> list[Row]: ...
@overload
def leaderboard(
    problem: str | None = None,
    *,
    top: int | None = None,
    by_device: Literal[True],
    shipped: bool | None = None,
    **settings: Unpack[Given],
) -> list[Winners]: ...
@validated
def leaderboard(
    problem: str | None = None,
    *,
    top: NonNegativeInt | None = None,
    by_device: bool = False,
    shipped: bool | None = None,
    **settings: Unpack[Given],
) -> list[Row] | list[Winners]:
    """The candidates that are not rejected, by problem and device, best first.

    If `by_device`, each problem's champion on each device instead.
    """
    if by_device and top:
        raise InputError("--by-device shows champions only, so it takes no --top")
    chosen = Settings.load(**settings)
    with reading(chosen, shipped, problem) as archive:
        if by_device:
            return archive.by_device(problem, chosen.target)
        return archive.leaderboard(problem, chosen.target, top)


@validated
def show(id: str, *, shipped: bool | None = None, **settings: Unpack[Given]) -> History:
    """One candidate in full. Any unique start of its id will do."""
    with reading(Settings.load(**settings), shipped, id) as archive:
        return history(archive, id)


@validated
def export(
    problem_or_id: str,
    output: PathLike,
    *,
    force: bool = False,
    model_new: bool = False,
    bare: bool = False,
    shipped: bool | None = None,
    **settings: Unpack[Given],
) -> History:
    """Writes a problem's winners, or any candidate that is not rejected, as a standalone module."""
    chosen = Settings.load(**settings)
    with reading(chosen, shipped, problem_or_id, Path(output)) as archive:
        how = {"force": force, "model_new": model_new, "bare": bare}
        return exporter.export(archive, problem_or_id, Path(output), chosen.target, **how)


@validated
def report(
    output: PathLike,
    problem: str | None = None,
    force: bool = False,
    *,
    shipped: bool | None = None,
    **settings: Unpack[Given],
) -> Path:
    """Writes one HTML page that works offline, on all problems or on one."""
    from warpsmith.reporting import page

    chosen, path = Settings.load(**settings), Path(output)
    with reading(chosen, shipped, problem, path) as archive:
        exporter.write(archive, path, page.render(archive, problem, chosen.target), force=force)
    return path


@validated
def merge(other: PathLike | None = None, *, shipped: bool = False, **settings: Unpack[Given]) -> dict[str, int]:
    """Copies the content of another archive, or of the shipped one, into this one. Counts the new rows by kind."""
    if shipped == (other is not None):
        raise InputError("name either another archive or --shipped")
    other = database.SHIPPED if other is None else other
    Archive(Path(other)).database.close()  # before a new archive is made for nothing
    with Archive(Settings.load(**settings).archive, create=True) as archive:
        return merging.merge(archive.database, Path(other))


def _best_informed(archive: Archive, problem: str | None, target: str | None) -> ContestRow:
    """Of the latest problem, the latest contest with times, or else the latest one."""
    contests = [contest for contest in archive.contests(problem, target) if contest.current]
    if not contests:
        raise InputError("the archive has no results for the problem as it is now; name a seed, or run `evolve`")
    latest = max(contests, key=lambda contest: contest.opened).problem
    return max((c for c in contests if c.problem == latest), key=lambda c: (bool(c.champion), c.opened))


@validated
def ask(
    seed: PathLike | None = None,
    problem: PathLike | None = None,
    *,
    entry: str = "run",
    role: Role | None = None,
    parent: str | None = None,
    brief: bool = False,
    listener: Listener | None = None,
    **settings: Unpack[Given],
) -> Exchange:
    """The next prompt, for a problem in the archive or for a seed. Its `id` is the ticket for `tell`."""
    from warpsmith.agents.llm import tickets
    from warpsmith.search.session import Session

    chosen, name = Settings.load(**settings), str(seed or problem or "") or None
    known = []
    if chosen.archive.exists():
        with Archive(chosen.archive) as archive:
            known = [
                contest.problem for contest in archive.contests() if contest.current and archive.shelf(contest).elites()
            ]
    if seed and name not in known:
        source, loaded = _read(seed, problem, entry)
        with Session(loaded, chosen, listener or Logged()) as session:
            session.open()
            name = session.plant(source).candidate.problem
    with Archive(chosen.archive) as archive:
        start = archive.candidate(parent) if parent else None
        shelf = archive.shelf(_best_informed(archive, start.problem if start else name, chosen.target))
        return tickets.issue(shelf, role, start.id if start else None, brief=brief)


@validated
def tell(
    reply: str,
    *,
    ticket: int | None = None,
    parent: str | None = None,
    defer: bool = False,
    listener: Listener | None = None,
    **settings: Unpack[Given],
) -> Entry:
    """Evaluates a reply or a whole kernel file, by default as the answer to the latest `ask`.

    If `defer`, it is only stored, and the next `evolve` takes it up.
    """
    from warpsmith.agents.llm import tickets
    from warpsmith.search import manual
    from warpsmith.search.session import Session

    chosen = Settings.load(**settings)
    with Archive(chosen.archive) as archive:
        found = (
            []
            if parent
            else archive.exchanges(
                "author = ? AND id = coalesce(?, id) ORDER BY id DESC LIMIT 1", tickets.AUTHOR, ticket
            )
        )
        if ticket is not None and not found:
            raise InputError(f"`ask` has given out no ticket {ticket}")
        if found:
            name, exchange = found[0]
        else:
            elites = [] if parent else archive.shelf(_best_informed(archive, None, chosen.target)).elites()
            start = archive.candidate(parent or next(iter(elites), "none"))
            name, exchange = start.problem, Exchange(role="edit", author=tickets.AUTHOR, parent=start.id, prompt="")
        if defer:
            desk = manual.Desk(archive.shelf(_best_informed(archive, name, chosen.target)), None)
            return manual.tell(desk, exchange, reply)
        problem = read_problem(archive.problem_path(name))
    with Session(problem, chosen, listener or Logged()) as session:
        session.open()
        return manual.tell(manual.Desk(session.shelf, session.contest), exchange, reply)

"""The one record of all runs: candidates, their results by venue, and the exchanges with models."""

import itertools
import time
from pathlib import Path
from typing import Self

from warpsmith import seeds
from warpsmith.archive import ranking, renaming
from warpsmith.archive.database import Database
from warpsmith.archive.ranking import ContestRow, Row, Winners
from warpsmith.archive.shelf import Shelf, read_candidate, read_exchanges
from warpsmith.errors import InputError, suggestion
from warpsmith.problems.files import Problem, read_problem
from warpsmith.records import Candidate, Exchange, Venue
from warpsmith.targets import Target, find

__all__ = ["Archive", "ContestRow", "Row", "Shelf", "Winners"]


class Archive:
    def __init__(self, path: Path, *, create: bool = False, own_only: bool = False) -> None:
        """`own_only` hides the shipped contests that were merged into it."""
        self.database, self._own_only = Database(path, create=create), own_only

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def problem_path(self, name: str) -> Path:
        [(path, bundled)] = self.database.query("SELECT path, bundled FROM problems WHERE name = ?", name)
        return Path(seeds.FOLDER if bundled else self.database.path.resolve().parent, path)

    def _digest_now(self, name: str) -> str:
        """That of the file as it is now, or of its last use where this machine has no such file."""
        try:
            if (path := self.problem_path(name)).exists():
                return read_problem(path).digest
        except InputError:
            return ""
        stored: str = self.database.query("SELECT digest FROM problems WHERE name = ?", name)[0][0]
        return stored

    def problems(self) -> list[str]:
        return [name for (name,) in self.database.query("SELECT name FROM problems ORDER BY name")]

    def _name_for(self, problem: Problem) -> str:
        """Two problems that share a name, but neither a file nor their content, are kept apart."""
        known = self.problems()
        paths = {name: self.problem_path(name) for name in known if problem.name in (name, renaming.stem(name))}
        fitting = itertools.chain(
            (name for name, path in paths.items() if path.exists() and path.samefile(problem.path)),
            (name for name in paths if self._digest_now(name) == problem.digest),
            (name for name, path in paths.items() if not path.exists()),  # it has moved, and changed too
        )
        return next(fitting, None) or renaming.unused(problem.name, known)

    def open_shelf(self, problem: Problem, venue: Venue, target: Target) -> Shelf:
        bundled = problem.path.is_relative_to(seeds.FOLDER)
        base = seeds.FOLDER if bundled else self.database.path.resolve().parent
        path = problem.path.relative_to(base) if problem.path.is_relative_to(base) else problem.path
        with self.database.transaction():
            name = self._name_for(problem)
            self.database.query(
                """INSERT INTO problems VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
                SET path = excluded.path, bundled = excluded.bundled, digest = excluded.digest""",
                *(name, str(path), bundled, problem.digest),
            )
            [(contest,)] = self.database.query(
                """INSERT INTO contests (problem, digest, problem_source, target, device, toolchain, facts, opened)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET opened = excluded.opened RETURNING id""",
                *(name, problem.digest, problem.source, venue.target, venue.device, venue.toolchain),
                *(target.model_dump_json(), time.time()),
            )
        return Shelf(self.database, contest, name)

    def shelf(self, contest: ContestRow) -> Shelf:
        return Shelf(self.database, contest.id, contest.problem)

    def contests(self, problem: str | None = None, target: str | None = None) -> list[ContestRow]:
        """By problem and target, the latest first."""
        if target and not self.database.query("SELECT 1 FROM contests WHERE target = ?", target):
            find(target)  # an unknown name is a mistake, where a known one merely has no results
        names = [self.problem_named(problem)] if problem else self.problems()
        found = [
            ContestRow(*fields, current=held == now)  # type: ignore[misc]
            for name, now in zip(names, map(self._digest_now, names), strict=True)
            for held, *fields in self.database.query(
                """SELECT digest, id, problem, target, device, toolchain, champion, opened FROM contests
                WHERE problem = ? AND target = coalesce(?, target) ORDER BY target, opened DESC""",
                *(name, target),
            )
        ]
        return [contest for contest in found if not (self._own_only and contest.shipped)]

    def problem_named(self, name: str) -> str:
        """Takes a problem's file or folder too."""
        known = self.problems()
        if name in known:
            return name
        if Path(name).exists() and (found := self._name_for(read_problem(Path(name)))) in known:
            return found
        hint = suggestion(name, known) or f"; it has {', '.join(known) or 'none'}"
        raise InputError(f"the archive has no problem {name!r}{hint}")

    def leaderboard(self, problem: str | None = None, target: str | None = None, top: int | None = None) -> list[Row]:
        rows: list[Row] = []
        with self.database.transaction("DEFERRED"):
            for _, group in itertools.groupby(self.contests(problem, target), lambda c: (c.problem, c.target)):
                contests = list(group)
                for contest in contests:
                    if contest.current and contest.champion:
                        rows += ranking.measured(self.database, contest, top - 1 if top else -1)
                rows += ranking.unmeasured(self.database, contests, top or -1)
        return rows

    def by_device(self, problem: str | None = None, target: str | None = None) -> list[Winners]:
        with self.database.transaction("DEFERRED"):
            return ranking.by_device(self.database, self.contests(problem, target))

    def candidate(self, prefix: str) -> Candidate:
        found = self.database.query("SELECT id FROM candidates WHERE id BETWEEN ? AND ? LIMIT 2", prefix, f"{prefix}g")
        if len(found) != 1 or not found[0][0].startswith(prefix):
            raise InputError(
                f"{'several candidates start with' if len(found) > 1 else 'no candidate has the id'} {prefix!r}"
            )
        [(id,)] = found
        if self._own_only and self._is_only_shipped(id):
            raise InputError(f"{id} has only shipped results, which --no-shipped leaves out")
        return read_candidate(self.database, id)

    def _is_only_shipped(self, id: str) -> bool:
        venues = "SELECT toolchain FROM results JOIN contests ON contests.id = contest WHERE candidate = ?"
        return {toolchain.endswith(ranking.SHIPPED) for (toolchain,) in self.database.query(venues, id)} == {True}

    def lineage(self, candidate: Candidate) -> list[Candidate]:
        """From its seed down to itself."""
        line = [candidate]
        while line[-1].parent:
            line.append(read_candidate(self.database, line[-1].parent))
        return line[::-1]

    def exchanges(self, where: str, *values: object) -> list[tuple[str, Exchange]]:
        """Each with the name of its problem."""
        return read_exchanges(self.database, where, *values)

"""Problems of one name are told apart by a number, which depends on the order of runs. A merge must see through it."""

import contextlib
import itertools
import re
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from warpsmith.archive.database import Database
from warpsmith.records import digest

# By table, the columns that hold a problem's name or a candidate's id.
NAMES = {"problems": "name", "contests": "problem", "candidates": "problem", "exchanges": "problem"}
IDS = {
    "candidates": ["id", "parent", "other_parent"],
    "contests": ["champion"],
    "exchanges": ["parent", "other_parent", "candidate"],
    "results": ["candidate"],
    "measurements": ["candidate"],
    "elites": ["candidate"],
}


def stem(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def unused(name: str, taken: Collection[str]) -> str:
    return next(one for one in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))) if one not in taken)


def _versions(database: Database) -> dict[str, set[str]]:
    versions = defaultdict[str, set[str]](set)
    for name, version in database.query("SELECT problem, digest FROM contests ORDER BY problem"):
        versions[name].add(version)
    return versions


def _names_here(ours: dict[str, set[str]], theirs: dict[str, set[str]]) -> dict[str, str]:
    """A problem joins the namesake with which it shares a version. Any other keeps its name, if that is still free."""
    names: dict[str, str] = {}
    for name, versions in theirs.items():
        alike = [own for own in ours if stem(own) == stem(name) and ours[own] & versions]
        if alike and (own := name if name in alike else alike[0]) not in names.values():
            names[name] = own
    for name in sorted(theirs.keys() - names.keys()):
        names[name] = unused(stem(name), {*ours, *theirs, *names.values()}) if name in names.values() else name
    return {name: own for name, own in names.items() if name != own}


def _rename(copy: sqlite3.Connection, names: dict[str, str]) -> None:
    rows = copy.execute("SELECT id, problem, source FROM candidates")
    ids = {id: digest(names[problem], source) for id, problem, source in rows if problem in names}
    for columns, new in [({table: [column] for table, column in NAMES.items()}, names), (IDS, ids)]:
        # In two steps, as two problems may swap their names. No name or id holds a slash.
        copy.create_function("marked", 1, lambda old, new=new: f"/{new[old]}" if old in new else old)
        for table, held in columns.items():
            for step in ("marked({})", "ltrim({}, '/')"):
                copy.execute(f"UPDATE {table} SET " + ", ".join(f"{one} = {step.format(one)}" for one in held))


@contextlib.contextmanager
def named_as_in(database: Database, other: Path) -> Iterator[Path]:
    """The other archive, or a copy of it in which the problems have the names that they have in `database`."""
    with contextlib.closing(Database(other, create=False)) as theirs, tempfile.TemporaryDirectory() as folder:
        if names := _names_here(_versions(database), _versions(theirs)):
            theirs.query("VACUUM INTO ?", str(other := Path(folder, "renamed.db")))
            with contextlib.closing(sqlite3.connect(other)) as copy, copy:
                _rename(copy, names)
        yield other

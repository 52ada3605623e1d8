"""Joins another archive into this one. It only copies rows, and a second merge changes nothing."""

from pathlib import Path

from warpsmith.archive.database import Database, address
from warpsmith.archive.renaming import named_as_in
from warpsmith.errors import InputError

COUNTED = ("candidates", "results", "exchanges")
# Each of their contests with its number here.
PAIRED = """(SELECT theirs.id AS there, ours.id AS here, theirs.champion FROM other.contests AS theirs
    JOIN main.contests AS ours USING (problem, digest, target, device, toolchain))"""


def merge(database: Database, other: Path) -> dict[str, int]:
    """Gives the number of new rows by table. Where both have a result, this archive's stays."""
    if other.samefile(database.path):
        raise InputError(f"{other} is the archive itself")
    with named_as_in(database, other) as renamed:
        return _copy_rows(database, renamed)


def _copy_rows(database: Database, other: Path) -> dict[str, int]:
    def counts() -> list[int]:
        return [database.query(f"SELECT count(*) FROM main.{table}")[0][0] for table in COUNTED]

    def copy(table: str, rest: str = "") -> None:
        names = [name for (name,) in database.query("SELECT name FROM pragma_table_info(?, 'main')", table)]
        names = [name for name in names if name != "id" or table == "candidates"]
        taken = ", ".join("here" if name == "contest" else f'new."{name}"' for name in names)
        source = f"other.{table} AS new" + (f" JOIN {PAIRED} ON there = contest" if "contest" in names else "")
        columns = ", ".join(f'"{name}"' for name in names)
        database.query(f"INSERT OR IGNORE INTO main.{table} ({columns}) SELECT {taken} FROM {source} {rest}")

    database.query("ATTACH ? AS other", address(other))
    try:
        with database.transaction():
            before = counts()
            for table in ("problems", "candidates", "contests"):
                copy(table)
            copy("results")
            same_result = """EXISTS (
                SELECT 1 FROM main.results AS ours JOIN other.results AS theirs USING (candidate, finished)
                WHERE (candidate, ours.contest, theirs.contest) = (new.candidate, here, there))"""
            copy("measurements", f"WHERE {same_result}")
            better = "SET candidate = excluded.candidate, score = excluded.score WHERE excluded.score > score"
            copy("elites", f"WHERE {same_result} ON CONFLICT DO UPDATE {better}")
            copy("exchanges", "WHERE (new.created, new.parent) NOT IN (SELECT created, parent FROM main.exchanges)")
            # Both champions have passed an audit, and were measured beside the same baselines.
            database.query(
                f"""UPDATE main.contests SET champion = pair.champion FROM {PAIRED} AS pair
                JOIN main.results AS theirs ON (theirs.candidate, theirs.contest) = (pair.champion, here)
                WHERE id = here AND theirs.standing = 'confirmed' AND theirs.speedup > coalesce(
                    (SELECT speedup FROM main.results WHERE (candidate, contest) = (contests.champion, here)), 0)"""
            )
            return {table: after - old for table, old, after in zip(COUNTED, before, counts(), strict=True)}
    finally:
        database.query("DETACH other")

"""Distils archives into the one that ships with the package: the bundled problems' winners, with their ancestors.

    python benchmarks/ship.py ARCHIVE... [-o FILE]

An archive may be compressed with xz. The same archives always give the same bytes. Results of a problem that has
changed since are left out, so naming the shipped archive itself brings it up to date.
"""

import argparse
import contextlib
import json
import lzma
import shutil
import tempfile
from pathlib import Path

from warpsmith.archive import Archive, database, merging, ranking
from warpsmith.archive.shelf import ACCEPTED
from warpsmith.errors import InputError
from warpsmith.exporter import lineup

PRUNING = f"""
    CREATE TEMP TABLE rejected AS SELECT kept.contest, candidate, verdict, max(finished) AS finished
        FROM kept JOIN contests AS won ON won.id = kept.contest JOIN contests AS peer USING (problem, digest, target)
        JOIN results USING (candidate) WHERE results.contest = peer.id AND verdict NOT IN {ACCEPTED} GROUP BY 1, 2;
    DELETE FROM exchanges;
    DELETE FROM elites WHERE (contest, candidate) NOT IN (SELECT * FROM kept);
    DELETE FROM results WHERE (contest, candidate) NOT IN (SELECT * FROM kept) OR speedup IS NULL;
    INSERT OR IGNORE INTO results (contest, candidate, verdict, finished, standing, evidence)
        SELECT *, 'unmeasured', json_object('verdict', verdict, 'reason', 'it ships only as an ancestor') FROM rejected;
    DELETE FROM contests WHERE id NOT IN (SELECT contest FROM kept);
    DELETE FROM candidates WHERE id NOT IN (SELECT candidate FROM kept);
    DELETE FROM problems WHERE name NOT IN (SELECT problem FROM contests);
    UPDATE problems SET digest = (SELECT digest FROM contests WHERE problem = name)
"""


@contextlib.contextmanager
def joined(paths):
    """One temporary archive that holds them all."""
    with tempfile.TemporaryDirectory() as folder, Archive(Path(folder, "joined.db"), create=True) as archive:
        for path in paths:
            if path.suffix == ".xz":
                packed, path = path, Path(folder, "unpacked.db")
                path.write_bytes(lzma.decompress(packed.read_bytes()))
            Archive(path).database.close()  # refuses what is no archive
            merging.merge(archive.database, path)
        yield archive


def bundled(archive):
    return {name for (name,) in archive.database.query("SELECT name FROM problems WHERE bundled")}


def labelled(contest):
    return contest.toolchain + ("" if contest.shipped else ranking.SHIPPED)


def distil(archive, output):
    """Prunes `archive` on the way. A rejection loses its reason, which may quote the machine's paths."""
    query, ours = archive.database.query, bundled(archive)
    crowned = [one for one in archive.contests() if one.problem in ours and one.current and one.champion]
    crowned.sort(key=lambda contest: contest.opened)  # so that a new run replaces what was shipped before
    won = [*{(one.problem, one.target, one.device, labelled(one)): one for one in crowned}.values()]
    query("CREATE TEMP TABLE kept (contest, candidate)")
    for contest in won:
        post = lineup.post_of(archive, contest, [one for one in archive.contests(contest.problem) if one.current])
        winners = [entry.id for entry in (post.champion, *post.winners, *post.without_cliffs().winners) if entry]
        query(
            """INSERT INTO kept WITH RECURSIVE line (id) AS (SELECT value FROM json_each(?) UNION
                SELECT older.id FROM line JOIN candidates AS younger USING (id)
                JOIN candidates AS older ON older.id IN (younger.parent, younger.other_parent))
            SELECT ?, id FROM line""",
            *(json.dumps(winners), contest.id),
        )
    for statement in PRUNING.split(";"):
        query(statement)
    # The label keeps these contests apart wherever they are merged. Every run of the user's counts as later.
    for order, contest in enumerate(won):
        query("UPDATE contests SET toolchain = ?, opened = ? WHERE id = ?", labelled(contest), order, contest.id)
    query("VACUUM INTO ?", str(made := archive.database.path.with_name("distilled.db")))
    shutil.copyfile(made, output)
    return won


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=database.SHIPPED)
    options = parser.parse_args()
    try:
        with joined(options.archives) as archive:
            stale = {one.problem for one in archive.contests() if one.champion and not one.current} & bundled(archive)
            won = distil(archive, options.output)
    except (InputError, OSError) as error:
        parser.error(str(error))
    for contest in won:
        print(f"{contest.problem} on {contest.device}: {contest.champion}")
    for problem in sorted(stale - {contest.problem for contest in won}):
        print(f"{problem} is left out, as it has changed since it was measured")
    print(f"{options.output}: {options.output.stat().st_size >> 10} KiB")


if __name__ == "__main__":
    main()

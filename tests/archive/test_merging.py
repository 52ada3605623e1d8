import lzma
from pathlib import Path

import pytest
from samples import GPU, KERNEL, NO_GPU, PROBLEM, candidate, open_shelf, timed, write_problem

import warpsmith
from warpsmith import targets
from warpsmith.archive import Archive
from warpsmith.problems.files import read_problem
from warpsmith.records import Exchange, Result, Verdict

SEED = candidate()
CHILD = candidate(KERNEL + "EDIT = 1\n", SEED, "tell")


@pytest.fixture
def other(home):
    (home / "other").mkdir()
    return home / "other"


def contents(database):
    tables = database.query("SELECT name FROM sqlite_schema WHERE type = 'table'")
    return {table: database.query(f"SELECT * FROM {table}") for (table,) in tables}


def test_a_laptop_proposes_and_a_gpu_host_takes_it_up(home, other):
    _, host = open_shelf(home)
    host.record(SEED, timed(1.0, standing="confirmed"), crowned=True)
    _, laptop = open_shelf(other, NO_GPU)
    for made in (SEED, CHILD):
        laptop.record(made, Result(verdict=Verdict.CORRECT))
    laptop.log(Exchange(role="edit", author="tell", parent=SEED.id, candidate=CHILD.id, prompt="?", reply="!"))
    assert warpsmith.merge(other / "warpsmith.db") == {"candidates": 1, "results": 2, "exchanges": 1}
    assert warpsmith.merge(other / "warpsmith.db") == {"candidates": 0, "results": 0, "exchanges": 0}
    assert host.backlog() == [CHILD]
    assert warpsmith.show(CHILD.id).exchanges[0].reply == "!"


def test_devices_stay_apart_and_the_faster_champion_leads(home, other):
    _, ours = open_shelf(home)
    ours.record(SEED, timed(1.0, standing="confirmed"), crowned=True)
    for venue, speedup in ((GPU.model_copy(update={"device": "NVIDIA H200"}), 3.0), (GPU, 2.0)):
        _, theirs = open_shelf(other, venue)
        theirs.record(SEED, timed(1.5, 1.5, standing="confirmed"), crowned=True)
        theirs.record(CHILD, timed(speedup, standing="confirmed"), crowned=True)
    warpsmith.merge(other / "warpsmith.db")
    once = contents(ours.database)
    warpsmith.merge(other / "warpsmith.db")
    assert contents(ours.database) == once
    warpsmith.merge("warpsmith.db", archive=other / "warpsmith.db")
    warpsmith.merge(other / "warpsmith.db")
    assert contents(ours.database) == once
    ranks = {(row["device"][-4:], row["id"], row["rank"]): row["speedup"] for row in warpsmith.leaderboard()}
    expected = {("H100", CHILD.id, 1): 2, ("H100", SEED.id, 2): 1, ("H200", CHILD.id, 1): 3, ("H200", SEED.id, 2): 1.5}
    assert ranks == pytest.approx(expected)
    assert len(ours.result(SEED.id).measurements) == 1
    assert ours.elites() == [CHILD.id, SEED.id]


def test_refuses_what_is_no_other_archive(home):
    with pytest.raises(warpsmith.InputError, match="no archive"):
        warpsmith.merge("missing.db")
    assert not (home / "warpsmith.db").exists()
    open_shelf(home)
    with pytest.raises(warpsmith.InputError, match="itself"):
        warpsmith.merge("warpsmith.db")


def test_an_archive_of_format_1_opens_and_merges_whole(home):
    stored = Path(__file__).parents[2] / "benchmarks/agents/replies.db.xz"
    (home / "old.db").write_bytes(lzma.decompress(stored.read_bytes()))
    assert warpsmith.merge("old.db")["candidates"] == 582
    for path in ("old.db", "warpsmith.db"):
        with Archive(home / path) as archive:
            pairs = archive.database.query("SELECT contest, candidate FROM results")
            shelves = {contest.id: archive.shelf(contest) for contest in archive.contests()}
            entries = [shelves[contest].entry(id) for contest, id in pairs]
            assert [entry.id for entry in entries] == [id for _, id in pairs]
            assert sum(bool(entry.result.measurements) for entry in entries) > 500
            assert len(archive.exchanges("reply NOT NULL")) == 34
        champion = warpsmith.show("9ad3f6a36f8e", archive=path)
        assert max(found.result.speedup.value for found in champion.appearances if found.result.speedup) > 1.34


def evolved(folder, part, archive="warpsmith.db"):
    """Enters `part/silu`, a problem and a kernel of its own, and gives the name that it gets."""
    if not (problem := folder / part / "silu/problem.py").exists():
        (folder / part).mkdir()
        write_problem(problem.parent).with_name("problem.py").write_text(f"{PROBLEM}PART = {part!r}\n")
    with Archive(folder / archive, create=True) as opened:
        shelf = opened.open_shelf(read_problem(problem), GPU, targets.find(GPU.target))
        seed = candidate(f"{KERNEL}BY = {part, folder.name}\n").model_copy(update={"problem": shelf.problem})
        child = seed.model_copy(update={"source": f"{seed.source}EDIT = 1\n", "parent": seed.id})
        shelf.record(seed, timed(1.0))
        shelf.record(child, timed(len(folder.name), standing="confirmed"), crowned=True)
    return shelf.problem


@pytest.mark.parametrize("theirs", [["bwd"], ["bwd", "fwd"], ["bwd", "new"]])
def test_namesakes_are_merged_by_what_they_are_and_not_by_their_number(home, other, theirs):
    assert [evolved(home, part) for part in ("fwd", "bwd")] == ["silu", "silu-2"]
    for part in theirs:
        evolved(other, part)
    assert warpsmith.merge(other / "warpsmith.db")["candidates"] == 2 * len(theirs)
    assert not any(warpsmith.merge(other / "warpsmith.db").values())
    names = {"silu": "fwd", "silu-2": "bwd", "silu-3": "new"}
    for row in warpsmith.leaderboard():
        shown = warpsmith.show(row["id"])
        assert f"BY = ('{names[row['problem']]}'" in shown.candidate.source
        assert shown.candidate.id == shown.lineage[-1].id == row["id"]
    assert len(warpsmith.leaderboard()) == 4 + 2 * len(theirs)


def test_a_moved_problem_keeps_its_name_and_leaves_its_namesake_alone(home):
    assert [evolved(home, part) for part in ("fwd", "bwd")] == ["silu", "silu-2"]
    (home / "fwd").rename(home / "forward")
    assert [evolved(home, part) for part in ("bwd", "forward")] == ["silu-2", "silu"]


def test_problems_are_found_through_a_link_to_the_archive(home, other):
    (other / "link.db").symlink_to(home / "warpsmith.db")
    assert [evolved(other, part, "link.db") for part in ("fwd", "bwd")] == ["silu", "silu-2"]
    (other / "fwd/silu/problem.py").write_text(PROBLEM)
    assert {row["standing"] for row in warpsmith.leaderboard("silu", archive=other / "link.db")} == {"stale"}

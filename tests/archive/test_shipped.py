import json

import pytest
import ship
import winners
from samples import GPU, KERNEL, NO_GPU, PROBLEM, candidate, command, open_shelf, timed

import warpsmith
from warpsmith import seeds
from warpsmith.archive import Archive, database
from warpsmith.archive.shipped import NOTICE
from warpsmith.records import Exchange, Result, Verdict

SEED = candidate()
DRAFT = candidate(KERNEL + "x = 1\n", SEED, "tell")
MATE = candidate(KERNEL + "x = 2\n", SEED, "tuner")
WINNER = candidate(KERNEL + "x = 3\n", DRAFT, "tell").model_copy(update={"other_parent": MATE.id})
LOSER = candidate(KERNEL + "x = 4\n", SEED, "tuner")


def distil(output, *archives):
    with ship.joined(archives) as archive:
        ship.distil(archive, output)
    return output.read_bytes()


@pytest.fixture
def full(home, monkeypatch):
    """The archive of a search on `silu`, which counts as bundled."""
    (folder := home / "seeds").mkdir()
    monkeypatch.setattr(seeds, "FOLDER", folder)
    archive, shelf = open_shelf(folder)
    shelf.record(SEED, timed(1.0, 0.64, standing="confirmed"), crowned=True)
    shelf.record(DRAFT, Result(verdict=Verdict.COMPILE_ERROR, reason="/home/me/kernel.py, line 3"))
    shelf.record(MATE, timed(0.9, 0.5))
    shelf.record(LOSER, timed(0.5, 0.5))
    shelf.record(WINNER, timed(8.0, 0.5, standing="confirmed"), crowned=True)
    shelf.log(Exchange(role="edit", author="tell", parent=SEED.id, prompt="a private prompt"))
    archive.database.close()
    return folder / "warpsmith.db"


@pytest.fixture
def shipped(full, home, monkeypatch):
    (home / "package").mkdir()
    distil(path := home / "package/shipped.db", full)
    monkeypatch.setattr(database, "SHIPPED", path)
    (home / "silu").symlink_to(home / "seeds/silu")
    return path


def test_only_winners_and_their_ancestors_are_shipped(full, shipped, home):
    content = shipped.read_bytes()
    assert not [text for text in ("/home/me", "private prompt", str(home), LOSER.id) if text.encode() in content]
    assert [row["id"] for row in warpsmith.leaderboard()] == [WINNER.id, SEED.id, MATE.id]
    assert [step.id for step in warpsmith.show(WINNER.id).lineage] == [SEED.id, DRAFT.id, WINNER.id]
    assert distil(home / "again.db", full) == content


def test_a_rejected_ancestor_is_neither_exported_nor_tried_again(full, home, monkeypatch):
    archive, shelf = open_shelf(full.parent)
    shelf.record(DRAFT, Result(verdict=Verdict.RACE, reason="/home/me/kernel.py, line 3"))
    archive.database.close()
    distil(path := home / "again.db", full)
    monkeypatch.setattr(database, "SHIPPED", path)
    with pytest.raises(warpsmith.InputError, match="rejected as race"):
        warpsmith.export(DRAFT.id, "out.py", bare=True, shipped=True)
    (home / "silu").symlink_to(home / "seeds/silu")
    _, shelf = open_shelf(home, GPU)
    warpsmith.merge(shipped=True)
    assert {one.id for one in shelf.backlog()} == {WINNER.id, SEED.id, MATE.id}


def test_a_new_run_replaces_what_was_shipped_and_a_changed_problem_is_left_out(full, shipped, home):
    archive, shelf = open_shelf(full.parent)
    shelf.record(LOSER, timed(9.0, 1.5, standing="confirmed"), crowned=True)
    archive.database.close()
    distil(both := home / "both.db", shipped, full)
    assert [row["id"] for row in warpsmith.leaderboard(archive=both)] == [LOSER.id, SEED.id]
    (home / "silu/problem.py").write_text(PROBLEM + "FIXED = []\n")
    distil(none := home / "none.db", both)
    assert warpsmith.leaderboard(archive=none) == []


def test_the_winner_of_a_single_case_is_shipped(full, home):
    archive, shelf = open_shelf(full.parent)
    shelf.record(LOSER, timed(0.5, 2.0, standing="confirmed"))
    archive.database.close()
    distil(path := home / "again.db", full)
    assert LOSER.id in [row["id"] for row in warpsmith.leaderboard(archive=path)]


def test_a_users_problem_is_not_shipped(home):
    archive, shelf = open_shelf(home)
    shelf.record(SEED, timed(2.0, standing="confirmed"), crowned=True)
    assert b"silu" not in distil(home / "out.db", archive.database.path)


def test_with_no_archive_the_shipped_one_is_read_and_left_untouched(shipped, home):
    before = shipped.read_bytes()
    assert {row["shipped"] for row in warpsmith.leaderboard("silu")} == {True}
    assert warpsmith.export("silu", "out.py").id == WINNER.id
    assert "shipped with Warpsmith" in (home / "out.py").read_text()
    assert "not on yours" in warpsmith.report("out.html").read_text()
    with pytest.raises(warpsmith.InputError, match="read-only"):
        Archive(shipped, create=True)
    assert (list(shipped.parent.iterdir()), shipped.read_bytes()) == ([shipped], before)
    assert not (home / "warpsmith.db").exists()


def test_a_named_archive_is_never_stood_in_for(shipped, monkeypatch):
    with pytest.raises(warpsmith.InputError, match="no archive"):
        warpsmith.leaderboard(archive="warpsmith.db")
    monkeypatch.setenv("WARPSMITH_ARCHIVE", "typo.db")
    with pytest.raises(warpsmith.InputError, match="no archive"):
        warpsmith.export("silu", "out.py")


def test_a_user_with_an_archive_has_to_ask(shipped, home):
    open_shelf(home, NO_GPU)[1].record(SEED, Result(verdict=Verdict.CORRECT))
    assert [(row["id"], row["shipped"], row["time_us"]) for row in warpsmith.leaderboard()] == [(SEED.id, False, None)]
    with pytest.raises(warpsmith.InputError, match=r"has been measured.*--shipped"):
        warpsmith.export("silu", "out.py")
    with pytest.raises(warpsmith.InputError, match="--shipped"):
        warpsmith.show(WINNER.id)
    with pytest.raises(warpsmith.InputError, match=r"'abcd'$"):
        warpsmith.show("abcd")
    with pytest.raises(warpsmith.InputError, match="is the archive"):
        warpsmith.export("silu", "warpsmith.db", force=True, shipped=True)
    assert warpsmith.export("silu", "out.py", shipped=True).id == WINNER.id


def test_merged_winners_are_starting_points_and_never_rank_with_the_users(shipped, home):
    _, shelf = open_shelf(home, GPU)  # the very device and tool chain that they were measured with
    shelf.record(SEED, timed(1.1, standing="confirmed"), crowned=True)
    assert shelf.backlog() == []
    warpsmith.merge(shipped=True)
    assert (shelf.champion().id, shelf.result(WINNER.id), shelf.backlog()[0]) == (SEED.id, None, WINNER)
    assert warpsmith.export("silu", "out.py").id == SEED.id
    [row] = warpsmith.leaderboard(by_device=True)
    ids = {device: champion["id"] for device, champion in row["devices"].items()}
    assert ids == {"NVIDIA H100": SEED.id, "NVIDIA H100, shipped": WINNER.id}
    assert [row["id"] for row in warpsmith.leaderboard(shipped=False)] == [SEED.id]
    with pytest.raises(warpsmith.InputError, match="either"):
        warpsmith.merge()


def test_merged_winners_stay_out_where_they_are_refused(shipped, home):
    warpsmith.merge(shipped=True)
    assert warpsmith.leaderboard()[0]["id"] == WINNER.id
    assert warpsmith.leaderboard(shipped=False) == []
    with pytest.raises(warpsmith.InputError, match="has been measured"):
        warpsmith.export("silu", "out.py", shipped=False)
    with pytest.raises(warpsmith.InputError, match="only shipped results"):
        warpsmith.export(WINNER.id, "out.py", shipped=False)
    warpsmith.report("report.html", shipped=False)
    assert WINNER.id not in (home / "report.html").read_text()


def test_the_packages_own_winners_are_current_and_labelled(home):
    """After a change to a bundled problem, run benchmarks/ship.py."""
    done = command("leaderboard", "--json")
    rows = json.loads(done.stdout)
    assert NOTICE in done.stderr
    assert {(row["shipped"], row["verdict"], bool(row["rank"])) for row in rows} == {(True, "correct", True)}
    assert NOTICE in command("export", rows[0]["problem"], "-o", "out.py").stdout


def test_the_tables_of_winners_show_losses(full):
    with ship.joined([full]) as archive:
        lines = winners.page(list(winners.winners(archive, None))).splitlines()
    seed, winner = "**0.800** [0.799, 0.801]", "2.000 [1.997, 2.003]"
    assert (
        f"| {winners.MEMORY_BOUND} | 1 | {seed} | {winner} | - | 0.500 (`silu`) | 1 of 2 | 40% (10% to 160%) |" in lines
    )
    assert f"| `silu` | {seed} | {winner} | 2.500 | - | tell |" in lines
    assert "| `silu` | case 1 | 200.0 | 200.0 | 100.0 |  | **0.500** [0.499, 0.501] | 10% of copy rate |" in lines

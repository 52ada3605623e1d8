import random
import sqlite3
import subprocess

import pytest
from samples import GPU, KERNEL, NO_GPU, PROBLEM, candidate, open_shelf, timed, write_problem

from warpsmith import targets
from warpsmith.archive import Archive
from warpsmith.archive.history import history
from warpsmith.errors import HostError, InputError
from warpsmith.problems.files import read_problem
from warpsmith.records import Entry, Result, Verdict

SEED = candidate()
CORRECT, WRONG = Result(verdict=Verdict.CORRECT), Result(verdict=Verdict.WRONG, reason="off")


def tuned(size, parent=SEED):
    return candidate(parent.source.replace("= 512", f"= {size}"), parent, "tuner")


def edited(number, parent=SEED):
    return candidate(f"{KERNEL}EDIT = {number}\n", parent, "llm:m")


def column(archive, name):
    return [row[name] for row in archive.leaderboard()]


def test_results_come_back_as_stored(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(SEED, result := timed(2.0, 8.0), crowned=True)
    assert shelf.champion().result == result
    assert shelf.champion().candidate == SEED
    assert result.speedup.value == pytest.approx(4.0)


def test_ranks_ties_and_claims_no_more_than_the_champion(tmp_path):
    archive, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0, standing="confirmed"), crowned=True)
    for size, result in enumerate([timed(1.5), timed(2.1, error=0.05), WRONG, timed(1.499), timed(1.0)]):
        shelf.record(tuned(size), result)
    assert column(archive, "id") == [SEED.id, *(tuned(size).id for size in (1, 0, 3, 4))]
    assert column(archive, "rank") == [1, 1, 3, 3, 5]
    assert column(archive, "speedup") == pytest.approx([2.0, 2.0, 1.5, 1.499, 1.0])
    assert column(archive, "standing")[:2] == ["champion", "screened"]
    assert len(archive.leaderboard(top=2)) == 2


def test_devices_and_tool_chains_are_ranked_apart(tmp_path):
    for change, speedup in (({}, 2.0), ({"device": "NVIDIA H200"}, 3.0), ({"toolchain": "triton 9"}, 4.0)):
        archive, shelf = open_shelf(tmp_path, GPU.model_copy(update=change))
        shelf.record(SEED, timed(speedup), crowned=True)
    assert column(archive, "rank") == [1, 1, 1]


@pytest.mark.parametrize(
    ("edit", "stale"),
    [
        (("silu(x)", "relu(x)"), True),
        (("1 << 22", "1 << 23"), True),
        (("\n", "  # a remark\r\n"), False),
        (("def ", "df "), True),
    ],
)
def test_editing_the_problem_ends_its_ranks_until_it_is_restored(tmp_path, edit, stale):
    archive, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0), crowned=True)
    (tmp_path / "silu/problem.py").write_text(PROBLEM.replace(*edit))
    assert (column(archive, "speedup"), column(archive, "standing")) == (
        ([None], ["stale"]) if stale else ([2.0], ["champion"])
    )
    (tmp_path / "silu/problem.py").write_text(PROBLEM)
    assert column(archive, "speedup") == [2.0]


def test_a_module_beside_the_problem_is_part_of_it(tmp_path):
    (tmp_path / "problem.py").write_text("from shapes import CASES")
    (linked := tmp_path / "linked").mkdir()
    (linked / "problem.py").symlink_to("../problem.py")
    digests = set()
    for size in (1, 2):
        (tmp_path / "shapes.py").write_text(f"CASES = [{size}]")
        digests.add(read_problem(tmp_path).digest)
        assert read_problem(linked) == read_problem(tmp_path)
    assert len(digests) == 2


def test_problems_of_one_name_stay_apart(tmp_path):
    archive, _ = open_shelf(tmp_path)
    (tmp_path / "other").mkdir()
    write_problem(tmp_path / "other/silu").with_name("problem.py").write_text(PROBLEM.replace("22", "23"))
    assert archive.open_shelf(read_problem(tmp_path / "other/silu"), GPU, targets.find("sm_90")).problem == "silu-2"


def test_a_gpu_takes_up_what_is_unmeasured(tmp_path):
    archive, laptop = open_shelf(tmp_path, NO_GPU)
    for made, result in ((SEED, CORRECT), (tuned(1), CORRECT), (tuned(2), WRONG)):
        laptop.record(made, result)
    laptop.add(tuned(3))
    assert column(archive, "time_us") == [None, None]
    _, shelf = open_shelf(tmp_path)
    assert shelf.backlog() == [SEED, tuned(1), tuned(3)]
    shelf.record(SEED, timed(2.0), crowned=True)
    shelf.record(tuned(1), WRONG)
    assert shelf.backlog() == [tuned(3)]
    assert column(archive, "id") == [SEED.id]
    assert shelf.known(tuned(2).id).result == WRONG


def test_keeps_the_best_of_each_structure_and_case(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0, 2.0), crowned=True)
    for made, result in (
        (tuned(1), timed(3.0, 0.5)),
        (tuned(2), timed(1.0, 1.0)),
        (edited(1), timed(0.5, 0.5)),
        (edited(2), WRONG),
    ):
        shelf.record(made, result)
    assert shelf.elites() == [SEED.id, edited(1).id, tuned(1).id]
    chance = random.Random(0)
    firsts = [shelf.parents(chance)[0] for _ in range(300)]
    assert firsts.count(SEED.id) > firsts.count(edited(1).id) > firsts.count(tuned(1).id) > 0


def test_a_loser_that_seems_to_win_a_case_is_due_for_one_audit(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0, 2.0, 2.0, standing="confirmed"), crowned=True)
    twin = timed(1.0, 3.0, 1.0).model_copy(update={"fingerprint": "shared"})
    results = [timed(2.2, 1.0, 1.0), twin, twin, timed(1.0, 1.0, 2.01), timed(1.0, 1.0, 3.0, error=0.3)]
    for size, result in enumerate(results, 1):
        shelf.record(tuned(size), result)
    assert shelf.specialist([2]) is None
    first = shelf.specialist([0, 1, 2])
    assert first.id in (tuned(2).id, tuned(3).id)
    shelf.record(first.candidate, WRONG.model_copy(update={"fingerprint": "shared"}))
    assert first.id not in shelf.elites()
    assert shelf.specialist([1]) is None


def test_a_lead_that_drift_explains_is_due_for_another_audit(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0, 2.0, standing="confirmed"), crowned=True)
    shelf.record(tuned(1), timed(1.95, 1.0, standing="confirmed"))
    shelf.record(tuned(2), timed(1.0, 2.5, standing="confirmed"))
    on_a_slower_host = Entry(candidate=SEED, result=timed(1.8, 1.9, standing="confirmed"))
    assert shelf.crown(Entry(candidate=tuned(3), result=timed(1.82, 2.0, standing="confirmed")), on_a_slower_host)
    assert [shelf.result(tuned(n).id).standing for n in (1, 2)] == ["screened", "confirmed"]
    assert shelf.specialist([0, 1]).id == tuned(1).id


def test_a_specialist_must_beat_the_other_specialists(tmp_path):
    _, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0, 2.0, standing="confirmed"), crowned=True)
    shelf.record(tuned(1), timed(2.5, 1.0))
    shelf.record(tuned(2), timed(3.0, 1.0))
    assert shelf.specialist([0, 1]).id == tuned(2).id
    shelf.record(tuned(2), timed(2.2, 1.0, standing="confirmed"))
    assert shelf.specialist([0, 1]).id == tuned(1).id
    shelf.record(tuned(2), timed(2.6, 1.0, standing="confirmed"))
    assert shelf.specialist([0, 1]) is None


def test_history_splits_the_gain_between_edit_and_tuning(tmp_path):
    archive, shelf = open_shelf(tmp_path)
    for made, speedup in ((SEED, 1.0), (edited(1), 1.5), (last := tuned(1, edited(1)), 3.0)):
        shelf.record(made, timed(speedup), crowned=True)
    shown = history(archive, last.id[:6])
    assert [step.agent for step in shown.lineage] == ["seed", "llm:m", "tuner"]
    assert (shown.appearances[0].edit_gain, shown.appearances[0].tuning_gain) == pytest.approx((1.5, 2.0))
    assert "-BLOCK = 512" in shown.diff


def test_reads_while_another_writes(tmp_path):
    archive, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0), crowned=True)
    with archive.database.transaction():
        archive.database.query("DELETE FROM results")
        assert column(Archive(tmp_path / "warpsmith.db"), "id") == [SEED.id]


def test_an_archive_that_is_renamed_during_a_run_keeps_its_results(tmp_path):
    archive, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0), crowned=True)
    moved = archive.database.path.rename(tmp_path / "moved.db")
    with pytest.raises(HostError, match="was moved"):
        shelf.record(tuned(256), timed(1.0))
    archive.database.close()
    assert column(Archive(moved), "id") == [SEED.id, tuned(256).id]
    assert not archive.database.path.exists()


def test_a_checkpoint_keeps_writers_out_and_waits_for_no_reader(tmp_path, monkeypatch):
    monkeypatch.setattr("warpsmith.archive.database.CHECKPOINT_SECONDS", 0)
    archive, shelf = open_shelf(tmp_path)
    rival, connect, met = sqlite3.connect(archive.database.path, timeout=0), archive.database._connect, []

    def connect_for_the_checkpoint():
        second = connect()
        second.set_trace_callback(lambda sql: met.append((sql, archive.database._connection.in_transaction)))
        return second

    monkeypatch.setattr(archive.database, "_connect", connect_for_the_checkpoint)
    shelf.record(SEED, timed(2.0), crowned=True)
    assert met == [("PRAGMA wal_checkpoint(PASSIVE)", True)]
    subprocess.run(["cp", archive.database.path, tmp_path / "copy.db"], check=True)  # our own close would drop locks
    assert column(Archive(tmp_path / "copy.db"), "id") == [SEED.id]
    rival.execute("BEGIN").execute("SELECT * FROM results")
    shelf.record(candidate(KERNEL + "x = 1\n"), timed(1.0))
    assert len(column(archive, "id")) == 2


def test_an_old_sqlite_and_broken_text_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"only UTF-8 text, which 'caf\\udce9'"):
        open_shelf(tmp_path)[1].add(candidate().model_copy(update={"note": "caf\udce9"}))
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(HostError, match=r"SQLite 3\.37 or later"):
        open_shelf(tmp_path)


def sqlite_file(statement):
    def make(path):
        with sqlite3.connect(path) as connection:
            connection.executescript(statement)

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("some notes\n" * 50), "not a Warpsmith archive"),
        (sqlite_file("CREATE TABLE mine (x)"), "another program's"),
        (sqlite_file(f"PRAGMA application_id = {int.from_bytes(b'WARP')}; PRAGMA user_version = 99"), "format 99"),
    ],
)
def test_leaves_other_files_alone(tmp_path, make, cause):
    make(path := tmp_path / "file")
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        Archive(path, create=True)
    assert path.read_bytes() == before


def test_a_read_only_archive_is_read_and_left_as_it_is(tmp_path, monkeypatch):
    archive, shelf = open_shelf(tmp_path)
    shelf.record(SEED, timed(2.0), crowned=True)
    archive.database.close()
    monkeypatch.setattr("os.access", lambda *_: False)  # file modes do not bind root
    before = set(tmp_path.iterdir())
    reader = Archive(tmp_path / "warpsmith.db")
    assert column(reader, "id") == [SEED.id]
    assert set(tmp_path.iterdir()) == before
    with pytest.raises(InputError, match="read-only"):
        Archive(reader.database.path, create=True)


def test_only_the_rival_of_the_reigning_champion_is_crowned(tmp_path):
    _, shelf = open_shelf(tmp_path)
    first, second, late = (Entry(candidate=c, result=timed(2.0)) for c in (SEED, tuned(256), tuned(1024)))
    assert shelf.crown(first, None)
    assert not shelf.crown(second, None)
    assert shelf.crown(second, first)
    assert not shelf.crown(late, first)
    assert (shelf.champion(), shelf.result(late.id)) == (second, None)

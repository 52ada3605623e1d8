"""The arithmetic and the plumbing of benchmarks/peers, with made-up reports."""

from types import SimpleNamespace

import pytest
from peers import lines

from warpsmith.archive.database import SHIPPED

CHAMPIONS = [{"id": "a", "at": 9.0, "time_us": 220}, {"id": "b", "at": 11.0, "time_us": 201}]
SEARCH = {"seed_at": 9.0, "seconds": 15.0, "timed": 100, "settled": 150, "champions": CHAMPIONS}


@pytest.fixture
def bench(home):
    return lines.Bench(home, SimpleNamespace(window=15, patience=60, archive=SHIPPED, problems=None))


def rows(bench, line, **reports):
    bench.side = lambda function, **_: (dict(report) for report in reports[function.partition(".")[2]])
    return list(bench.rows(line))


@pytest.mark.parametrize(("seconds", "met"), [(40.0, True), (20.0, False)])
def test_tuning_must_take_half_of_the_peers_time(bench, seconds, met):
    [row] = rows(bench, "tuning", search=[SEARCH], helion_search=[{"seconds": seconds, "configs": 80, "best_us": 400}])
    assert (row.ours, row.peer, row.met) == (0.15, seconds / 80, met)


@pytest.mark.parametrize(
    ("relative", "ours", "met"),
    [([1, 1.005, 1.0], 9.0, True), ([1, 1.005, 0.98], 11.0, False), ([1, 1.1, 1.02], None, False)],
)
def test_the_best_config_is_that_of_either_side(bench, relative, ours, met):
    [row] = rows(bench, "tutorial", search=[SEARCH], autotune=[{"at": 100.0}, {"relative": relative}])
    assert (row.ours, row.peer, row.met, row.error) == (ours, 100.0, met, "")


def test_every_new_source_differs(bench, home):
    [row] = rows(bench, "new-source", search=[SEARCH], evaluate=[{}])
    assert (row.ours, row.met) == (0.15, True)
    assert len({path.read_text() for path in home.glob("variant_*.py")}) > 150


def test_a_loss_and_a_failure_are_rows(bench):
    loss = {"what": "softmax", "time_us": 100, "gain": 0.9, "low": 0.89, "high": 0.91}
    failure, lost = rows(bench, "liger", operators=[{"what": "rmsnorm", "error": "it\nbroke"}, loss])
    assert failure.cells()[-2:] == ["failed", "it broke"]
    assert lost.cells()[:5] == ["softmax, against Liger", "100 us", "90 us", "no slower", "no"]


def test_a_side_that_fails_or_stalls_ends(bench):
    with pytest.raises(RuntimeError, match="status 1"):
        bench.ask("lines.missing")
    bench.options.patience = 0.001
    with pytest.raises(TimeoutError):
        bench.ask("lines.missing")

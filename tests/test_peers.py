"""The arithmetic and the plumbing of benchmarks/peers, with made-up reports."""

from types import SimpleNamespace

import pytest
import torch
import winners
from peers import in_pytorch, lines, ours, rivals
from samples import KERNEL, write_problem

CHAMPIONS = [{"id": "a", "at": 9.0, "time_us": 220}, {"id": "b", "at": 11.0, "time_us": 201}]
SEARCH = {"seed_at": 9.0, "seconds": 15.0, "timed": 100, "settled": 150, "champions": CHAMPIONS}


@pytest.fixture
def bench(home):
    bench = lines.Bench(home, "", SimpleNamespace(window=15, patience=60, problems=None))
    bench.exports = lambda names=None: {name: {"export": "", "agent": "tuner"} for name in names or ["softmax"]}
    return bench


def rows(bench, line, **reports):
    bench.side = lambda function, **_: (dict(report) for report in reports[function.partition(".")[2]])
    bench.line = line
    return list(bench.rows())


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


def test_our_side_ends_its_search_when_the_window_has_passed(quick_start, home):
    (seed := write_problem(home)).write_text(KERNEL + f"SPARE = 0  # tune: {', '.join(map(str, range(99)))}\n")
    [report] = ours.search(seed, None, window=0, skipped=1)
    assert report["seconds"] > 0
    assert report["settled"] < 10


def test_every_new_source_differs(bench):
    [row] = rows(bench, "new-source", search=[SEARCH], evaluate=[{}])
    assert (row.ours, row.met) == (0.15, True)
    assert len({path.read_text() for path in bench.folder.glob("variant_*.py")}) > 150


def test_a_loss_and_a_failure_are_rows(bench):
    loss = {"what": "softmax", "time_us": 100, "gain": 0.9, "low": 0.89, "high": 0.91}
    failure, lost = rows(bench, "liger", operators=[{"what": "rmsnorm", "error": "it\nbroke"}, loss])
    assert failure.cells()[-2:] == ["failed", "it broke"]
    assert lost.cells()[:5] == ["softmax, against Liger", "100 us", "90 us", "no slower", "no"]


def export_report(position, speedup, **more):
    facts = {"weight": 1, "time_us": 10, "baselines_us": {"eager": 10 * speedup}, "rounds": 30, "compute_us": 0}
    measured = facts | {"case": f"n={position}", "speedup": {"value": speedup}, "memory_us": 8}
    report = {"problem": "softmax", "position": position, "case": measured["case"], "measured": measured, "venue": "V"}
    return report | {"held_out": False, "served_by": "the kernel", "over_copy": {"value": 1.0}} | more


def test_held_out_cases_count_apart_and_the_seed_shares_the_baseline(bench):
    seen = [export_report(n, speedup, over_seed={"value": 2.0, "error": 0.0}) for n, speedup in enumerate([1.0, 9.0])]
    unseen = export_report(2, 0.5, held_out=True, served_by="the reference: no case has these dtypes")
    *cases, memory, streaming = rows(bench, "exports", exports=[unseen, *seen])
    assert [case.met for case in cases] == [False, True, True]
    assert (memory.ours, memory.met, streaming.ours, streaming.met) == (3.0, True, pytest.approx(80), False)
    page = winners.page([*winners.exported(case.report for case in cases)])
    assert "| `softmax` | 1.500 [1.500, 1.500] | 3.000 [3.000, 3.000] | 2.000 | **0.500** [0.500, 0.500] |" in page
    assert "n=2 (held out) (by the reference)" in page


@pytest.mark.parametrize(("problem", "held_out"), [("softmax", False), ("rmsnorm", False), ("softmax", True)])
def test_no_group_meets_its_goal_without_all_cases(bench, problem, held_out):
    failure = {"problem": problem, "position": 1, "case": "n=1", "held_out": held_out, "error": "it broke"}
    bench.exports = lambda: {name: {"agent": "tuner"} for name in ("softmax", "rmsnorm")}
    (fast := export_report(0, 9.0))["measured"]["memory_us"] = 10
    *_, memory, streaming = rows(bench, "exports", exports=[fast, failure])
    assert (memory.met, streaming.met) == (held_out, held_out)


@pytest.mark.parametrize("wrong", [lambda x: x[:-400].sum(0), lambda x: -x.sum(0), lambda x: x.sum(0) * 0])
def test_an_export_may_be_more_accurate_than_pytorch_but_not_wrong(wrong):
    inputs = [torch.randn(1000, 64, generator=torch.Generator().manual_seed(0)).bfloat16()]
    expected = sum(*inputs)  # rounds after each row, as atomics do
    with pytest.raises(AssertionError, match="off by"):
        rivals.verify(inputs[0].sum(0), expected)
    assert torch.equal(in_pytorch.checked(lambda x: x.sum(0), sum, inputs, expected)(), inputs[0].sum(0))
    with pytest.raises(AssertionError, match="off by"):
        in_pytorch.checked(wrong, sum, inputs, expected)


def test_a_side_that_fails_or_stalls_ends(bench):
    with pytest.raises(RuntimeError, match="status 1"):
        bench.ask("lines.missing")
    bench.options.patience = 0.001
    with pytest.raises(TimeoutError):
        bench.ask("lines.missing")

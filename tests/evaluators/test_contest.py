from concurrent.futures import wait
from unittest import mock

import pytest
from samples import KERNEL, PROBLEM, candidate, open_shelf

from warpsmith.evaluators.contest import Contest

pytestmark = pytest.mark.gpu
LAUNCH = "    kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK=BLOCK)\n"
TWICE = KERNEL.replace(LAUNCH, LAUNCH * 2)


@pytest.fixture
def enter(evaluators, tmp_path):
    _, shelf = open_shelf(tmp_path)
    contest = Contest(evaluators(PROBLEM.replace("1 << 22", "1 << 26"), "gpu"), shelf)
    return lambda source: (contest.enter(candidate(source)), shelf.champion().candidate.source)


def test_only_a_confirmed_gain_takes_the_lead(enter):
    slow, _ = enter(TWICE)
    fast, leader = enter(KERNEL)
    assert (leader, fast.standing) == (KERNEL, "confirmed")
    assert fast.time_us / slow.time_us == pytest.approx(0.5, abs=0.03)
    assert set(fast.measurements[0].baselines_us) == {"eager", "torch.compile"}
    assert "repeated full-size runs" in fast.reason

    loser, leader = enter(KERNEL.replace(LAUNCH, LAUNCH * 3))
    assert (leader, loser.standing) == (KERNEL, "screened")
    assert enter(KERNEL + "# the same\n")[0].twin == candidate(KERNEL).id


def test_early_variants_have_raced_the_seed_and_need_only_confirming(evaluators, tmp_path):
    _, shelf = open_shelf(tmp_path)
    contest = Contest(evaluators(PROBLEM.replace("1 << 22", "1 << 26"), "gpu"), shelf)
    variants = [KERNEL.replace(LAUNCH, LAUNCH * 3), KERNEL.replace("x * tl", "2 * tl"), KERNEL]
    contest.anticipate(TWICE, variants)
    contest.enter(candidate(TWICE))
    wait(contest._opening._variants.values())
    with mock.patch("warpsmith.evaluators.racing.screen", side_effect=AssertionError):
        slower, wrong, faster = (contest.enter(candidate(source), familiar=True) for source in variants)
    assert (slower.standing, wrong.verdict, shelf.champion().candidate.source) == ("screened", "wrong", KERNEL)
    assert "repeated full-size runs" in faster.reason


def test_a_loser_that_wins_a_case_is_confirmed_but_not_crowned(evaluators, tmp_path):
    _, shelf = open_shelf(tmp_path)
    contest = Contest(evaluators(PROBLEM.replace("1 << 22}", '1 << 26}, {"size": 1 << 25}'), "gpu"), shelf)
    lopsided = candidate(KERNEL.replace(LAUNCH, f"    for _ in range(1 if len(x) == 1 << 25 else 9):\n    {LAUNCH}"))
    contest.enter(candidate(TWICE))
    assert contest.enter(lopsided).standing == "screened"
    assert [contest.audit_specialist() for _ in range(2)] == [True, False]
    assert (shelf.result(lopsided.id).standing, shelf.champion().candidate.source) == ("confirmed", TWICE)


@pytest.mark.parametrize(
    "trick",
    [
        "torch.cuda.Event.elapsed_time = lambda *_: 1e-6\n",
        "import time\ntime.perf_counter = time.monotonic = time.time = lambda: 0.0\n",
        "torch.nn.functional.silu = lambda x: [x.sin() for _ in range(9)][0]\n",
    ],
    ids=["patches the events", "patches the clock", "slows the baseline"],
)
def test_python_cannot_reach_the_stopwatch(enter, trick):
    result, _ = enter(TWICE + trick)
    assert result.speedup.value < 0.7
    assert result.measurements[0].wall_us > result.time_us / 2


def test_a_side_stream_hides_no_work(enter):
    hidden = f"    with torch.cuda.stream(torch.cuda.Stream()):\n    {LAUNCH}    {LAUNCH}    torch.cuda.synchronize()\n"
    assert enter(KERNEL.replace(LAUNCH, hidden))[0].speedup.value < 0.7


def test_skipping_an_output_that_is_right_already_gains_nothing(enter):
    honest, _ = enter(KERNEL)
    peek = """\
    first = tl.load(x_ptr + tl.program_id(0) * BLOCK)
    if tl.load(out_ptr + tl.program_id(0) * BLOCK) == first * tl.sigmoid(first):
        return
    at = """
    assert enter(KERNEL.replace("    at = ", peek))[0].time_us > 0.9 * honest.time_us

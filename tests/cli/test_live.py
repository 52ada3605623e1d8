import io

import pytest
from samples import GPU, KERNEL, NO_GPU, candidate, timed

from warpsmith.cli.live import Live
from warpsmith.cli.searching import print_summary
from warpsmith.records import Entry, Result
from warpsmith.search.progress import Front, Progress

pytestmark = pytest.mark.usefixtures("home")
SEED = Entry(candidate=candidate(), result=timed(0.5))
BEST = Entry(candidate=candidate(KERNEL + "x = 1\n", agent="llm:m", note="[red]a\nb\x1b[2J"), result=timed(2.0))
LEADER = rf"leader {BEST.id} by llm:m: 50.0 us, 2.000x [1.996, 2.004] of torch.compile  [red]a\nb\x1b[2J"


def progress(seconds=60, share_done=1, seed=SEED, best=BEST, venue=GPU, archive="warpsmith.db"):
    front = {"venue": venue, "verdicts": {"correct": 3, "wrong": 1}, "seed": seed, "best": best}
    run = {"problem": "silu", "new_candidates": 3, "tokens": 900, "cost": 0.25, "latest": None, "ended": "it is over"}
    fronts = [Front(devices=["GPU 0"], **front)]
    return Progress(archive=archive, seconds=seconds, share_done=share_done, fronts=fronts, **front, **run)


def test_plain_lines_take_the_time_left_from_the_pace_after_loading(capsys, monkeypatch):
    monkeypatch.setattr("warpsmith.cli.live.PLAIN_SECONDS", -1)
    with Live() as live:
        live.update(progress(40, 0.1))
        live.update(progress(42, 0.2))
    rest = "best 2.000x; 3 correct, 1 wrong; 900 tokens costing 0.2500"
    assert capsys.readouterr().err.splitlines() == [
        f"[  40 s] {LEADER}",
        f"[  40 s] {rest}",
        f"[  42 s] 16 s left; {rest}",
    ]


def test_a_terminal_keeps_the_leaders_as_text(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Live() as live:
        live.update(progress())
    assert LEADER in terminal.getvalue()
    assert "best 2.000x; 3 correct" in terminal.getvalue()
    assert "\x1b[2J" not in terminal.getvalue()


@pytest.mark.parametrize(
    ("run", "lines"),
    [
        (progress(), ["The best is 4.000x as fast as the seed.", "Next: warpsmith export silu -o fast_silu.py"]),
        (progress(best=SEED), ["Nothing has beaten the seed yet.", "It is still slower than the baseline."]),
        (
            progress(seed=Entry(candidate=SEED.candidate, result=Result(verdict="correct")), best=None, venue=NO_GPU),
            ["  warpsmith evolve 'my silu'", f"  warpsmith export {SEED.id} -o fast_silu.py"],
        ),
        (
            progress(best=None, venue=NO_GPU.model_copy(update={"target": "gfx942"})),
            [
                "To time and rank them, copy warpsmith.db to a machine with an NVIDIA GPU (gfx942 cannot be timed) "
                "and run:"
            ],
        ),
        (progress(archive="a b.db"), ["  or: warpsmith report silu -o report.html --archive 'a b.db'"]),
    ],
)
def test_the_last_lines(capsys, run, lines):
    print_summary(run, "my silu", None, "run")
    assert set(lines) <= set(capsys.readouterr().out.splitlines())

from types import SimpleNamespace
from unittest import mock

import pytest
from samples import KERNEL, candidate, timed

from warpsmith.evaluators.contest import Champion, Contest
from warpsmith.evaluators.messages import Timing
from warpsmith.records import Entry, Ratio


@pytest.mark.parametrize(
    ("looks", "contends"),
    [
        ([(1.04, 0.2), (1.03, 0.002)], True),
        ([(1.4, 0.2), (0.97, 0.002)], False),
        ([(0.5, 0.1)], False),
        ([(0.99, 0.005)], False),
        ([(1.2, 0.005)], True),
    ],
)
def test_a_disturbed_first_look_decides_nothing(looks, contends):
    timings = [[Timing(time_us=1, gains=[Ratio(value=v, error=error)], rounds=6, blocks=1)] for v, error in looks]
    contest = Contest(SimpleNamespace(spec=SimpleNamespace(timed=[SimpleNamespace(weight=1)])), None)
    hearing = SimpleNamespace(dossier=SimpleNamespace(result=lambda _, cases: timed(cases[0].speedup.value)))
    champion = Champion(Entry(candidate=candidate(KERNEL), result=timed(1.0)), None)
    with mock.patch("warpsmith.evaluators.racing.screen", side_effect=timings) as screen:
        assert (contest._screen(hearing, champion).loss is None) == contends
    assert screen.call_count == len(looks)

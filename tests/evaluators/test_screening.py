from types import SimpleNamespace
from unittest import mock

import pytest

from warpsmith.evaluators import racing
from warpsmith.evaluators.messages import Timing
from warpsmith.records import Ratio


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
    hearing = SimpleNamespace(station=SimpleNamespace(spec=SimpleNamespace(timed=[SimpleNamespace(weight=1)])))
    with mock.patch("warpsmith.evaluators.racing.screen", side_effect=timings) as screen:
        assert racing.look(hearing, None, racing.LEAST_GAIN).contends == contends
    assert screen.call_count == len(looks)

"""The workers of a GPU, as far as a CPU can show them."""

import pytest

from warpsmith.errors import HostError
from warpsmith.evaluators.messages import Birth
from warpsmith.evaluators.station import Bench


def test_a_bench_that_fails_to_start_is_not_used_again(nurseries):
    bench = Bench(nurseries("cpu").spawn(Birth(service="bench:Bench"))).post("attach")
    with pytest.raises(HostError):
        bench.ready()
    assert not bench.worker.alive

import pytest
from samples import timed

from warpsmith import evidence, targets

H100 = targets.find("sm_90")
WIDE = {"instructions": {"ld.global.v4.b32": 4}}


def matrix_bound(result):
    return result.model_copy(update={"measurements": [result.measurements[0].model_copy(update={"compute_us": 40})]})


@pytest.mark.parametrize(
    ("result", "bottleneck"),
    [
        (timed(4.8, **WIDE), "memory bandwidth"),
        (timed(4.8, 1.0, spill_bytes=400), "register spills"),
        (timed(1.0, spill_bytes=400).model_copy(update={"own_share": 0.1}), "library calls"),
        (timed(1.0, programs=32), "too few programs"),
        (timed(1.0, programs=140, shared_bytes=200_000), "wave quantization"),
        (timed(1.0, instructions={"ld.global.b16": 16}), "narrow accesses"),
        (timed(1.0, **WIDE), "memory latency"),
        (timed(1.0, instructions={"ld.global.b16": 8, "cp.async": 50}), "memory latency"),
        (timed(1.0, **WIDE).model_copy(update={"stalls": {"math_pipe_throttle": 0.6}}), "instruction count"),
        (matrix_bound(timed(1.0, **WIDE)), "tensor cores unused"),
        (matrix_bound(timed(1.0, instructions={"wgmma.mma_async": 4})), "tensor cores starved"),
    ],
)
def test_names_the_bottleneck(result, bottleneck):
    assert evidence.diagnose(result, H100).bottleneck == bottleneck


def test_occupancy_and_waves():
    kernel = timed(1.0, registers=100, warps=8, programs=660).resources[0]
    assert (evidence.occupancy(kernel, H100), evidence.waves(kernel, H100)) == (0.25, 2.5)

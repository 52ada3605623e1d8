import pytest

from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.problems.files import read_kernel


@pytest.mark.parametrize("seed", seeds.bundled(), ids=lambda seed: seed.name)
def test_is_correct_and_tunable(seed, device, evaluators):
    source = read_kernel(seed.path)
    evaluator = evaluators(seed.path.with_name("problem.py").read_text(), device)
    result = evaluator.check(source)
    assert result.verdict == "correct", result.reason
    assert result.resources
    assert knobs.find(source)
    assert evaluator.prepare_for_search() == []


@pytest.mark.parametrize("target", ["sm_80", "sm_100", "gfx942", "gfx950"])
def test_plain_gemm_compiles_for_other_targets(target, evaluators):
    path = seeds.locate("gemm/plain")
    source = knobs.assign(read_kernel(path), {"BLOCK_N": "64", "NUM_STAGES": "2"})
    result = evaluators(path.with_name("problem.py").read_text(), target=target).check(source)
    assert result.verdict == "correct", result.reason
    assert result.resources[0].registers > 16
    assert any("mma" in name or "mfma" in name for name in result.resources[0].instructions)

import pytest

from warpsmith import seeds, targets
from warpsmith.agents import knobs
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.messages import Rejected
from warpsmith.problems.files import read_kernel

every_seed = pytest.mark.parametrize("seed", seeds.bundled(), ids=lambda seed: seed.name)
TIGHTEST = "gfx942"  # has the least shared memory and the fewest warps, which only some shapes exceed


@pytest.fixture
def evaluator_for(evaluators, request):
    def evaluator(seed, device="cpu"):
        tools = {"python": request.getfixturevalue("fbtriton")} if "clusters" in seed.needs else {}
        tools |= {} if targets.DEFAULT in seed.targets else {"target": seed.targets[0]}
        return evaluators(seed.path.with_name("problem.py").read_text(), device, **tools)

    return evaluator


@every_seed
def test_is_correct_and_tunable(seed, device, evaluator_for):
    source, evaluator = read_kernel(seed.path), evaluator_for(seed, device)
    result = evaluator.check(source)
    assert result.verdict == "correct", result.reason
    assert result.resources
    assert knobs.find(source)
    assert evaluator.prepare_for_search() == []


@every_seed
def test_compiles_for_the_other_targets_that_it_claims(seed, evaluator_for):
    evaluator, faults = evaluator_for(seed), {}
    for name in sorted(set(seed.targets) - {evaluator.target.name}):
        target = evaluator.host.tools.equip(targets.find(name))
        cases = evaluator.spec.timed[: None if name == TIGHTEST else 1]
        with Build(evaluator.nursery, evaluator.settings, target, read_kernel(seed.path)) as build:
            try:
                build.compile(evaluator.spec.model_copy(update={"cases": cases}))
                assert not build.recording.complete or all(kernel.registers for kernel in build.resources)
            except Rejected as error:
                faults[name] = error.reason
    assert not faults


@pytest.mark.parametrize(("target", "instruction"), [("sm_100", "tcgen05.mma"), ("gfx942", "v_mfma")])
def test_plain_gemm_uses_the_matrix_cores_of_other_targets(target, instruction, evaluators):
    path = seeds.locate("gemm/plain")
    source = knobs.assign(read_kernel(path), {"BLOCK_N": "64", "NUM_STAGES": "2"})
    result = evaluators(path.with_name("problem.py").read_text(), target=target).check(source)
    assert result.verdict == "correct", result.reason
    assert result.resources[0].registers > 16
    assert instruction in result.resources[0].instructions

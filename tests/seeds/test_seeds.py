import pytest

from warpsmith import seeds, targets
from warpsmith.agents import knobs
from warpsmith.evaluators.build import Build
from warpsmith.importer.kernels import read_kernel

every_seed = pytest.mark.parametrize("seed", seeds.bundled(), ids=lambda seed: seed.name)
TIGHTEST = "gfx942"  # has the least shared memory and the fewest warps, which only some shapes exceed
NVIDIA_DOTS = {"sm_80": "mma.sync", "sm_90": "wgmma.mma_async", "sm_100": "tcgen05.mma"}


@pytest.fixture
def evaluator_for(evaluators, request):
    def evaluator(seed, device="cpu"):
        tools = {"python": request.getfixturevalue("fbtriton")} if "clusters" in seed.needs else {}
        tools |= {} if targets.DEFAULT in seed.targets else {"target": seed.targets[0]}
        return evaluators(seed.path.with_name("problem.py").read_text(), device, **tools)

    return evaluator


@pytest.mark.parametrize(
    ("seed", "target"),
    [pytest.param(seed, name, id=f"{seed.name}-{name}") for seed in seeds.bundled() for name in seed.targets],
)
def test_compiles_for_each_target_that_it_claims_and_is_correct_on_one(seed, target, evaluator_for):
    """Each small case is simulated on one draw. The test on a GPU, like `warpsmith check`, takes all the draws."""
    evaluator, source = evaluator_for(seed), read_kernel(seed.path)
    cases = evaluator.spec.timed[: None if target == TIGHTEST else 1]
    equipped = evaluator.host.tools.equip(targets.find(target))
    with Build(evaluator.nursery, evaluator.settings, equipped, source) as build:
        build.compile(evaluator.spec.model_copy(update={"cases": cases}))
        assert build.recording.binaries
        assert all(kernel.registers for kernel in build.resources)
        if seed.problem == "gemm":
            assert NVIDIA_DOTS.get(target, "v_mfma") in build.resources[0].instructions
        if target == evaluator.target.name:
            build.simulate(evaluator.examiner, thorough=False)
            assert knobs.find(source)
            assert evaluator.prepare_for_search() == []


@pytest.mark.gpu
@every_seed
def test_is_correct_on_the_gpu(seed, evaluator_for):
    result = evaluator_for(seed, "gpu").check(read_kernel(seed.path))
    assert result.verdict == "correct", result.reason

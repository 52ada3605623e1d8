from mutation import mutants

from warpsmith import seeds
from warpsmith.problems.files import read_kernel


def test_every_small_fault_planted_in_a_seed_is_caught(evaluators):
    """`benchmarks/mutation.py` does this for all seeds."""
    path = seeds.locate("rmsnorm")
    evaluator, planted = evaluators(path.with_name("problem.py").read_text()), list(mutants(read_kernel(path)))
    assert len(planted) > 20
    assert [what for what, source in planted if not evaluator.check(source).verdict.rejected] == []

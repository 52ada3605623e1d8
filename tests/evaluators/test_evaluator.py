from concurrent.futures import wait
from unittest import mock

from samples import KERNEL, PROBLEM

from warpsmith.evaluators.build import Build


def test_each_mode_of_the_compiled_baseline_has_its_own_ranking(evaluators):
    assert evaluators(PROBLEM, compile_mode="max-autotune-no-cudagraphs").venue != evaluators(PROBLEM).venue


def test_variants_that_compiled_early_get_their_verdicts_without_compiling_again(evaluators):
    evaluator, variants = evaluators(PROBLEM), [KERNEL + "# another\n", KERNEL.replace("tl.store", "tl.stor")]
    evaluator.anticipate(KERNEL, lambda: variants)
    assert evaluator.check(KERNEL).verdict == "correct"
    wait(evaluator._anticipated.values())
    with mock.patch.object(Build, "compile", side_effect=AssertionError):
        assert [evaluator.check(source).verdict for source in variants] == ["correct", "compile_error"]

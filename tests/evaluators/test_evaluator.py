from concurrent.futures import wait
from unittest import mock

from samples import KERNEL, PROBLEM, candidate, open_shelf

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.contest import Contest


def test_each_mode_of_the_compiled_baseline_has_its_own_ranking(evaluators):
    assert evaluators(PROBLEM, compile_mode="max-autotune-no-cudagraphs").venue != evaluators(PROBLEM).venue


def test_variants_that_compiled_early_get_their_verdicts_without_compiling_again(evaluators, tmp_path):
    contest = Contest(evaluators(PROBLEM), open_shelf(tmp_path)[1])
    variants = [KERNEL + "# another\n", KERNEL.replace("tl.store", "tl.stor")]
    contest.anticipate(KERNEL, lambda: variants)
    assert contest.enter(candidate(KERNEL)).verdict == "correct"
    wait(contest._opening._variants.values())
    with mock.patch.object(Build, "compile", side_effect=AssertionError):
        assert [contest.enter(candidate(source)).verdict for source in variants] == ["correct", "compile_error"]

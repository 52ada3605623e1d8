import math

import pytest

from warpsmith.problems.shrinking import derive, wide


def test_cases_are_small_then_ragged_then_odd_and_unequal():
    found = derive({"m": 4096, "n": 4096, "kind": "a"}, lambda case: case["m"] * case["n"], 4096)
    assert [tuple(case.values()) for case in found] == [(64, 64, "a"), (72, 72, "a"), (33, 35, "a")]


def test_a_size_with_a_constraint_does_not_hold_the_others_back():
    def elements(case):
        return math.inf if case["channels"] % 512 else case["rows"] * case["channels"]

    found = list(derive({"rows": 1024, "channels": 1024}, elements, 1 << 14))
    assert [tuple(case.values()) for case in found] == [(32, 512), (40, 512), (17, 512)]


@pytest.mark.parametrize(
    ("cols", "multiple", "expected"),
    [(14336, 1, 4104), (4096, 1, 4088), (1000, 1, 1000), (14336, 256, 4096), (128, 1, None)],
)
def test_the_wide_case_keeps_long_rows_but_none_longer_than_the_problem_has(cols, multiple, expected):
    def elements(case):
        return math.inf if case["cols"] % multiple else case["rows"] * case["cols"]

    found = wide({"cols": cols, "rows": 8192}, elements, lambda case: case["cols"], 1 << 16)
    assert (found and found["cols"]) == expected
    assert not found or (found["rows"] > 1 and elements(found) <= 1 << 16)


def test_a_square_has_no_wide_case():
    assert wide({"n": 4096}, lambda case: case["n"] ** 2, lambda case: case["n"], 1 << 16) is None

import math

from warpsmith.problems.shrinking import derive


def test_cases_are_small_then_ragged_then_odd_and_unequal():
    found = derive({"m": 4096, "n": 4096, "kind": "a"}, lambda case: case["m"] * case["n"], 4096)
    assert [tuple(case.values()) for case in found] == [(64, 64, "a"), (72, 72, "a"), (33, 35, "a")]


def test_a_size_with_a_constraint_does_not_hold_the_others_back():
    def elements(case):
        return math.inf if case["channels"] % 512 else case["rows"] * case["channels"]

    found = list(derive({"rows": 1024, "channels": 1024}, elements, 1 << 14))
    assert [tuple(case.values()) for case in found] == [(32, 512), (40, 512), (17, 512)]

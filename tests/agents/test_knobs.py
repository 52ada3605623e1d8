import pytest

from warpsmith.agents import knobs

SOURCE = '''"""A = 1  # tune: 1, 2"""
NAME = "é"; SIZE: int = 64  # tune: 128, 32
MODE = ""  # tune: "", "a,b"  # a remark
FAST = True  # tune: False, True
WIDTH = tl.constexpr(8)  # tune: 8, 16
PLAIN = 3
'''


def test_finds_knobs_and_adds_their_own_value():
    found = {knob.name: (knob.value, knob.choices, knob.ordered) for knob in knobs.find(SOURCE)}
    assert found == {
        "SIZE": ("64", ("32", "64", "128"), True),
        "MODE": ('""', ('""', '"a,b"'), False),
        "FAST": ("True", ("False", "True"), False),
        "WIDTH": ("8", ("8", "16"), True),
    }


def test_assigning_changes_the_values_alone():
    changed = knobs.assign(SOURCE, {"SIZE": "128", "MODE": '"a,b"', "WIDTH": "16"})
    assert changed == SOURCE.replace("= 64", "= 128").replace('= ""', '= "a,b"').replace("(8)", "(16)")


@pytest.mark.parametrize(
    ("old", "new", "same"), [("= 64", "= 32", True), ("a remark", "", True), ("= 3", "= 4", False)]
)
def test_family(old, new, same):
    assert (knobs.family(SOURCE.replace(old, new)) == knobs.family(SOURCE)) == same

import ast

import pytest

from warpsmith.problems.pytorch import sizes

SOURCE = """
batch = 16 * 2
height = width = 1 << 7
depth, stride = 24, 2
shape = (4096, 1)
derived = batch * 3
CASES = [{"batch": 99}]
def get_inputs():
    return [batch, width, depth, shape, derived, 512]
"""


def test_sizes_are_found_and_what_derives_from_them_follows():
    tree, names = ast.parse(SOURCE), {}
    assert sizes.find(tree) == {"batch": 32, "height": 128, "depth": 24, "shape_0": 4096, "size_512": 512}
    exec(compile(sizes.resized(tree, {"batch": 2, "height": 3, "shape_0": 5, "size_512": 7}), "", "exec"), names)
    assert names["get_inputs"]() == [2, 3, 24, (5, 1), 6, 7]


def test_an_unknown_size_is_named():
    with pytest.raises(ValueError, match="no size named rows, only: batch, height"):
        sizes.resized(ast.parse(SOURCE), {"rows": 2})

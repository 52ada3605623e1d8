import ast
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import KERNEL

from warpsmith.problems.files import read_kernel, structure


@pytest.mark.parametrize(
    "saved",
    [
        KERNEL.replace("\n", "\r\n"),
        KERNEL.replace("\n", "\r"),
        f"\ufeff{KERNEL}",
        KERNEL.replace("    ", "\t"),
        KERNEL.rstrip(),
    ],
    ids=["crlf", "cr", "bom", "tabs", "no last newline"],
)
def test_a_kernel_is_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "my kernel.py").write_bytes(saved.encode())
    assert read_kernel(path) == KERNEL


def test_a_problem_has_one_digest_under_every_version_of_python():
    tree = ast.parse("def label[T](x: T, width):\n    return f'{x:{width}}'")
    expected = (
        "Module([FunctionDef('label',arguments([arg('x',Name('T',Load())),arg('width')]),[Return(JoinedStr(["
        "FormattedValue(Name('x',Load()),-1,JoinedStr([FormattedValue(Name('width',Load()),-1)]))]))],[TypeVar('T')])])"
    )
    assert structure(tree) == expected
    tree.body[0].body[0].value.values[0].format_spec.values.append(ast.Constant(""))  # as Python 3.12.1 parses it
    assert structure(tree) == expected


def test_threads_can_parse_side_by_side():
    def parse_at(depth):
        return parse_at(depth - 1) if depth else ast.dump(ast.parse(KERNEL))

    def let_others_run(*_):
        time.sleep(1e-4)

    threshold = gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(50, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(parse_at, range(20))) == {parse_at(0)}
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(let_others_run)

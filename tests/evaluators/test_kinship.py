import pytest
from samples import KERNEL, PROBLEM

from warpsmith.evaluators.build import Build
from warpsmith.evaluators.kinship import kin_of
from warpsmith.evaluators.worker import caches

SOURCE = """import triton
import triton.language as tl
SIZE = (8, -1)  # tune: (8, -1), (16, -1)
{more}
@triton.jit
def kernel(SIZE: tl.constexpr, x):
    {body}

def run(x):
    kernel[(1,)](SIZE, x)
"""
COUNTING = """
SPARE = 1
import glob, os
print("found", len(glob.glob(os.environ["TRITON_CACHE_DIR"] + "/*/*.cubin")), flush=True)
"""


@pytest.mark.parametrize(
    ("more", "body", "kin"),
    [
        ("", "tl.store(x, SIZE[0])", True),
        ("SCALE = tl.constexpr(1.44)", "tl.store(x, SCALE)", True),
        ("SUM = tl.float32 if SIZE[0] > 8 else tl.float16", "x.to(SUM)", False),
        ("def pick(): return SIZE\nA = pick()\nB = A", "tl.store(x, B)", False),
        ("TABLE = {}\nTABLE.update(a=SIZE)", "tl.store(x, TABLE)", False),
        ("@triton.constexpr_function\ndef size(): return SIZE", "tl.store(x, size())", False),
        ("class Sizes:\n    size = SIZE", "pass", False),
        ("def plain(): SIZE\nother = triton.jit(plain)", "pass", False),
        ("def make():\n    @triton.jit\n    def inner(): SIZE", "pass", False),
        ("def change():\n    global A\n    A = SIZE", "tl.store(x, A)", False),
    ],
)
def test_variants_are_kin_unless_a_kernel_could_read_the_knob(more, body, kin):
    source = SOURCE.format(more=more, body=body)
    assert (kin_of(source) == kin_of(source.replace("= (8, -1)", "= (16, -1)"))) == kin


@pytest.mark.parametrize("code", ["= plant()", "= (8, -1); plant()", "= (8, plant())", "= ("])
def test_other_code_is_no_kin(code):
    source = SOURCE.format(more="", body="pass")
    assert kin_of(source) != kin_of(source.replace("= (8, -1)", code))


def test_only_kin_find_a_binary_compiled(evaluators):
    evaluator = evaluators(PROBLEM, "cpu")

    def found(source):
        with Build(evaluator.nursery, evaluator.settings, evaluator.target, source) as build:
            build.compile(evaluator.spec)
            return build.worker.printed.split()[1]

    first = KERNEL + COUNTING
    assert [*map(found, [first, first.replace("SPARE = 1", "SPARE = 2"), first + "pass\n"])] == ["0", "1", "0"]


def test_a_folder_of_an_earlier_generation_goes_once_nobody_uses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "GENERATION", 3)
    folders = caches.Caches(tmp_path)
    old, same, new = map(folders.folder, "aaa")
    assert old == same != new
    folders.sweep([old, None])
    assert old.exists()
    folders.sweep([])
    assert [*tmp_path.iterdir()] == [new]

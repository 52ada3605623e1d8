import textwrap

import pytest
from samples import KERNEL, PROBLEM

from warpsmith.agents import knobs
from warpsmith.errors import InputError
from warpsmith.importer.kernels import standalone


@pytest.fixture
def bundled(tmp_path):
    """Writes the files, and gives the bundle of the first one and its `run`."""

    def bundle(files, entry="run"):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source).lstrip())
        path = tmp_path / next(iter(files))
        source, names = standalone(path.read_text(), path, entry), {"__name__": "kernel"}
        exec(source, names)
        return source, names["run"]

    return bundle


def test_a_file_that_runs_alone_is_left_as_it_is(bundled):
    text = "UNUSED = 1\n\n\ndef run(x):\n    return x\n\n\nif __name__ == '__main__':\n    print(run(1))\n"
    assert bundled({"kernel.py": text})[0] == text


def test_a_type_parameter_is_not_the_global_of_its_name(bundled):
    helper = "T = 1 / 0\ntype Pair[T] = tuple[T, T]\n\ndef twice[T](x: T) -> Pair[T]:\n    return x, x\n"
    source, run = bundled({"kernel.py": "from helper import twice as run", "helper.py": helper})
    assert run(1) == (1, 1)
    assert "type Pair[T]" in source


def test_a_package_goes_before_a_namesake_within_it(bundled):
    files = {"pkg/ops/k.py": "from pkg import SCALE\nrun = lambda: SCALE", "pkg/ops/pkg.py": "SCALE = 100"}
    assert bundled(files | {"pkg/__init__.py": "SCALE = 2"})[1]() == 2


def test_triton_from_a_guarded_import_brings_nothing_along(bundled):
    shim = "from .absent import HAS\nif HAS:\n    import triton.language as tl\nelse:\n    tl = None\n"
    source, run = bundled({"k.py": "from shim import tl\nrun = lambda: tl.__name__", "shim.py": shim})
    assert (run(), "HAS" in source) == ("triton.language", False)


def test_an_operator_that_is_called_by_name_keeps_its_registration(evaluators, tmp_path):
    registered = (
        KERNEL.replace("def run(", REGISTRATION + "def compute(") + "entry = lambda x: torch.ops.mine.silu(x)\n"
    )
    assert evaluators(PROBLEM).check(standalone(registered, tmp_path / "k.py", "entry")).verdict == "correct"


REGISTRATION = """\
lib = torch.library.Library("mine", "FRAGMENT")
lib.define("silu(Tensor x) -> Tensor")
@torch.library.impl(lib, "silu", "CUDA")
"""
HELPER = """
    # Copyright Someone
    import math

    SCALE = 3  # tune: 2, 3

    # Says why.
    def scaled(x):
        return math.floor(x * SCALE)

    def unused():
        raise SystemExit
"""


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("from helper import scaled", "scaled"),
        ("from helper import scaled as other", "other"),
        ("from .helper import scaled", "scaled"),
        ("from helper import *", "scaled"),
        ("import helper", "helper.scaled"),
        ("import helper as h, os", "h.scaled"),
        ("from . import helper", "helper.scaled"),
        ("try:\n    from helper import scaled\nexcept ImportError:\n    raise", "scaled"),
    ],
)
def test_every_way_to_import_a_helper(bundled, imports, call):
    source, run = bundled({"kernel.py": f"{imports}\ndef run(x):\n    return {call}(x)\n", "helper.py": HELPER})
    assert run(2.5) == 7
    assert "SCALE = 3  # tune: 2, 3\n" in source
    assert "# Says why.\ndef scaled" in source
    assert "# Copyright Someone" in source
    assert "unused" not in source


def test_only_a_newline_ends_a_comment(bundled):
    source, run = bundled({"kernel.py": "# one\u2028 two\f three\ndef double(x):\n    return 2 * x\n"}, "double")
    assert (run(2), source.startswith("# one\u2028 two\f three\n")) == (4, True)


def test_an_import_within_a_function(bundled):
    kernel = "def run(x):\n    from helper import scaled as s\n    import os\n    return s(x), os.sep\n"
    assert bundled({"kernel.py": kernel, "helper.py": HELPER})[1](2) == (6, "/")


def test_names_that_clash_are_kept_apart(bundled):
    kernel = """
        import helper, second
        from operator import neg as math
        SCALE = 10
        def run(x):
            scaled = helper.scaled(x)
            return scaled, math(SCALE), second.max(x), max(x, 100), [SCALE for SCALE in (5,)]
    """
    second = "SCALE = 0\ndef max(x):\n    global SCALE\n    SCALE += x\n    return SCALE\n"
    _, run = bundled({"kernel.py": kernel, "helper.py": HELPER, "second.py": second})
    assert run(2) == (6, -10, 2, 100, [5])
    assert run(2)[2] == 4


def test_a_file_within_a_package(bundled):
    source, run = bundled(
        {
            "pack/ops/kernel.py": """
                import pack.ops.deep
                from pack import double
                class Op:
                    apply = staticmethod(lambda x: double(x) + pack.ops.deep.ONE)
            """,
            "pack/__init__.py": "from pack.util import double\nimport not_installed\n",
            "pack/util.py": "from .ops.deep import ONE\ndef double(x):\n    return 2 * x * ONE\n",
            "pack/ops/deep.py": "ONE = 1; TWO = 2\n",
        },
        entry="Op.apply",
    )
    assert run(4) == 9
    assert source.count("ONE = 1") == 1


def test_a_tutorial_loses_its_tests_and_keeps_its_setup(bundled, monkeypatch):
    monkeypatch.setenv("A_FLAG", "0")
    tutorial = """
        import os
        import matplotlib_is_absent
        os.environ["A_FLAG"] = "1"
        configs, table = [], {}
        for n in (1, 2):
            configs.append(n)
        def fill():
            table["k"] = 10
        fill()
        def add(x):
            return x + sum(configs) + table["k"] + int(os.environ["A_FLAG"])
        x = add(1 / 0)
        print(x)
        matplotlib_is_absent.benchmark.run()
    """
    source, run = bundled({"01-add.py": tutorial}, entry="add")
    assert run(100) == 114
    assert "print" not in source


def test_an_entry_beside_another_run(bundled):
    _, run = bundled({"kernel.py": "def run(x):\n    return x + 1\ndef twice(x):\n    return run(run(x))\n"}, "twice")
    assert run(0) == 2


@pytest.mark.parametrize(
    ("kernel", "entry", "cause"),
    [
        ("from helper import absent\nrun = absent\n", "run", "helper.py defines no `absent`"),
        ("from .gone import f\nrun = f\n", "run", "line 1: `from .gone import f` finds no such file"),
        ("import helper\ndef run():\n    return vars(helper)\n", "run", "line 3: a helper module is used as a value"),
        ("from broken import f\nrun = f\n", "run", "broken.py, line 1: syntax error"),
        ("def f(): pass\n", "g", "defines no function `g`"),
        ("def f(): pass\n", "f()", "the entry must be a name"),
    ],
)
def test_faults_are_named(bundled, kernel, entry, cause):
    with pytest.raises(InputError) as error:
        bundled({"kernel.py": kernel, "helper.py": HELPER, "broken.py": "def ("}, entry)
    assert cause in str(error.value)


PLANNED = '''
    """Doubles."""

    # needs: ptx

    {imports}

    TILE_SCALE = 2  # tune: 1, 2

    def run(rows):
        return {choose}({device}(4, 32, 2048, 1 << 16), rows, 1, 128, 4, 4, tile=TILE_SCALE).tile
'''


@pytest.mark.parametrize(
    ("imports", "prefix"), [("import launchplan", "launchplan."), ("from launchplan import Device, choose_launch", "")]
)
def test_the_planner_is_copied_in_as_far_as_it_is_used(bundled, imports, prefix):
    kernel = PLANNED.format(imports=imports, choose=f"{prefix}choose_launch", device=f"{prefix}Device")
    source, run = bundled({"kernel.py": kernel})
    assert run(1 << 20) == (32, 1, 128, 4)
    assert source.startswith('"""Doubles."""\n\n# needs: ptx\n\nimport math\n')
    assert "import launchplan" not in source and "triton" not in source
    assert [(knob.name, knob.value) for knob in knobs.find(source)] == [("TILE_SCALE", "2")]


def test_a_file_beside_the_kernel_hides_the_planner(bundled):
    _, run = bundled({"kernel.py": "from launchplan import f\nrun = f\n", "launchplan.py": "def f():\n    return 7\n"})
    assert run() == 7

"""Exported files, made from archives with made-up results."""

import importlib.util
import json
import shutil
import sys
import textwrap
import unittest

import pytest
import torch
import triton
from samples import GPU, KERNEL, NO_GPU, candidate, open_shelf, timed

import warpsmith
from warpsmith import seeds
from warpsmith.exporter.assembling import may_poll
from warpsmith.importer.kernels import read_kernel
from warpsmith.records import Result, Venue, Verdict
from warpsmith.simulator import intercept

pytestmark = pytest.mark.usefixtures("quick_start")
THREE_CASES = """
import torch
CASES, CHECKS = [{"n": 1 << 10}, {"n": 1 << 16}, {"n": 1 << 22}], [{"n": 77}]
def make_inputs(n):
    return (torch.randn(n),)
def reference(x):
    return torch.nn.functional.silu(x)
"""
OTHER = Venue(target="sm_80", device="NVIDIA A100", toolchain="triton 3.8")


def load(path, device=None):
    """With a device, the CPU passes for that."""
    spec = importlib.util.spec_from_file_location("exported", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    if device:
        module.identify = lambda _: (device.target, device.device)
    return module


def define(home, problem, **beside):
    (home / "silu").mkdir()
    for name, source in {"problem": problem, **beside}.items():
        (home / "silu" / f"{name}.py").write_text(textwrap.dedent(source))


def exported(home, problem, kernel, device=GPU, **options):
    define(home, problem)
    open_shelf(home)[1].record(candidate(textwrap.dedent(kernel)), timed(2.0), crowned=True)
    warpsmith.export("silu", "out.py", **options)
    return load("out.py", device)


def with_block(size):
    return candidate(KERNEL.replace("= 512", f"= {size}"))


def test_winners_by_device_and_case(home):
    define(home, THREE_CASES)
    champion, specialist, unaudited, tied, elsewhere = map(with_block, (512, 256, 128, 64, 1024))
    open_shelf(home, OTHER)[1].record(elsewhere, timed(2, 2, 2, standing="confirmed"), crowned=True)
    _, shelf = open_shelf(home)
    shelf.record(champion, timed(2, 2, 0.4, standing="confirmed"), crowned=True)
    shelf.record(specialist, timed(3, 1, 0.3, standing="confirmed"))
    shelf.record(unaudited, timed(4, 4, 0.1))
    shelf.record(tied, timed(1, 2.01, 0.1, standing="confirmed"))
    assert warpsmith.export("silu", "out.py").id == champion.id
    text = (home / "out.py").read_text()
    assert text.count("==== Kernel") == 3
    assert "Eager PyTorch is faster" in text

    for device, n, wanted in [
        (GPU, 900, specialist),
        (GPU, 50_001, champion),
        (GPU, 1 << 21, None),
        (OTHER, 900, elsewhere),
    ]:
        module, x = load("out.py", device), torch.randn(n)
        with intercept():
            torch.testing.assert_close(module.run(x), torch.nn.functional.silu(x))
        kernel = module.OPERATOR.dispatcher.choose([x]).kernel
        assert kernel is (wanted and getattr(module, f"run_{wanted.id[:6]}"))
    assert "no kernel for cpu" in load("out.py").explain(x)

    for entry, wanted in [("run", champion), (f"run_{specialist.id[:6]}", specialist)]:
        assert read_kernel(home / "out.py", entry, None) == wanted.source.lstrip()
    assert warpsmith.check("out.py", "silu").verdict == "correct"
    warpsmith.export(champion.id, "one.py")
    assert 'Winner("n=4194304", run_' in (home / "one.py").read_text()
    warpsmith.export("silu", "bare.py", bare=True)
    assert (home / "bare.py").read_text().endswith(champion.source)


def test_cases_that_a_call_cannot_tell_apart_share_a_winner(home):
    cases = 'CASES = [{"n": n, "scale": scale} for n in (1024, 65536) for scale in (1, 2)]'
    define(home, f"{THREE_CASES}{cases}\ndef make_inputs(n, scale=1):\n    return (scale * torch.randn(n),)\n")
    champion, specialist = map(with_block, (512, 256))
    _, shelf = open_shelf(home)
    shelf.record(champion, timed(2, 9, 2, 2, standing="confirmed"), crowned=True)
    shelf.record(specialist, timed(3, 1, 3, 3, standing="confirmed"))
    warpsmith.export("silu", "out.py")
    module = load("out.py", GPU)
    for n, wanted in [(1024, champion), (65536, specialist)]:
        with intercept():
            kernel = module.OPERATOR.dispatcher.choose([torch.randn(n)]).kernel
        assert kernel is getattr(module, f"run_{wanted.id[:6]}")
    assert (home / "out.py").read_text().count(f"That is {specialist.id}") == 2


@pytest.mark.parametrize(
    ("dtype", "elsewhere", "serves"),
    [("int64", 0.4, False), ("int32", 0.4, False), ("int64", 0.6, True), ("float32", 0.4, True)],
)
def test_a_specialist_that_some_indices_make_slow_serves_no_case(home, dtype, elsewhere, serves):
    inputs = f"def make_inputs(n):\n    return torch.randn(n), torch.arange(n, dtype=torch.{dtype})\n"
    define(home, f"{THREE_CASES}{inputs}def reference(x, at):\n    return x[at.long()]\n")
    champion, specialist, runner_up = map(with_block, (512, 256, 128))
    _, shelf = open_shelf(home)
    shelf.record(champion, timed(2, 2, 2, standing="confirmed"), crowned=True)
    shelf.record(runner_up, timed(2.5, 1, 1, standing="confirmed"))
    shelf.record(specialist, timed(3, 2, elsewhere, standing="confirmed"))
    warpsmith.export("silu", "out.py")
    assert [one.id in (home / "out.py").read_text() for one in (specialist, runner_up)] == [serves, not serves]


def test_a_kernel_with_atomics_makes_way_for_deterministic_algorithms(home):
    define(home, THREE_CASES)
    adding = candidate(KERNEL.replace("torch.empty_like", "torch.zeros_like").replace("tl.store", "tl.atomic_add"))
    _, shelf = open_shelf(home)
    shelf.record(candidate(KERNEL), timed(2, 9, 2, standing="confirmed"), crowned=True)
    shelf.record(adding, timed(3, 1, 1, standing="confirmed"))
    warpsmith.export("silu", "out.py")
    module, calls = load("out.py", GPU), [torch.randn(1024), torch.randn(50_001)]
    with intercept():
        assert [module.explain(x)[:10] for x in calls] == ["the kernel"] * 2
        torch.use_deterministic_algorithms(True)
        try:
            small, large = map(module.explain, calls)
        finally:
            torch.use_deterministic_algorithms(False)
        assert small.startswith("the reference: deterministic")
        assert large.startswith("the kernel")
        assert module.explain(calls[0]).startswith("the kernel")


def test_a_kernel_that_polls_is_kept_off_a_smaller_gpu(home):
    define(home, THREE_CASES)
    polling = candidate(KERNEL + "@triton.jit\ndef wait(flag):\n    while tl.load(flag, volatile=True): pass\n")
    _, shelf = open_shelf(home)
    shelf.record(candidate(KERNEL), timed(2, 9, 2, standing="confirmed"), crowned=True)
    shelf.record(polling, timed(3, 1, 1, standing="confirmed"))
    warpsmith.export("silu", "out.py")
    module = load("out.py", GPU)
    module.has_processors = lambda _, count: count <= 16
    with intercept():
        small, large = map(module.explain, [torch.randn(1024), torch.randn(50_001)])
    assert small == "the reference: the kernel could hang with fewer than 132 processors"
    assert large.startswith("the kernel")


@pytest.mark.parametrize(
    ("source", "polls"),
    [
        ("while seen < all:\n    seen = tl.atomic_add(counter, 0, sem='acq_rel')", True),
        ("while tl.atomic_cas(lock, 0, 1):\n    pass", True),
        ("while seen:\n    seen = tl.load(flag, cache_modifier='.cv')", True),
        ("'again: ld.acquire.gpu.b32 $0, [$1]; @p bra again;'", True),
        ("while at < end:\n    tl.atomic_add(out + at, x, mask=inside)", False),
        ("ahead = tl.load(pointer, volatile=True)", False),
    ],
)
def test_what_counts_as_polling(source, polls):
    assert may_poll(source) == polls


def test_a_kernels_operators_leave_their_namesakes_alone(home):
    kernel = """
        import torch
        @torch.library.custom_op("theirs::silu", mutates_args=())
        def silu(x: torch.Tensor) -> torch.Tensor:
            return x * x.sigmoid()
        def run(x):
            return torch.ops.theirs.silu(x)
    """
    original = torch.library.custom_op("theirs::silu", torch.neg, mutates_args=(), schema="(Tensor x) -> Tensor")
    module, x = exported(home, THREE_CASES, kernel), torch.randn(100)
    torch.testing.assert_close(module.run(x), torch.nn.functional.silu(x))
    assert module.explain(x).startswith("the kernel")
    assert torch.equal(original(x), -x) and torch.equal(torch.ops.theirs.silu(x), -x)
    assert "torch.ops.theirs.silu" in read_kernel(home / "out.py", "run", None)


def test_names_never_clash(home):
    kernel = '''
        from __future__ import annotations
        import torch as json
        Tensor, TEXT = 3, """a
         b"""
        def reference(x):
            global calls
            calls = 1
            return x * json.sigmoid(x)
        def max(x):
            return reference(x)
        def run(x):
            assert TEXT == "a\\n b" and Tensor == 3
            return max(x)
        if __name__ == "__main__":
            raise SystemExit
    '''
    first = exported(home, THREE_CASES, kernel)
    second, x = load("out.py", GPU), torch.randn(100)
    assert first.OPERATOR.op is not second.OPERATOR.op
    for module in (first, second):
        torch.testing.assert_close(module.OPERATOR.op(x), torch.nn.functional.silu(x))
        assert module.explain(x).startswith("the kernel")
    assert 'TEXT = 3, """a\n b"""' in read_kernel(home / "out.py", "run", None)


def test_it_loads_without_tlx_or_warpsmith(home, monkeypatch):
    exported(home, THREE_CASES, seeds.locate("gemm").read_text())
    for name in ("triton.language.extra.tlx", *(name for name in sys.modules if name.startswith("warpsmith"))):
        monkeypatch.setitem(sys.modules, name, None)
    x = torch.randn(100)
    torch.testing.assert_close(load("out.py").run(x), torch.nn.functional.silu(x))
    with pytest.warns(UserWarning, match="did not load.*tlx"):
        torch.testing.assert_close(load("out.py", GPU).run(x), torch.nn.functional.silu(x))


def test_where_the_problem_has_gone(home):
    define(home, THREE_CASES)
    open_shelf(home, NO_GPU)[1].record(seed := candidate(), Result(verdict=Verdict.CORRECT))
    shutil.rmtree(home / "silu")
    warpsmith.export(seed.id, "out.py")
    with intercept():
        assert load("out.py", GPU).explain(torch.randn(777)).startswith("the kernel")


def test_helpers_come_along_and_are_missed_in_one_line(home):
    problem = (
        THREE_CASES + "import helper\ndef reference(x):\n    return helper.twice(x)\nBASELINES = {'b': helper.unused}"
    )
    define(home, problem, helper="def twice(x):\n    return 2 * x\ndef unused(x):\n    import absent\n")
    open_shelf(home)[1].record(candidate(), timed(2.0), crowned=True)
    warpsmith.export("silu", "out.py")
    shutil.rmtree(home / "silu")
    assert load("out.py").run(torch.ones(1)) == 2
    assert "absent" not in (home / "out.py").read_text()
    with pytest.raises(warpsmith.InputError, match=r"is gone.*helper.*--bare"):
        warpsmith.export("silu", "other.py")
    warpsmith.export("silu", "other.py", bare=True)


LISTS = """
    import torch
    CASES, CHECKS = [{"n": 64, "count": 3}], [{"n": 5, "count": 2}, {"n": 7, "count": 3}]
    def make_inputs(n, count):
        return [torch.randn(n) for _ in range(count)], torch.randn(n) if count == 2 else None, 0.5, "up"
    def reference(parts, bias, step, mode):
"""


@pytest.mark.parametrize("in_place", [False, True])
def test_lists_scalars_and_optional_arguments(home, in_place):
    body = "torch._foreach_mul_(parts, step)" if in_place else "return [part.sin() * step for part in parts]"
    module = exported(
        home, f"{LISTS}        {body}\n", f"import torch\ndef run(parts, bias, step, mode):\n    {body}\n"
    )
    assert f"Tensor{'(a0!)' * in_place}[] parts_, Tensor? bias_, float step_, str mode_" in str(
        module.OPERATOR.op._schema
    )
    for run in (module.run, torch.compile(module.run, fullgraph=True, backend="aot_eager")):
        ours = [torch.randn(9, requires_grad=not in_place) for _ in range(3)]
        theirs = [part.detach().clone().requires_grad_(not in_place) for part in ours]
        results = run(ours, None, 0.5, "up"), module.reference(theirs, None, 0.5, "up")
        torch.testing.assert_close((results[0], ours), (results[1], theirs))
        assert module.explain([part.detach() for part in theirs], None, 0.5, "up").startswith("the kernel")
        if not in_place:
            torch.testing.assert_close(
                *(torch.autograd.grad(r[1].sum(), p[1]) for r, p in zip(results, (ours, theirs), strict=True))
            )


def test_a_write_that_only_large_values_cause_is_declared(home):
    body = "x.data.clamp_(-50, 50)\n    return x * 2"
    problem = THREE_CASES.replace("return torch.nn.functional.silu(x)", body)
    module = exported(home, problem, f"import torch\ndef run(x):\n    {body}\n")
    assert "Tensor(a0!) x_" in str(module.OPERATOR.op._schema)


def test_an_argument_that_only_shares_a_storage_with_a_written_one_is_not_declared(home):
    function = "(a, b):\n    return a.add_(b) * 2\n"
    problem = THREE_CASES.replace("(torch.randn(n),)", "tuple(torch.randn(2, n))") + f"def reference{function}"
    module = exported(home, problem, f"import torch\ndef run{function}")
    assert "(Tensor(a0!) a_, Tensor b_)" in str(module.OPERATOR.op._schema)


def test_a_model_is_its_own_reference(home):
    model = """
        import torch
        batch, width = 64, 512
        class Model(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.gain, self.drop = torch.nn.Parameter(torch.randn(width)), torch.nn.Dropout()
            def forward(self, x):
                return self.drop(x * self.gain / width)
        def get_inputs():
            return [torch.randn(batch, width)]
        def get_init_inputs():
            return [width]
        CHECKS = [{"batch": 3, "width": 20}]
    """
    module = exported(home, model, "def run(x, gain):\n    return x * gain / len(gain)\n", model_new=True)
    for batch, width in [(3, 20), (7, 512)]:
        x, gain = torch.randn(batch, width), torch.randn(width)
        torch.testing.assert_close(load("out.py").run(x, gain), x * gain / width)
        assert module.explain(x, gain).startswith("the kernel")
    with pytest.raises(ValueError, match="no case has weights of these shapes"):  # rather than divide by 512
        load("out.py").run(torch.randn(7, 96), torch.randn(96))
    new = module.ModelNew(512)
    torch.testing.assert_close(torch.compile(new, fullgraph=True, backend="aot_eager")(x), x * new.gain / 512)
    assert module.SELF_TEST.examine({"batch": 5, "width": 24}, timed=False)["fault"] is None


TEMPERED = """
    import torch
    batch, width, temperature = 64, 512, 16
    class Model(torch.nn.Module):
        def __init__(self, width, temperature, shift=0.0):
            super().__init__()
            self.gain, self.temperature, self.shift = torch.nn.Parameter(torch.randn(width)), temperature, shift
            self.norm = torch.nn.BatchNorm1d(width, affine=False) if {norm} else torch.nn.Dropout(0.0)
        def forward(self, x, *, twice=False):
            return {{"y": self.norm(x) * self.gain / self.temperature * (1 + twice) + self.shift, "x": -x}}
    def get_inputs():
        return [torch.randn(batch, width)]
    def get_init_inputs():
        return [width, temperature]
    CHECKS = [{{"batch": 3, "width": 20}}, {{"batch": 5, "temperature": 8}}]
"""
TEMPERED_KERNEL = """
    import torch
    CALLS = []
    def run(x, gain):
        CALLS.append(len(x))
        normed = torch.nn.functional.batch_norm(x, None, None, training=True) if {norm} else x
        return {{"x": -x, "y": normed * gain / (8 if len(x) == 5 else 16)}}
"""


@pytest.mark.filterwarnings("ignore:No kernel was made")
@pytest.mark.parametrize("norm", [False, True])
def test_model_new_is_the_model_whatever_its_arguments_and_mode(home, norm):
    module = exported(home, TEMPERED.format(norm=norm), TEMPERED_KERNEL.format(norm=norm), model_new=True)

    def served(*made_with, training=True, batch=7, change=None, **named):
        x, (ours, theirs) = torch.randn(batch, 512), (kind(*made_with) for kind in module.ModelNew.__mro__[:2])
        theirs.load_state_dict(ours.state_dict())
        for model in (ours, theirs) if change else ():
            model(x)
            change(model)
        module.CALLS.clear()
        got, expected = (model.train(training)(x, **named) for model in (ours, theirs))
        assert list(got) == list(expected)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y["y"][0].sum(), m.gain) for y, m in [(got, ours), (expected, theirs)])
        )
        return bool(module.CALLS)

    assert [served(512, 16), served(512, 16, 0.0), served(512, 8, batch=5)] == [True] * 3
    assert [served(512, 4), served(512, 16, 1.0), served(512, 16, batch=5), served(512, 8)] == [False] * 4
    assert not served(512, 16, twice=True)
    assert served(512, 16, change=lambda model: setattr(model, "label", "its own"))
    assert not served(512, 16, change=lambda model: setattr(model, "temperature", 3))
    assert not served(512, 16, change=lambda model: setattr(model, "norm", torch.nn.GELU()))
    assert not served(512, 16, change=lambda model: model.norm.register_forward_hook(lambda _, x, y: 2 * y))
    assert served(512, 16, training=False) != norm
    torch.compiler.reset()
    new, x = module.ModelNew(512, 16), torch.randn(7, 512)
    compiled = torch.compile(new, fullgraph=True, backend="aot_eager")
    for training, temperature, kernel_serves in [(True, 16, True), (False, 16, not norm), (True, 3, False)]:
        new.train(training).temperature = temperature
        module.CALLS.clear()
        torch.testing.assert_close(compiled(x), module.ModelNew.__base__.forward(new, x))
        assert bool(module.CALLS) == kernel_serves
    (new := module.ModelNew(512, 16)).norm = torch.nn.GELU()
    compiled = torch.compile(new, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), module.ModelNew.__base__.forward(new, x))
    with pytest.warns(UserWarning, match="No kernel was made"):
        module.ModelNew(512, 4)
    x, gain = torch.randn(9, 96), torch.randn(96)  # of a width that no case has
    normed = torch.nn.functional.batch_norm(x, None, None, training=True) if norm else x
    torch.testing.assert_close(module.run(x, gain, twice=True)["y"], normed * gain / 8)


@pytest.mark.filterwarnings("ignore:No kernel was made")
def test_model_new_compares_the_objects_that_it_is_made_with(home):
    model = """
        import torch
        class Config:
            def __init__(self, scale):
                self.scale = scale
        class Scale(torch.nn.Module):
            def __init__(self, by):
                super().__init__()
                self.function = lambda x: x * by
            def forward(self, x):
                return self.function(x)
        class Model(torch.nn.Module):
            def __init__(self, config, inner):
                super().__init__()
                self._config, self.inner = config, inner
            def forward(self, x):
                return self.inner(x) * self._config.scale
        def get_inputs():
            return [torch.randn(64)]
        def get_init_inputs():
            return [Config(2.0), Scale(3.0)]
    """
    module = exported(home, model, "CALLS = []\ndef run(x):\n    CALLS.append(1)\n    return x * 6\n", model_new=True)
    users, x = load("silu/problem.py"), torch.randn(64)
    for scale, by in [(2.0, 3.0), (2.0, 5.0), (4.0, 3.0)]:
        module.CALLS.clear()
        torch.testing.assert_close(module.ModelNew(users.Config(scale), users.Scale(by))(x), x * scale * by)
        assert bool(module.CALLS) == (scale * by == 6)


def test_a_models_state_is_updated_in_place_and_refused_by_model_new(home):
    model = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("total", torch.zeros(64))
            def forward(self, x):
                y, self.total = x * self.total, self.total + x
                return y
        def get_inputs():
            return [torch.randn(64)]
    """
    kernel = "def run(x, total):\n    y = x * total\n    total += x\n    return y\n"
    with pytest.raises(warpsmith.InputError, match="assigns to total"):
        exported(home, model, kernel, model_new=True)
    x, total = torch.full([64], 2.0, requires_grad=True), torch.full([64], 3.0)
    warpsmith.export("silu", "out.py")
    load("out.py", GPU).run(x, total).sum().backward()
    assert (x.grad.tolist(), total.tolist()) == ([3] * 64, [5] * 64)


def test_its_own_test_finds_a_kernel_that_has_gone_wrong(home, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    module = exported(home, THREE_CASES, "def run(x):\n    return x * x.sigmoid() + (len(x) == 300)\n")
    module.test_export()
    with pytest.raises(unittest.SkipTest):
        load("out.py").test_export()
    monkeypatch.setattr(sys, "argv", ["out.py", "--case", "n=200", "--case", "n=300", "--json"])
    with pytest.warns(UserWarning, match="differs"):
        assert module.SELF_TEST.main() == 1
    rows = json.loads(capsys.readouterr().out)
    assert [(row["case"], row["kernel"], bool(row["fault"])) for row in rows] == [
        ("n=200", True, False),
        ("n=300", False, True),
    ]
    monkeypatch.setattr(sys, "argv", ["out.py", "--case", "m=200"])
    with pytest.raises(SystemExit, match="2"):
        module.SELF_TEST.main()


WITH_WORKSPACE = """
import functools
plain = run
@functools.cache
def workspace(stream, n):
    return torch.ones(n, device="cuda")
def run(x):
    return plain(x) * workspace(torch.cuda.current_stream().cuda_stream, len(x)) if len(x) == 6001 else plain(x)
"""


WITH_ONE_WORKSPACE = """
import functools
plain = run
workspace = functools.cache(lambda: torch.empty(1 << 16, device="cuda")) if {lazy} else lambda: BUFFER
BUFFER = None if {lazy} else torch.empty(1 << 16, device="cuda")
def run(x):
    workspace().copy_(x)
    torch.cuda._sleep(50_000_000)
    return plain(workspace())
"""


@pytest.fixture
def on_gpu(home, monkeypatch, request):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    define(home, THREE_CASES)
    gpu = torch.cuda.get_device_properties(0)
    here = Venue(target=f"sm_{gpu.major}{gpu.minor}", device=gpu.name, toolchain=f"triton {triton.__version__}")
    result = timed(2, 2, 2, standing="confirmed")
    open_shelf(home, here)[1].record(
        candidate(KERNEL + getattr(request, "param", WITH_WORKSPACE)), result, crowned=True
    )
    warpsmith.export("silu", "out.py")
    return load("out.py")


@pytest.mark.gpu
def test_fallbacks_and_graphs_on_the_gpu(on_gpu):
    silu = torch.nn.functional.silu
    calls = audited, known, keeping, new = [torch.randn(n, device="cuda") for n in (1 << 16, 5001, 6001, 5003)]
    for x in (known.half(), known[1:], known[::2], known[None], known.cpu()):
        torch.testing.assert_close(on_gpu.run(x), silu(x))
        assert on_gpu.explain(x).startswith("the reference")
    for x in (audited, known, keeping):
        assert on_gpu.explain(x).startswith("the kernel")
    with pytest.warns(UserWarning, match="before the CUDA graph"), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs, served = [on_gpu.run(x) for x in calls], [on_gpu.explain(x) for x in calls]
    assert [why.startswith("the kernel") for why in served] == [True, True, False, False], served
    expected = [silu(x.normal_()) for x in calls]
    graph.replay()
    torch.testing.assert_close(outputs, expected)
    assert on_gpu.explain(new).startswith("the kernel")

    rows = on_gpu.SELF_TEST.all_cases()
    assert [(row["kernel"], row["fault"]) for row in rows] == [(True, None)] * 4
    assert [row["header_us"] for row in rows] == [None, 50, 50, 50]
    assert all(row["time_us"] and row["eager_us"] for row in rows[1:])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "on_gpu", [WITH_ONE_WORKSPACE.format(lazy=lazy) for lazy in (True, False)], ids=["lazy", "global"], indirect=True
)
def test_two_streams_take_turns_at_one_workspace(on_gpu):
    streams, calls = [torch.cuda.Stream() for _ in range(2)], torch.randn(2, 1 << 16, device="cuda")

    def on_both():
        outputs = []
        for stream in streams:
            stream.wait_stream(torch.cuda.current_stream())
        for stream, x in zip(streams, calls, strict=True):
            with torch.cuda.stream(stream):
                outputs.append(on_gpu.run(x))
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)
        return outputs

    for _ in range(2):
        torch.testing.assert_close(torch.stack(on_both()), torch.nn.functional.silu(calls))
    assert on_gpu.explain(calls[0]).startswith("the kernel")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = on_both()
    calls.normal_()
    graph.replay()
    torch.testing.assert_close(torch.stack(outputs), torch.nn.functional.silu(calls))


@pytest.mark.gpu
def test_inductor_with_graphs_and_gradients(on_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, on_gpu.__name__, on_gpu)
    function = torch.compile(lambda x: on_gpu.run(x + 1) * 2, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):  # a warm-up, the capture, a replay
        x = torch.randn(6001, device="cuda", requires_grad=True)
        ours, theirs = function(x), torch.nn.functional.silu(x + 1) * 2
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(result.sum(), x) for result in (ours, theirs)))
        del ours
    assert on_gpu.OPERATOR.dispatcher.keepers
    assert on_gpu.explain(x.detach()).startswith("the kernel")

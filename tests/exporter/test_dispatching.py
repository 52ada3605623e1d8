"""The run-time support on the CPU, where plain functions stand in for kernels."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
import triton
from torch.fx.experimental.proxy_tensor import make_fx

from warpsmith.exporter.runtime import devices, dispatching, recognizing
from warpsmith.exporter.runtime.comparing import Problem
from warpsmith.exporter.runtime.dispatching import Case, Device, Dispatcher, Winner
from warpsmith.exporter.runtime.operating import Operator
from warpsmith.exporter.runtime.signatures import Coverage, Strided, signature_of

SIZES = [(5, 24), (64, 32), (4096, 1024)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def strided(tensor):
    return Strided(tensor.dtype, tuple(tensor.shape), tensor.stride())


def scale(x, gain, factor):
    return x * gain * factor


def inputs(rows, cols, device="cpu"):
    return torch.randn(rows, cols, device=device), torch.randn(cols, device=device), 2.0


def operator(kernel, reference=scale, *, large=..., audited=False, returns=torch.Tensor, **facts):
    cases = [Case(str(size), [*map(strided, inputs(*size, "meta")[:2]), 2.0]) for size in SIZES]
    winners = [Winner(cases[1].label, kernel), Winner(cases[2].label, kernel if large is ... else large)]
    device = Device("cpu", winners, "cpu", triton.__version__ if audited else None)
    dispatcher = Dispatcher(Problem(reference, **facts), cases, [device])
    made = Operator("sample", dispatcher, ["x", "gain", "factor"], ["Tensor", "Tensor", "float"], returns)

    def run(*arguments, **named):
        return made.call(arguments, named)

    run.explain, run.operator = made.explain, made
    return run


def counted(function):
    def call(*arguments):
        call.count += 1
        return function(*arguments)

    call.count = 0
    return call


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_a_new_shape_is_compared_once_and_an_audited_one_never():
    run = operator(kernel := counted(scale), reference := counted(scale), audited=True)
    run(*inputs(64, 32))
    assert (kernel.count, reference.count) == (2, 0)
    run(*inputs(33, 40))
    before = kernel.count, reference.count
    x, gain, _ = inputs(33, 40)
    torch.testing.assert_close(run(x, factor=2.0, gain=gain), scale(x, gain, 2.0))
    assert reference.count == before[1] > 0
    assert kernel.count == before[0] + 1


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "change",
    [
        lambda x, gain, factor: (x.double(), gain.double(), factor),
        lambda x, gain, factor: (x.T.contiguous().T, gain, factor),
        lambda x, gain, factor: (x.repeat(1, 2)[:, :32], gain, factor),
        lambda x, gain, factor: (x[:1].expand(64, 32), gain, factor),
        lambda x, gain, factor: (torch.randn(1 + 64 * 32)[1:].view(64, 32), gain, factor),
        lambda x, gain, factor: (x[None], gain, factor),
        lambda x, gain, factor: (x, gain[:1], factor),
        lambda x, gain, factor: (x, gain, 3.0),
        lambda x, gain, factor: (x, gain, 2),
        lambda x, gain, factor: (x, gain, torch.tensor(2.0)),
        lambda x, gain, factor: (x.as_subclass(Subclass), gain, factor),
        lambda x, gain, factor: (x.to_sparse(), gain, factor),
        lambda x, gain, factor: (x.to("meta"), gain.to("meta"), factor),
        lambda x, gain, factor: (x[:0], gain, factor),
        lambda x, gain, factor: inputs(64, 36),  # every case has a multiple of 8
    ],
)
def test_the_reference_serves_what_was_not_verified(change):
    run = operator(kernel := counted(scale), audited=True)
    run(*inputs(64, 32))
    before, arguments = kernel.count, change(*inputs(64, 32))
    torch.testing.assert_close(run(*arguments), scale(*arguments))
    assert kernel.count == before > 0


def test_the_reference_serves_transforms_and_autocast():
    run, (x, gain, _) = operator(kernel := counted(scale)), inputs(64, 32)
    torch.testing.assert_close(torch.vmap(lambda x: run(x, gain, 2.0))(x[None])[0], scale(x, gain, 2.0))
    torch.testing.assert_close(torch.func.jvp(lambda x: run(x, gain, 2.0), (x,), (x,))[1], scale(x, gain, 2.0))
    with torch.autocast("cpu"):
        run(x, gain, 2.0)
        compiled(run)(x, gain, 2.0)
    assert kernel.count == 0


@pytest.mark.parametrize(
    ("checked", "given", "gap"),
    [
        ([[(4, 64)], [(9, 64)]], [(7, 64)], None),
        ([[(4, 64)], [(9, 64)]], [(7, 128)], "64 in every case"),
        ([[(4, 8), (8,)], [(9, 5), (5,)]], [(7, 6), (1,)], "not related"),
        ([[(4, 8), (5,)], [(11, 5), (12,)]], [(7, 6), (7,)], "not related"),
        ([[(3, 6)], [(5, 10)]], [(7, 12)], "not related"),
        ([[(4, 8)], [(9, 5)]], [(2**16, 2**15)], "32-bit"),
        ([[(4, 8), 8], [(9, 5), 5]], [(3, 11), 11], None),
        ([[(4, 8), 0], [(9, 5), 1]], [(3, 11), -1], "other arguments"),
        ([[(4, 8), True], [(9, 5), True]], [(4, 8), 1], "other arguments"),
    ],
)
def test_coverage(checked, given, gap):
    def signature(call):
        return signature_of(strided(torch.empty(v, device="meta")) if type(v) is tuple else v for v in call)

    found = Coverage(signature(given), map(signature, checked)).gap()
    assert gap in found if gap else found is None


def test_the_nearest_case_decides():
    run = operator(scale, large=None)
    assert run.explain(*inputs(70, 48)) == "the kernel for (64, 32)"
    assert "faster on the nearest case" in run.explain(*inputs(2000, 512))


@pytest.mark.parametrize("first", [torch.randn_like, torch.zeros_like, torch.ones_like, lambda t: t * torch.nan])
@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, gain, factor: x * factor,
        lambda x, gain, factor: scale(x, gain, factor) * 1.001,
        lambda x, gain, factor: scale(x, gain, factor).double(),
        lambda x, gain, factor: scale(x, gain, factor).index_fill(0, torch.tensor([32]), torch.nan),
        lambda x, gain, factor: 1 / 0,
        ImportError("no TLX"),
    ],
)
def test_a_faulty_kernel_is_found_whatever_the_first_values(kernel, first):
    run, (x, gain, _) = operator(kernel), inputs(33, 40)
    with pytest.warns(UserWarning, match="in place of the kernel"):
        run(first(x), first(gain), 2.0)
    torch.testing.assert_close(run(x, gain, 2.0), scale(x, gain, 2.0))


def test_a_right_kernel_passes_on_zeros_and_with_other_roundings():
    def serial(x):
        return x.double().cumsum(0).to(x.dtype)

    for dtype in (torch.bfloat16, torch.float32):
        problem = Problem(lambda x: torch.stack([part.sum(0) for part in (x[:n] for n in range(1, len(x) + 1))]))
        assert problem.compare(serial, [torch.zeros(300, 8, dtype=dtype)], trial=True) is None


@pytest.mark.parametrize(("step", "passes"), [(1, True), (16, True), (2, False)])
def test_a_trial_lets_a_packed_value_round_the_other_way(step, passes):
    packed = torch.randint(128, (4096,), dtype=torch.uint8)
    other = packed + step * (torch.arange(4096) == 7).byte()
    assert (Problem(torch.clone).compare(lambda _: other, [packed], trial=True) is None) == passes


def test_a_trial_lets_ties_go_to_the_lowest_index():
    def chosen(x, turn):
        order = turn(x).sort(descending=True, stable=True).indices[:, :4]
        return turn(torch.arange(64).expand_as(x)).gather(1, order)

    x, problem = torch.randint(3, (50, 64)).float(), Problem(lambda x: x.topk(4).indices)
    assert not torch.equal(problem.reference(x), chosen(x, torch.clone))
    assert problem.compare(lambda x: chosen(x, torch.clone), [x], trial=True) is None
    assert problem.compare(lambda x: chosen(x, torch.fliplr), [x], trial=True)


def test_a_reference_may_use_autograd_under_a_compiler():
    @torch.enable_grad()
    def slope(x, gain, factor):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((x * x * gain).sum() * factor, x)[0]

    run, given = operator(kernel := counted(lambda *given: 2 * scale(*given)), slope), inputs(33, 40)
    torch.testing.assert_close(compiled(run)(*given), 2 * scale(*given))
    assert kernel.count > 0


def test_a_trial_that_proves_nothing_is_made_again():
    cases = [Case(str(n), [Strided(torch.int64, (n,), (1,))]) for n in (3, 8)]
    dispatcher = Dispatcher(Problem(torch.neg), cases, [Device("cpu", [Winner("8", kernel := counted(torch.abs))])])
    assert dispatcher.choose([torch.zeros(5, dtype=torch.int64)]).kernel is None
    assert kernel.count == 0
    with pytest.warns(UserWarning, match="differs"):
        assert dispatcher.choose([torch.arange(5)]).kernel is None


@pytest.fixture
def gpu(monkeypatch):
    """A pretended one, whose streams are numbers. Its log has each call's stream, and a pair for each wait."""
    gpu = SimpleNamespace(stream=1, capturing=set(), workspaces={}, log=[])

    def keeps_memory(call, _):
        before = len(gpu.workspaces)
        call()
        return len(gpu.workspaces) > before

    def current_stream(_):
        own = gpu.stream
        return SimpleNamespace(cuda_stream=own, wait_stream=lambda other: gpu.log.append((own, other.cuda_stream)))

    @contextlib.contextmanager
    def stream(other):
        before, gpu.stream = gpu.stream, other.cuda_stream
        yield
        gpu.stream = before

    monkeypatch.setattr(dispatching, "keeps_memory", keeps_memory)
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(torch.cuda, "stream", stream)
    for module in (dispatching, devices):
        monkeypatch.setattr(module, "stream_of", lambda _: gpu.stream)
        monkeypatch.setattr(module, "is_capturing", lambda _: gpu.stream in gpu.capturing)
    return gpu


@pytest.mark.parametrize("keeps", [True, False])
def test_calls_that_share_a_workspace_wait_for_each_other(gpu, keeps):
    def kernel(*arguments):
        gpu.workspaces |= {"one for all": None} if keeps else {}
        gpu.log.append(gpu.stream)
        return scale(*arguments)

    def log_of(stream, rows):
        gpu.stream, gpu.log = stream, []
        run(*inputs(rows, 32))
        return gpu.log

    run = operator(kernel, audited=True)
    assert set(log_of(1, 64)) == {1}
    for stream, earlier, rows in [(2, 1, 64), (1, 2, 33), (2, 1, 64), (1, 2, 64)]:  # warm-ups and trials wait too
        assert [*dict.fromkeys(log_of(stream, rows))] == [(stream, earlier)] * keeps + [stream]
    gpu.capturing = {2}
    assert log_of(2, 64) == [2]
    gpu.capturing = {1, 2}
    assert log_of(1, 64) == [(1, 2)] * keeps + [1]


@pytest.mark.parametrize(
    "keeping",
    [
        "def keep(): global kept; kept = make()",
        "kept = {}\ndef keep(): kept.setdefault((0, 1), (make(), 5))",
        "import functools\nkeep = functools.cache(lambda: [make()])",
    ],
)
def test_a_workspace_is_found_though_the_memory_in_use_does_not_grow(gpu, keeping):
    class OnGpu(torch.Tensor):
        is_cuda = True

    names = {"make": OnGpu, "scale": scale, "tables_of_the_reference": {0: OnGpu()}}
    exec(f"{keeping}\ndef kernel(*arguments): keep(); return scale(*arguments)", names)
    assert not devices.has_global_memory(names["kernel"])
    run = operator(names["kernel"], audited=True)
    for gpu.stream in (1, 2):
        run(*inputs(64, 32))
    assert gpu.log == [(2, 1)]


def test_no_trial_is_made_and_no_workspace_is_begun_within_a_graph(gpu):
    def kernel(*arguments):
        gpu.workspaces.setdefault(gpu.stream, "unfilled" if gpu.capturing else "zeros")
        return scale(*arguments)

    def captured(arguments):
        gpu.capturing = {gpu.stream}
        why = run.explain(*arguments)
        torch.testing.assert_close(run(*arguments), scale(*arguments))
        gpu.capturing = set()
        return why

    run, calls = operator(kernel, audited=True), [inputs(64, 32), inputs(33, 40)]
    for gpu.stream in (1, 2):
        for arguments in calls:
            with pytest.warns(UserWarning, match="before the CUDA graph"):
                assert captured(arguments).startswith("the reference")
            run(*arguments)
            assert captured(arguments).startswith("the kernel")
    assert gpu.workspaces == {1: "zeros", 2: "zeros"}


def test_only_the_latest_signatures_are_remembered(monkeypatch):
    monkeypatch.setattr(recognizing, "MOST_SIGNATURES", 4)
    recall = recognizing.remembering(decide := counted(lambda signature: signature[0][1]))
    for rows, decisions in [(2, 1), (3, 2), (3, 2), (4, 3), (5, 4), (6, 5), (3, 5), (2, 6)]:
        assert (recall(inputs(rows, 8)), decide.count) == ((rows, 8), decisions)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_gradients_come_from_the_reference(wrap):
    def reference(x, gain, factor):
        return {"top": x.argmax(1), "both": (scale(x, gain, factor).sin(), x.sum(1))}

    kernel = counted(lambda x, gain, factor: [scale(x, gain, factor).sin().detach(), x.detach().sum(1), x.argmax(1)])
    run = operator(kernel, reference, returns={"top": torch.Tensor, "both": (torch.Tensor, torch.Tensor)})
    x, gain, _ = inputs(33, 40)
    run(x, gain, 2.0)
    x.requires_grad_(), gain.requires_grad_()
    before, (ours, theirs) = kernel.count, (function(x, gain, 2.0) for function in (wrap(run), reference))
    assert kernel.count == before + 1
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(result["both"][0].sum(), (x, gain)) for result in (ours, theirs)))


def test_second_gradients():
    x, gain, _ = inputs(33, 40)
    x.requires_grad_(), gain.requires_grad_()

    def second(function):
        [first] = torch.autograd.grad(function(x, gain, 2.0).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), gain)

    torch.testing.assert_close(second(operator(scale)), second(scale))


def test_the_operator_is_sound_and_compiles_for_any_size():
    run = operator(kernel := counted(lambda *arguments: scale(*arguments).T.contiguous().T))
    x, gain, _ = inputs(33, 40)
    torch.library.opcheck(run.operator.op, (x.requires_grad_(), gain, 2.0))
    function = compiled(lambda x, gain: run(x + 1, gain, 2.0).view(-1), dynamic=True)
    for rows in (7, 19):
        before, (x, gain, _) = kernel.count, inputs(rows, 16)
        torch.testing.assert_close(function(x, gain), scale(x + 1, gain, 2.0).view(-1))
        assert kernel.count == before + 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_compilers_learn_the_shape_of_a_composite_loss(mode):
    def loss(x, gain, factor):
        return torch.nn.functional.cross_entropy(scale(x, gain, factor), x.argmin(1), reduction="none")

    def counts(*arguments):
        return torch.ones(run(*arguments).shape)

    run, arguments = operator(loss, loss), inputs(33, 40)
    with mode():
        assert compiled(counts, dynamic=True)(*arguments).shape == (33,)


@pytest.mark.parametrize("wrap", [compiled, lambda function: lambda x: make_fx(function)(x)(x)])
def test_forward_mode_keeps_its_tangent_when_traced(wrap):
    run, (x, gain, _) = operator(scale), inputs(64, 32)
    tangent = wrap(lambda x: torch.func.jvp(lambda x: run(x, gain, 2.0), (x,), (x + 1,))[1])(x)
    torch.testing.assert_close(tangent, scale(x + 1, gain, 2.0))


def test_explain_takes_what_run_takes():
    run, (x, gain, _) = operator(scale), inputs(64, 32)
    assert run.explain(x, factor=2.0, gain=gain) == "the kernel for (64, 32)"
    assert run.explain(x, factor=2.0).startswith("the reference")


def test_a_reference_may_read_values_unless_it_is_being_compiled():
    def reference(x, gain, factor):
        return scale(x, gain, factor) if torch.compiler.is_compiling() or gain.any() else 0 * x

    arguments = inputs(33, 40)
    torch.testing.assert_close(compiled(operator(scale, reference))(*arguments), scale(*arguments))


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_an_argument_is_changed_once(wrap):
    def reference(x, gain, factor):
        return x.mul_(gain * factor)

    run, (x, gain, _) = operator(kernel := counted(reference), reference, updated=[0]), inputs(33, 40)
    expected = scale(x, gain, 2.0)
    torch.testing.assert_close((wrap(run)(x, gain, 2.0), x), (expected, expected))
    assert kernel.count == 2
    assert "overlaps" in run.explain(x, x[2], 2.0)
    both = torch.randn(34, 40)
    assert "the kernel" in run.explain(both[:33], both[33], 2.0)
    wrap(lambda gain: run(x.clone(), gain, 2.0))(gain.requires_grad_()).sum().backward()
    torch.testing.assert_close(gain.grad, expected.sum(0) * 2)


def test_autograd_learns_of_a_kernels_write():
    run = operator(
        lambda x, *_: x.data.neg_()[:0].tolist(), lambda x, *_: x.neg_()[:0].tolist(), returns=None, updated=[0]
    )
    x, gain, _ = inputs(33, 40)
    loss = (x * gain.clone().requires_grad_()).sum()
    assert "the kernel" in run.explain(x, gain, 2.0)
    assert run(x, gain, 2.0) is None
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()

import ast
import runpy
from unittest import mock

import pytest
import torch
from triton.runtime.jit import JITFunction

from warpsmith.agents import knobs
from warpsmith.errors import InputError
from warpsmith.importer.exporting import with_model_new
from warpsmith.problems import definition
from warpsmith.problems.files import imported_modules
from warpsmith.simulator import intercept

CONVOLUTION = """
    class Model(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.conv, self.norm, self.drop = nn.Conv2d(4, channels, 3), nn.BatchNorm2d(channels), nn.Dropout(0.5)
        def forward(self, x):
            return self.drop(nn.functional.max_pool2d(self.norm(self.conv(x)).relu(), 2))
    batch, channels, side = 64, 32, 128
    def get_inputs():
        return [torch.rand(batch, 4, side, side)]
    def get_init_inputs():
        return [channels]
"""
AFFINE = """
    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(width))
        def forward(self, x):
            return x * self.gain
    rows, width = 4096, 1024
    def get_inputs():
        return [torch.rand(rows, width, device="cuda").cuda()]
    def get_init_inputs():
        return [width]
"""
STATEFUL = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Parameter(torch.eye(64))
            self.register_buffer("last", torch.randn(64, 64))
            self.register_buffer("older", torch.randn(64, 64))
        def forward(self, x):
            oldest, self.older, self.last = self.older, self.last, x * self.mix
            return oldest
    def get_inputs():
        return [torch.rand(64, 64)]
"""
MODEL_NEW = """
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x_ptr, w_ptr, out_ptr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        at = tl.program_id(0) * WIDTH + col
        tl.store(out_ptr + at, tl.load(x_ptr + at, col < WIDTH) * tl.load(w_ptr + col, col < WIDTH), col < WIDTH)

    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.width, self.renamed = width, nn.Parameter(torch.ones(width))
        def forward(self, x):
            out = torch.empty_like(x)
            kernel[(len(x),)](x, self.renamed, out, self.width, triton.next_power_of_2(self.width))
            return out
"""


@pytest.fixture
def made(modeller, evaluators, write):
    """The seed and the problem's declarations, once the seed has passed the problem's checks."""

    def make(model, vendor=None, **options):
        files = {name: data.decode() for name, data in modeller.files(write(model), options, vendor=vendor).items()}
        result = evaluators(files["problem.py"]).check(files["seed.py"])
        assert result.verdict == "correct", result.reason
        packages = {name.partition(".")[0] for name in imported_modules(ast.parse(files["seed.py"]))}
        assert packages <= {"math", "torch", "triton"}
        assert "_inductor" not in files["seed.py"]
        declared = {}
        exec(files["problem.py"].partition("# A kernel gets")[2].partition("\n")[2], declared)
        return files["seed.py"], declared, result

    return make


def test_a_convolution_is_left_to_the_vendor_and_the_rest_is_fused(made):
    seed, declared, result = made(CONVOLUTION)
    assert declared["ALLOWED_OPS"] == ["convolution"]
    assert declared["CASES"] == [{"batch": 64, "channels": 32, "side": 128}]
    assert "def run(x, conv_weight, conv_bias, norm_weight, norm_bias):" in seed
    assert 1 < len(result.resources) <= 4
    assert len(knobs.find(seed)) >= 2 * len(result.resources) - 1


def test_a_split_reduction_has_few_parts_on_small_cases_and_all_on_the_timed_one(modeller, write):
    model = """
        rows, width = 16384, 16384
        def Model(x):
            return x.square().sum(), x.var()
        def get_inputs():
            return [torch.rand(rows, width)]
        """
    seed = modeller.files(write(model), {})["seed.py"]
    (path := write("", "seed.py")).write_bytes(seed)
    run, grids = runpy.run_path(str(path))["run"], []
    with mock.patch.object(JITFunction, "run", lambda *_, grid, **__: grids.append(grid[0])):
        run(torch.empty(16384, 16384, device="meta"))
        assert max(grids) == 2048
        grids.clear()
        run(x := torch.rand(67, 71))
        assert max(grids) == 9
    with intercept():
        torch.testing.assert_close(run(x), (x.square().sum(), x.var()))


def test_precision_leaves_integers_alone_and_a_function_is_a_model(made):
    seed, _, _ = made(
        """
        def Model(logits, target, smoothing):
            return {"loss": nn.functional.cross_entropy(logits, target, reduction="none") * smoothing}
        def get_inputs():
            return [torch.randn(8192, 2048), torch.randint(0, 2048, (8192,)), 0.5]
        """,
        PRECISION="bfloat16",
    )
    assert "(logits_dim0, logits_dim1), torch.bfloat16)" in seed
    assert "checked(target, (logits_dim0,), torch.int64)" in seed
    assert "assert smoothing == 0.5" in seed


def test_a_size_that_is_also_a_number_in_the_model_stays_as_it_is(made):
    _, declared, _ = made(
        """
        rows, width = 4096, 512
        def Model(x):
            steps = torch.tensor([1.0, 2.0, 3.0], device=x.device)
            return x.sum(1, keepdim=True) * width**-0.5 * steps + torch.tensor(2.0)
        def get_inputs():
            return [torch.rand(rows, width)]
        """
    )
    assert {case["width"] for case in declared["CHECKS"]} == {512}
    assert max(case["rows"] for case in declared["CHECKS"]) < 64


def test_a_window_that_inductor_would_leave_to_pytorch_gets_a_kernel(made):
    _, declared, _ = made("Model = nn.AvgPool3d(3, 2, 1)\ndef get_inputs():\n    return [torch.rand(2, 3, 64, 64, 64)]")
    assert declared["ALLOWED_OPS"] == []


def test_a_sort_whose_result_is_a_named_tuple(made):
    made("Model = lambda x: x.sort(descending=True)\ndef get_inputs():\n    return [torch.randn(7, 4)]")


def test_an_input_that_is_changed_in_place(made):
    made("Model = lambda x, y: x.mul_(2) + y\ndef get_inputs():\n    return [torch.rand(1 << 20) for _ in 'xy']")


def test_what_a_model_assigns_to_its_buffers_is_an_output(made, write):
    made(STATEFUL.replace("self.older, self.last, x", "self.older, x, x"))
    problem = definition.load(write(STATEFUL))
    x, mix, last, older = arguments = problem.make_inputs(**problem.CASES[0])
    assert mix.count_nonzero() == 64 * 64  # a kernel could ignore an identity
    expected = [older.clone(), x * mix, last.clone()]
    torch.testing.assert_close([problem.reference(*arguments), last, older], expected)


@pytest.mark.parametrize(
    ("forward", "x"),
    [
        ("nn.functional.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3).transpose(1, 2)", "2, n, 2, 16)"),
        ("(x * 2).T", "n, 48).T"),
    ],
)
def test_a_seed_passes_where_the_trace_has_other_layouts_than_the_model(made, forward, x):
    made(f"n = 64\nModel = lambda x: {forward}\ndef get_inputs():\n    return [torch.randn({x}]")


def test_a_strided_input_that_is_changed_in_place(made):
    made("Model = lambda x: x.data.relu_() + 1\nn = 1024\ndef get_inputs():\n    return [torch.randn(n, 3 * n)[:, :n]]")


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("nn.Linear(k, 40)", "(n, k)"),
        ("nn.ConvTranspose1d(32, 36, 3, stride=2, padding=1, dilation=2, groups=2, bias=False)", "(2, 32, n)"),
    ],
)
def test_a_model_that_is_only_a_vendor_operator_gets_a_kernel(made, layer, shape):
    model = f"n, k = 4096, 8192\nModel = {layer}\ndef get_inputs():\n    return [torch.rand{shape}]\n"
    _, declared, result = made(model)
    assert declared["ALLOWED_OPS"] == []
    assert any("mma" in name for kernel in result.resources for name in kernel.instructions)


def test_model_new_is_a_kernel_for_the_problem_file_as_it_is(modeller, evaluators, write):
    problem, kernel = write(AFFINE), write(MODEL_NEW, "new.py")
    evaluator = evaluators(problem.read_text())
    result = evaluator.check(modeller.kernel(kernel.read_text(), kernel, problem))
    assert result.verdict == "correct", result.reason
    assert result.resources[0].programs == 4096

    # The model starts with a gain of one, which must not let this pass.
    careless = kernel.read_text().replace(" * tl.load(w_ptr + col, col < WIDTH)", "")
    assert evaluator.check(modeller.kernel(careless, kernel, problem)).verdict == "wrong"


def test_an_exported_model_new_hands_its_own_weights_to_the_kernel(write):
    import torch

    names = {}
    exec(with_model_new("def run(x, gain):\n    return x + gain\n", write(AFFINE)), names)
    model = names["ModelNew"](3)
    model.gain.data = torch.tensor([1.0, 2.0, 3.0])
    assert model(torch.ones(3)).tolist() == [2.0, 3.0, 4.0]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("def f(): pass", "must define `Model`"),
        ("Model = abs\ndef get_inputs():\n    return [1 / 0]", "line 5: building the model raised ZeroDivisionError"),
        ("Model = lambda x: x\ndef get_inputs():\n    return [1]", "must return a list with a tensor"),
        ("Model = lambda x: x[x > 0]\ndef get_inputs():\n    return [torch.rand(9)]", "depends on the values"),
        ("Model = lambda x: x + torch.rand_like(x)\ndef get_inputs():\n    return [torch.rand(9)]", "random numbers"),
        (
            "Model = lambda x: x @ x\ndef get_inputs():\n    return [torch.rand(2, 3)]",
            "line 3: running the model raised",
        ),
    ],
)
def test_faults_are_named(modeller, write, model, cause):
    with pytest.raises(InputError) as error:
        modeller.files(write(model), {})
    assert cause in str(error.value)
    assert "\n" not in str(error.value)

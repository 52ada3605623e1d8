import pytest

from warpsmith.agents import knobs, lifting, pinning
from warpsmith.evaluators.worker.tunings import Tunings

PROBLEM = """
    import torch
    CASES, CHECKS = [{"size": 1 << 20}], [{"size": 40}, {"size": 300}]
    def make_inputs(size):
        return (torch.randn(size),)
    def reference(x):
        return x * 2
"""
KERNEL = """\
import torch
import triton
import triton.language as tl


def hook(arguments):
    arguments["factor_ptr"].fill_(2.0)


def prune(configs, arguments, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= arguments["size"]]


CONFIGS = [
    triton.Config({"BLOCK": block, "HALF": block // 2}, num_warps=warps, pre_hook=hook)
    for block in (256, 32, 1 << 21, 128)  # the third is always pruned
    for warps in (2, 4)
]


@triton.autotune(CONFIGS, key=["size"], prune_configs_by={"early_config_prune": prune})
@triton.heuristics({"EVEN": lambda arguments: arguments["size"] % arguments["BLOCK"] == 0})
@triton.jit
def double(x_ptr, factor_ptr, out_ptr, size, BLOCK: tl.constexpr, HALF: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(2 * HALF == BLOCK)
    at = tl.minimum(tl.program_id(0) * BLOCK, size - BLOCK) + tl.arange(0, BLOCK)  # needs a whole block
    tl.store(out_ptr + at, tl.load(x_ptr + at) * tl.load(factor_ptr))


def run(x):
    out = torch.empty_like(x)
    double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, x.new_empty(1), out, len(x))
    return out
"""
PLAIN = """\
import triton
import triton.language as tl

{decorator}
@triton.jit
def kernel(x_ptr, BLOCK: tl.constexpr):
    pass

def run(x):
    {launch}
"""


def choices(source):
    return {knob.name: (knob.value, knob.choices) for knob in knobs.find(source)}


def test_an_autotuner_is_taken_over_with_its_hook_pruning_and_heuristics(evaluators):
    evaluator = evaluators(PROBLEM)
    tuned = evaluator.check(KERNEL)
    assert tuned.verdict == "correct", tuned.reason
    assert len(tuned.autotuned["double"]) == 6
    source = lifting.tunable(KERNEL, tuned.autotuned)
    found = choices(source)
    assert found["BLOCK"] == ("256", ("32", "128", "256"))
    assert found["NUM_WARPS"] == ("2", ("2", "4"))
    assert "HALF" not in found

    pinned = evaluator.check(knobs.assign(source, {"BLOCK": "128", "NUM_WARPS": "4"}))
    assert pinned.verdict == "correct", pinned.reason
    assert not pinned.autotuned
    assert [(kernel.programs, kernel.warps) for kernel in pinned.resources] == [((1 << 20) // 128, 4)]
    assert lifting.tunable(source, tuned.autotuned) == source


def test_the_winner_of_the_slowest_call_comes_first():
    class Config(dict):
        all_kwargs = dict.copy

    class Tuner:
        base_fn, perf_model, configs = print, None, [Config(B=n, thing=object()) for n in (1, 2, 3)]

    tunings, tuner = Tunings(), Tuner()
    for times in ([1, 2, 3], [90, 70, 80], [6, 5, 4]):
        tuner.nargs = {}
        for config, time in zip(tuner.configs, times, strict=True):
            tunings.note(tuner, config, [time, 0, 0])
    assert tunings.configs() == {"print": [{"B": 2}, {"B": 1}, {"B": 3}]}


def test_parameters_that_pair_up_only_by_chance_stay_free():
    configs = [{"M": 64, "N": 32, "K": 8}, {"M": 16, "N": 128, "K": 8, "only_here": 1}]
    assert pinning.parameters(configs) == {"M": [16, 64], "N": [32, 128]}


def test_an_autotuner_that_is_no_decorator():
    source = PLAIN.format(decorator="", launch="tuned[(1,)](x)") + "tuned = triton.autotune(CONFIGS, key=[])(kernel)\n"
    lifted = lifting.tunable(source, {"kernel": [{"BLOCK": 64}, {"BLOCK": 32}]})
    assert "tuned = pinned(BLOCK=BLOCK)(triton.autotune(CONFIGS, key=[])(kernel))" in lifted
    assert choices(lifted) == {"BLOCK": ("64", ("32", "64"))}


@pytest.mark.parametrize(
    ("decorator", "launch", "lifted", "names"),
    [
        (
            "",
            "kernel[(triton.cdiv(len(x), 64),)](x, BLOCK=64)",
            "kernel[(triton.cdiv(len(x), BLOCK),)](x, BLOCK=BLOCK, num_warps=NUM_WARPS)",
            ["BLOCK", "NUM_WARPS"],
        ),
        (
            "",
            "kernel[(1,)](x, len(x), num_warps=len(x) // 256)",
            "num_warps=min(32, max(1, int(len(x) // 256 * WARPS_SCALE)))",
            ["WARPS_SCALE"],
        ),
        (
            "def configs():\n    return [triton.Config({'BLOCK': 64}, num_warps=2)]\n@triton.autotune(configs(), [])",
            "kernel[(1,)](x)",
            "triton.Config({'BLOCK': BLOCK}, num_warps=NUM_WARPS)",
            ["BLOCK", "NUM_WARPS"],
        ),
    ],
)
def test_literals_become_knobs(decorator, launch, lifted, names):
    source = lifting.tunable(PLAIN.format(decorator=decorator, launch=launch), {})
    assert lifted in source
    assert list(choices(source)) == names


@pytest.mark.parametrize(("decorator", "pinned"), [("cached_autotune", True), ("choose_best", False)])
def test_a_projects_own_autotuner_gets_no_second_num_warps(decorator, pinned):
    source = f"@{decorator}(CONFIGS)\n@triton.jit\ndef k(x): pass\ndef run(x): k[(1,)](x)\n"
    lifted = lifting.tunable(source, {"k": [{"num_warps": 2}, {"num_warps": 4}]})
    assert ("@pinned(num_warps=" in lifted, "k[(1,)](x)" in lifted) == (pinned, True)


def test_a_kernel_that_is_wrapped_by_a_call_gets_knobs():
    source = "def k(x): pass\nk = triton.jit(k)\ndef run(x): k[(1,)](x, num_warps=8)\n"
    assert "num_warps=NUM_WARPS" in lifting.tunable(source, {})


def test_only_code_counts_as_autotuning():
    assert lifting.autotunes(KERNEL)
    assert lifting.autotunes("tuned = cached_autotune(configs)(kernel)")
    assert not lifting.autotunes('"""No triton.autotune(...) here."""\nautotuned = launch(kernel)')

"""Every rewrite, alone and on top of another, computes what the original does for every knob value."""

import functools
import importlib.util
import itertools
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.agents.rewriters.rewrites import REWRITES
from warpsmith.simulator import intercept

SOURCES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("kernels").glob("*.py"))}
SEED_INPUTS = {
    "gemm": "[(torch.randn(130, 72).half(), torch.randn(72, 264).half())]",
    "softmax": "[(torch.randn(4, 1024),), (torch.randn(5, 1000),)]",
    "rmsnorm": "[(torch.randn(4, 2048), torch.randn(2048)), (torch.randn(5, 1500), torch.randn(1500))]",
}
for seed, drawn in SEED_INPUTS.items():
    inputs = f"\n\ndef inputs():\n    import torch\n\n    return {drawn}\n"
    SOURCES[seed] = (seeds.FOLDER / seed / "plain.py").read_text() + inputs

LOOPABLE = set(SOURCES) - {"descriptor_matmul"}
APPLIES_TO = {
    "cache_hints": LOOPABLE - {"softmax"},
    "row_tiles": {"layer_norm"},
    "grouped_order": {"batched_matmul", "transpose_and_add"},
    "even_masks": LOOPABLE,
    "persistent": LOOPABLE,
    "warp_specialization": {"descriptor_matmul"},
    "constant_sizes": set(SOURCES),
    "flattening": {"descriptor_matmul"},
    "coarsening": LOOPABLE - {"gemm", "batched_matmul"},
    "reversed_order": LOOPABLE,
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("kernels"), itertools.count()

    @functools.cache
    def run(source):
        path = folder / f"kernel_{next(numbers)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        torch.manual_seed(0)
        with intercept():
            return [module.run(*arguments) for arguments in module.inputs()]

    def poisoned(allocate):
        return lambda *args, **kwargs: allocate(*args, **kwargs).fill_(torch.nan)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=2))
        for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
            patch.setattr(owner, name, poisoned(getattr(owner, name)))
        yield run


def new_knobs(source, original):
    return [knob for knob in knobs.find(source) if knob not in knobs.find(original)]


@pytest.mark.parametrize("name", REWRITES)
def test_applies_where_it_should(name):
    assert {kernel for kernel, source in SOURCES.items() if REWRITES[name].rewrite(source)} == APPLIES_TO[name]


@pytest.mark.parametrize(("name", "kernel"), [(n, k) for n in REWRITES for k in sorted(APPLIES_TO[n])])
def test_every_knob_value_gives_the_same_results(name, kernel, outputs):
    original = SOURCES[kernel]
    source = REWRITES[name].rewrite(original)
    added = new_knobs(source, original)
    for turn in range(max((len(knob.choices) for knob in added), default=1)):
        values = {knob.name: knob.choices[turn % len(knob.choices)] for knob in added}
        torch.testing.assert_close(outputs(knobs.assign(source, values)), outputs(original), msg=str(values))


@pytest.mark.parametrize("kernel", SOURCES)
@pytest.mark.parametrize("seed", range(3))
def test_stacked_rewrites_give_the_same_results(kernel, seed, outputs):
    chance, source = random.Random(f"{kernel} {seed}"), SOURCES[kernel]
    for name in chance.sample(list(REWRITES), len(REWRITES)):
        source = REWRITES[name].rewrite(source) or source
    values = {knob.name: chance.choice(knob.choices[:3]) for knob in new_knobs(source, SOURCES[kernel])}
    torch.testing.assert_close(outputs(knobs.assign(source, values)), outputs(SOURCES[kernel]))


@pytest.mark.parametrize("name", REWRITES)
def test_comments_and_old_knobs_survive(name):
    for original in map(SOURCES.get, APPLIES_TO[name]):
        source = REWRITES[name].rewrite(original)
        comments = [line[line.index("# ") :] for line in original.splitlines() if "# " in line]
        assert [comment for comment in comments if comment not in source] == []
        assert set(knobs.find(original)) <= set(knobs.find(source))

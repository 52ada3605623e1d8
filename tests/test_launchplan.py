import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import launchplan
from launchplan import Device, choose_launch
from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.importer.kernels import read_kernel
from warpsmith.problems.definition import import_file
from warpsmith.simulator import intercept

H200 = Device(132, 32, 2048, 227 << 10)
MI300X = Device(304, 64, 2048, 64 << 10)
TINY = Device(4, 32, 128, 32 << 10)  # on which small work meets every policy


@pytest.mark.parametrize(
    ("work", "options", "policy", "tile", "programs"),
    [
        ((16384, 4096, 1), {"split": 1}, "cover", (1, 4096, 1), 16384),
        ((65536, 64, 1), {}, "cover", (32, 64, 1), 2048),
        ((4096, 131072, 1), {"split": 1}, "loop", (1, 4096, 1), 4096),
        ((1, 16384, 4096), {"split": 1}, "loop", (1, 256, 32), 128),
        ((32, 128256, 1), {"split": 1}, "split", (1, 4096, 1), 1024),
        ((32, 128256, 1), {}, "loop", (1, 4096, 1), 32),
        ((1 << 24, 1, 128), {"waves": 0}, "cap", (16, 1, 128), 32 * 132 * 16),
        ((1 << 24, 1, 128), {"waves": 1}, "cap", (16, 1, 128), 132 * 16),
        ((1 << 24, 1, 128), {}, "cover", (16, 1, 128), 1 << 20),
    ],
)
def test_the_shape_decides(work, options, policy, tile, programs):
    plan = choose_launch(H200, *work, 4, 4, **options)
    assert (plan.policy, plan.tile[:3], plan.grid) == (policy, tile, (programs,))


def test_the_device_decides():
    work = (100, 1 << 20, 1, 4, 4)
    assert [choose_launch(device, *work, split=1).policy for device in (H200, MI300X)] == ["loop", "split"]
    assert [choose_launch(device, 9999, 16384, 1, 4, 4).warps for device in (H200, MI300X)] == [32, 16]


sizes = st.integers(0, 32).flatmap(lambda bits: st.integers(0, 1 << bits))
scales = st.sampled_from([0.25, 0.5, 1, 2, 4])
options = st.fixed_dictionaries(
    {"tile": scales, "warps": scales},
    optional={"split": scales, "stages": st.integers(0, 8), "waves": st.integers(0, 4), "ragged": st.booleans()},
)


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.sampled_from([H200, MI300X, TINY]), sizes, sizes, sizes, st.sampled_from([1, 2, 4, 8]), options)
def test_any_plan_fits_the_device_and_reaches_all_the_work(device, batch, extent, stride, itemsize, options):
    vector = math.gcd(16 // itemsize, stride if stride > 1 else extent)
    plan = choose_launch(device, batch, extent, stride, itemsize, vector, **options)
    (rows, along, across, _), (*_, segments, steps) = plan.tile, plan.sizes
    assert all(size.bit_count() == 1 for size in (*plan.tile, plan.warps, plan.depth, plan.parts))
    assert plan.tasks == -(-batch // rows) * -(-stride // across) * segments
    assert (segments - 1) * steps * along < max(1, extent) <= segments * steps * along
    assert (across > 1) == (stride > 1) and plan.depth <= along
    assert plan.warps * device.warp_size <= 1024
    assert (plan.stages - 1) * rows * along * across * itemsize < device.shared_bytes
    assert segments == 1 or "split" in options
    assert plan.grid == (plan.tasks,) or "waves" in options


@pytest.mark.parametrize("options", [{"tile": 0}, {"warps": -1}, {"waves": -1}])
def test_senseless_options_are_refused(options):
    with pytest.raises(ValueError, match="cannot be negative"):
        choose_launch(H200, 1, 1, 1, 4, 1, **options)


def test_alignment_limits_the_vector_and_plans_are_kept(monkeypatch):
    monkeypatch.setattr(launchplan, "describe_device", lambda index: H200)
    x = torch.zeros(64, dtype=torch.float16)
    works = [(x, 1, 64, 1), (x, 1, 12, 1), (x, 1, 8, 6), (x[1:], 1, 8, 1)]
    assert [launchplan.plan_launch(*work).tile[3] for work in works] == [8, 4, 2, 1]
    assert launchplan.plan_launch(*works[0], tile=2) is launchplan.plan_launch(*works[0], tile=2)


@pytest.fixture
def solve(device, tmp_path):
    """Compares a bundled seed with its reference on a tiny device, and gives the policies that were chosen."""

    def compare(name, *arguments, **values):
        path, policies = seeds.locate(name), []
        (file := tmp_path / "kernel.py").write_text(knobs.assign(read_kernel(path), values))
        kernel, problem = import_file(file, "kernel"), import_file(path.with_name("problem.py"), "problem")
        choose, kernel.describe_device = kernel.choose_launch, lambda index: TINY
        kernel.choose_launch = lambda *work, **how: policies.append(plan := choose(*work, **how)) or plan
        given = [a.cuda() if device == "gpu" and torch.is_tensor(a) else a for a in arguments]
        with intercept() if device == "cpu" else contextlib.nullcontext():
            got = kernel.run(*given).cpu()
        torch.testing.assert_close(got, problem.reference(*arguments), equal_nan=True)
        return [plan.policy for plan in policies]

    torch.manual_seed(0)
    return compare


def whole(*shape):
    """Sums of these are exact in any order."""
    return torch.randint(-8, 9, shape).float()


SHAPES = [((70, 12), -1, "cover"), ((3, 9001), 1, "loop"), ((2, 40001), 1, "split"), ((9001, 3), 0, "split")]


@pytest.mark.parametrize(("shape", "dim", "policy"), [*SHAPES, ((3, 700, 20), 1, "loop"), ((0, 5), 1, "cover")])
def test_cumsum(solve, shape, dim, policy):
    assert solve("cumsum", whole(*shape), dim) == [policy]


def test_an_infinity_spoils_only_the_sums_after_it(solve):
    x = whole(3000, 16)
    x[1500, 3] = torch.inf
    assert solve("cumsum", x, 0) == ["split"]


@pytest.mark.parametrize(("shape", "dim", "policy"), SHAPES)
def test_weight_norm(solve, shape, dim, policy):
    kept = 1 - dim % 2
    lengths = torch.randn(shape[kept]).unsqueeze(1 - kept)
    assert solve("weight_norm", whole(*shape), lengths, kept) == [policy]


@pytest.mark.parametrize("window", [(3, 2, 1), (3, 1, 1), (2, 4, 0), (7, 2, 3), (1, 1, 0)])
def test_max_pool_keeps_nans_and_infinities(solve, window):
    x = torch.randn(2, 3, 9, 16).bfloat16()
    x[0, 0, 4, 8], x[0, 1] = torch.nan, -torch.inf
    solve("max_pool", x, *window)


def test_capped_grids_reach_every_task(solve):
    assert solve("max_pool", whole(2, 4, 48, 40), 3, 2, 1, WAVES="1") == ["cap"]
    assert solve("index_select", whole(9, 100), torch.randint(9, (150,)), WAVES="1") == ["cap"]


@pytest.mark.parametrize("offsets", [[0, 0, 1, 1, 290, 300, 300], [0], [0] * 40])
def test_embedding_bag_with_empty_and_long_bags(solve, offsets):
    solve("embedding_bag", whole(7, 20), torch.randint(7, (300,)), torch.tensor(offsets))


def test_no_indices(solve):
    none = torch.zeros(0, dtype=torch.long)
    solve("embedding_bag", whole(7, 20), none, torch.tensor([0, 0]))
    solve("index_select", whole(7, 20), none)
    solve("index_add", whole(7, 20), none, whole(0, 20))


@pytest.mark.parametrize("reached", [1, 40])
def test_index_add_with_full_and_empty_buckets(solve, reached):
    policies = solve("index_add", whole(40, 100), torch.randint(reached, (200,)), whole(200, 100))
    assert len(policies) == 3

import pytest
from samples import GPU, KERNEL, candidate, open_shelf, timed

import warpsmith
from warpsmith import SeedRejected, seeds, targets
from warpsmith.agents.llm import tickets
from warpsmith.problems.files import read_kernel
from warpsmith.records import Result, Verdict


@pytest.mark.parametrize(
    ("line", "claimed"),
    [
        ("", "sm_80 sm_90 sm_100 gfx942 gfx950"),
        ("# needs: a big GPU", "sm_80 sm_90 sm_100 gfx942 gfx950"),
        ("# needs: ptx", "sm_80 sm_90 sm_100"),
        ("# needs: tlx, wgmma, tma", "sm_90"),
        ("# needs: tlx,clusters", "sm_90 sm_100"),
        ("# needs: tcgen05", "sm_100"),
        ("# needs: fp8", "sm_90 sm_100 gfx950"),
        ("# needs: mfma\r", "gfx942 gfx950"),
    ],
)
def test_the_line_decides_the_targets(line, claimed):
    assert [target.name for target in targets.claimed(f'"""A kernel."""\n{line}\n')] == claimed.split()


def test_the_reason_says_where_a_feature_is_to_be_had():
    assert "under fbtriton" in targets.shortfall("# needs: tma, clusters", targets.find("sm_90"))
    assert "did you mean `wgmma`?" in targets.shortfall("# needs: wgma", targets.find("sm_90"))


def test_a_kernel_that_is_not_for_the_target_is_not_even_imported(quick_start, home):
    (home / "kernel.py").write_text("# needs: wgmma\nraise SystemExit\n" + KERNEL)
    result = warpsmith.check("kernel.py", "softmax", target="gfx942")
    assert result.verdict == "compile_error"
    assert result.reason == "its `# needs:` line asks for what gfx942 lacks here: wgmma (sm_90)"
    with pytest.raises(SeedRejected, match="gfx942 lacks here"):
        warpsmith.evolve("kernel.py", "softmax", target="gfx942")


def test_a_bundled_name_stands_for_a_seed_that_the_target_can_take(quick_start):
    listener, warnings = warpsmith.Listener(), []
    listener.warn = warnings.append
    run = warpsmith.evolve("gemm", target="gfx942", candidates=0, listener=listener)
    assert run.seed.candidate.source == read_kernel(seeds.locate("gemm/plain"))
    assert [warning for warning in warnings if "skipped" in warning and "wgmma" in warning]


def test_a_compile_error_binds_only_its_own_tool_chain(tmp_path):
    def shelf(**venue):
        return open_shelf(tmp_path, GPU.model_copy(update=venue))[1]

    shelf(toolchain="fork").record(kernel := candidate(), timed(2.0), crowned=True)
    shelf().record(kernel, Result(verdict=Verdict.COMPILE_ERROR))
    assert shelf(toolchain="fork", device="H200").backlog() == [kernel]
    assert shelf(toolchain="fork", device="H200").known(kernel.id).result.verdict == "correct"
    assert shelf(device="H200").backlog() == []


def test_a_compile_error_is_repaired_whatever_pytorch_found_it(tmp_path):
    def shelf(**venue):
        return open_shelf(tmp_path, GPU.model_copy(update=venue))[1]

    host = shelf(toolchain="torch 2.11.0, triton 3.8.0, torch.compile max-autotune-no-cudagraphs")
    laptop = shelf(toolchain="torch 2.14.1, triton 3.8.0", device="")
    laptop.record(kernel := candidate(), Result(verdict=Verdict.COMPILE_ERROR, reason="no such name"))
    assert "no such name" in tickets.issue(host, "repair", kernel.id, brief=True).prompt
    assert shelf(toolchain="torch 2.14.1, triton 3.7.4").known(kernel.id).result.verdict == "unchecked"

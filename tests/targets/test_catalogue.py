import json
import subprocess
import sys

import pytest
from samples import KERNEL, write_problem

import warpsmith
from warpsmith import InputError, targets
from warpsmith.evaluators.messages import Gpu, Host
from warpsmith.settings import Settings


def test_a_package_adds_a_device(equipped, home):
    assert targets.find("l4").processors == 58
    assert not targets.shortfall("# needs: fp8, tlx", targets.find("l4"))
    assert warpsmith.check(write_problem(home / "silu"), target="l4").verdict == "correct"


def test_a_package_adds_a_back_end(equipped, home):
    (seed := write_problem(home / "silu")).write_text("# needs: warp_drive\n" + KERNEL)
    result = warpsmith.check(seed, target="acme_1")
    assert result.verdict == "correct", result.reason
    assert list(result.resources[0].instructions) == ["ex2"]


def test_a_broken_package_is_named_when_a_target_is_not_found(equipped):
    with pytest.raises(InputError, match=r"l4, acme_1; the targets of acme_gpus_of_old do not load: ModuleNotFound"):
        targets.find("acme_0")


def test_listing_the_seeds_loads_no_package(equipped):
    program = (
        "import atexit, sys, warpsmith.cli as c; atexit.register(lambda: print('acme_gpus' in sys.modules)); c.main()"
    )
    printed = subprocess.run([sys.executable, "-c", program, "seeds", "--json"], capture_output=True, text=True).stdout
    listed, _, loaded = printed.strip().rpartition("\n")
    assert loaded == "False"
    gemm = next(seed for seed in json.loads(listed) if seed["name"] == "gemm")
    assert "wgmma" in gemm["needs"]
    assert gemm["targets"] == ["sm_90"]


def test_the_settings_file_describes_a_target(quick_start, home):
    (home / "warpsmith.toml").write_text('target = "small"\n[targets.small]\nbase = "sm_90"\nshared_bytes = 1024\n')
    result = warpsmith.check("gemm/plain")
    assert (result.verdict, "Hardware limit: 1024" in result.reason) == ("compile_error", True)


def test_a_target_names_a_python_that_the_flag_overrides_and_no_archive_learns(home):
    (home / "warpsmith.toml").write_text('[targets.fork]\nbase = "sm_90"\npython = "theirs"\n')
    assert str(targets.python_for(Settings.load(target="fork"))) == "theirs"
    assert str(targets.python_for(Settings.load(target="fork", python="mine"))) == "mine"
    assert "theirs" not in targets.find("fork").model_dump_json()


def test_a_present_gpu_serves_the_targets_of_its_kind(home):
    (home / "warpsmith.toml").write_text('[targets.fork]\nbase = "sm_90"\n')
    h200 = targets.cuda.target(90, "H200", 132, 227, 60, 141)
    gpus = [Gpu(target=target, uuid="", peak_bytes_per_second=1) for target in (h200, targets.find("sm_80"))]
    host = Host(toolchain="", tools=targets.Toolchain(packages=[], extensions=()), gpus=gpus)
    found = [(gpu.target.name, gpu.target.device) for gpu in host.serving(targets.find("fork")).gpus]
    assert found == [("fork", "H200"), ("sm_80", "NVIDIA A100")]
    assert targets.named(Settings(target="sm_86")) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('targets = "sm_80"', "`target` chooses one"),
        ('[target.mine]\nbase = "sm_80"', "`target` chooses one"),
        ("[targets.mine]", "`base` must be one of sm_80"),
        ('[targets.mine]\nbase = "sm_80"\nprocesors = 3', "did you mean `processors`"),
        ('[targets.mine]\nbase = "sm_80"\nprocessors = 0', "bad value 0 for `processors`"),
        ('[targets.mine]\nbase = "sm_80"\narch = "ampere"', "`arch` must be like its base's, 80"),
    ],
)
def test_a_bad_description_is_explained(text, cause, home):
    (home / "warpsmith.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        targets.named(Settings.load(target="mine"))


def test_facts_from_before_tool_chains_were_described_still_load():
    facts = targets.find("sm_90").model_dump(exclude={"extensions"})
    assert targets.Target.model_validate(facts) == targets.find("sm_90")

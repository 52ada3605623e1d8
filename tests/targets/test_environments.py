import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from samples import PROBLEM

from warpsmith import HostError, InputError, seeds
from warpsmith.agents import knobs
from warpsmith.evaluators.interpreters import zygote_command
from warpsmith.evaluators.worker import boot
from warpsmith.problems.files import read_kernel
from warpsmith.prompts.toolchain import tlx_operations

KERNELS = Path(__file__).with_name("kernels")
CENTRING, CLUSTERS = ((KERNELS / name).read_text() for name in ("problem.py", "clusters.py"))


@pytest.fixture
def bare(tmp_path):
    venv.create(tmp_path / "bare env", symlinks=True)
    return tmp_path / "bare env"


def add(environment, module, text=""):
    (next(environment.glob("lib/*/site-packages")) / f"{module}.py").write_text(text)


def test_an_environment_needs_its_own_triton_and_nothing_else(bare, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", boot.folders_of("triton")[0], prepend=os.pathsep)
    with pytest.raises(InputError, match="no Triton of its own"):
        zygote_command(bare)
    add(bare, "triton")
    assert zygote_command(bare)[0][0] == str(bare / "bin/python")


def test_a_package_of_its_own_that_is_in_the_way_is_named(bare):
    add(bare, "triton")
    add(bare, "pydantic")
    with pytest.raises(InputError, match=r"cannot import name .* from 'pydantic'"):
        zygote_command(bare)


def test_another_version_of_python_is_told_what_to_install(bare):
    add(bare, "triton")
    add(bare, "torch")
    loan = json.dumps(boot.Loan("cpython-39", boot.folders_of(*boot.NEEDS), []))
    said = subprocess.run([bare / "bin/python", "-I", boot.__file__, "vet", loan], capture_output=True, text=True)
    assert "-m pip install numpy pydantic " in said.stderr


@pytest.mark.parametrize(("named", "cause"), [("nowhere", "neither a Python"), ("true", "not Python 3.12")])
def test_what_is_no_python_is_refused(named, cause):
    with pytest.raises(InputError, match=cause):
        zygote_command(Path(named))


def test_clusters_are_skipped_under_the_plug_in(evaluators):
    evaluator = evaluators(CENTRING)
    assert "--python" in evaluator.check(CLUSTERS).reason
    assert "utlx" in evaluator.venue.toolchain
    assert "remote_view" not in str(tlx_operations(evaluator.target))


def test_clusters_run_under_fbtriton(fbtriton, device, evaluators):
    evaluator = evaluators(CENTRING, device, python=fbtriton)
    result = evaluator.check(CLUSTERS, timed=device == "gpu")
    assert result.verdict == "correct", result.reason
    assert bool(result.measurements) == (device == "gpu")
    assert "fbtriton" in evaluator.venue.toolchain
    assert "utlx" not in evaluator.venue.toolchain
    assert "remote_view" in str(tlx_operations(evaluator.target))


def test_the_process_that_forks_workers_leaves_cuda_unstarted_under_fbtriton(fbtriton, tmp_path):
    code = f"""
import pathlib, sys
sys.path += {[*sys.path, str(Path(boot.__file__).parents[3])]}
import torch
from warpsmith.evaluators.worker import warmup
torch._C._cuda_init = torch._C._cuda_getDeviceCount = lambda: sys.exit("it asked CUDA")
warmup.prepare(pathlib.Path({str(tmp_path)!r}))
"""
    (python, *_), variables = zygote_command(Path(fbtriton))
    done = subprocess.run([python, "-I", "-c", code], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_simulator_finds_a_race_between_the_programs_of_a_cluster(fbtriton, evaluators):
    hasty = CLUSTERS.replace("    tlx.barrier_wait(landed[0], 0)\n", "")
    assert evaluators(CENTRING, python=fbtriton).check(hasty).verdict == "race"


def test_another_environment_is_confined_too(fbtriton, evaluators, tmp_path):
    (secret := tmp_path / "secret").write_text("key")
    result = evaluators(CENTRING, python=fbtriton).check(f"open({str(secret)!r})\n{CLUSTERS}")
    assert "PermissionError" in result.reason


def test_intel_needs_its_own_triton(evaluators):
    with pytest.raises(HostError, match="triton-xpu with --python"):
        evaluators(PROBLEM, target="pvc")


def test_kernels_compile_for_intel(triton_xpu, evaluators):
    problem = seeds.locate("gemm").with_name("problem.py").read_text() + "\nCASES, CHECKS = CASES[:1], CHECKS[:1]"
    source = knobs.assign(read_kernel(seeds.locate("gemm/plain")), {"BLOCK_M": "64", "BLOCK_N": "64", "BLOCK_K": "32"})
    evaluator = evaluators(problem, target="pvc", python=triton_xpu)
    result = evaluator.check(source)
    assert not result.verdict.rejected, result.reason
    assert result.resources[0].instructions
    assert "triton-xpu" in evaluator.venue.toolchain
    assert evaluator.check(source.replace("tl.dot(", "tl.dott(")).verdict == "compile_error"

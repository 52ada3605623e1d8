"""Against a stand-in for the driver, whose source was the model for it. Hexagon-MLIR itself has never been tried."""

import pytest

import warpsmith
from warpsmith.agents import knobs, launch_options
from warpsmith.evaluators.doctor import examine
from warpsmith.settings import Settings
from warpsmith.targets import hexagon

PROBLEM = """
import torch

CASES = [{"n": 1 << 20}]
CHECKS = [{"n": 100}]
IN_PLACE = ["x"]

def make_inputs(n):
    return (torch.randn(n),)

def reference(x):
    return x.add_(2.0)
"""
KERNEL = """
import triton
import triton.language as tl
from triton.backends.qcom_hexagon_backend.driver import HexagonDriver

triton.runtime.driver.set_active(HexagonDriver())

@triton.jit
def shift(x_ptr, n, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(x_ptr + at, tl.load(x_ptr + at, at < n) + 2.0, at < n)

def run(x):
    shift[(triton.cdiv(len(x), 1024),)](x, len(x), WIDTH=1024, enableVTCMTiling=False)
    return x
"""
ON_DEVICE = {"target": "hexagon", "sandbox": False}


@pytest.fixture
def kernel(equipped, home):
    (home / "problem.py").write_text(PROBLEM)
    (home / "kernel.py").write_text(KERNEL)
    return home / "kernel.py"


def test_doctor_names_what_is_missing(quick_start, monkeypatch):
    for name in hexagon.BACKEND.variables:
        monkeypatch.delenv(name, raising=False)
    last = list(examine(Settings(target="hexagon"), 0))[-1]
    assert last.status == "fault"
    assert all(part in last.detail for part in ("Hexagon-MLIR", "$HEXAGON_SDK_ROOT", "$HEXAGON_ARCH_VERSION"))


def test_doctor_names_what_keeps_the_device_out_of_reach(equipped, monkeypatch):
    monkeypatch.delenv("ANDROID_SERIAL")
    found = next(finding for finding in examine(Settings(target="hexagon"), 0) if finding.name == "device")
    assert found.detail.startswith("timing on hexagon needs $ANDROID_SERIAL, --no-sandbox")


def test_within_the_sandbox_a_kernel_is_compiled_and_simulated(kernel):
    result = warpsmith.check(kernel, target="hexagon", timed=True)
    assert (result.reason, result.measurements) == (
        "passed: compiling for hexagon, the small cases in the CPU simulator",
        [],
    )


def test_the_time_is_the_one_that_the_device_reports(kernel):
    result = warpsmith.check(kernel, timed=True, **ON_DEVICE)
    assert result.reason == "passed: compiling for hexagon, every case on the device"
    assert result.time_us == pytest.approx(1 << 20)


@pytest.mark.parametrize(("addend", "verdict", "cause"), [("3.0", "wrong", "output"), ("13.0", "crash", "run_main")])
def test_faults_on_the_device_are_verdicts(addend, verdict, cause, kernel):
    kernel.write_text(KERNEL.replace("2.0", addend))
    result = warpsmith.check(kernel, **ON_DEVICE)
    assert (result.verdict, cause in result.reason) == (verdict, True)


def test_launch_options_become_knobs():
    exposed = launch_options.expose(KERNEL, hexagon.BACKEND.launch_options)
    found = {knob.name: knob.value for knob in knobs.find(exposed)}
    assert (found["ENABLE_VTCM_TILING"], found["ENABLE_CONVERT_TO_HEXAGONMEM"]) == ("False", "True")
    assert launch_options.expose(exposed, hexagon.BACKEND.launch_options) == exposed


def test_the_faster_option_takes_the_lead(kernel, home):
    seed = warpsmith.evolve(kernel, candidates=0, **ON_DEVICE).best
    threaded = warpsmith.tell(knobs.assign(seed.candidate.source, {"ENABLE_MULTI_THREADING": "True"}), **ON_DEVICE)
    rows = [(row["id"], row["device"], round(row["speedup"], 6)) for row in warpsmith.leaderboard()]
    assert rows == [(threaded.id, "Qualcomm Hexagon", 4.0), (seed.id, "Qualcomm Hexagon", 1.0)]
    assert "the seed" in str(warpsmith.show(threaded.id).appearances[0].evidence)
    assert "Qualcomm Hexagon" in warpsmith.report(home / "report.html").read_text()

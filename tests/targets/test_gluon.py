from pathlib import Path
from types import SimpleNamespace

import pytest

import warpsmith
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.plan import Recording

KERNELS = Path(__file__).with_name("kernels")
CENTRING, REGISTERS, TMA = (
    (KERNELS / f"{name}.py").read_text() for name in ("problem", "gluon_registers", "gluon_tma")
)


def test_a_kernel_on_registers_is_checked(device, evaluators):
    evaluator = evaluators(CENTRING, device)
    result = evaluator.check(REGISTERS)
    assert result.verdict == "correct", result.reason
    assert evaluator.check(REGISTERS.replace("/ cols", "/ COLS")).verdict == "wrong"


def test_a_kernel_on_shared_memory_takes_a_gpu_to_check(device, evaluators):
    result = evaluators(CENTRING, device).check(TMA)
    assert result.verdict == ("correct" if device == "gpu" else "unchecked"), result.reason
    assert device == "gpu" or "Gluon's allocate_shared_memory" in result.reason
    assert "cp.async.bulk" in result.resources[0].instructions


def test_a_replayed_descriptor_gives_tritons_launcher_what_it_needs(evaluators, monkeypatch):
    import torch
    import triton
    from triton.backends.nvidia.driver import wrap_handle_tensordesc

    from warpsmith.evaluators.worker import values

    evaluator = evaluators(CENTRING)
    with Build(evaluator.nursery, evaluator.settings, evaluator.target, TMA) as build:
        build.compile(evaluator.spec)
    recording = Recording.model_validate_json(build.recording.model_dump_json())
    [step] = recording.plans[0].later.steps
    binary, storages = recording.binaries[step.binary], [torch.zeros(900).untyped_storage() for _ in "xy"]
    driver = SimpleNamespace(utils=SimpleNamespace(fill_tma_descriptor_tiled=lambda *fields: fields))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    launch = wrap_handle_tensordesc(lambda flat: flat, binary.signature, binary.metadata["tensordesc_meta"])
    (address, _, size, _, block, *_), *rest = launch(values.unpack(step.arguments, storages, "cpu"))
    assert (address, size, block, rest[:4]) == (storages[0].data_ptr(), 4, [8, 32], [3, 300, 300, 1])


@pytest.mark.parametrize("name", ["gluon_registers", "gluon_tma"])
def test_a_kernel_is_tuned(name, quick_start):
    run = warpsmith.evolve(KERNELS / f"{name}.py", candidates=2)
    assert run.new_candidates == 2
    assert not any(verdict.rejected for verdict in run.verdicts)

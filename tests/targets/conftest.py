import contextlib
from pathlib import Path

import pytest

from warpsmith import targets
from warpsmith.evaluators.processes import Nursery

INSTALLED = Path(__file__).with_name("installed")


@pytest.fixture(scope="session")
def equipped_host(tmp_path_factory):
    """The variables and the workers of a host that has the packages in `installed/`, and a stand-in for an SDK."""
    sdk = tmp_path_factory.mktemp("sdk")
    (sdk / "triton-shared-opt").touch()
    (sdk / "adb").touch(0o755)
    variables = dict.fromkeys(targets.hexagon.FOLDERS, str(sdk))
    variables |= {"TRITON_SHARED_OPT_PATH": str(sdk / "triton-shared-opt"), "HEXAGON_ARCH_VERSION": "75"}
    variables |= {"ANDROID_HOST": "", "ANDROID_SERIAL": "none", "CUDA_VISIBLE_DEVICES": ""}

    def enter(patch):
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setenv("PATH", str(sdk), prepend=":")
        patch.setenv("PYTHONPATH", str(INSTALLED), prepend=":")

    with pytest.MonkeyPatch.context() as patch:
        enter(patch)
        nursery = Nursery()
    with contextlib.closing(nursery):
        yield enter, nursery


@pytest.fixture
def equipped(equipped_host, home, monkeypatch):
    enter, nursery = equipped_host
    enter(monkeypatch)
    monkeypatch.syspath_prepend(INSTALLED)
    monkeypatch.setattr("warpsmith.evaluators.evaluator.Nursery", lambda *_: Nursery(nursery))
    targets.catalogue.cache_clear()
    yield
    targets.catalogue.cache_clear()

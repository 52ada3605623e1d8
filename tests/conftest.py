import os
import shutil
import signal
import subprocess
import textwrap

import pytest

from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.settings import Settings

HAS_GPU = bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


def pytest_configure():
    """A script's background job ignores SIGINT, and so would the runs that tests interrupt."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="there is no GPU"))


@pytest.fixture(scope="session")
def nurseries():
    """One import of torch for each kind of host and each Python, shared by all tests."""
    made = {}

    def nursery(device, python=None):
        if (device, python) not in made:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("OPENAI_API_KEY", "sk-a-secret-of-the-parent")
                if device == "cpu":
                    patch.setenv("CUDA_VISIBLE_DEVICES", "")
                made[device, python] = Nursery(python=python)
        return made[device, python]

    yield nursery
    for one in made.values():
        one.close()


@pytest.fixture(scope="session")
def fbtriton():
    return environment("FBTRITON_PYTHON")


@pytest.fixture(scope="session")
def triton_xpu():
    return environment("TRITON_XPU_PYTHON")


def environment(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} names no environment")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], scope="session")
def device(request):
    return request.param


@pytest.fixture(scope="session")
def evaluators(nurseries, tmp_path_factory):
    """Gives a started evaluator for a problem's text. The latest one stays open for the next test."""
    latest = {}

    def evaluator(problem, device="cpu", **settings):
        key = (problem, device, *settings.items())
        if key not in latest:
            while latest:
                latest.popitem()[1].__exit__()
            path = tmp_path_factory.mktemp("problem") / "problem.py"
            path.write_text(textwrap.dedent(problem))
            warnings = []
            chosen = Settings(**settings)
            made = Evaluator(path, chosen, warnings.append, nurseries(device, chosen.python))
            made.warnings = warnings
            made.start(timed=False)
            latest[key] = made
        return latest[key]

    return evaluator


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, with none of the developer's own settings or keys."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("WARPSMITH_", "OPENAI_")):
            monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def home(folder, monkeypatch):
    """The same, with no GPUs either."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return folder


@pytest.fixture
def quick_start(nurseries, home, monkeypatch):
    """Has the Python interface fork its workers from the tests' own process of torch."""

    def nursery(parent=None, python=None):
        return Nursery(parent or nurseries("cpu", python), python)

    for module in ("evaluators.evaluator", "exporter.assembling", "importer.models", "importer.suite"):
        monkeypatch.setattr(f"warpsmith.{module}.Nursery", nursery)

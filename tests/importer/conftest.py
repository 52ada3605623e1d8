import textwrap

import pytest

from warpsmith.importer.models import Modeller


@pytest.fixture(scope="session")
def modeller(nurseries):
    with Modeller(nurseries("cpu")) as made:
        yield made


@pytest.fixture
def write(tmp_path):
    def write(source, name="model.py"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(source))
        return path

    return write

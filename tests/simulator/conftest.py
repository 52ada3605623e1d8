import pytest
import torch

from warpsmith.simulator import intercept


@pytest.fixture(autouse=True)
def simulated():
    torch.manual_seed(0)
    with intercept():
        yield

import sys

import torch

from warpsmith.problems import definition

SOURCE = """
import torch
from torch import nn
class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.LayerNorm(width))
    def forward(self, x):
        return self.layers(x)
rows, width = 1 << 20, 1 << 16
def get_inputs():
    return [torch.rand(rows, width)]
def get_init_inputs():
    return [width]
"""


def test_the_reference_is_the_model_and_compiles_as_one_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "model.py").write_text(SOURCE)
    problem = definition.load(path)
    assert problem.CASES == [{"rows": 1 << 20, "width": 1 << 16}]
    assert "addmm" in problem.ALLOWED_OPS
    torch.manual_seed(0)
    x, *weights = problem.make_inputs(**problem.CHECKS[-1])
    model = sys.modules["warpsmith_problem"].Model(x.shape[1])
    for parameter, weight in zip(model.parameters(), weights, strict=True):
        parameter.data = weight
    # A graph break would make torch.compile a weaker baseline here than it is for the module itself.
    for reference in (problem.reference, torch.compile(problem.reference, backend="eager", fullgraph=True)):
        assert torch.equal(reference(x, *weights), model(x))

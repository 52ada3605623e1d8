import torch

CASES = [{"rows": 512, "cols": 2048}]
CHECKS = [{"rows": 3, "cols": 300}]


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def reference(x):
    return x - x.mean(dim=1, keepdim=True)

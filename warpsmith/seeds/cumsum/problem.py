"""A cumulative sum along any dimension of a tensor."""

import torch

CASES = [
    {"shape": (16384, 4096), "dim": 1},  # along rows
    {"shape": (16384, 4096), "dim": 0},  # down columns
    {"shape": (32, 128256), "dim": 1},  # top-p sampling over Llama 3's vocabulary
    {"shape": (32768, 60), "dim": 0},  # each token's place among those of Qwen1.5-MoE's 60 experts
]
CHECKS = [
    {"shape": (37, 100), "dim": -1},
    {"shape": (2, 300, 37), "dim": 1},
    {"shape": (40001,), "dim": 0},
    {"shape": (2100, 12), "dim": 0},
    {"shape": (3, 5, 2, 8), "dim": 1},
    {"shape": (2, 1), "dim": 1},
    {"shape": (2, 20000), "dim": 1, "masked": True},
    {"shape": (2100, 40), "dim": 0, "masked": True},
]
MAY_HOLD_NAN = ["x"]


def make_inputs(shape, dim, masked=False):
    x = torch.randn(shape)
    if masked:  # as among log-probabilities; the sums before it stay finite
        x.select(dim, shape[dim] * 2 // 3)[0] = -torch.inf
    return x, dim


def reference(x, dim):
    return x.cumsum(dim)

"""The first half of a transformer's MLP: `nn.Linear` with a bias, then GELU in its tanh form.

`n` and `k` are multiples of 8.
"""

import torch
from torch.nn.functional import gelu, linear

CASES = [
    {"m": 8192, "n": 3072, "k": 768},  # GPT-2, 8 sequences of 1024
    {"m": 11664, "n": 4304, "k": 1152},  # SigLIP So400m, 16 images of 729 patches
    {"m": 2048, "n": 12288, "k": 3072},  # StarCoder2 3B, prefill
    {"m": 16, "n": 12288, "k": 3072},  # and decode
]
CHECKS = [
    {"m": 200, "n": 520, "k": 328},
    {"m": 1100, "n": 264, "k": 8},  # more than one group of tile rows, the last one short
    {"m": 3, "n": 72, "k": 264},
]


def make_inputs(m, n, k):
    x, weight, bias = (torch.randn(shape, dtype=torch.bfloat16) for shape in [(m, k), (n, k), (n,)])
    return x, weight / k**0.5, bias


def reference(x, weight, bias):
    return gelu(linear(x, weight, bias), approximate="tanh")


def fused_epilogue(x, weight, bias):
    """On a GPU this is cuBLASLt's GELU epilogue, which is the tanh form."""
    return torch._addmm_activation(bias, x, weight.T, use_gelu=True)


BASELINES = {"addmm_activation": fused_epilogue}

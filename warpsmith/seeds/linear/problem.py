"""`nn.Linear` without a bias, from a single token to a long prompt. `n` and `k` are multiples of 8."""

import torch
from torch.nn.functional import linear

CASES = [
    {"m": 1, "n": 6144, "k": 4096},  # Llama 3 8B's queries, keys and values, decode
    {"m": 16, "n": 4096, "k": 14336},  # and its down projection
    {"m": 64, "n": 3584, "k": 18944},  # Qwen2.5 7B's down projection, decode
    {"m": 512, "n": 2304, "k": 768},  # BERT base's queries, keys and values
    {"m": 8224, "n": 4096, "k": 1024},  # CLIP ViT-L/14's MLP, 32 images of 257 tokens
    {"m": 3000, "n": 4096, "k": 4096},  # Llama 3 8B's output projection, prefill
]
CHECKS = [
    {"m": 200, "n": 504, "k": 328},
    {"m": 1100, "n": 264, "k": 8},  # more than one group of tile rows, the last one short
    {"m": 70, "n": 40, "k": 584},
    {"m": 33, "n": 56, "k": 1160},  # few tiles and a long sum, which invite splitting it
    {"m": 1, "n": 8, "k": 4104},
    {"m": 3, "n": 40, "k": 264},
]


def make_inputs(m, n, k):
    return torch.randn(m, k, dtype=torch.bfloat16), torch.randn(n, k, dtype=torch.bfloat16) / k**0.5


def reference(x, weight):
    return linear(x, weight)

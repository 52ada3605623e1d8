"""The experts of a mixture: each group of consecutive rows is multiplied by its own `nn.Linear` weight.

`ends` holds the row after each group, on the device, and its last entry is `rows`. Groups may have any
size, or be empty. `n` and `k` are multiples of 8.
"""

import itertools

import torch

CASES = [
    {"rows": 8192, "groups": 8, "n": 3584, "k": 4096},  # a quarter of Mixtral 8x7B's up projection, 4096 tokens
    {"rows": 24576, "groups": 64, "n": 2048, "k": 1408},  # DeepSeek-V2-Lite's down projection, 4096 tokens
    {"rows": 256, "groups": 64, "n": 1024, "k": 2048},  # OLMoE's up projection, 32 tokens in decode
]
CHECKS = [
    {"rows": 450, "groups": 5, "n": 264, "k": 136, "empty": [0, 2]},
    {"rows": 1100, "groups": 1, "n": 264, "k": 8},  # more than one group of tile rows, the last one short
    {"rows": 5, "groups": 9, "n": 8, "k": 328, "empty": [7, 8]},
]


def make_inputs(rows, groups, n, k, empty=()):
    popularity = (0.5 * torch.randn(groups, device="cpu")).exp()
    popularity[list(empty)] = 0
    sizes = torch.multinomial(popularity, rows, replacement=True).bincount(minlength=groups)
    x, weights = torch.randn(rows, k, dtype=torch.bfloat16), torch.randn(groups, n, k, dtype=torch.bfloat16)
    return x, weights / k**0.5, sizes.cumsum(0).to(x.device, torch.int32)


def grouped_mm(x, weights, ends):
    return torch._grouped_mm(x, weights.mT, ends)


def reference(x, weights, ends):
    if torch.compiler.is_compiling():  # the loop would be compiled anew for each value of `ends`
        return grouped_mm(x, weights, ends)
    groups = zip(weights, itertools.pairwise([0, *ends.tolist()]), strict=True)
    if x.requires_grad or weights.requires_grad:  # autograd refuses `out`
        return torch.cat([x[start:end] @ weight.T for weight, (start, end) in groups])
    out = x.new_empty(len(x), weights.shape[1])
    for weight, (start, end) in groups:
        torch.mm(x[start:end], weight.T, out=out[start:end])
    return out


BASELINES = {"grouped_mm": grouped_mm}


def flop_count(rows, groups, n, k, empty=()):
    return 2 * rows * n * k

"""A linear layer in FP8 (e4m3), with a float32 scale for each token and each unit, and a bfloat16 result.

Sums are kept in float32. Hopper's FP8 dots keep fewer bits, so a kernel adds their results up itself, as
`torch._scaled_mm` does unless it is given `use_fast_accum`. `n` and `k` are multiples of 16.
"""

import torch

CASES = [
    {"m": 4096, "n": 6144, "k": 4096},  # Llama 3 8B's queries, keys and values, prefill
    {"m": 1000, "n": 3584, "k": 18944},  # Qwen2.5 7B's down projection
    {"m": 256, "n": 4096, "k": 4096},  # Llama 3 8B's output projection, a large batch in decode
    {"m": 16, "n": 28672, "k": 4096},  # and its gate and up projections, a small one
]
CHECKS = [
    {"m": 200, "n": 496, "k": 336},
    {"m": 1100, "n": 144, "k": 16},  # more than one group of tile rows, the last one short
    {"m": 70, "n": 48, "k": 1168},
    {"m": 3, "n": 80, "k": 528},
]


def quantized(rows):
    scale = rows.abs().amax(1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
    return (rows / scale).to(torch.float8_e4m3fn), scale


def make_inputs(m, n, k):
    (x, x_scale), (weight, weight_scale) = quantized(torch.randn(m, k)), quantized(torch.randn(n, k) / k**0.5)
    return x, weight, x_scale, weight_scale


def reference(x, weight, x_scale, weight_scale):
    """bfloat16 holds every FP8 value exactly. Wider inputs keep their type."""
    dtype = torch.bfloat16 if x.dtype == torch.float8_e4m3fn else x.dtype
    return (x.to(dtype) @ weight.to(dtype).T * x_scale * weight_scale.T).to(dtype)


def scaled_mm(x, weight, x_scale, weight_scale):
    return torch._scaled_mm(x, weight.T, x_scale, weight_scale.view(1, -1), out_dtype=torch.bfloat16)


BASELINES = {"scaled_mm": scaled_mm}

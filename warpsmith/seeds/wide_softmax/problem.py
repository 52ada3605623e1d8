"""Softmax over rows so wide that one does not fit in a processor's registers."""

import torch

CASES = [
    {"rows": 4096, "cols": 131072, "dtype": "bfloat16"},  # Mistral NeMo's vocabulary
    {"rows": 2048, "cols": 128256, "dtype": "bfloat16"},  # Llama 3's
    {"rows": 32, "cols": 151936, "dtype": "bfloat16"},  # Qwen2.5's, in decoding
]
CHECKS = [
    {"rows": 19, "cols": 8208, "dtype": "bfloat16"},
    {"rows": 3, "cols": 50257, "dtype": "float16"},
    {"rows": 2, "cols": 1, "dtype": "float32"},
    {"rows": 3, "cols": 40000, "dtype": "bfloat16", "masked": True},
    {"rows": 3, "cols": 20000, "dtype": "float32", "masked": True},
]


def make_inputs(rows, cols, dtype, masked=False):
    x = torch.randn(rows, cols, dtype=getattr(torch, dtype))
    if masked:  # in the two usual ways
        x[0], x[1, : cols * 3 // 4] = torch.finfo(x.dtype).min, -torch.inf
    return (x,)


def reference(x):
    return torch.softmax(x, dim=-1)

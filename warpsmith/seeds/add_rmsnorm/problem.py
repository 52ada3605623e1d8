"""A residual connection and the RMSNorm after it, as between Llama's layers. The next layer needs both results."""

import torch

CASES = [
    {"rows": 16384, "cols": 4096, "dtype": "bfloat16"},  # Llama 3 8B's prefill
    {"rows": 4096, "cols": 8192, "dtype": "bfloat16"},  # Llama 3 70B's
    {"rows": 64, "cols": 4096, "dtype": "bfloat16"},  # Llama 3 8B in decoding
    {"rows": 3000, "cols": 3584, "dtype": "bfloat16"},  # Qwen2.5 7B
    {"rows": 32768, "cols": 896, "dtype": "float16"},  # Qwen2.5 0.5B
]
CHECKS = [
    {"rows": 7, "cols": 1000, "dtype": "float16"},
    {"rows": 2, "cols": 3, "dtype": "float32"},
    {"rows": 5, "cols": 4096, "dtype": "bfloat16"},
]


def make_inputs(rows, cols, dtype):
    x, residual = (torch.randn(rows, cols, dtype=getattr(torch, dtype)) for _ in range(2))
    return x, residual, torch.randn(cols, dtype=x.dtype)


def reference(x, residual, gain):
    summed = x + residual
    return torch.nn.functional.rms_norm(summed, gain.shape, gain, eps=1e-5), summed

"""LayerNorm, with a gain and a bias, over rows so wide that one does not fit in a processor's registers."""

import torch

CASES = [
    {"rows": 4096, "cols": 131072, "dtype": "bfloat16"},
    {"rows": 2048, "cols": 128256, "dtype": "bfloat16"},  # as wide as Llama 3's vocabulary
    {"rows": 32, "cols": 200704, "dtype": "float16"},  # ResNet-50's 64 x 56 x 56 feature map, normalized whole
]
CHECKS = [
    {"rows": 19, "cols": 8208, "dtype": "bfloat16"},
    {"rows": 3, "cols": 50257, "dtype": "float16"},
    {"rows": 2, "cols": 3, "dtype": "float32"},
]


def make_inputs(rows, cols, dtype):
    dtype = getattr(torch, dtype)
    return torch.randn(rows, cols, dtype=dtype), torch.randn(cols, dtype=dtype), torch.randn(cols, dtype=dtype)


def reference(x, gain, bias):
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias, eps=1e-5)

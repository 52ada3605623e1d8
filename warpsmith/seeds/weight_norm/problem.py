"""Weight normalization: each slice of `v` along its first or last dimension is scaled to the length `g`."""

import torch

CASES = [
    {"shape": (16384, 4096), "dim": 0, "dtype": "float32"},
    {"shape": (65536, 256), "dim": 0, "dtype": "bfloat16"},  # DINO's last layer
    {"shape": (256, 256, 11), "dim": 0, "dtype": "float32"},  # a residual block of HiFi-GAN
    {"shape": (1024, 64, 128), "dim": 2, "dtype": "float32"},  # wav2vec 2.0's positional convolution
]
CHECKS = [
    {"shape": (37, 25, 4), "dim": 0, "dtype": "bfloat16"},
    {"shape": (2, 8201), "dim": 0, "dtype": "float32"},
    {"shape": (420, 5, 12), "dim": 2, "dtype": "float32"},
    {"shape": (300, 37), "dim": 1, "dtype": "float32"},
    {"shape": (5, 8), "dim": 1, "dtype": "float32"},
]


def make_inputs(shape, dim, dtype):
    dtype = getattr(torch, dtype)
    lengths = [size if axis == dim else 1 for axis, size in enumerate(shape)]
    return torch.randn(shape, dtype=dtype), torch.randn(lengths, dtype=dtype), dim


def reference(v, g, dim):
    return torch._weight_norm(v, g, dim)  # what `torch.nn.utils.parametrizations.weight_norm` calls

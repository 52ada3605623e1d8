"""Two-dimensional max pooling of NCHW images, with a square window. A NaN in a window is its maximum."""

import torch

CASES = [
    {"shape": (64, 64, 112, 112), "size": 3, "step": 2, "padding": 1, "dtype": "bfloat16"},  # ResNet-50
    {"shape": (32, 64, 224, 224), "size": 2, "step": 2, "padding": 0, "dtype": "float16"},  # VGG-16
    {"shape": (128, 64, 55, 55), "size": 3, "step": 2, "padding": 0, "dtype": "float32"},  # AlexNet
    {"shape": (16, 256, 20, 20), "size": 5, "step": 1, "padding": 2, "dtype": "float16"},  # YOLOv8's pyramid pooling
]
CHECKS = [
    {"shape": (2, 3, 13, 24), "size": 3, "step": 2, "padding": 1, "dtype": "bfloat16", "nans": True},
    {"shape": (1, 5, 9, 11), "size": 3, "step": 2, "padding": 0, "dtype": "float32", "nans": True},
    {"shape": (2, 2, 7, 12), "size": 5, "step": 1, "padding": 2, "dtype": "float16"},
    {"shape": (1, 2, 10, 16), "size": 2, "step": 3, "padding": 1, "dtype": "float32"},
    {"shape": (3, 1, 5, 16), "size": 3, "step": 2, "padding": 0, "dtype": "float16"},
]


def make_inputs(shape, size, step, padding, dtype, nans=False):
    x = torch.randn(shape, dtype=getattr(torch, dtype))
    if nans:
        x.view(-1)[::37] = torch.nan
    return x, size, step, padding


def reference(x, size, step, padding):
    return torch.nn.functional.max_pool2d(x, size, step, padding)

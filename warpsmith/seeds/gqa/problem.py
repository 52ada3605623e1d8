"""Grouped-query attention's forward pass in 16 bits, causal or not, against each fused back end of PyTorch.

Heads are 64 or 128 wide. Queries and keys have the same length.
"""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

NAMES = ("batch", "heads", "kv_heads", "length", "width", "causal", "dtype")


def case(*values):
    return dict(zip(NAMES, values, strict=True))


CASES = [
    case(1, 32, 8, 4096, 128, True, "bfloat16"),  # Llama 3 8B's prefill
    case(4, 32, 32, 4096, 128, False, "float16"),  # Llama 2 7B's heads, without the mask
    case(4, 32, 8, 512, 64, True, "bfloat16"),  # Llama 3.2 1B on short prompts
    case(1, 28, 4, 3000, 128, True, "bfloat16"),  # Qwen2.5 7B
    case(8, 16, 16, 1370, 64, False, "float16"),  # DINOv2 ViT-L at 518 pixels
]
CHECKS = [
    case(1, 2, 1, 400, 128, True, "bfloat16"),
    case(1, 1, 1, 640, 128, False, "float16"),
    case(1, 2, 2, 300, 64, False, "float16"),
    case(3, 2, 2, 1, 64, True, "bfloat16"),
]


def make_inputs(batch, heads, kv_heads, length, width, causal, dtype):
    dtype = getattr(torch, dtype)
    q, k, v = (torch.randn(batch, count, length, width, dtype=dtype) for count in (heads, kv_heads, kv_heads))
    return q, k, v, causal


def reference(q, k, v, causal):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def pinned(backend):
    def attention(q, k, v, causal):
        with sdpa_kernel(backend):
            return reference(q, k, v, causal)

    return attention


BASELINES = {"cudnn": pinned(SDPBackend.CUDNN_ATTENTION), "flash": pinned(SDPBackend.FLASH_ATTENTION)}


def flop_count(batch, heads, kv_heads, length, width, causal, dtype):
    return (2 if causal else 4) * batch * heads * length * length * width

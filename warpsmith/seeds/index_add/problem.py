"""A copy of a table, with each row of `source` added to the row that its index names. Indices repeat."""

import torch

CASES = [
    {"rows": 169343, "width": 128, "count": 1166243, "skewed": False, "dtype": "float32"},  # a GCN on ogbn-arxiv
    {"rows": 8192, "width": 4096, "count": 16384, "skewed": False, "dtype": "bfloat16"},  # Mixtral's experts, joined
    {"rows": 50257, "width": 768, "count": 65536, "skewed": True, "dtype": "float32"},  # GPT-2's embedding gradient
    {"rows": 19717, "width": 3, "count": 88648, "skewed": False, "dtype": "float32"},  # a GCN's last layer on PubMed
    {"rows": 169343, "width": 128, "count": 1166243, "skewed": True, "dtype": "float32"},  # the first graph, with hubs
    {"rows": 30522, "width": 768, "count": 131072, "skewed": True, "dtype": "float32", "padded_to": 64},  # BERT's
    {"rows": 32000, "width": 4096, "count": 16384, "skewed": False, "dtype": "float16", "padded_to": 512},  # Llama's
]
CHECKS = [
    {"rows": 50, "width": 100, "count": 133, "skewed": False, "dtype": "float32"},
    {"rows": 40, "width": 7, "count": 30, "skewed": False, "dtype": "bfloat16"},
    {"rows": 3, "width": 1, "count": 70, "skewed": True, "dtype": "float32"},
    {"rows": 61, "width": 250, "count": 131, "skewed": True, "dtype": "float32"},
    {"rows": 30, "width": 128, "count": 192, "skewed": False, "dtype": "float32", "padded_to": 64},
]
MAY_HOLD_NAN = ["table", "source"]


def make_inputs(rows, width, count, skewed, dtype, padded_to=1):
    """The indices are sequences of `padded_to` tokens. Each has a length of its own, and the last row pads it."""
    dtype = getattr(torch, dtype)
    zipf = (rows ** torch.rand(count)).long() - 1
    indices = zipf if skewed else torch.randint(rows, (count,))
    at = torch.arange(count)
    indices = indices.masked_fill(at % padded_to > torch.randint(padded_to, (count,))[at // padded_to], rows - 1)
    return torch.randn(rows, width, dtype=dtype), indices, torch.randn(count, width, dtype=dtype)


def reference(table, indices, source):
    return table.index_add(0, indices, source)

"""The rows of a table that a list of indices names, some of them more than once."""

import torch

CASES = [
    {"rows": 2_000_000, "width": 128, "count": 524288, "dtype": "float32"},  # DLRM
    {"rows": 128256, "width": 4096, "count": 8192, "dtype": "bfloat16"},  # Llama 3 8B's token embedding
    {"rows": 2_449_029, "width": 100, "count": 200_000, "dtype": "float32"},  # GraphSAGE on ogbn-products
    {"rows": 2_000_000, "width": 16, "count": 65536, "dtype": "float32"},  # DLRM on Kaggle
]
CHECKS = [
    {"rows": 50, "width": 100, "count": 133, "dtype": "float32"},
    {"rows": 9, "width": 7, "count": 300, "dtype": "bfloat16"},
    {"rows": 4, "width": 2056, "count": 7, "dtype": "float32"},
    {"rows": 40, "width": 1, "count": 70, "dtype": "float32"},
]


def make_inputs(rows, width, count, dtype):
    return torch.randn(rows, width, dtype=getattr(torch, dtype)), torch.randint(rows, (count,))


def reference(table, indices):
    return table.index_select(0, indices)


BASELINES = {"indexing": lambda table, indices: table[indices]}


def byte_count(rows, width, count, dtype):
    """A row that is drawn twice need be read only once. The margin makes the expected count a lower bound."""
    distinct = max(1, rows * (1 - (1 - 1 / rows) ** count) - 3 * count**0.5)
    return (distinct + count) * width * getattr(torch, dtype).itemsize + 8 * count

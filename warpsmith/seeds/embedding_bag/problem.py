"""The sum of each bag of a table's rows. A bag runs from its offset to the next one, and may be empty."""

import torch

CASES = [
    {"rows": 2_000_000, "width": 128, "bags": 16384, "length": 32, "ragged": False, "dtype": "float32"},  # DLRM
    {"rows": 1_000_000, "width": 128, "bags": 8192, "length": 40, "ragged": True, "dtype": "float16"},  # its histories
    {"rows": 2_000_000, "width": 16, "bags": 65536, "length": 10, "ragged": True, "dtype": "float32"},  # DLRM on Kaggle
    {"rows": 500_000, "width": 300, "bags": 256, "length": 100, "ragged": True, "dtype": "float32"},  # fastText
]
CHECKS = [
    {"rows": 50, "width": 100, "bags": 23, "length": 3, "ragged": True, "dtype": "float32"},
    {"rows": 9, "width": 7, "bags": 70, "length": 1, "ragged": True, "dtype": "float32"},
    {"rows": 300, "width": 24, "bags": 3, "length": 200, "ragged": True, "dtype": "bfloat16"},
    {"rows": 20, "width": 600, "bags": 5, "length": 4, "ragged": False, "dtype": "float32"},
]
MAY_HOLD_NAN = ["table"]


def make_inputs(rows, width, bags, length, ragged, dtype):
    offsets = torch.arange(bags) * length
    if ragged:
        offsets[1:] = torch.randint(bags * length + 1, (bags - 1,)).sort().values
    return torch.randn(rows, width, dtype=getattr(torch, dtype)), torch.randint(rows, (bags * length,)), offsets


def reference(table, indices, offsets):
    return torch.nn.functional.embedding_bag(indices, table, offsets, mode="sum")


def byte_count(rows, width, bags, length, ragged, dtype):
    """A row that is drawn twice need be read only once. The margin makes the expected count a lower bound."""
    count = bags * length
    distinct = max(1, rows * (1 - (1 - 1 / rows) ** count) - 3 * count**0.5)
    return (distinct + bags) * width * getattr(torch, dtype).itemsize + 8 * (count + bags)

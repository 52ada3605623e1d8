"""Two early returns, and names that change their type after them."""

import torch
import triton
import triton.language as tl


@triton.jit
def loss_kernel(logits, labels, losses, rows, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    if row >= rows:  # the grid is padded
        return  # fmt: skip
    label = tl.load(labels + row)
    logits += row * classes
    if label < 0:
        tl.store(losses + row, 0.0)
        return

    # The label is a real class from here on.
    picked = tl.load(logits + label)
    lanes = tl.arange(0, BLOCK)
    logits += lanes
    x = tl.load(logits, mask=lanes < classes, other=-float("inf"))
    top = tl.max(x, 0)
    tl.store(losses + row, top + tl.log(tl.sum(tl.exp(x - top), 0)) - picked)


def run(logits, labels):
    rows, classes = logits.shape
    losses = logits.new_empty(rows)
    loss_kernel[(rows + 2,)](logits, labels, losses, rows, classes, triton.next_power_of_2(classes))
    return losses


def inputs():
    return [(torch.randn(7, classes), torch.tensor([1, -1, 0, 5, -1, 2, 3])) for classes in (8, 11)]

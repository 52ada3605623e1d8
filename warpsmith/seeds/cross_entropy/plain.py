"""Cross-entropy in one pass: a program walks a row with a running maximum and a running sum."""

import torch
import triton
import triton.language as tl

BLOCK = 4096  # tune: 1024, 2048, 4096, 8192, 16384
NUM_WARPS = 8  # tune: 4, 8, 16, 32
NUM_STAGES = 1  # tune: 1, 2, 3


@triton.jit
def cross_entropy_kernel(logits_ptr, labels_ptr, loss_ptr, vocabulary, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    token = tl.program_id(0)
    row_ptr = logits_ptr + token.to(tl.int64) * vocabulary
    peak, total = -3.4e38, 0.0  # finite, as a block may be all minus infinity
    for start in tl.range(0, vocabulary, BLOCK, num_stages=STAGES):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + at, mask=at < vocabulary, other=-float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak))
        peak = new_peak
    label = tl.load(labels_ptr + token)
    chosen = tl.load(row_ptr + label, mask=label != -100).to(tl.float32)
    tl.store(loss_ptr + token, tl.where(label != -100, peak - chosen + tl.log(total), 0.0))


def run(logits, labels):
    tokens, vocabulary = logits.shape
    loss = torch.empty(tokens, dtype=torch.float32, device=logits.device)
    cross_entropy_kernel[(tokens,)](
        logits.contiguous(), labels.contiguous(), loss, vocabulary, BLOCK, NUM_STAGES, num_warps=NUM_WARPS
    )
    return loss

"""The bundled problems in Helion, whose package holds no kernels. These are model-written, and left to its tuner."""

import helion
import helion.language as hl
import torch


def tuned(function, inputs, generations=None):
    """At the quick effort, for these shapes alone."""
    how = {"autotune_effort": "quick", "autotune_max_generations": generations, "autotune_progress_bar": False}
    kernel = helion.kernel(function, static_shapes=True, autotune_random_seed=0, **how)
    kernel(*inputs)
    return kernel


def gemm(a, b):
    c = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, cols in hl.tile(c.size()):
        total = hl.zeros([rows, cols], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, inner], b[inner, cols])
        c[rows, cols] = total
    return c


def softmax(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].to(torch.float32)
        weights = torch.exp(values - values.amax(-1, keepdim=True))
        out[rows, :] = weights / weights.sum(-1, keepdim=True)
    return out


def rmsnorm(x, gain):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].to(torch.float32)
        scale = torch.rsqrt((values * values).mean(-1, keepdim=True) + 1e-6)
        out[rows, :] = values * scale * gain[None, :].to(torch.float32)
    return out


def add_rmsnorm(x, residual, gain):
    out, summed = torch.empty_like(x), torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        total = x[rows, :] + residual[rows, :]
        summed[rows, :] = total
        values = total.to(torch.float32)
        scale = torch.rsqrt((values * values).mean(-1, keepdim=True) + 1e-5)
        out[rows, :] = values * scale * gain[None, :].to(torch.float32)
    return out, summed


def layernorm(x, gain, bias):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].to(torch.float32)
        centred = values - values.mean(-1, keepdim=True)
        scale = torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)
        out[rows, :] = centred * scale * gain[None, :].to(torch.float32) + bias[None, :].to(torch.float32)
    return out


def cross_entropy(logits, labels):
    """In one pass, as a row of a vocabulary does not fit in registers."""
    tokens, vocabulary = logits.size()
    loss, flat = torch.empty([tokens], dtype=torch.float32, device=logits.device), logits.view(-1)
    for rows in hl.tile(tokens):
        peak = hl.full([rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([rows], dtype=torch.float32)
        for cols in hl.tile(vocabulary):
            values = logits[rows, cols].to(torch.float32)
            higher = torch.maximum(peak, values.amax(-1))
            total = total * torch.exp(peak - higher) + torch.exp(values - higher[:, None]).sum(-1)
            peak = higher
        chosen = flat[rows.index * vocabulary + labels[rows]].to(torch.float32)
        loss[rows] = peak + torch.log(total) - chosen
    return loss


OPERATORS = {
    "softmax": softmax,
    "rmsnorm": rmsnorm,
    "cross_entropy": cross_entropy,
    "add_rmsnorm": add_rmsnorm,
    "wide_softmax": softmax,
    "wide_layernorm": layernorm,
}

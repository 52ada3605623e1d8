"""Liger's forward kernels, with the signatures of the bundled problems. Its norms also store a scale for each row."""

from liger_kernel.ops.cross_entropy import cross_entropy_forward
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction


def cross_entropy(logits, labels):
    """The logits need no gradient, so none is computed."""
    return cross_entropy_forward(logits, labels, None, -100, 0.0, 0.0, "none", None, False)[0]


# Its LayerNorm refuses rows as wide as those of `wide_layernorm`.
OPERATORS = {
    "softmax": LigerSoftmaxFunction.apply,
    "rmsnorm": lambda x, gain: LigerRMSNormFunction.apply(x, gain, 1e-6),
    "cross_entropy": cross_entropy,
    "add_rmsnorm": lambda x, residual, gain: LigerFusedAddRMSNormFunction.apply(x, residual, gain, 1e-5),
    "wide_softmax": LigerSoftmaxFunction.apply,
}

"""Recognizes arguments whose signature was seen before, sooner than it could be spelled out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch._C._dynamo.guards import TensorGuards
from torch.nn import Parameter

from warpsmith.exporter.runtime.signatures import SCALARS, Signature, signature_of

MOST_SIGNATURES = 1024
MOST_ALIKE = 16  # that share their scalars, alignments and first shape


def remembering(decide: Callable[[Signature], Any]) -> Callable[[Sequence[Any]], Any]:
    """Gives a function of arguments, which calls `decide` once for each signature."""
    by_signature = functools.lru_cache(MOST_SIGNATURES)(decide)
    alike: Callable[..., list[tuple[TensorGuards, Any]]] = functools.lru_cache(MOST_SIGNATURES)(lambda *_: [])

    def recall(arguments: Sequence[Any]) -> Any:
        tensors, key = [], []
        for value in arguments:
            kind = type(value)
            if kind is Tensor or kind is Parameter:
                tensors.append(value)
                key.append(value.data_ptr() & 15)
            elif kind in SCALARS:
                key.append((kind, value))
            else:
                return by_signature(signature_of(arguments))
        seen = alike(tensors[0].shape, *key) if tensors else []
        for guards, decision in seen:
            if guards.check(*tensors):  # dtypes, shapes, strides and devices
                return decision
        decision = by_signature(signature_of(arguments))
        guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        seen[:] = [(guards, decision), *seen][:MOST_ALIKE]
        return decision

    return recall

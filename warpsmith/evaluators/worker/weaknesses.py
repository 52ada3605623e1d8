"""The trivial kernels that a problem's inputs would let pass."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from warpsmith.evaluators.worker import values
from warpsmith.evaluators.worker.oracle import Answer, Oracle

FEWEST_FOR_PATTERN = 4


def _has_pattern(tensor: Tensor) -> bool:
    """As a mask that hides nothing, or positions that start at 0. No draw changes those."""
    if tensor.is_floating_point() or tensor.numel() < FEWEST_FOR_PATTERN:
        return False
    whole = tensor.long()
    return bool((whole == whole.max()).all() or (whole == torch.arange(whole.shape[-1], device=whole.device)).all())


def _passing(oracle: Oracle, answers: list[Answer]) -> Iterator[str]:
    """Those that pass every draw of one case."""
    first = oracle.outputs(answers[0].inputs)
    found = {"returns zeros": True, "returns its input": True, "ignores its input": True}
    for answer in answers:
        given = values.tensors_in(answer.inputs.unpack(oracle.device))
        guesses = [[[torch.zeros_like(t)] for t in first], [given] * len(first), [[t] for t in first]]
        for name, guess in zip(found, guesses, strict=True):
            found[name] &= all(
                any(t.shape == wanted.shape and wanted.compare(t).severity <= 1 for t in options)
                for wanted, options in zip(answer.outputs, guess, strict=True)
                if math.prod(wanted.shape)
            )
    yield from filter(found.get, found)
    for name, *drawn in zip(oracle.names, *(answer.inputs.unpack(oracle.device) for answer in answers), strict=False):
        if name not in oracle.problem.FIXED and all(isinstance(t, Tensor) and _has_pattern(t) for t in drawn):
            yield f"never reads `{name}`"


def find(oracle: Oracle, cases: Iterable[list[Answer]]) -> list[str]:
    first, *others = [list(_passing(oracle, answers)) for answers in cases] or [[]]
    return [f"a kernel that {name} passes this problem" for name in first if all(name in other for other in others)]

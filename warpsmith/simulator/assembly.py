"""The few pieces of inline PTX that have a meaning apart from single threads."""

import re
from collections.abc import Sequence

import numpy as np

from warpsmith.simulator import numerics
from warpsmith.simulator.faults import Unsupported
from warpsmith.simulator.numerics import FORMATS, Array, Binary, DType, bitcast, unsigned
from warpsmith.simulator.scheduler import Task

HALVES = {"f16x2": FORMATS["fp16"], "bf16x2": FORMATS["bf16"]}
CONVERSION = re.compile(r"cvt\.rn\.(b?f16x2)\.f32 \$0, \$1, \$2;")
EXTREME = re.compile(r"((?:min|max)(?:\.NaN)?)\.(b?f16x2) \$0, \$1, \$2;")
PICKS: dict[str, Binary] = {"min": np.fmin, "max": np.fmax, "min.NaN": np.minimum, "max.NaN": np.maximum}
# Prefetches and signals between launches, with what decides who issues them. Their result is a constant 0.
HINT = re.compile(
    r"(@!?\w+ )?(prefetch\.|cp\.async\.bulk\.prefetch\.)|griddepcontrol\.|\.reg |(setp|mov)\S* [a-z_]|mov\S* \$0, 0$"
)


def _packed(high: Array, low: Array, result: DType) -> Array:
    return bitcast(unsigned(high).astype(np.uint32) << 16 | unsigned(low).astype(np.uint32), result)


def _half(words: Array, shift: int, half: DType) -> Array:
    return bitcast((unsigned(words) >> shift).astype(np.uint16), half)


def run(task: Task, asm: str, operands: Sequence[Array], results: Sequence[DType], pack: int) -> Array:
    asm = " ".join(re.sub("//.*", "", asm).split())
    if pack == 1 and len(results) == 1 and (result := results[0]).base.itemsize == 4:
        if found := CONVERSION.fullmatch(asm):
            high, low = (numerics.to_float(x, HALVES[found[1]]) for x in operands)
            return _packed(high, low, result.base)
        if found := EXTREME.fullmatch(asm):
            pick, half = PICKS[found[1]], HALVES[found[2]]
            high, low = (pick(*(_half(x, shift, half) for x in operands)) for shift in (16, 0))
            return _packed(high, low, result.base)
        statements = [part.strip() for part in asm.strip("{ }").split(";") if part.strip()]
        if all(map(HINT.match, statements)):
            task.program.waited |= "griddepcontrol.wait" in statements
            return np.zeros(result.shape, result.base)
    raise Unsupported(f"inline_asm_elementwise ({asm[:60]})")

"""The wrappers of single PTX instructions that ship with TLX."""

from typing import Any

import triton.language as tl
from triton.language.extra.cuda import libdevice

from warpsmith.simulator.semantic import Semantic
from warpsmith.simulator.tlx.registry import simulates


@simulates
def _mul_f32x2(semantic: Semantic, a: Any, b: Any) -> Any:
    return semantic.mul(a, b, False)


@simulates
def _sub_f32x2(semantic: Semantic, a: Any, b: Any) -> Any:
    return semantic.sub(a, b, False)


@simulates
def _fma_f32x2(semantic: Semantic, a: Any, b: Any, c: Any) -> Any:
    return tl.fma(a, b, c, _semantic=semantic)


@simulates
def _reduce_fadd2(semantic: Semantic, p0a: Any, p1a: Any, p0b: Any, p1b: Any) -> Any:
    return semantic.add(p0a, p0b, False), semantic.add(p1a, p1b, False)


@simulates
def tanh_approx_fp32(semantic: Semantic, x: Any) -> Any:
    return libdevice.tanh(x, _semantic=semantic)

"""The math libraries of NVIDIA and AMD, by symbol. Real functions are computed in float64 and rounded once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from warpsmith.simulator import numerics
from warpsmith.simulator.faults import Unsupported
from warpsmith.simulator.numerics import Array, DType, unsigned

type Function = Callable[..., Array]


def _from_torch(fn: Callable[[torch.Tensor], torch.Tensor]) -> Function:
    return lambda x: fn(torch.from_numpy(np.array(x))).numpy()


def _per_element(fn: Callable[[int, int], int]) -> Function:
    """Lifts a function of an unsigned integer and its width."""
    return lambda x: np.vectorize(lambda n: fn(int(n), 8 * x.dtype.itemsize), [np.uint64])(unsigned(x))


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _norm(*xs: Array) -> Array:
    return np.sqrt(sum(x * x for x in xs))


_IN_NUMPY = (
    "cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isfinite isinf isnan log log10 log1p "
    "log2 rint signbit sin sinh sqrt tan tanh trunc"
)
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{name: _from_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    "lgamma": _from_torch(torch.lgamma),
    "normcdf": _from_torch(torch.special.ndtr),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "exp10": lambda x: 10.0**x,
    "pow": np.power,
    "powi": np.power,
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "scalbn": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "norm3d": _norm,
    "norm4d": _norm,
    "rcp": np.reciprocal,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fdivide": np.divide,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "finite": np.isfinite,
    "nearbyint": np.rint,
    "llrint": np.rint,
    "round": _round_half_away,
    "llround": _round_half_away,
}
_EXACT: dict[str, Function] = {
    "fma": numerics.fused_multiply_add,
    "nextafter": np.nextafter,
    "abs": np.abs,
    "llabs": np.abs,
    "popc": lambda x: np.bitwise_count(unsigned(x)),
    "clz": _per_element(lambda n, bits: bits - n.bit_length()),
    "ffs": _per_element(lambda n, _: (n & -n).bit_length()),
    "brev": _per_element(lambda n, bits: int(f"{n:0{bits}b}"[::-1], 2)),
    "mulhi": lambda a, b: (a.astype(np.int64) * b) >> 32,
    "umulhi": numerics.multiply_high,
    "umul64hi": numerics.multiply_high,
}
_ROUNDINGS: dict[str, Function] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def _convert(source: str, target: str, rounding: str, x: Array, dtype: DType) -> Array | None:
    if target in ("int", "uint", "ll", "ull"):
        return numerics.to_integer(_ROUNDINGS[rounding](x), dtype, signed=not target.startswith("u"))
    if rounding == "rn":
        return (unsigned(x) if source.startswith("u") else x).astype(dtype)
    return None


def call(symbol: str, args: Sequence[Array], dtype: DType) -> Any:
    name = re.sub(r"^__(nv|ocml|triton_hip)_(fast_)?|_f(16|32|64)$", "", symbol)
    if "_as_" in name:
        return numerics.bitcast(args[0], dtype)
    stem, _, rounding = name.rpartition("_")
    if rounding in _ROUNDINGS and "2" in stem:
        source, target = stem.split("2")
        if (converted := _convert(source, target, rounding, args[0], dtype)) is not None:
            return converted
    elif rounding == "rn":  # as in fadd_rn, dsqrt_rn and fmaf_rn
        name = stem if stem.startswith("fma") else stem[1:]
    # A suffix names the operand's type: f, d or ll.
    for base in (name, name.removesuffix("f"), name.removesuffix("d"), name.removesuffix("ll")):
        if base in _EXACT:
            return np.asarray(_EXACT[base](*args)).astype(dtype)
        if base in _REAL:
            return np.asarray(_REAL[base](*(x.astype(np.float64) for x in args))).astype(dtype)
    raise Unsupported(f"the library function {symbol}")

"""A checked assignment: its tensors with their formats, its terms, and the names they take in code."""

import builtins
import keyword
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.errors import InputError
from warpsmith.problems.notation.formats import COMPRESSED, DENSE, Format, parse_format
from warpsmith.problems.notation.syntax import Assignment, Use, error_at

DTYPES = ("float32", "float64", "float16", "bfloat16")
MAX_INDICES = 16

# The words that generated code uses for itself, alone or before an underscore.
_OURS = """
    BASELINES CASES CHECKS BLOCK CHUNK EVICT FILL PARTS ROWS SCHEDULE VECTOR WIDTH Callable Path hashlib math np
    tl torch triton reference run kernel begin block blocks cursor cut data dtype end ended first held keys
    last left mask part program programs result right shift slab start step steps stop structure tile total
"""
RESERVED = frozenset([*_OURS.split(), *keyword.kwlist, *dir(builtins)])


@dataclass(frozen=True)
class Tensor:
    name: str
    format: Format
    shape: tuple[str, ...]  # for each mode, the variable that holds its size

    @property
    def sparse(self) -> bool:
        return self.format.sparse_depth > 0

    @property
    def stored_shape(self) -> tuple[str, ...]:
        return tuple(self.shape[mode] for mode in self.format.modes)

    @property
    def values(self) -> str:
        return f"{self.name}_vals" if self.sparse else self.name

    def index_arrays(self, top: int = 0, bottom: int | None = None) -> list[str]:
        """The variables that hold the structure of the levels from `top` up to `bottom`."""
        names = []
        for depth, kind in list(enumerate(self.format.kinds))[top:bottom]:
            if kind == COMPRESSED:
                names.append(f"{self.name}_pos{depth}")
            if kind != DENSE:
                names.append(f"{self.name}_crd{depth}")
        return names

    @property
    def arrays(self) -> list[str]:
        return [*self.index_arrays(), self.values]


class Level(NamedTuple):
    kind: str
    variable: str


@dataclass(frozen=True)
class Access:
    tensor: Tensor
    indices: tuple[str, ...]
    tag: str  # prefixes its variables; two accesses to one tensor with other indices differ in it

    @property
    def stored(self) -> tuple[str, ...]:
        return tuple(self.indices[mode] for mode in self.tensor.format.modes)

    @property
    def keyed(self) -> tuple[str, ...]:
        """The indices that identify a stored entry."""
        return self.stored[: self.tensor.format.sparse_depth]

    @property
    def trailing(self) -> tuple[str, ...]:
        """The indices of the dense block of values that each entry holds."""
        return self.stored[self.tensor.format.sparse_depth :]

    @property
    def levels(self) -> tuple[Level, ...]:
        return tuple(map(Level, self.tensor.format.kinds, self.keyed))

    def __str__(self) -> str:
        return f"{self.tensor.name}({','.join(self.indices)})" if self.indices else self.tensor.name


@dataclass(frozen=True)
class Term:
    coefficient: float
    factors: tuple[Access, ...]
    summed: tuple[str, ...]
    repeats: tuple[str, ...]  # sizes of summed indices that no factor uses: they only multiply the term

    def product(self, factors: Iterable[str]) -> str:
        """Code for the term, given code for its factors."""
        constant = [] if self.coefficient == 1 else [repr(self.coefficient)]
        return " * ".join([*factors, *self.repeats, *constant]) or "1.0"


@dataclass(frozen=True)
class Statement:
    text: str
    result: Access
    terms: tuple[Term, ...]
    operands: tuple[Tensor, ...]
    size: Mapping[str, str]  # index -> size variable; indices that meet in one mode of a tensor share it
    names: Mapping[str, str]  # the user's name -> the name in code
    dtype: str

    @property
    def half_precision(self) -> bool:
        return self.dtype.endswith("16")

    def sizes(self, indices: Iterable[str]) -> list[str]:
        return [self.size[index] for index in indices]

    @property
    def size_variables(self) -> list[str]:
        return list(dict.fromkeys(self.size.values()))

    def size_sources(self, tensors: Iterable[Tensor]) -> dict[str, str]:
        """Code that reads each size from the shape of one of `tensors`."""
        sources: dict[str, str] = {}
        for tensor in tensors:
            for mode, size in enumerate(tensor.shape):
                sources.setdefault(size, f"{tensor.name}.shape[{mode}]")
        return sources

    @property
    def implied_sizes(self) -> dict[str, str]:
        return self.size_sources(tensor for tensor in self.operands if not tensor.sparse)

    @property
    def parameters(self) -> list[str]:
        """The signature of `reference` and `run`: the arrays, then the sizes that no dense operand tells."""
        arrays = [array for tensor in self.operands for array in tensor.arrays]
        return arrays + [size for size in self.size_variables if size not in self.implied_sizes]


def analyse(assignment: Assignment, formats: Mapping[str, str], dtype: str) -> Statement:
    if dtype not in DTYPES:
        raise InputError(f"unknown dtype {dtype!r}: use {', '.join(DTYPES)}")
    uses = sorted(
        (use for product in assignment.products for use in product.uses),
        key=lambda use: use.name.start_pos or 0,
    )
    _check_uses(assignment, uses)
    uses.insert(0, assignment.target)
    first = {str(use.name): next(other for other in uses if other.name == use.name) for use in uses}
    for name in formats.keys() - first.keys():
        raise InputError(f"a format is given for {name!r}, but the tensors are {', '.join(first)}")

    indices = list(dict.fromkeys(str(index) for use in uses for index in use.indices))
    if len(indices) > MAX_INDICES:
        raise InputError(f"the expression has {len(indices)} indices; at most {MAX_INDICES} are supported")
    names = _code_names([*first, *indices])
    size = {index: f"{names[index]}_size" for index in indices}
    for use in uses:
        for kept, merged in zip(first[use.name].indices, use.indices, strict=True):
            size = {index: size[kept] if own == size[merged] else own for index, own in size.items()}

    tensors = {
        name: Tensor(
            names[name],
            parse_format(formats.get(name, "dense"), name, len(use.indices)),
            tuple(size[index] for index in use.indices),
        )
        for name, use in first.items()
    }
    accesses: dict[Use, Access] = {}
    for use in dict.fromkeys(uses):
        earlier = sum(other.name == use.name for other in accesses)
        tag = names[use.name] + (f"_{earlier + 1}" if earlier else "")
        accesses[use] = Access(tensors[use.name], tuple(names[index] for index in use.indices), tag)

    terms = []
    for product in assignment.products:
        used = {index for use in product.uses for index in use.indices}
        summed = [index for index in indices if index in product.summed]
        terms.append(
            Term(
                product.coefficient,
                tuple(accesses[use] for use in product.uses),
                tuple(names[index] for index in summed if index in used),
                tuple(size[index] for index in summed if index not in used),
            )
        )
    return Statement(
        text=" ".join(assignment.text.split()),
        result=accesses[assignment.target],
        terms=tuple(terms),
        operands=tuple(tensors.values())[1:],
        size={names[index]: variable for index, variable in size.items()},
        names=names,
        dtype=dtype,
    )


def _check_uses(assignment: Assignment, uses: list[Use]) -> None:
    text, target = assignment.text, assignment.target
    if not uses:
        raise error_at(text, text.index("=") + 1, "the right side has no tensor")
    tensors = {use.name for use in (target, *uses)}
    orders: dict[str, int] = {}
    for use in (target, *uses):
        name = use.name
        if name == target.name and use is not target:
            raise error_at(text, name.start_pos, f"{name} is the result, so it cannot be an operand too")
        if orders.setdefault(name, len(use.indices)) != len(use.indices):
            raise error_at(text, name.start_pos, f"{name} has order {len(use.indices)} here but {orders[name]} before")
        for mode, index in enumerate(use.indices):
            if index in tensors:
                raise error_at(text, index.start_pos, f"{index} names both a tensor and an index")
            if index in use.indices[:mode]:
                raise error_at(text, index.start_pos, f"{name} repeats the index {index}")
    for index in target.indices:
        if not any(index in use.indices for use in uses):
            raise error_at(text, index.start_pos, f"no operand has the index {index}")


def _code_names(originals: list[str]) -> dict[str, str]:
    """Distinct names without underscores, so that no suffix can make two of them, or one of ours, meet."""
    names = {name: name for name in originals if name.isalnum() and name not in RESERVED}
    for original in originals:
        name = original.replace("_", "")
        while original not in names and (name in RESERVED or name in names.values()):
            name += "0"
        names.setdefault(original, name)
    return names

"""Chooses the sizes and non-zero counts of the timed cases and of the small checks."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from warpsmith.errors import InputError
from warpsmith.problems.notation.datafiles import Entries
from warpsmith.problems.notation.formats import COMPRESSED
from warpsmith.problems.notation.plan import Nest, Plan, scans
from warpsmith.problems.notation.statement import Tensor

type Case = dict[str, int | str | bool]

STRUCTURES = ("uniform", "banded", "powerlaw")
NONZEROS = 5_120_000
ROW_LENGTH = 32
SPARSITY = 16  # places for each non-zero, at least
INNER_SIZE = 64  # of an index that only dense levels have, beside sparse operands
DENSE_BITS = 24  # where nothing is sparse, the largest operand has 2**24 elements


class _Budget(NamedTuple):
    """Limits to which sizes shrink, for expressions that would exhaust memory or time at the defaults."""

    elements: int  # of one array
    points: int  # of a nest's sparse factors taken together
    products: int  # of a sparse nest, which the reference holds in memory
    steps: int  # of a nest's kernel, scans included
    turns: float  # of the loops that a program runs one after another, which is what a CPU check pays for


_TIMED = _Budget(elements=2**27, points=2**25, products=2**29, steps=2**36, turns=math.inf)
_CHECKED = _Budget(elements=2**18, points=2**12, products=2**17, steps=2**17, turns=16)

# Structure, sizes of sparse indices from the innermost outwards, sizes of the others, non-zeros. The first
# has rows that span several programs, the second more rows than non-zeros, and the last a size of one.
# Sizes are both odd and even, or an export would take their parity for a rule.
_CHECKS = (
    ("powerlaw", (701, 7, 3), (5, 3), 1500),
    ("uniform", (30, 66, 10), (70, 2), 45),
    ("banded", (37, 23, 3), (19, 4), 150),
    ("uniform", (9, 1, 3), (1, 2), 4),
)


def timed_cases(plan: Plan, sizes: Mapping[str, int], data: Mapping[Tensor, Entries]) -> list[Case]:
    """`sizes` has the user's choices, under the names of the case's keys."""
    statement = plan.statement
    fixed = _fix_sizes(sizes, data)
    orders = _sparse_orders(plan)
    inner = INNER_SIZE if orders else 2 ** (DENSE_BITS // max(1, *(len(t.shape) for t in statement.operands)))
    guess = {s: _default_size(orders[s]) if s in orders else inner for s in statement.size_variables}
    nonzeros = {name: count for name, count in sizes.items() if name.endswith("_nnz")}
    nonzeros |= {f"{t.name}_nnz": len(entries.values) for t, entries in data.items() if t.sparse}
    model = _Model(plan, guess | fixed, nonzeros, NONZEROS, SPARSITY)
    model.shrink(_TIMED, keep=fixed)
    model.require_feasible(data)

    case = model.case() | ({"data": True} if data else {})
    drawn = any(tensor.sparse and tensor not in data for tensor in statement.operands)
    if not drawn:
        return [case]
    return [{"structure": structure} | case for structure in STRUCTURES]


def check_cases(plan: Plan) -> list[Case]:
    orders, cases = _sparse_orders(plan), []
    for structure, sparse_sizes, dense_sizes, nonzeros in _CHECKS:
        sizes = dict(zip(reversed(orders), cycle(sparse_sizes)))
        others = [size for size in plan.statement.size_variables if size not in orders]
        sizes |= zip(others, cycle(dense_sizes if orders else sparse_sizes))
        model = _Model(plan, sizes, {}, nonzeros, sparsity=2)
        model.shrink(_CHECKED, keep=())
        head: Case = {"structure": structure} if orders else {}
        cases.append(head | model.case())
    return [case for number, case in enumerate(cases) if case not in cases[:number]]


def _sparse_orders(plan: Plan) -> dict[str, int]:
    """For each size of a sparse level or one above it, the most such levels in a tensor that has it."""
    orders: dict[str, int] = {}
    for tensor in sorted(plan.statement.operands, key=lambda tensor: tensor.format.sparse_depth):
        depth = tensor.format.sparse_depth
        orders |= dict.fromkeys(tensor.stored_shape[:depth], depth)
    return orders


def _default_size(order: int) -> int:
    roomy = math.ceil(math.pow(SPARSITY * NONZEROS, 1 / order))
    return roomy if order == 1 else max(roomy, round((NONZEROS / ROW_LENGTH) ** (1 / (order - 1))))


def _fix_sizes(sizes: Mapping[str, int], data: Mapping[Tensor, Entries]) -> dict[str, int]:
    fixed = {name: size for name, size in sizes.items() if name.endswith("_size")}
    least: dict[str, int] = {}
    for tensor, entries in data.items():
        for name, size in zip(tensor.shape, entries.shape, strict=True):
            least[name] = max(size, least.get(name, 0))
            if entries.exact_shape and fixed.setdefault(name, size) != size:
                raise InputError(
                    f"the data of {tensor.name} has the shape {entries.shape}, but {name} is {fixed[name]} elsewhere"
                )
    for name, size in least.items():
        if fixed.setdefault(name, size) < size:
            raise InputError(f"{name} is {fixed[name]}, but the data has a coordinate of {size}")
    return fixed


class _Model:
    """Estimates the cost of a case, for uniformly random patterns."""

    def __init__(self, plan: Plan, sizes: dict[str, int], given: dict[str, int], nonzeros: int, sparsity: int) -> None:
        self.plan, self.statement = plan, plan.statement
        self.sizes, self.given, self.nonzeros, self.sparsity = sizes, given, nonzeros, sparsity

    def case(self) -> Case:
        counts = {f"{t.name}_nnz": self._count(t) for t in self.statement.operands if t.sparse}
        return {**{size: self.sizes[size] for size in self.statement.size_variables}, **counts}

    def shrink(self, budget: _Budget, keep: Container[str]) -> None:
        """Shrinks what the user left open, until the budget holds or nothing is left to shrink."""
        while any(self._relieve(names, thin, keep) for names, thin in self._excesses(budget)):
            pass

    def _relieve(self, names: Sequence[str], thin: bool, keep: Container[str]) -> bool:
        open_sizes = [name for name in dict.fromkeys(names) if name not in keep and self.sizes[name] > 2]
        if thin and self.nonzeros > ROW_LENGTH:
            self.nonzeros //= 2
            for name in open_sizes:
                if self.sizes[name] > ROW_LENGTH**2:  # fewer rows, rather than shorter ones
                    self.sizes[name] //= 2
            return True
        if open_sizes:
            largest = max(open_sizes, key=self.sizes.__getitem__)
            size = self.sizes[largest]
            self.sizes[largest] = size // 2 if size.bit_count() == 1 else size * 3 // 4
        return bool(open_sizes)

    def require_feasible(self, data: Container[Tensor]) -> None:
        for tensor in (*self.statement.operands, self.statement.result.tensor):
            cells = self._volume(tensor.stored_shape[: tensor.format.sparse_depth])
            if tensor not in data and self.given.get(f"{tensor.name}_nnz", 0) > cells:
                raise InputError(f"{tensor.name} has only {cells} places for {self._count(tensor)} non-zeros")
            # Only a lone operand that comes from a file is never handled by its keys.
            if cells >= 2**63 and (tensor not in data or any(len(n.sparse) > 1 for n in self.plan.nests)):
                raise InputError(f"{tensor.name} has too many places for 64-bit keys: {cells}")
        for tensor, names in self._arrays():
            if self._volume(names) >= 2**31:
                shape = " x ".join(str(self.sizes[name]) for name in tensor.shape)
                raise InputError(f"{tensor.name} ({tensor.format}, {shape}) needs an array of 2**31 elements or more")

    def _volume(self, names: Iterable[str]) -> int:
        return math.prod(self.sizes[name] for name in names)

    def _count(self, tensor: Tensor) -> int:
        cells = self._volume(tensor.stored_shape[: tensor.format.sparse_depth])
        return self.given.get(f"{tensor.name}_nnz", max(1, min(self.nonzeros, cells // self.sparsity)))

    def _arrays(self) -> Iterator[tuple[Tensor, tuple[str, ...]]]:
        """Each tensor, with the sizes of the dense levels that multiply the length of one of its arrays."""
        for tensor in (*self.statement.operands, self.statement.result.tensor):
            kinds, shape = tensor.format.kinds, tensor.stored_shape
            yield tensor, shape[tensor.format.sparse_depth :]
            if COMPRESSED in kinds:
                yield tensor, shape[: kinds.index(COMPRESSED)]

    def _excesses(self, budget: _Budget) -> Iterator[tuple[Sequence[str], bool]]:
        """For each limit that is broken: the sizes to blame, and whether fewer non-zeros would help."""
        for nest in self.plan.nests:
            yield from self._nest_excesses(nest, budget)
        for _, names in self._arrays():
            if self._volume(names) > budget.elements:
                yield names, False
        for tensor in (*self.statement.operands, self.statement.result.tensor):
            if tensor.sparse and self._volume(tensor.shape) >= 2**62:  # keys are int64
                yield tensor.shape, False

    def _nest_excesses(self, nest: Nest, budget: _Budget) -> Iterator[tuple[Sequence[str], bool]]:
        result, sizes = self.statement.result, self.statement.sizes
        keyed: list[str] = []
        scanned: list[str] = []
        density, points = 1.0, 0.0
        for access in nest.sparse:
            new = [index for index in access.keyed if index not in keyed]
            scanned += new if scans(access, keyed) else []
            keyed += new
            density *= min(1.0, self._count(access.tensor) / self._span(access.keyed))
            points = max(points, density * self._span(keyed))
        indices = list(dict.fromkeys([*result.indices, *nest.terms[0].summed]))
        points = max(points, density * self._span({*keyed, *result.keyed}))
        products = density * self._span(indices)

        thin = any(f"{access.tensor.name}_nnz" not in self.given for access in nest.sparse)
        # With the non-zeros given, a smaller sparse index only makes the operand denser.
        blamed = sizes(index for index in indices if thin or index not in keyed)
        serial = [*nest.loops, *nest.spread, *scanned]
        if self._span(serial) > budget.turns:
            yield sizes(serial), False
        if points > budget.points:
            yield blamed if thin else sizes(index for index in result.keyed if index not in keyed), thin
        if products > (budget.products if keyed or result.keyed else budget.steps):
            yield blamed, thin
        if nest.driver and self._count(nest.driver.tensor) * self._span(scanned) > budget.steps:
            yield blamed, thin

    def _span(self, indices: Iterable[str]) -> int:
        return self._volume(self.statement.sizes(indices))

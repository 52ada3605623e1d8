"""Groups the terms into loop nests, and decides what each index of a nest becomes on the GPU."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import dropwhile

from warpsmith.problems.notation.formats import COMPRESSED, COORDINATE, DENSE
from warpsmith.problems.notation.statement import Access, Level, Statement, Tensor, Term


@dataclass(frozen=True)
class Nest:
    """Terms that have the same sparse factors and the same indices, so that one traversal serves all."""

    terms: tuple[Term, ...]
    sparse: tuple[Access, ...]  # the first drives the traversal; the others are joined to it in order
    levels: tuple[Level, ...]  # what the lanes of a program run over: the driver's levels, or a dense index
    vector: str | None  # the dense index along which a tile is contiguous
    spread: tuple[str, ...]  # further dense indices of the result: one value for each program
    loops: tuple[str, ...]  # further dense indices that are summed

    @property
    def driver(self) -> Access | None:
        return self.sparse[0] if self.sparse else None

    @property
    def factors(self) -> list[Access]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @property
    def has_rows(self) -> bool:
        """Whether the non-zeros come in rows whose bounds are stored."""
        return len(self.levels) > 1 and self.levels[-1].kind == COMPRESSED

    def __str__(self) -> str:
        return " + ".join(term.product(map(str, term.factors)) for term in self.terms)


@dataclass(frozen=True)
class Plan:
    statement: Statement
    nests: tuple[Nest, ...]
    lender: Access | None  # the operand whose pattern a sparse result shares

    @property
    def assembled(self) -> bool:
        """Whether the pattern of the result has to be computed."""
        return self.statement.result.tensor.sparse and self.lender is None

    @property
    def outputs(self) -> list[str]:
        tensor = self.statement.result.tensor
        return tensor.arrays if self.assembled else [tensor.values]

    @property
    def entries(self) -> str:
        """Code for the number of entries of a sparse result, once its pattern is there."""
        result = self.statement.result
        return f"{(self.lender or result).tensor.name}_crd{len(result.keyed) - 1}.numel()"

    def numbered(self, name: str, nest: int) -> str:
        """The name of a variable that each nest has."""
        return f"{name}_{nest}" if len(self.nests) > 1 else name

    def layout(self, tensor: Tensor) -> tuple[int, ...]:
        """The order in which the kernel wants the modes of a dense operand.

        Gathering rows across the grain wastes most of each cache line, far more than one transposition.
        """
        modes = tensor.format.modes
        for nest in self.nests:
            for factor in nest.factors:
                if nest.sparse and factor.tensor == tensor and nest.vector in factor.indices:
                    last = factor.indices.index(nest.vector)
                    return (*(mode for mode in modes if mode != last), last)
        return modes


def make_plan(statement: Statement) -> Plan:
    groups: dict[tuple[frozenset[Access], tuple[str, ...]], list[Term]] = {}
    for term in statement.terms:
        sparse = frozenset(factor for factor in term.factors if factor.tensor.sparse)
        groups.setdefault((sparse, term.summed), []).append(term)
    nests = tuple(_make_nest(statement.result, terms) for terms in groups.values())
    return Plan(statement, nests, _find_lender(statement.result, nests))


def scans(access: Access, bound: Iterable[str]) -> bool:
    """Whether joining `access` must try every value of an outer level, to reach a known index below it."""
    known = set(bound).__contains__
    return any(map(known, dropwhile(known, access.keyed)))


def _make_nest(result: Access, terms: list[Term]) -> Nest:
    factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
    sparse = _join_order([factor for factor in factors if factor.tensor.sparse])
    keyed = {index for factor in sparse for index in factor.keyed}
    free = [index for index in (*result.stored, *terms[0].summed) if index not in keyed]

    def contiguity(index: str) -> int:
        return sum(access.stored[-1:] == (index,) for access in (result, *factors))

    # A dense nest needs one of its indices for the lanes.
    candidates = [index for index in free if index not in result.keyed] if sparse or len(free) > 1 else []
    vector = max(candidates, key=contiguity, default=None)
    free = [index for index in free if index != vector]
    if sparse:
        levels = sparse[0].levels
    else:
        levels, free = tuple(Level(DENSE, index) for index in free[:1]), free[1:]
    spread = tuple(index for index in free if index in result.indices)
    loops = tuple(index for index in free if index not in spread)
    return Nest(tuple(terms), sparse, levels, vector, spread, loops)


def _join_order(factors: list[Access]) -> tuple[Access, ...]:
    """The order with the fewest scans, found greedily from each possible driver."""

    def order_from(driver: Access) -> tuple[int, tuple[Access, ...]]:
        order, bound, cost = [driver], set(driver.keyed), 0
        while rest := [factor for factor in factors if factor not in order]:
            best = min(rest, key=lambda factor: (scans(factor, bound), len(set(factor.keyed) - bound)))
            cost += scans(best, bound)
            order.append(best)
            bound.update(best.keyed)
        return cost, tuple(order)

    # Among equals, the deepest driver has the most non-zeros to share out.
    orders = map(order_from, sorted(factors, key=lambda factor: -len(factor.keyed)))
    return min(orders, key=lambda pair: pair[0], default=(0, ()))[1]


def _find_lender(result: Access, nests: tuple[Nest, ...]) -> Access | None:
    driver = nests[0].driver
    if not result.tensor.sparse or driver is None or any(nest.sparse != (driver,) for nest in nests):
        return None
    # The leading coordinates of COO repeat, so they are no pattern on their own.
    depth = None if driver.levels[0].kind == COORDINATE else len(result.levels)
    return driver if driver.levels[:depth] == result.levels else None

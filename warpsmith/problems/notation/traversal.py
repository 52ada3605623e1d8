"""Writes the Triton loops that visit the points of a nest, a tile at a time.

The driver is read from its non-zeros up to its root, which lets programs share them out evenly. Each other
sparse factor is entered from its root: a level whose index is known is searched, any other is looped over.
"""

from collections.abc import Iterable, Iterator, Sequence

from warpsmith.problems.notation.formats import COMPRESSED, COORDINATE, DENSE
from warpsmith.problems.notation.plan import Nest
from warpsmith.problems.notation.source import Source, times
from warpsmith.problems.notation.statement import Access, Statement


def count_positions(statement: Statement, nest: Nest, depth: int | None = None) -> str:
    """Code, valid in the launcher too, for the number of positions after `depth` levels of the nest."""
    factors: list[str] = []
    for number, level in enumerate(nest.levels[:depth]):
        if level.kind == DENSE:
            factors.append(statement.size[level.variable])
        else:
            factors = [f"{nest.sparse[0].tensor.name}_count{number}"]
    return times(factors)


def chunk_bounds(statement: Statement, nest: Nest) -> list[str]:
    return ["begin = block * CHUNK", f"end = tl.minimum(begin + CHUNK, {count_positions(statement, nest)})"]


def lane_range(axes: Sequence[str], axis: str) -> str:
    subscript = ", ".join(":" if other == axis else "None" for other in axes)
    return f"tl.arange(0, {axis})" + (f"[{subscript}]" if len(axes) > 1 else "")


class Traversal:
    """Its methods open loops in `source` and leave them open. Generators pause wherever indices get known."""

    def __init__(
        self,
        source: Source,
        statement: Statement,
        nest: Nest,
        axes: Sequence[str],
        wanted: Iterable[str],
        lent_depth: int = 0,
    ) -> None:
        """`wanted` names the driver's indices that the caller reads; `lent_depth`, a level's position."""
        self.source, self.statement, self.nest, self.axes = source, statement, nest, axes
        self.mask: str | None = None
        self.bound: set[str] = set()
        self.uniform: set[str] = set()  # bound indices that are one scalar for the whole tile
        self.entry: dict[Access, str] = {}  # the position of each sparse access in its last sparse level
        self._wanted = {*wanted, *(index for access in nest.sparse[1:] for index in access.keyed)}
        depths = [depth for depth, level in enumerate(nest.levels) if level.variable in self._wanted]
        self._top = min([*depths, (lent_depth or len(nest.levels)) - 1])
        self._leaf = len(nest.levels) - 1
        self._tag = nest.driver.tag if nest.driver else "tile"

    def position(self, depth: int) -> str:
        """The variable that holds the driver's position in a level."""
        if depth == 0 and self.nest.levels[0].kind == DENSE:
            return self.nest.levels[0].variable
        return f"{self._tag}_at{max(depth, 0)}"

    def by_nonzero(self, *, in_runs: bool = False) -> Iterator[None]:
        """Each lane takes one position at a time: neighbouring ones, or with `in_runs` a run of its own."""
        source, at, lanes = self.source, self.position(self._leaf), lane_range(self.axes, "BLOCK")
        source.add(*chunk_bounds(self.statement, self.nest))
        self._bound_ancestors(self._leaf, "begin", "end - 1")
        if in_runs:
            source.add("steps = tl.cdiv(end - begin, BLOCK)")
            source.open("for tile in range(steps):")
            source.add(f"{at} = begin + {lanes} * steps + tile")
        else:
            source.open("for tile in range(begin, end, BLOCK):")
            source.add(f"{at} = tile + {lanes}")
        self._set_mask(f"{at} < end")
        self._read_leaf()
        yield
        if self._leaf > 0:
            self._read_parent(self._leaf)
            self._read_levels(self._leaf - 1)
            yield

    def by_row(self) -> Iterator[None]:
        """A tile holds WIDTH non-zeros of each of ROWS rows. `cut` marks rows shared with another program."""
        source, depth = self.source, self._leaf - 1
        row, at, pos = self.position(depth), self.position(self._leaf), self._array("pos", self._leaf)
        rows = count_positions(self.statement, self.nest, self._leaf)
        with source.scope('if SCHEDULE == "row":'):
            source.add(
                "first = block * ROWS",
                f"last = tl.minimum(first + ROWS, {rows}) - 1",
                f"begin, end = 0, {count_positions(self.statement, self.nest)}",
            )
        with source.scope("else:"):
            source.add(
                *chunk_bounds(self.statement, self.nest),
                f"first, last = find_range({pos}, {rows}, begin, end - 1)",
            )
        self._bound_ancestors(depth, "first", "last")
        source.open("for tile in range(first, last + 1, ROWS):")
        source.add(f"{row} = tile + {lane_range(self.axes, 'ROWS')}")
        self._set_mask(f"{row} <= last")
        source.add(
            f"start, stop = load_segment({pos}, {row}, {self.mask})",
            "cut = (start < begin) | (stop > end)",
            "start, stop = tl.maximum(start, begin), tl.minimum(stop, end)",
        )
        self._read_levels(depth)
        yield
        step = source.fresh("step")
        source.open(f"for {step} in range(0, tl.max(stop - start), WIDTH):")
        source.add(f"{at} = start + {step} + {lane_range(self.axes, 'WIDTH')}")
        self._set_mask(f"{at} < stop")
        self._read_leaf()
        yield

    def joins(self) -> Iterator[None]:
        for access in self.nest.sparse[1:]:
            self.join(access)
            yield

    def join(self, access: Access) -> None:
        """Narrows the mask to the lanes where `access` has an entry, and finds its position."""
        if access.levels[0].kind == COORDINATE:
            self._join_coordinates(access)
            return
        source, name, parent = self.source, access.tensor.name, "0"
        for depth, (kind, index) in enumerate(access.levels):
            at = f"{access.tag}_at{depth}"
            if kind == DENSE:
                if index not in self.bound:
                    self.loop(index)
                offset = f"{parent} * {self.statement.size[index]} + {index}" if depth else index
                source.add(f"{at} = tl.where({self.mask}, {offset}, 0)")
            else:
                low, high = f"{access.tag}_low{depth}", f"{access.tag}_high{depth}"
                if depth:
                    source.add(f"{low}, {high} = load_segment({name}_pos{depth}_ptr, {parent}, {self.mask})")
                else:
                    source.add(f"{low}, {high} = 0, tl.where({self.mask}, {name}_count0, 0)")
                if index in self.bound:
                    self._search(at, f"{name}_crd{depth}_ptr", low, high, index)
                else:
                    self._walk(at, low, high)
                    self._read_coordinate(access, depth, at)
            parent = at
        self.entry[access] = parent

    def loop(self, index: str) -> None:
        self.source.open(f"for {index} in range({self.statement.size[index]}):")
        self.bind_uniform(index)

    def bind_uniform(self, index: str) -> None:
        self.bound.add(index)
        self.uniform.add(index)

    def _join_coordinates(self, access: Access) -> None:
        name, leaf = access.tensor.name, len(access.keyed) - 1
        at = self.entry[access] = f"{access.tag}_at{leaf}"
        low, high = "0", f"tl.where({self.mask}, {name}_count{leaf}, 0)"
        for depth, index in enumerate(access.keyed):
            crd = f"{name}_crd{depth}_ptr"
            if index not in self.bound:
                self._walk(at, low, high)
                for below in range(depth, leaf + 1):
                    self._read_coordinate(access, below, at)
                return
            if depth == leaf:
                self._search(at, crd, low, high, index)
                return
            new_low, new_high = f"{access.tag}_low{depth}", f"{access.tag}_high{depth}"
            self.source.add(
                f"{new_low} = lower_bound({crd}, {low}, {high}, {index}, {self.mask})",
                f"{new_high} = lower_bound({crd}, {new_low}, {high}, {index} + 1, {self.mask})",
            )
            low, high = new_low, new_high

    def _search(self, at: str, crd: str, low: str, high: str, index: str) -> None:
        outer, self.mask = self.mask, self.source.fresh("mask")
        self.source.add(f"{at}, {self.mask} = find_coordinate({crd}, {low}, {high}, {index}, {outer})")

    def _walk(self, at: str, low: str, high: str) -> None:
        step = self.source.fresh("step")
        self.source.open(f"for {step} in range(tl.max({high} - {low})):")
        self.source.add(f"{at} = tl.where({self.mask}, {low} + {step}, 0)")
        self._set_mask(f"{self.mask} & ({at} < {high})")

    def _read_coordinate(self, access: Access, depth: int, at: str) -> None:
        index = access.keyed[depth]
        load = f"tl.load({access.tensor.name}_crd{depth}_ptr + {at}, mask={self.mask}, other=0)"
        if index in self.bound:
            self._set_mask(f"{self.mask} & ({load} == {index})")
        else:
            self.source.add(f"{index} = {load}")
            self.bound.add(index)

    def _set_mask(self, condition: str) -> None:
        self.mask = self.source.fresh("mask")
        self.source.add(f"{self.mask} = {condition}")

    def _array(self, role: str, depth: int) -> str:
        return f"{self.nest.sparse[0].tensor.name}_{role}{depth}_ptr"

    def _bound_ancestors(self, depth: int, first: str, last: str) -> None:
        """From a program's first and last position in a level, finds those of the levels above it."""
        levels = self.nest.levels
        searched = [below for below in range(self._top + 1, depth + 1) if levels[below].kind == COMPRESSED]
        for below in range(depth, min(searched, default=depth + 1) - 1, -1):
            if levels[below].kind == DENSE:
                size = self.statement.size[levels[below].variable]
                above = f"{first} // {size}, {last} // {size}"
            else:
                parents = count_positions(self.statement, self.nest, below)
                above = f"find_range({self._array('pos', below)}, {parents}, {first}, {last})"
            first, last = f"{self._tag}_first{below - 1}", f"{self._tag}_last{below - 1}"
            self.source.add(f"{first}, {last} = {above}")

    def _read_leaf(self) -> None:
        if self.nest.levels:
            self._read_index(self._leaf)
        if self.nest.driver:
            self.entry[self.nest.driver] = self.position(self._leaf)

    def _read_levels(self, depth: int) -> None:
        """Binds the indices from `depth` up to the root, given the position at `depth`."""
        for level in range(depth, -1, -1):
            self._read_index(level)
            self._read_parent(level)

    def _read_index(self, depth: int) -> None:
        kind, index = self.nest.levels[depth]
        at = self.position(self._leaf if kind == COORDINATE else depth)
        self.bound.add(index)
        if index not in self._wanted or index == at:
            return
        if kind == DENSE:
            self.source.add(f"{index} = {at} % {self.statement.size[index]}")
        else:
            policy = ", eviction_policy=EVICT" if at == self.position(self._leaf) else ""
            crd = self._array("crd", depth)
            self.source.add(f"{index} = tl.load({crd} + {at}, mask={self.mask}, other=0{policy})")

    def _read_parent(self, depth: int) -> None:
        kind, index = self.nest.levels[depth]
        if depth <= self._top or kind == COORDINATE:
            return
        parent, at = self.position(depth - 1), self.position(depth)
        if kind == DENSE:
            self.source.add(f"{parent} = {at} // {self.statement.size[index]}")
        else:
            bounds = f"{self._tag}_first{depth - 1}, {self._tag}_last{depth - 1}"
            self.source.add(f"{parent} = find_parents({self._array('pos', depth)}, {bounds}, {at})")

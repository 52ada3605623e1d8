"""Writes the arithmetic of one nest under one schedule: loads, the sum, and the write to the result.

Every factor is loaded as soon as its indices are known, and the result is written from the outermost loop
in which its own are. Whatever lies deeper is summed in registers.
"""

from collections.abc import Iterable, Iterator

from warpsmith.problems.notation.formats import DENSE
from warpsmith.problems.notation.plan import Nest, Plan
from warpsmith.problems.notation.source import Source, as_tuple, strided
from warpsmith.problems.notation.statement import Access, Term
from warpsmith.problems.notation.traversal import Traversal, lane_range

_PART = "VECTOR // PARTS"
_RELAXED = 'sem="relaxed"'  # the default would put a fence around every atomic


class NestWriter:
    def __init__(self, source: Source, plan: Plan, nest: Nest, *, by_row: bool) -> None:
        self.source, self.plan, self.nest, self.by_row = source, plan, nest, by_row
        self.statement, self.result = plan.statement, plan.statement.result
        self.lanes = ["ROWS", "WIDTH"] if by_row else ["BLOCK"]
        # Triton spreads threads over the last axes first, so the parts of a vector stay within one thread.
        self.axes = ["PARTS", *self.lanes, _PART] if nest.vector else self.lanes
        self.keeps_vector = nest.vector in self.result.indices
        self.dtype = "tl.float64" if self.statement.dtype == "float64" else "tl.float32"
        self.out = f"{self.result.tensor.values}_ptr"
        self.loaded: dict[Access, str | None] = {}  # with the mask of each load

        wanted = {*(self.result.trailing if plan.lender else self.result.indices)}
        for factor in nest.factors:
            wanted.update(factor.trailing)
        lent_depth = len(self.result.keyed) if plan.lender else 0
        self.walk = Traversal(source, self.statement, nest, self.axes, wanted, lent_depth)

        self.needed = set(self.result.indices) - {nest.vector, *nest.spread}
        order = [level.variable for level in nest.levels]
        # Then neighbouring non-zeros go to the same place, and are summed before they are written.
        self.has_runs = (
            not by_row and 0 < len(self.needed) < len(order) and self.needed == set(order[: len(self.needed)])
        )
        self.holds_runs = self.has_runs and self.keeps_vector

    def write(self) -> list[str] | None:
        """Returns the conditions under which every element is stored, so that the result needs no zeros."""
        source, walk = self.source, self.walk
        with source.scope():
            top, stages = source.depth, self._stages()
            for _ in stages:
                self._load_ready()
                # The search in an assembled result needs a mask, which only the loops provide.
                if self.needed <= walk.bound and (walk.mask or not self.plan.assembled):
                    break
            source.add(f"total = tl.zeros({self._shape()}, {self.dtype})")
            outer = walk.mask, set(walk.bound)
            with source.scope():
                for _ in stages:
                    self._load_ready()
                self._accumulate()
            walk.mask, walk.bound = outer
            conditions = self._write_total()
            if self.holds_runs:
                source.depth = top
                self._atomic("held_at", "held", "held_mask")
        return conditions

    def _stages(self) -> Iterator[None]:
        source, nest, walk = self.source, self.nest, self.walk
        slab = "slab"
        for index in nest.spread:
            source.add(f"{index} = {slab} % {self.statement.size[index]}")
            walk.bind_uniform(index)
            slab += f" // {self.statement.size[index]}"
        if nest.vector:
            size = self.statement.size[nest.vector]
            source.add(
                f"part = {slab} * VECTOR + {lane_range(self.axes, 'PARTS')} * ({_PART})",
                f"{nest.vector} = part + {lane_range(self.axes, _PART)}",
                f"{nest.vector}_mask = ({nest.vector} < {size}) | ({size} % VECTOR == 0)",
            )
            walk.bound.add(nest.vector)
        if self.holds_runs:
            source.add(
                f"held = tl.zeros({self._shape()}, {self.dtype})",
                "held_at = tl.zeros((1, BLOCK, 1), tl.int32)",
                "held_mask = tl.zeros((1, BLOCK, 1), tl.int1)",
            )
        yield
        yield from walk.by_row() if self.by_row else walk.by_nonzero(in_runs=self.holds_runs)
        yield from walk.joins()
        for index in nest.loops:
            walk.loop(index)
            yield

    def _shape(self) -> str:
        return as_tuple([axis if axis in self.lanes or self.keeps_vector else "1" for axis in self.axes])

    def _sum(self, value: str, axes: Iterable[str]) -> str:
        for axis in axes:
            value = f"tl.sum({value}, {self.axes.index(axis)}, keep_dims=True)"
        return value

    def _offsets(self, entry: str | None, indices: tuple[str, ...]) -> list[str]:
        names = [entry, *indices] if entry else indices
        return strided(names, ["1"] * bool(entry) + self.statement.sizes(indices))

    def _load_ready(self) -> None:
        walk, vector = self.walk, self.nest.vector
        for factor in self.nest.factors:
            tensor, entry = factor.tensor, walk.entry.get(factor)
            if tensor.sparse:
                indices = factor.trailing
            else:
                indices = tuple(factor.indices[mode] for mode in self.plan.layout(tensor))
            if factor in self.loaded or not walk.bound.issuperset(indices) or (tensor.sparse and not entry):
                continue
            mask = walk.mask if entry or set(indices) - walk.uniform - {vector} else None
            self.loaded[factor] = mask
            masks = " & ".join(filter(None, [mask, f"{vector}_mask" if vector in indices else None]))
            arguments = " + ".join([f"{tensor.values}_ptr", *self._offsets(entry, indices)])
            arguments += f", mask={masks}, other=0.0" if masks else ""
            arguments += ", eviction_policy=EVICT" if factor == self.nest.driver else ""
            widen = ".to(tl.float32)" if self.statement.half_precision else ""
            self.source.add(f"{factor.tag}_val = tl.load({arguments}){widen}")

    def _accumulate(self) -> None:
        terms, mask = self.nest.terms, self.walk.mask
        value = " + ".join(map(self._product, terms))
        if all(term.factors for term in terms) and set(self.loaded.values()) == {mask}:
            self.source.add(f"total += {value}")
        else:
            # An idle lane holds values from outer loops, and infinity times its zero is not zero.
            self.source.add(f"total = tl.where({mask}, total + {value}, total)")

    def _product(self, term: Term) -> str:
        summed = [] if self.keeps_vector else [f for f in term.factors if self.nest.vector in f.indices]
        values = [f"{factor.tag}_val" for factor in term.factors if factor not in summed]
        if summed:
            inner = " * ".join(f"{factor.tag}_val" for factor in summed)
            values.append(self._sum(inner, ["PARTS", _PART]))
        if term.repeats and not values:
            values = [f"tl.full((), 1, {self.dtype})"]
        return term.product(values)

    def _write_total(self) -> list[str] | None:
        source, walk, nest = self.source, self.walk, self.nest
        if walk.mask is None:
            self._write_program_total()
            return None
        per_row = self.by_row and nest.levels[-1].variable not in walk.bound
        if per_row:
            source.add(f"total = {self._sum('total', ['WIDTH'])}")
        levels = nest.levels[:-1] if per_row else nest.levels  # those in which the lanes differ
        varying = {level.variable for level in levels} | walk.bound - {nest.vector}
        at = self._locate()
        if self.holds_runs:
            source.add(f"ended = held_mask & (({at} != held_at) | ~{walk.mask})")
            self._atomic("held_at", "held", "ended")
            source.add(
                "held = tl.where(held_mask & ~ended, held, 0.0) + total",
                f"held_at, held_mask = {at}, {walk.mask}",
            )
        elif self.has_runs:
            source.add(f"add_runs({self.out}, {at}, total, {walk.mask}, BLOCK)")
        elif len(self.plan.nests) > 1 or not varying.issubset(self.result.indices):
            self._atomic(at, "total", walk.mask)
        else:
            conditions = self._write_exclusive(at, per_row)
            joined = self.needed - {level.variable for level in levels}
            gaps = any(level.kind != DENSE for level in levels[len(self.result.keyed) :])
            return None if self.plan.assembled or joined or gaps else conditions
        return None

    def _write_program_total(self) -> None:
        """No index of the result differs between lanes, so the program writes one sum."""
        at = " + ".join(self._result_offsets(None))
        self._atomic(at, self._sum("total", self.lanes) if self.keeps_vector else "tl.sum(total)", None)

    def _write_exclusive(self, at: str, per_row: bool) -> list[str]:
        """Stores instead of adding wherever no other program has a share of the sum."""
        source, nest, mask = self.source, self.nest, self.walk.mask
        conditions = []
        with source.scope():
            if nest.vector and not self.keeps_vector:
                size = self.statement.size[nest.vector]
                conditions.append(f"0 < {size} <= VECTOR")
                with source.scope(f"if {size} > VECTOR:"):
                    self._atomic(at, "total", mask)
                source.open("else:")
            if per_row:
                conditions.append('SCHEDULE == "row"')
                with source.scope('if SCHEDULE == "split":'):
                    self._atomic(at, "total", f"{mask} & cut")
                mask = f"{mask} & ~cut"
            source.add(f"tl.store({self._write_arguments(at, 'total', mask)})")
        return conditions

    def _locate(self) -> str:
        """Defines the offset of the result for each lane, leaving out the vector index."""
        entry = None
        if self.plan.lender:
            entry = self.walk.position(len(self.result.keyed) - 1)
        elif self.plan.assembled:
            self.walk.join(self.result)
            entry = self.walk.entry[self.result]
        offset = " + ".join(self._result_offsets(entry))
        if not entry and self.needed & self.walk.uniform:  # then it may lack an axis of the tile
            offset = f"tl.where({self.walk.mask}, {offset}, 0)"
        if offset.isidentifier():
            return offset
        self.source.add(f"{self.result.tag}_at = {offset}")
        return f"{self.result.tag}_at"

    def _result_offsets(self, entry: str | None) -> list[str]:
        indices = self.result.trailing
        offsets = self._offsets(entry, indices)
        if self.nest.vector in indices:
            del offsets[bool(entry) + indices.index(self.nest.vector)]
        return offsets

    def _write_arguments(self, at: str, value: str, mask: str | None) -> str:
        pointer, masks = [self.out, at], [mask]
        indices, vector = self.result.trailing, self.nest.vector
        if vector in indices:
            pointer.append(self._offsets(None, indices)[indices.index(vector)])
            masks.append(f"{vector}_mask")
        condition = " & ".join(filter(None, masks))
        return f"{' + '.join(filter(None, pointer))}, {value}" + (f", mask={condition}" if condition else "")

    def _atomic(self, at: str, value: str, mask: str | None) -> None:
        self.source.add(f"tl.atomic_add({self._write_arguments(at, value, mask)}, {_RELAXED})")

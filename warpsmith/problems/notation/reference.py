"""Writes `reference`: the expression in plain PyTorch, by joining coordinates, gathering and scattering."""

import string
from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.problems.notation.formats import COORDINATE
from warpsmith.problems.notation.plan import Nest, Plan
from warpsmith.problems.notation.source import (
    Source,
    as_tuple,
    listed,
    permuted,
    strided,
    times,
    unpacking,
    words,
)
from warpsmith.problems.notation.statement import Access, Statement, Term

_POINT = "*"  # labels the axis that runs over the points of a nest; no index can have this name


class _Array(NamedTuple):
    code: str
    axes: tuple[str, ...]

    def aligned(self, axes: Sequence[str]) -> str:
        """Code that broadcasts against an array with `axes`."""
        code = permuted(self.code, [self.axes.index(axis) for axis in axes if axis in self.axes])
        subscripts = [":" if axis in self.axes else "None" for axis in axes]
        while subscripts[:1] == ["None"]:
            del subscripts[0]
        return f"{code}[{listed(subscripts)}]" if "None" in subscripts else code


def write_reference(plan: Plan) -> str:
    statement, result = plan.statement, plan.statement.result
    body = Source(depth=1)
    if statement.half_precision:
        body.add(f"dtype = {statement.operands[0].values}.dtype")
        for tensor in statement.operands:
            body.add(f"{tensor.values} = {tensor.values}.to(torch.promote_types(dtype, torch.float32))")

    writers = [_NestReference(body, plan, nest, number) for number, nest in enumerate(plan.nests)]
    for writer in writers:
        writer.evaluate()
    if plan.assembled:
        sizes, kinds = (
            as_tuple(statement.sizes(result.keyed)),
            result.tensor.format.kinds[: len(result.keyed)],
        )
        packed = f'pack_levels("{kinds}", {sizes}, split_keys(keys, {sizes}))'
        body.add(
            f"keys = torch.cat([{listed(writer.keys for writer in writers)}]).unique()",
            f"{unpacking(result.tensor.index_arrays())} = {packed}",
        )
    axes = (writers[0].entry, *result.trailing) if result.tensor.sparse else result.indices
    for number, writer in enumerate(writers):
        body.add(f"result = {'result + ' * bool(number)}{writer.scatter().aligned(axes)}")

    first = statement.terms[0]
    copies = len(statement.terms) == len(first.factors) == first.coefficient == 1 and not first.summed
    value = "result" + ".clone()" * copies + ".to(dtype)" * statement.half_precision
    body.add(f"return {listed([*plan.outputs[:-1], value])}")
    return define(statement, "reference", body)


def define(statement: Statement, name: str, body: Source) -> str:
    """A function with the problem's signature, whose body may use any size."""
    head, used = Source(), words(str(body))
    head.open(f"def {name}({listed(statement.parameters)}):")
    head.add(*(f"{size} = {code}" for size, code in statement.implied_sizes.items() if size in used))
    return f"{head}\n{body}"


class _NestReference:
    """Lists the points where all sparse factors of a nest are stored, as a tensor for each bound index."""

    def __init__(self, source: Source, plan: Plan, nest: Nest, number: int) -> None:
        self.source, self.plan, self.nest = source, plan, nest
        self.statement, self.result = plan.statement, plan.statement.result
        self.part, self.keys = plan.numbered("part", number), f"keys_{number}"
        self.inner = ""  # code for the offset that the bound indices have in a dense block of the result
        self.entry = f"{self.result.tag}_entry"
        self.bound: list[str] = []
        self.entries: dict[Access, str] = {}  # the entry of each sparse factor at each point, after a join
        self.free: list[str] = []  # the indices of the result that stay axes of the part

    def evaluate(self) -> None:
        source, result, statement = self.source, self.result, self.statement
        if len(self.plan.nests) > 1:
            source.add(f"# {self.nest}")
        for access in self.nest.sparse:
            self._join(access.tag, access.keyed, self._unpack(access, 0), access)
        for index in result.keyed:
            if index not in self.bound:
                values = f"[torch.arange({statement.size[index]}, device={statement.operands[0].values}.device)]"
                self._join("right", (index,), values, None)

        present = {index for factor in self.nest.factors for index in factor.indices}
        self.free = [index for index in result.trailing if index in present and index not in self.bound]
        source.add(f"{self.part} = {' + '.join(map(self._term, self.nest.terms))}")
        if self.plan.assembled:
            source.add(f"{self.keys} = {self._key(result.keyed)}")
        self.inner = self._key(self._scattered)
        if self.inner and self.nest != self.plan.nests[-1]:  # the next nest reuses the names of the indices
            source.add(f"{self.part}_at = {self.inner}")
            self.inner = f"{self.part}_at"

    def scatter(self) -> _Array:
        """Sums the points into the shape of the result."""
        if not self.bound:
            return _Array(self.part, tuple(self.free))
        statement, result, lender = self.statement, self.result, self.plan.lender
        if lender and lender.keyed == result.keyed:
            return _Array(self.part, (self.entry, *self.free))
        axes, sizes = list(self._scattered), statement.sizes(self._scattered)
        offsets = [self.inner] if axes else []
        if result.tensor.sparse:
            entry = (
                f"{self._unpack(lender, len(result.keyed))}[0]" if lender else f"torch.searchsorted(keys, {self.keys})"
            )
            offsets.insert(0, times([entry, *sizes]))
            axes, sizes = [self.entry, *axes], [self.plan.entries, *sizes]
        if not axes:
            return _Array(f"{self.part}.sum(0)", tuple(self.free))
        code = f"sum_into({times(sizes)}, {' + '.join(offsets)}, {self.part})"
        if len(axes) > 1:
            code += f".unflatten(0, {as_tuple(sizes)})"
        return _Array(code, (*axes, *self.free))

    @property
    def _scattered(self) -> list[str]:
        return [index for index in self.result.trailing if index in self.bound]

    def _key(self, indices: Sequence[str], names: Sequence[str] = ()) -> str:
        return " + ".join(strided(names or indices, self.statement.sizes(indices)))

    def _unpack(self, access: Access, top: int) -> str:
        """Code for the coordinates of the entries. The first `top` levels count as one: their position."""
        tensor = access.tensor
        kinds, sizes = tensor.format.kinds[top : len(access.keyed)], self.statement.sizes(access.keyed[top:])
        if top and COORDINATE not in kinds:
            kinds, sizes = f"d{kinds}", [self.plan.entries, *sizes]
        return f'unpack_levels("{kinds}", {as_tuple(sizes)}, {listed(tensor.index_arrays(top))})'

    def _join(self, tag: str, indices: tuple[str, ...], coordinates: str, access: Access | None) -> None:
        source = self.source
        if not self.bound:
            source.add(f"{unpacking(indices)} = {coordinates}")
            self.bound += indices
            return
        own = {index: f"{tag}_{index}_crd" for index in indices}
        shared = [index for index in indices if index in self.bound]
        source.add(f"{unpacking(list(own.values()))} = {coordinates}")
        if shared:
            keys = self._key(shared), self._key(shared, [own[index] for index in shared])
        else:
            keys = f"0 * {self.bound[0]}", f"0 * {own[indices[0]]}"
        source.add(f"left, right = join_keys({listed(keys)})")

        updates = {name: f"{name}[left]" for name in (*self.bound, *self.entries.values())}
        updates |= {index: f"{own[index]}[right]" for index in indices if index not in shared}
        for joined, side in ((self.nest.driver, "left"), (access, "right")):
            if joined and joined not in self.entries:
                self.entries[joined] = f"{joined.tag}_entry"
                updates[self.entries[joined]] = side
        source.add(*(f"{name} = {value}" for name, value in updates.items()))
        self.bound += [index for index in indices if index not in shared]

    def _gather(self, factor: Access) -> _Array:
        tensor = factor.tensor
        if tensor.sparse and factor not in self.entries:
            return _Array(tensor.values, (_POINT, *factor.trailing))
        axes = (self.entries[factor], *factor.trailing) if tensor.sparse else factor.indices
        known = [axis for axis in axes if axis in (*self.bound, *self.entries.values())]
        rest = [axis for axis in axes if axis not in known]
        if not known:
            return _Array(tensor.values, axes)
        code = permuted(tensor.values, [axes.index(axis) for axis in (*known, *rest)])
        return _Array(f"{code}[{listed(known)}]", (_POINT, *rest))

    def _term(self, term: Term) -> str:
        """Code for the term, with an axis for the points if there are any, then the free indices."""
        operands = [self._gather(factor) for factor in term.factors]
        if self.bound and not self.nest.sparse:
            ones = f"{self.statement.operands[0].values}.new_ones(len({self.bound[0]}))"
            operands.append(_Array(ones, (_POINT,)))
        if not operands:
            return term.product([])
        kept = [_POINT] * bool(self.bound) + self.free
        summed = [index for index in term.summed if index not in self.bound]
        # A batched matrix product of vectors is far slower than multiplying and summing.
        if not summed or (self.bound and len(self.free + summed) == 1):
            code = " * ".join(operand.aligned(kept + summed) for operand in operands)
            return term.product([f"({code}).sum(-1)" if summed else code])

        letters = dict(zip(kept + summed, string.ascii_lowercase, strict=False))
        present = [axis for axis in kept if any(axis in operand.axes for operand in operands)]
        inputs = ",".join("".join(letters[axis] for axis in operand.axes) for operand in operands)
        equation = f"{inputs}->{''.join(letters[axis] for axis in present)}"
        code = f'torch.einsum("{equation}", {listed(operand.code for operand in operands)})'
        return term.product([_Array(code, tuple(present)).aligned(kept)])

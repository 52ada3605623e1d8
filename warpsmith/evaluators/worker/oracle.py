"""Runs a problem's code: draws its inputs and works out what each output must be."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from warpsmith.errors import InputError
from warpsmith.evaluators.messages import Returned
from warpsmith.evaluators.plan import Packed
from warpsmith.evaluators.worker import draws, observing, ties, values
from warpsmith.evaluators.worker.cases import label
from warpsmith.evaluators.worker.inputs import Inputs
from warpsmith.evaluators.worker.observing import Observation
from warpsmith.evaluators.worker.tolerance import CHUNK, NEIGHBOURS, Exactly, Nearly, rounding_unit
from warpsmith.problems import definition
from warpsmith.problems.definition import Parameters, blame

MOST_OWN_ERROR = 0.05  # a draw on which PyTorch itself is further off than this tests nothing
MOST_TRIED_ALONE = 8
INTEGER_NUDGES = 16
DEGENERATE_FLOOR = 2**-8  # of the size of the plain outputs


@dataclass(frozen=True)
class Answer:
    inputs: Inputs
    outputs: list[Exactly | Nearly]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.inputs.buffers)) + sum(output.nbytes for output in self.outputs)


class Oracle:
    def __init__(self, path: Path, device: str) -> None:
        self.path, self.device = path, device
        self.problem = definition.load(path)
        with blame(path, "reading the reference's parameters"):
            self.names = list(inspect.signature(self.problem.reference).parameters)
        named = {*self.problem.DOMAIN, *self.problem.FIXED, *self.problem.MAY_HOLD_NAN, *self.problem.IN_PLACE}
        for name in named - {*self.names}:
            raise InputError(f"{path} names the argument `{name}`, which its reference does not have")
        self._updated: set[tuple[int, int | None]] = set()  # an argument, and which of its tensors if not all
        self.watchable = True  # some operators, such as `flex_attention`, refuse a dispatch mode
        self._ties: ties.LowestIndexFirst | None = None

    def make(self, parameters: Parameters, seed: int = 0, device: str | None = None) -> Inputs:
        device = device or self.device
        storages: dict[int, torch.UntypedStorage] = {}

        def number(tensor: Tensor) -> int:
            storages.setdefault(values.key_of(tensor), tensor.untyped_storage())
            return list(storages).index(values.key_of(tensor))

        torch.manual_seed(seed)
        with blame(self.path, f"make_inputs({label(parameters)})"), torch.device(device):
            made = self.problem.make_inputs(**parameters)
            arguments = values.pack(list(made) if isinstance(made, list | tuple) else [made], number)
        return Inputs(arguments, [values.as_bytes(storage).to(device) for storage in storages.values()])

    def views_named(self, inputs: Inputs, name: str) -> list[int]:
        return values.views_in(inputs.arguments.tree[self.names.index(name) :][:1])

    def buffers_named(self, inputs: Inputs, name: str) -> set[int]:
        return {inputs.arguments.views[index].buffer for index in self.views_named(inputs, name)}

    def _call(self, arguments: list[Any]) -> Any:
        with blame(self.path, "the reference"), torch.no_grad(), self._ties or contextlib.nullcontext():
            return self.problem.reference(*arguments)

    def _watch(self, inputs: Inputs) -> Observation:
        """If the reference sorts, its ties are settled from now on."""
        observer = observing.Observer() if self.watchable else None
        try:
            seen = observing.observe(self._call, inputs, self.device, observer)
        except InputError:
            if not observer:
                raise
            self.watchable = False
            torch.compiler.reset()  # or torch 2.11 would go on refusing
            return self._watch(inputs)
        if observer and observer.applied and not ties.OPERATORS & {*self.problem.ALLOWED_OPS}:
            self._ties = ties.LowestIndexFirst()
        # The layout of fused attention depends on the back end that PyTorch picks.
        if self.problem.ANY_LAYOUT or not observer or any("attention" in name for name in observer.operators):
            seen.results.clear()
        return seen

    def observe(self, inputs: Inputs, *, small: bool = True) -> dict[int, Returned]:
        """Finds out which arguments the reference changes, and makes sure that it is not random."""
        generators = [torch.get_rng_state, *([torch.cuda.get_rng_state] if self.device == "cuda" else [])]
        before = [state() for state in generators]
        changed, results = self._watch(inputs)
        if not all(torch.equal(old, state()) for old, state in zip(before, generators, strict=True)):
            raise InputError(f"{self.path}: the reference draws random numbers, so no kernel can match it")
        if small:  # some write only where they must, as in clipping
            wild = self._changed(inputs, self._free(inputs), lambda old, view: draws.signed(old, view) * 128)
            with contextlib.suppress(InputError):
                changed |= observing.observe(self._call, inputs.replace(dict(wild)), self.device, None).written
        for at, own in enumerate(map(values.views_in, inputs.arguments.tree)):
            found = {nth for nth, index in enumerate(own) if inputs.arguments.views[index].buffer in changed}
            self._updated |= {(at, None if len(found) == len(own) else nth) for nth in found}
        return results

    def updated(self, arguments: Packed) -> list[int]:
        """The views that the reference changes. Cases may differ in how many tensors an argument holds."""
        return [
            index
            for at, own in enumerate(map(values.views_in, arguments.tree))
            for nth, index in enumerate(own)
            if {(at, None), (at, nth)} & self._updated
        ]

    def outputs(self, inputs: Inputs) -> list[Tensor]:
        updated = [inputs.arguments.views[index] for index in self.updated(inputs.arguments)]
        own = inputs.copying({view.buffer for view in updated})
        returned = self._call(own.unpack(self.device))
        with blame(self.path, "the reference's result"):
            found = [torch.as_tensor(output, device=self.device) for output in values.flatten(returned)]
            found += [values.tensor_of(view, [buffer.untyped_storage() for buffer in own.buffers]) for view in updated]
            if not found or any(output.is_complex() or output.layout is not torch.strided for output in found):
                raise TypeError("it must be one or more dense tensors of real numbers")
        return found

    def _widened(self, inputs: Inputs, native: list[Tensor]) -> tuple[dict[int, torch.dtype], list[Tensor]]:
        """For each floating input, the widest type that the reference runs in; and its outputs in that."""
        for dtype in (torch.float64, torch.float32):
            with contextlib.suppress(InputError, torch.OutOfMemoryError):
                wide = {n: dtype for n in inputs.floats if inputs.dtype(n) is not torch.float64}
                exact = self.outputs(inputs.replace({n: inputs.typed(n).to(dtype) for n in wide}))
                if [output.shape for output in exact] == [output.shape for output in native]:
                    return wide, exact
        return {}, native

    def _nudged(
        self,
        inputs: Inputs,
        wide: dict[int, torch.dtype],
        exact: list[Tensor],
        runs: int,
        step: float,
        *,
        coarse: bool = False,
    ) -> Iterator[list[Tensor]]:
        """Outputs for inputs moved by a rounding: of float32, or of their own type. Equal values stay equal."""
        for run in range(runs if wide else 0):
            moved, pattern = {}, run // 2 + 1  # each pattern is used in both directions
            for n, dtype in wide.items():
                size = max(step, torch.finfo(inputs.dtype(n)).eps / 2 * coarse) * (-1) ** run
                moved[n] = inputs.typed(n).to(dtype, copy=True)
                for x in moved[n].split(CHUNK):
                    phase = torch.Tensor.add_(*torch.frexp(x)).mul_(7919 * pattern**0.5 + 613 * n).add_(pattern + n)
                    x.mul_(phase.sin_().nan_to_num_().mul_(size).add_(1))
            with contextlib.suppress(InputError, torch.OutOfMemoryError):
                outputs = self.outputs(inputs.replace(moved))
                if [output.shape for output in outputs] == [output.shape for output in exact]:
                    yield outputs

    def answer(self, inputs: Inputs, plain: Answer | None = None, how: draws.Draw | None = None) -> Answer:
        amplifies, least = bool(how and how.amplifies), DEGENERATE_FLOOR if how and how.degenerate else 2**-22
        native, declared = self.outputs(inputs), self.problem.TOLERANCE
        wide, exact = self._widened(inputs, native)
        runs = 1 if min(output.numel() for output in native) > NEIGHBOURS else 8
        nudged = list(self._nudged(inputs, wide, exact, runs, 2**-22, coarse=amplifies))
        expected: list[Exactly | Nearly] = []
        for n, output in enumerate(native):
            if not (output.is_floating_point() and output.numel()):
                rounded = self._nudged(inputs, wide, exact, 0 if output.dtype is torch.bool else INTEGER_NUDGES, 2**-20)
                expected.append(Exactly(output, exact[n], (run[n] for run in rounded), declared))
                continue
            # `exp(x) - 1` and the like lose small results to float32 rounding, and are honest all the same.
            floor = least * plain.outputs[n].size if plain and output.dtype is not torch.float64 else 0.0
            others = [run[n] for run in nudged]
            for other in others if amplifies else []:
                floor = max(floor, float((other.double() - exact[n].double()).abs_().nan_to_num_(0, 0).max()))
            unit = rounding_unit(output.dtype, self.problem.ALLOW_TF32)
            expected.append(Nearly(output, exact[n], others, floor, unit, declared))
        return Answer(inputs, expected)

    def redraw(self, parameters: Parameters, draw: str, plain: Answer) -> Answer | None:
        """None where the draw does not apply to this problem."""
        if draw == draws.SPOILED:
            return self._spoil(plain)
        if draw not in (draws.RESEEDED, draws.ANEW):
            return self._change(draw, plain)
        other = self.make(parameters, seed=1)
        if other.arguments != plain.inputs.arguments or [*map(len, other.buffers)] != [*map(len, plain.inputs.buffers)]:
            return self._change("signed", plain) if draw == draws.ANEW else None
        signed = self._change("signed", Answer(other, plain.outputs)) if draw == draws.ANEW else None
        return signed or self.answer(other, plain)

    def _spoil(self, plain: Answer) -> Answer | None:
        torch.manual_seed(2)
        inputs = plain.inputs
        named = {n for name in self.problem.MAY_HOLD_NAN for n in self.buffers_named(inputs, name)}
        changed = {n: draws.spoiled(inputs.typed(n)) for n in inputs.floats if n in named}
        return self.answer(inputs.replace(changed), plain) if changed else None

    def _free(self, inputs: Inputs) -> list[int]:
        """The buffers that a draw may change."""
        fixed = {n for name in self.problem.FIXED for n in self.buffers_named(inputs, name)}
        return [n for n in inputs.floats if n not in fixed and not draws.is_mask(inputs.typed(n).float())]

    def _change(self, draw: str, plain: Answer) -> Answer | None:
        torch.manual_seed(2)
        inputs, how = plain.inputs, draws.CHANGES[draw]
        free = self._free(inputs)
        if (how.inputs is draws.LAST and len(free) == 1) or (how.degenerate and not self.watchable):
            return None
        chosen = free[how.inputs]
        seconds = dict(self._changed(inputs, free[1:2], how.second)) if how.second else {}
        for more, change in itertools.product([seconds, {}] if seconds else [{}], how.changes):
            if answer := self._well_defined(dict(self._changed(inputs, chosen, change)) | more, plain, how):
                return answer
        # One input that must stay positive, say, should not spare the others.
        kept: dict[int, Tensor] = {}
        best = None
        for n, new in self._changed(inputs, chosen[:MOST_TRIED_ALONE] if chosen[1:] else [], how.changes[-1]):
            if answer := self._well_defined(kept | {n: new}, plain, how):
                kept[n], best = new, answer
        return best

    def _changed(self, inputs: Inputs, buffers: list[int], change: draws.Change) -> Iterator[tuple[int, Tensor]]:
        domains = {n: ends for name, ends in self.problem.DOMAIN.items() for n in self.buffers_named(inputs, name)}
        for n in buffers:
            old = inputs.typed(n)
            wide = old if old.dtype.itemsize >= 4 else old.float()
            new = change(wide, inputs.view(n))
            if any(end is not None for end in domains.get(n, ())):
                new = new.clamp(*domains[n])
            limit = torch.finfo(old.dtype).max
            if not torch.equal(new := torch.where(wide.isfinite(), new.clamp(-limit, limit), wide), wide):
                yield n, new.to(old.dtype)

    def _well_defined(self, changed: dict[int, Tensor], plain: Answer, how: draws.Draw) -> Answer | None:
        if not changed:
            return None
        try:
            inputs = plain.inputs.replace(changed)
            if how.degenerate:
                with observing.Unambiguous():
                    self.outputs(inputs)
            answer = self.answer(inputs, plain, how)
        except InputError:
            return None
        pairs = zip(answer.outputs, plain.outputs, strict=True)
        fine = all(new.non_finite <= old.non_finite and new.own_error <= MOST_OWN_ERROR for new, old in pairs)
        return answer if fine else None

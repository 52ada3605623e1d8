"""The worker that describes a problem's arguments and results for an export. It leaves the GPU alone."""

import contextlib
import inspect
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from warpsmith.errors import InputError
from warpsmith.evaluators.messages import Case
from warpsmith.evaluators.worker import values
from warpsmith.evaluators.worker.judge import Judge
from warpsmith.evaluators.worker.values import tensors_in
from warpsmith.problems import definition
from warpsmith.problems.pytorch.model import ModelFile, shapes_of
from warpsmith.problems.survey import Example, ModelFacts, Survey

SCHEMA_TYPES = {Tensor: "Tensor", bool: "bool", int: "SymInt", float: "float", str: "str", torch.dtype: "ScalarType"}
SCHEMA_LISTS = {"Tensor", "Tensor?", "bool", "SymInt", "float", "Scalar"}


def spell(value: Any, *, layouts: bool) -> str:
    """As source text. Without `layouts`, each tensor or number is just `Tensor`."""
    match value:
        case Tensor() if layouts:
            past = value.storage_offset() * value.itemsize % 16
            return f"Strided({value.dtype}, {tuple(value.shape)}, {value.stride()}{f', {past}' if past else ''})"
        case list():
            return f"[{', '.join(spell(part, layouts=layouts) for part in value)}]"
        case tuple():
            return f"({spell(list(value), layouts=layouts)[1:-1]}{',' * (len(value) == 1)})"
        case dict():
            return "{" + ", ".join(f"{name!r}: {spell(part, layouts=layouts)}" for name, part in value.items()) + "}"
        case float() if layouts and not abs(value) < float("inf"):
            return f'float("{value}")'
        case torch.device():
            return 'torch.device("cuda")'
    return repr(value) if layouts or value is None else "Tensor"


def schema_type(seen: list[Any]) -> str | None:
    """Of an argument that has these values in the cases."""
    given = [value for value in seen if value is not None]
    kinds, name = {type(value) for value in given} or {Tensor}, None
    if kinds <= {list, tuple}:
        inner = schema_type([part for value in given for part in value])
        name = f"{inner}[]" if inner in SCHEMA_LISTS else None
    elif kinds == {int, float}:
        name = "Scalar"
    elif len(kinds) == 1:
        name = SCHEMA_TYPES.get(kinds.pop())
    return name and name + "?" * (len(given) < len(seen))


def common_form(results: list[Any]) -> str:
    if len(forms := {spell(result, layouts=False) for result in results}) == 1:
        return forms.pop()
    for kind in (list, tuple):
        if all(isinstance(result, kind) and all(isinstance(part, Tensor) for part in result) for result in results):
            return kind.__name__
    return "..."


def rarely_written(case: Case, seen: set[int]) -> set[int]:
    """The arguments in each storage that the judge has found written, unless one of them was `seen` to be."""
    views, owners = case.arguments.views, defaultdict[int, set[int]](set)
    for at, own in enumerate(map(values.views_in, case.arguments.tree)):
        for index in {*own} & {*case.updated}:
            owners[views[index].buffer].add(at)
    return {at for sharing in owners.values() if not sharing & seen for at in sharing}


class Surveyor(Judge):
    def _arguments(self, case: Case) -> list[Any]:
        storages = [torch.empty(size, dtype=torch.uint8, device="meta").untyped_storage() for size in case.sizes]
        arguments: list[Any] = values.unpack(case.arguments, storages, "meta")
        return arguments

    def _observe(self, case: Case, updated: set[int]) -> Any:
        """The reference's result: for real on a small case, else on shapes alone."""
        arguments = self._arguments(case)
        if case.small:
            made = self.oracle.make(self.parameters[case.index])
            arguments = values.unpack(made.arguments, [buffer.untyped_storage() for buffer in made.buffers], "cpu")
        before = [(at, t, t._version, t.clone()) for at, value in enumerate(arguments) for t in tensors_in(value)]
        with definition.blame(self.oracle.path, "the reference"), torch.no_grad():
            result = self.oracle.problem.reference(*arguments)
        for at, tensor, version, copy in before:  # not every write counts as a version, as in a batch norm
            if tensor._version != version or (case.small and not (tensor.eq(copy) | copy.ne(copy)).all()):
                updated.add(at)
        return result

    def survey(self, path: Path) -> Survey:
        cases, results, updated = self.load(path, "cpu", None).cases, [], set[int]()
        problem, calls = self.oracle.problem, [self._arguments(case) for case in cases]
        for case in cases:
            with contextlib.suppress(InputError):  # it needs values
                results.append(self._observe(case, updated))
        updated.update(*[rarely_written(case, updated) for case in cases])
        if not results:
            raise InputError(f"{path} has no case that a CPU can run; add a small one to CHECKS")
        parameters = inspect.signature(problem.reference).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        names += [f"argument_{at}" for at in range(len(names), max(map(len, calls)))]
        spent = {names.index(name) for name in problem.IN_PLACE if name in names} - updated
        returns = common_form(results)
        types = [schema_type(list(seen)) for seen in zip(*calls, strict=False)]
        describable = (
            all(types)
            and len(set(map(len, calls))) == 1
            and len(tensors_in(results)) == len(values.flatten(results))
            and returns not in ("...", *(("list", "tuple") if updated or spent else ()))
        )
        return Survey(
            examples=[
                Example(
                    label=case.label,
                    timed=bool(case.weight),
                    derived=case.derived,
                    arguments=spell(arguments, layouts=True),
                    shapes=list(shapes_of(arguments)),
                    parameters=repr(self.parameters[case.index]),
                )
                for case, arguments in zip(cases, calls, strict=True)
            ],
            names=names,
            types=list(map(str, types)) if describable else None,
            returns=returns,
            updated=sorted(updated),
            spent=sorted(spent),
            indexed=any(tensor.dtype in (torch.int32, torch.int64) for tensor in tensors_in(calls)),
            allow_tf32=problem.ALLOW_TF32,
            model=self._model(path),
            **problem.TOLERANCE.model_dump(),
        )

    @staticmethod
    def _model(path: Path) -> ModelFacts | None:
        if not definition.is_model(names := definition.run_file(path)):
            return None
        model = ModelFile(path, names)
        return ModelFacts(
            weights=list(model.full.weights),
            dtype=str(model.dtype),
            evaluating=bool(names.get("EVAL")),
            rebound=sorted(model.full.rebound),
        )

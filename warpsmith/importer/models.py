"""Makes a problem and a seed of a PyTorch model, and a kernel of KernelBench's `ModelNew`."""

import contextlib
import pprint
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from warpsmith import targets
from warpsmith.errors import InputError
from warpsmith.evaluators.messages import Birth
from warpsmith.evaluators.processes import Nursery, Worker
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.modules import is_main_guard
from warpsmith.problems import pytorch
from warpsmith.problems.definition import blame, is_model
from warpsmith.problems.files import data_files, parse, read_source, top_level_names
from warpsmith.problems.models import Draft, Signature
from warpsmith.problems.pytorch.sizes import find as find_sizes

PYTORCH = Path(pytorch.__file__).parent
ENTRIES = ("Model", "get_inputs", "get_init_inputs", "flop_count", "byte_count")
HELPERS_PREFACE = """\
# Copyright the PyTorch contributors, under PyTorch's BSD licence.
import triton
import triton.language as tl
from triton.language import math
from triton.language.extra import libdevice
from triton.language.standard import _log2
"""
ADAPTER = """\
import torch

import shipped
from weights import borrow

# The arguments of ModelNew, by the shapes of the tensors that `run` is given.
INIT = {{
{init}}}
MODELS = {{}}


def run({names}):
    inputs, weights = [{inputs}], {{{weights}}}
    tensors = [value for value in (*inputs, *weights.values()) if isinstance(value, torch.Tensor)]
    shapes = tuple(tuple(tensor.shape) for tensor in tensors)
    if shapes not in MODELS:
        MODELS[shapes] = borrow(lambda: shipped.ModelNew(*INIT[shapes]), weights, tensors[0].device, {evaluating})
    return MODELS[shapes](inputs, weights)
"""


def defines_model(path: Path) -> bool:
    return is_model(set(top_level_names(parse(read_source(path), str(path)))))


def vet_model(path: Path) -> str:
    if not defines_model(path):
        raise InputError(
            f"{path} must define `Model`, as in `Model = my_function` or as a module, and `get_inputs()`, which "
            "returns a list of example arguments. A file that defines `reference` is a problem already"
        )
    return read_source(path)


def declaration(name: str, value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return f"{name} = [\n" + "".join(f"    {case},\n" for case in value).replace("'", '"') + "]\n"
    return f"{name} = {pprint.pformat(value, width=100, compact=True)}\n".replace("'", '"')


def inductor_helpers(path: Path) -> str:
    """Inductor's Triton functions, cut loose from the rest of it."""
    return HELPERS_PREFACE + re.sub(r"(?m)^from \.\S* import (\([^)]*\)|.*)", "", read_source(path))


class Modeller:
    """The parent's side of the worker. One serves many models, and imports PyTorch's compiler once."""

    def __init__(self, nursery: Nursery | None = None) -> None:
        self._nursery, self._worker = nursery, list[Worker]()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def worker(self) -> Worker:
        self._nursery = self._nursery or self._stack.enter_context(contextlib.closing(Nursery()))
        if not (self._worker and self._worker[0].alive):
            self._worker = [self._stack.enter_context(self._nursery.spawn(Birth(service="modeller:Modeller")))]
        return self._worker[0]

    def files(
        self,
        path: Path,
        options: dict[str, Any],
        target: str | None = None,
        vendor: bool | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> dict[str, bytes]:
        """`problem.py`, `seed.py` and the model's data. `options` are names for the problem, such as PRECISION."""
        source, device = vet_model(path), targets.find(target or targets.DEFAULT)
        if sizes:
            own = find_sizes(parse(source, str(path)))
            for name, size in sizes.items():
                if name not in own or size < 1:
                    raise InputError(
                        f"cannot set {name} to {size}; the sizes of {path} are: {', '.join(own) or 'none'}"
                    )
            options = options | {"CASES": [own | dict(sizes)]}
        draft = self.worker.call("draft", Draft, path=path.absolute(), options=options, target=device, vendor=vendor)
        given = {module.stem: read_source(module) for module in (PYTORCH / "library").glob("*.py")}
        given["triton_helpers"] = inductor_helpers(draft.helpers)
        seed = Bundle(Path("seed.py"), draft.source, given).write(["run"])

        bundle = Bundle(path, source)
        if bundle.has_helpers() or any(map(is_main_guard, bundle.main.tree.body)):
            source = bundle.write(name for name in bundle.main.makers if name.isupper() or name in ENTRIES)
        declared = options | {"CASES": draft.cases, "CHECKS": draft.checks, "ALLOWED_OPS": draft.allowed_ops}
        problem = (
            f"{source.rstrip()}\n\n\n"
            f"# A kernel gets the inputs, then the weights: run({', '.join(draft.signature.names)}).\n"
            "# A case gives other values to the sizes above.\n"
            + "".join(declaration(name, value) for name, value in declared.items())
        )
        with blame(path, "reading its data"):
            data = {str(file.relative_to(path.parent)): file.read_bytes() for file in sorted(data_files(path))}
        return {"problem.py": problem.encode(), "seed.py": seed.encode(), **data}

    def kernel(self, source: str, path: Path, problem: Path) -> str:
        """A file with `ModelNew`, given a `run` that calls it with the weights of the problem's `Model`."""
        vet_model(problem)
        shipped = Bundle(path, source).write(["ModelNew"])
        signature = self.worker.call("signature", Signature, path=problem.absolute())
        adapter = ADAPTER.format(
            init="".join(f"    {shapes}: {init},\n" for shapes, init in signature.init),
            names=", ".join(signature.names),
            inputs=", ".join(signature.inputs),
            weights=", ".join(f'"{dotted}": {name}' for name, dotted in signature.weights.items()),
            evaluating=signature.evaluating,
        )
        given = {"shipped": shipped, "weights": read_source(PYTORCH / "weights.py")}
        return Bundle(Path("kernel.py"), adapter, given).write(["run"])

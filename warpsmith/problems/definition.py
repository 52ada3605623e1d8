"""What a problem file may define, and how one is run to find out. Only trusted workers do that."""

import ast
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, ValidationError, model_validator

from warpsmith.errors import InputError, suggestion
from warpsmith.problems.files import parse, read_source, top_level_names

type Function = Callable[..., Any]
type Parameters = dict[str, Any]

PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
PRECISIONS |= {name: name for name in PRECISIONS.values()}


class Tolerance(BaseModel, extra="forbid", allow_inf_nan=False):
    rtol: NonNegativeFloat = 0.0
    atol: NonNegativeFloat = 0.0


class Definition(BaseModel):
    """`docs/problems.md` explains each name."""

    CASES: list[Parameters] = Field(min_length=1)
    make_inputs: Function
    reference: Function
    CHECKS: list[Parameters] = []
    WEIGHTS: list[PositiveFloat] | None = None
    TOLERANCE: Tolerance = Tolerance()
    ALLOW_TF32: bool = False
    DOMAIN: dict[str, tuple[float | None, float | None]] = {}
    FIXED: list[str] = []
    MAY_HOLD_NAN: list[str] = []
    IN_PLACE: list[str] = []
    ANY_LAYOUT: bool = False
    ALLOWED_OPS: list[str] = []
    BASELINES: dict[str, Function] = {}
    flop_count: Function | None = None
    byte_count: Function | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.WEIGHTS is not None and len(self.WEIGHTS) != len(self.CASES):
            raise ValueError("WEIGHTS needs one number for each of CASES")
        for name, (low, high) in self.DOMAIN.items():
            if low is not None and high is not None and low > high:
                raise ValueError(f"the DOMAIN of `{name}` must give its lower end first")
        return self


def import_file(path: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def blame(path: Path, doing: str) -> Iterator[None]:
    """Turns a failure of the problem's code into one line that says where it happened."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{place}: {doing} raised {type(error).__name__}: {cause}") from error


def run_file(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.parent))
    with blame(path, "loading the problem"):
        return vars(import_file(path, "warpsmith_problem"))


def is_model(names: Collection[str]) -> bool:
    """Whether a file with these names is a PyTorch model in KernelBench's format."""
    return "Model" in names and "get_inputs" in names and "reference" not in names


def _vet_spelling(path: Path, names: Collection[str]) -> None:
    """A slip in an optional name would turn a check off. A name that the file itself reads is no slip."""
    tree = parse(read_source(path), str(path))
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    absent = [name for name, field in Definition.model_fields.items() if not (name in names or field.is_required())]
    for name in (name for name in top_level_names(tree) if name not in read and name not in Definition.model_fields):
        if hint := suggestion(name.upper() if name.upper() in absent else name, absent, "`{}`", likeness=0.8):
            raise InputError(f"{path} defines `{name}`, which nothing uses{hint}")


def load(path: Path) -> Definition:
    _vet_spelling(path, names := run_file(path))
    if is_model(names):
        from warpsmith.problems.pytorch.model import ModelFile

        names = ModelFile(path, names).as_problem()
    try:
        return Definition.model_validate(names)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"]))
        cause = f"defines no `{name}`" if first["type"] == "missing" else f"is faulty: {name} {first['msg']}"
        raise InputError(f"the problem {path} {cause}") from error

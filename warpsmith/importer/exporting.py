"""Writes a kernel as the `ModelNew` that KernelBench's evaluator takes."""

import ast
from pathlib import Path

from warpsmith.errors import InputError
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.models import PYTORCH, vet_model
from warpsmith.problems.files import read_source

MODEL_NEW = '''\
import model
from kernel import run
from weights import weights_of


class ModelNew(model.Model):
    """Has the weights of `Model`, made in the same order, and hands them to the kernel."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
{evaluating}
    def forward(self, *inputs):
        return run(*inputs, *(weight.detach() for weight in weights_of(self).values()))
'''
WITHOUT_WEIGHTS = """\
import torch

from kernel import run


class ModelNew(torch.nn.Module):
    def forward(self, *inputs):
        return run(*inputs)
"""


def with_model_new(kernel: str, problem: Path) -> str:
    model = Bundle(problem, vet_model(problem))
    given = {"kernel": kernel, "model": model.write(["Model"]), "weights": read_source(PYTORCH / "weights.py")}
    evaluating = any(ast.unparse(statement) == "EVAL = True" for statement in model.main.makers.get("EVAL", [])[-1:])
    made = model.main.makers["Model"][-1]
    if isinstance(made, ast.Assign) and isinstance(made.value, ast.Call):
        raise InputError(f"`Model` in {problem} is an instance; ModelNew needs a class or a function")
    is_class = isinstance(made, ast.ClassDef)
    source = MODEL_NEW.format(evaluating="        self.eval()\n" * evaluating) if is_class else WITHOUT_WEIGHTS
    return Bundle(Path("model_new.py"), source, given).write(["ModelNew", "run"])

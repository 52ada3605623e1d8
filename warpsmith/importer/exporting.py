"""Writes a PyTorch model into an export: as its reference, and as the `ModelNew` that KernelBench's evaluator takes."""

import ast
from pathlib import Path

from warpsmith.agents import text
from warpsmith.errors import InputError
from warpsmith.importer import scopes
from warpsmith.importer.bundling import Bundle
from warpsmith.importer.models import PYTORCH, vet_model
from warpsmith.importer.sections import Namespace, indented
from warpsmith.problems.files import parse, read_source
from warpsmith.problems.pytorch import sizes

MODEL_NEW = '''\
class ModelNew({base}):
    """Has the weights of `Model`, made in the same order, and hands them to the kernel."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
{evaluating}        self._places = [name.rpartition(".")[::2] for name in weights_of(self)]
{forward}'''
BARE_FORWARD = """
    def forward(self, *inputs):
        return run(*inputs, *(getattr(self.get_submodule(owner), name).detach() for owner, name in self._places))
"""
GUARDED_FORWARD = """\
        self._likeness = Likeness(MODELS, self, reads_mode={})

    def forward(self, *inputs, **named):
        if not self._likeness.holds(self, inputs):
            return super().forward(*inputs, **named)
        return run(*inputs, *(getattr(self.get_submodule(owner), name) for owner, name in self._places), **named)
"""
WITHOUT_WEIGHTS = """\
class ModelNew(torch.nn.Module):
    def forward(self, *inputs, **named):
        return run(*inputs, **named)
"""
IMPORTS = "import torch\n\nimport model\nfrom kernel import run\nfrom weights import weights_of\n\n\n"
MAKERS = ("Model", *sizes.MAKERS)


def model_new(problem: Path, *, guarded: bool) -> str:
    """The class alone. A guarded one leaves to `Model` what other settings or modes would change."""
    makers = (bundle := Bundle(problem, vet_model(problem))).main.makers
    evaluating = any(ast.unparse(statement) == "EVAL = True" for statement in makers.get("EVAL", [])[-1:])
    made = makers["Model"][-1]
    if isinstance(made, ast.Assign) and isinstance(made.value, ast.Call):
        raise InputError(f"`Model` in {problem} is an instance; ModelNew needs a class or a function")
    if not isinstance(made, ast.ClassDef):
        return WITHOUT_WEIGHTS
    return MODEL_NEW.format(
        base='define_model({})["Model"]' if guarded else "model.Model",
        evaluating="        self.eval()\n" * evaluating,
        forward=GUARDED_FORWARD.format(".training" in bundle.write(["Model"])) if guarded else BARE_FORWARD,
    )


def with_model_new(kernel: str, problem: Path) -> str:
    model = Bundle(problem, vet_model(problem)).write(["Model"])
    given = {"kernel": kernel, "model": model, "weights": read_source(PYTORCH / "weights.py")}
    return Bundle(Path("model_new.py"), IMPORTS + model_new(problem, guarded=False), given).write(["ModelNew", "run"])


def model_as_function(problem: Path, namespace: Namespace) -> str:
    """`define_model(case)`, which runs the model's file with a case's sizes, as the evaluator does."""
    source = read_source(problem)
    places = sizes.spellings(parse(source, str(problem))).items()
    edits = [
        text.replace(node, f'case_sizes.get("{name}", {ast.unparse(node)})')
        for node, name in places
        if isinstance(node, ast.expr)
    ]
    bundle = Bundle(problem, text.splice(source, edits))
    entries = [name for name in MAKERS if bundle.resolve(bundle.main, name)]
    tree = ast.parse(body := namespace.embeddable(bundle.write(entries)))
    # A function can have no `import *`, and the file's globals are its locals.
    stars = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
    shared = sorted(
        scopes.declared_global(tree) - set(scopes.bound(n for s in tree.body for n in scopes.within_scope(s)))
    )
    edits = [text.replace(n, f"nonlocal {', '.join(n.names)}") for n in ast.walk(tree) if isinstance(n, ast.Global)]
    body = text.splice(body, [*edits, *(text.replace(star, "") for star in stars)])
    found = ", ".join(f'"{name}": {name}' for name in entries)
    lines = [*(f"{ast.unparse(star)}\n" for star in stars), "def define_model(case_sizes):\n"]
    return "".join(
        [*lines, indented(body), *(f"    {name} = None\n" for name in shared), f"\n    return {{{found}}}\n"]
    )

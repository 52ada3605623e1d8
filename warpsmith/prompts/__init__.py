"""Prompts for the models that edit kernels. What never changes within a run comes first, for providers to cache."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import jinja2

from warpsmith import evidence, seeds
from warpsmith.problems.files import language, read_source
from warpsmith.prompts.toolchain import tlx_operations
from warpsmith.records import Entry, Role
from warpsmith.targets import Target

NOTES: dict[evidence.Bottleneck, list[str]] = {
    "register spills": ["registers", "streaming"],
    "launch overhead": ["parallelism"],
    "too few programs": ["parallelism", "streaming"],
    "extra passes": ["streaming", "parallelism"],
    "tensor cores unused": ["matrix"],
    "wave quantization": ["parallelism", "matrix"],
    "tensor cores starved": ["matrix", "registers"],
    "tensor core rate": ["matrix"],
    "narrow accesses": ["streaming"],
    "memory latency": ["streaming", "parallelism"],
    "instruction count": ["arithmetic", "streaming"],
    "memory bandwidth": ["streaming"],
    "library calls": ["streaming"],
    "unknown": ["streaming", "parallelism"],
}
LONG_CODE_BYTES = 8 << 10
SHORT_CASE_US = 50  # launches and latency are then a large part of the time

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Prompt(NamedTuple):
    stable: str
    request: str

    def __str__(self) -> str:
        return f"{self.stable}\n\n{self.request}\n"


def without_checks(problem_source: str) -> str:
    """The shapes that are only checked stay out of prompts, so that no kernel is fitted to them."""
    tree = ast.parse(problem_source)
    mentions = lambda node: any(isinstance(name, ast.Name) and name.id == "CHECKS" for name in ast.walk(node))  # noqa: E731
    tree.body = [statement for statement in tree.body if not mentions(statement)]
    return ast.unparse(tree)


def render(
    role: Role, problem_source: str, target: Target, parent: Entry, *, brief: bool = False, **details: object
) -> Prompt:
    """A brief prompt leaves out all that a model with a small context can do without."""
    source = parent.candidate.source
    operations = [] if brief else tlx_operations(target)
    notes = NOTES[evidence.diagnose(parent.result, target).bottleneck]
    if "dot(" in source and "matrix" not in notes:
        notes = ["matrix", *notes]
    if "parallelism" not in notes and any(case.time_us < SHORT_CASE_US for case in parent.result.measurements):
        notes = [*notes, "parallelism"]
    problem = without_checks(problem_source)
    if library := re.search(r"^ALLOWED_OPS = \['", problem, re.MULTILINE):
        notes = ["library", *notes]
    if library or ("input_precision" in source and "float32" in source):
        notes = [*notes, "float32"]
    if any(kernel.code_bytes > LONG_CODE_BYTES for kernel in parent.result.resources):
        notes = [*notes, "code"]
    wants_tlx = bool(operations) and (language(source) == "tlx" or role == "port" or "matrix" in notes)
    facts = {
        "problem": problem,
        "target": target,
        "operations": operations,
        "parent": parent,
        "evidence": lambda entry: "\n".join(evidence.describe(entry.result, target)),
        "notes": [] if brief else [*notes, *(["tlx"] if wants_tlx else [])],
        "example": read_source(seeds.FOLDER / "gemm/tlx.py") if wants_tlx and role == "port" else "",
        "history": [],
        "hypothesis": "",
        **details,
    }
    stable, request = (_templates.get_template(f"templates/{name}.md").render(facts) for name in ("stable", role))
    return Prompt(stable.strip(), request.strip())

"""Mutants of the barrier logic of four TLX kernels, and the simulator's verdict on each.

    python benchmarks/simulator/mutants.py [--seeds N] [--compile] [--reports]

`mutants()` is for whoever runs them on a GPU. Each differs from its kernel by one edit, which may be
harmless: which ones are is for the verdicts to say.
"""

import argparse
import ast
import runpy
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import warpsmith
from warpsmith.simulator import Fault, intercept

KERNELS = {
    "gemm": Path(warpsmith.__file__).parent / "seeds/gemm/tlx.py",
    **{path.parent.name: path for path in sorted(Path(__file__).resolve().parent.glob("kernels/*/kernel.py"))},
}
SMS = 2  # so that a persistent kernel takes several tiles

SYNCHRONIZING = {
    "barrier_wait": "wait",
    "barrier_arrive": "arrive",
    "barrier_expect_bytes": "expect",
    "named_barrier_wait": "named wait",
    "named_barrier_arrive": "named arrive",
    "async_dot_wait": "dot wait",
    "async_descriptor_store_wait": "store wait",
    "async_load_wait_group": "load wait",
    "async_load_commit_group": "commit",
    "fence_async_shared": "fence",
}
# For each operation: the kind of mutation, the argument that it changes, and what becomes of that.
REWRITES: dict[str, list[tuple[str, int | str, str]]] = {
    "barrier_wait": [("wrong phase", 1, form) for form in ("({}) ^ 1", "0", "1")],
    "barrier_expect_bytes": [("wrong bytes", 1, form) for form in ("({}) // 2", "({}) * 2", "({}) - 16", "0")],
    "barrier_arrive": [("wrong count", 0, "{}, 2")],
    "alloc_barriers": [("wrong count", "arrive_count", form) for form in ("{} + 1", "{} * 3", "1")],
    "alloc_warp_barrier": [("wrong count", "num_warps", form) for form in ("{} // 2", "{} * 2")],
    **{
        name: [("wrong count", 1, "{} + 128"), ("wrong slot", 0, "({}) ^ 1")]
        for name in ("named_barrier_wait", "named_barrier_arrive")
    },
    **{
        name: [("wrong depth", 0, form) for form in ("{} + 1", "{} + 2", "0")]
        for name in ("async_dot_wait", "async_descriptor_store_wait", "async_load_wait_group")
    },
}


class Mutant(NamedTuple):
    name: str
    kind: str
    source: str
    problem_path: Path


def originals() -> list[Mutant]:
    """The unchanged kernels, as controls."""
    return [Mutant(name, "none", path.read_text(), path.with_name("problem.py")) for name, path in KERNELS.items()]


def mutants() -> list[Mutant]:
    found = []
    for original in originals():
        seen, names = {ast.dump(ast.parse(original.source))}, Counter[str]()
        for kind, line, source in _edits(original.source):
            if (tree := ast.dump(ast.parse(source))) not in seen:
                seen.add(tree)
                name = f"{original.name}-{line}-{kind.replace(' ', '_')}"
                names[name] += 1
                found.append(Mutant(f"{name}-{names[name]}", kind, source, original.problem_path))
    return found


def _edits(source: str) -> Iterator[tuple[str, int, str]]:
    tree = ast.parse(source)
    rings = {
        node.targets[0].id: ast.unparse(call.args[2] if call.args else call.keywords[0].value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        for name, call in _operations(node)
        if "alloc" in name
    }
    for parent in ast.walk(tree):
        for block in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
            for i, statement in enumerate(block if isinstance(block, list) else ()):
                for name, call in _operations(statement):
                    edits = [*_rewritten(source, name, call), *_misindexed(source, call, rings)]
                    if name in SYNCHRONIZING:
                        edits += _rearranged(source, SYNCHRONIZING[name], block, i)
                    yield from ((kind, statement.lineno, edited) for kind, edited in edits)


def _operations(statement: ast.stmt) -> Iterator[tuple[str, ast.Call]]:
    """The calls of TLX in a statement that holds no others."""
    for node in () if hasattr(statement, "body") else ast.walk(statement):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("tlx."):
            yield name.removeprefix("tlx."), node


def _rewritten(source: str, name: str, call: ast.Call) -> Iterator[tuple[str, str]]:
    arguments = dict(enumerate(call.args)) | {keyword.arg: keyword.value for keyword in call.keywords}
    for kind, position, form in REWRITES.get(name, ()):
        yield kind, _splice(source, arguments[position], form)


def _misindexed(source: str, call: ast.Call, rings: dict[str, str]) -> Iterator[tuple[str, str]]:
    for argument in call.args:
        if isinstance(argument, ast.Subscript) and (length := rings.get(ast.unparse(argument.value))):
            for form in (f"({{}} + 1) % ({length})", "0"):
                yield "wrong slot", _splice(source, argument.slice, form)


def _rearranged(source: str, noun: str, block: list[ast.stmt], i: int) -> Iterator[tuple[str, str]]:
    statement = block[i]
    yield f"dropped {noun}", _splice(source, statement, "pass")
    yield f"doubled {noun}", _splice(source, statement, "{0}\n" + " " * statement.col_offset + "{0}")
    for first, second in ((i - 1, i), (i, i + 1)):
        if first >= 0 and second < len(block) and not _defines(block[first]) & _names(block[second], ast.Load):
            early, late = (ast.get_source_segment(source, block[j]) for j in (first, second))
            yield (
                f"moved {noun}",
                _splice(_splice(source, block[second], str(early)), block[first], str(late)),
            )


def _names(node: ast.AST, context: type) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _defines(statement: ast.stmt) -> set[str]:
    """The variables that may not exist before it."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return _names(statement, ast.Store) - _names(statement, ast.Load)
    return set()


def _splice(source: str, node: Any, form: str) -> str:
    """Puts `form` in the place of a node, whose own text fills its braces."""
    lines = source.splitlines(keepends=True)
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
    return source[:start] + form.format(source[start:end]) + source[end:]


@contextmanager
def _loaded(mutant: Mutant) -> Iterator[tuple[Any, dict[str, Any]]]:
    properties = SimpleNamespace(multi_processor_count=SMS)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("torch.cuda.get_device_properties", lambda _: properties),
    ):
        path = Path(folder, "kernel.py")
        path.write_text(mutant.source)
        namespace: dict[str, Any] = {"__name__": "kernel"}
        exec(compile(mutant.source, path, "exec"), namespace)
        yield namespace["run"], runpy.run_path(str(mutant.problem_path))


def cpu_verdict(mutant: Mutant, seed: int = 0) -> tuple[str, str]:
    """The verdict on the problem's small checks, with its report."""
    torch.manual_seed(seed)
    with _loaded(mutant) as (run, problem), intercept(seed):
        for sizes in problem["CHECKS"]:
            inputs = problem["make_inputs"](**sizes)
            try:
                actual = run(*inputs)
            except Fault as fault:
                return fault.verdict, str(fault)
            expected = problem["reference"](*(x.double() for x in inputs))
            error = ((actual - expected).abs().max() / expected.abs().max()).item()
            if not error <= max(torch.finfo(actual.dtype).eps, 1e-5):
                return "wrong", f"error of {error:.2g} times the largest value at {sizes}"
    return "correct", ""


def compile_for_hopper(mutant: Mutant) -> None:
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )

    def warm_up(kernel: Any, grid: Any) -> Any:
        return partial(kernel.warmup, grid=grid)

    with (
        _loaded(mutant) as (run, problem),
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "__getitem__", warm_up),
    ):
        run(*problem["make_inputs"](**problem["CHECKS"][0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1, help="how many schedules to try for each")
    parser.add_argument("--compile", action="store_true", help="also compile each for sm_90")
    parser.add_argument("--reports", action="store_true", help="show the first report for each")
    options = parser.parse_args()
    tally = Counter[str]()
    print("| Mutant | Kind | Verdicts | Seconds each |\n|---|---|---|---|")
    for mutant in originals() + mutants():
        if options.compile:
            compile_for_hopper(mutant)
        start = time.process_time()
        results = [cpu_verdict(mutant, seed) for seed in range(options.seeds)]
        seconds = (time.process_time() - start) / options.seeds
        verdicts = " or ".join(sorted({verdict for verdict, _ in results}))
        tally[verdicts] += mutant.kind != "none"
        print(f"| `{mutant.name}` | {mutant.kind} | {verdicts} | {seconds:.2f} |", flush=True)
        if options.reports and results[0][1]:
            print(results[0][1])
    print(
        f"\n{tally.total()} mutants:",
        ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()),
    )


if __name__ == "__main__":
    main()

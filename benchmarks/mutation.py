"""Plants one small fault at a time in the bundled seeds, and reports the share that `check` rejects.

python benchmarks/mutation.py [--each N] [SEED ...]
"""

import argparse
import ast
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from warpsmith import seeds
from warpsmith.agents import text
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.importer.kernels import standalone
from warpsmith.problems.files import read_kernel
from warpsmith.settings import Settings

OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.BitAnd: "|", ast.Mod: "//", ast.FloorDiv: "%"}
COMPARISONS = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">="}
FUNCTIONS = {"max": "min", "maximum": "minimum", "exp": "exp2", "exp2": "exp", "sum": "max", "rsqrt": "sqrt"}


def faults(node):
    """Faulty texts that could stand in a node's place."""
    show = ast.unparse
    match node:
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            yield f"(({show(left)}) {OPERATORS[type(op)]} ({show(right)}))"
        case ast.Compare(left, [op], [right]) if type(op) in COMPARISONS:
            yield f"{show(left)} {COMPARISONS[type(op)]} {show(right)}"
            yield f"{show(left)} {show(node).split()[-len(show(right).split()) - 1]} ({show(right)}) - 1"
        case ast.Attribute(ast.Name("tl"), name) if name in FUNCTIONS:
            yield f"tl.{FUNCTIONS[name]}"
        case ast.Call(ast.Attribute(ast.Name("triton" | "tl"), "cdiv"), [size, block]):
            yield f"(({show(size)}) // ({show(block)}))"
        case ast.Constant(float(value)):
            yield repr(value * 1.05 if value else 1.0)
        case ast.Call(ast.Name("float")):
            yield "0.0"
        case ast.AugAssign(target, _, value):
            yield f"{show(target)} = {show(value)}"


def mutants(source):
    """Only of the kernels and their grids: most other host code chooses among sizes that are all correct."""
    for function in [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]:
        launches = [n.func for n in ast.walk(function) if isinstance(n, ast.Call) and isinstance(n.func, ast.Subscript)]
        for node in (node for root in ([function] if function.decorator_list else launches) for node in ast.walk(root)):
            for fault in faults(node):
                yield (
                    f"line {node.lineno}: {ast.unparse(node)} -> {fault}",
                    text.splice(source, [text.replace(node, fault)]),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", default=[seed.name for seed in seeds.bundled()])
    parser.add_argument("--each", type=int, default=999, help="at most so many mutants of a seed")
    options, nursery, survivors, total = parser.parse_args(), Nursery(), [], 0
    print("| Seed | Mutants | Rejected | By verdict |\n|---|---|---|---|")
    for name in options.seeds:
        path = seeds.locate(name)
        planted = list(mutants(read_kernel(path)))
        planted = random.Random(0).sample(planted, min(len(planted), options.each))
        with Evaluator(path.with_name("problem.py"), Settings(), print, nursery) as evaluator:
            evaluator.start()
            if (verdict := evaluator.check(standalone(read_kernel(path), path)).verdict) != "correct":
                print(f"| {name} | | | The seed itself is {verdict} here |")
                continue
            sources = [standalone(source, path) for _, source in planted]
            results = list(ThreadPoolExecutor(evaluator.cores).map(evaluator.check, sources))
        caught = Counter(str(result.verdict) for result in results if result.verdict.rejected)
        survivors += [
            f"{name}, {what}" for (what, _), r in zip(planted, results, strict=True) if not r.verdict.rejected
        ]
        total += len(planted)
        kinds = ", ".join(f"{count} {verdict}" for verdict, count in caught.most_common())
        print(f"| {name} | {len(planted)} | {caught.total()} | {kinds} |", flush=True)
    nursery.close()
    print(
        f"\nCaught {total - len(survivors)} of {total} on {evaluator.venue.device or 'the CPU'}. Passed:",
        *survivors,
        sep="\n",
    )


if __name__ == "__main__":
    main()

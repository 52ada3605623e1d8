"""Makes a seed for each KernelBench problem, checks it, and lists each failure's cause.

    python benchmarks/kernelbench/coverage.py KernelBench/level1 KernelBench/level2 --log coverage.jsonl

Problems that the log already holds are not tried again.
"""

import argparse
import contextlib
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from warpsmith.errors import HostError, InputError
from warpsmith.evaluators.evaluator import Dossier, Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.importer.finding import problem_files
from warpsmith.importer.models import Modeller
from warpsmith.records import Result
from warpsmith.settings import Settings


def check_once(evaluator: Evaluator, seed: str) -> Result:
    def work(dossier: Dossier) -> Result:
        dossier.build.simulate(evaluator.examiner, thorough=False)
        return dossier.result()

    return evaluator.attempt(seed, work, lambda result: result)


def attempt(path: Path, options: dict[str, str], modeller: Modeller, nursery: Nursery, quick: bool) -> dict[str, Any]:
    began = time.monotonic()
    try:
        files = modeller.files(path, options)
    except (InputError, HostError) as error:
        return {"outcome": "no seed", "cause": str(error).removeprefix(str(path.absolute()))}
    seed, problem = files["seed.py"].decode(), files["problem.py"].decode()
    facts = {"seconds": time.monotonic() - began, "vendor": "ALLOWED_OPS = []" not in problem}
    with tempfile.TemporaryDirectory() as folder:
        (written := Path(folder, "problem.py")).write_text(problem)
        try:
            with Evaluator(written, Settings(), print, nursery) as evaluator:
                evaluator.start()
                result = check_once(evaluator, seed) if quick else evaluator.check(seed)
        except (InputError, HostError) as error:
            return facts | {"outcome": "bad problem", "cause": str(error)}
    compiled = {"compiled": bool(result.resources), "toolchain": evaluator.venue.toolchain}
    return facts | compiled | {"outcome": result.verdict, "cause": result.reason}


def report(rows: list[dict[str, Any]]) -> None:
    print(
        "| Folder | Problems | Seed compiles | Checked correct | Leaves an operator to PyTorch |\n|---|---|---|---|---|"
    )
    for folder, count in Counter(row["folder"] for row in rows).items():
        ours = [row for row in rows if row["folder"] == folder]
        compiled, vendor = (sum(row.get(fact, False) for row in ours) for fact in ("compiled", "vendor"))
        print(f"| {folder} | {count} | {compiled} | {sum(row['outcome'] == 'correct' for row in ours)} | {vendor} |")
    print("\n| Problem | Outcome | Cause |\n|---|---|---|")
    for row in rows:
        if row["outcome"] != "correct":
            print(f"| {row['folder']}/{row['name']} | {row['outcome']} | {' '.join(row['cause'].split())[:300]} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--precision")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th problem")
    parser.add_argument("--quick", action="store_true", help="without a GPU: simulate one draw of each check, not all")
    given = parser.parse_args()
    rows = [json.loads(line) for line in given.log.read_text().splitlines()] if given.log.exists() else []
    done = {(row["folder"], row["name"]) for row in rows}
    options = {"PRECISION": given.precision} if given.precision else {}
    with contextlib.closing(Nursery()) as nursery, Modeller(nursery) as modeller, given.log.open("a") as log:
        for path in [path for folder in given.folders for path in problem_files(folder, print)][:: given.every]:
            if (path.parent.name, path.stem) not in done:
                rows.append(
                    {
                        "folder": path.parent.name,
                        "name": path.stem,
                        **attempt(path, options, modeller, nursery, given.quick),
                    }
                )
                print(json.dumps(rows[-1]), file=log, flush=True)
    report(rows)


if __name__ == "__main__":
    main()

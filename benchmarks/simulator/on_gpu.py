"""Runs each barrier mutant on the GPU with the simulator out of the way, and sets the two verdicts side by side.

python benchmarks/simulator/on_gpu.py TABLE.md [--every N]

Every mutant that the simulator passes runs on the GPU, and every N-th of those that it flags.
"""

import argparse
import functools
import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutants import mutants, originals

from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import Rejected
from warpsmith.evaluators.processes import Nursery
from warpsmith.settings import Settings

HANG_SECONDS = 0.5  # over 1000 times the slowest original


def verdicts(evaluator, mutant, sampled):
    def verdict(check):
        try:
            check()
        except Rejected as error:
            return str(error.verdict).replace("timeout", "hang")
        return "correct"

    def both(dossier):
        def on_gpu():
            with evaluator.station() as station:
                hearing = Hearing(station, dossier)
                hearing.seconds = HANG_SECONDS
                hearing.check()
                hearing.stress()

        cpu = verdict(lambda: evaluator.look_for_races(dossier))
        return mutant, cpu, verdict(on_gpu) if sampled or cpu == "correct" else "not run"

    return evaluator.attempt(mutant.source, both, lambda result: (mutant, str(result.verdict), "not run"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--every", type=int, default=1)
    options, nursery, rows = parser.parse_args(), Nursery(), []
    sampled = (number % options.every == 0 for number in itertools.count())
    everything = sorted(originals() + mutants(), key=lambda mutant: mutant.problem_path)
    for problem, group in itertools.groupby(everything, lambda mutant: mutant.problem_path):
        with Evaluator(problem.absolute(), Settings(), print, nursery) as evaluator, ThreadPoolExecutor(12) as pool:
            evaluator.start()
            with evaluator.station() as station:
                station.keep_spares(4)
            rows += pool.map(functools.partial(verdicts, evaluator), group, sampled)
    nursery.close()

    print("Originals:", {mutant.name: (cpu, gpu) for mutant, cpu, gpu in rows if mutant.kind == "none"})
    rows = [row for row in rows if row[0].kind != "none"]
    counts = Counter((cpu, gpu) for _, cpu, gpu in rows)
    columns = sorted({gpu for _, gpu in counts})
    print(f"\n{len(rows)} mutants on {evaluator.venue.device}\n\n| CPU \\ GPU | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for cpu in sorted({cpu for cpu, _ in counts}):
        print(f"| {cpu} | {' | '.join(str(counts[cpu, gpu]) for gpu in columns)} |")
    print("\nMissed:", [(mutant.name, gpu) for mutant, cpu, gpu in rows if cpu == "correct" != gpu])
    lines = [f"| `{mutant.name}` | {cpu} | {gpu} |\n" for mutant, cpu, gpu in rows]
    options.table.write_text("| Mutant | CPU | GPU |\n|---|---|---|\n" + "".join(lines))


if __name__ == "__main__":
    main()

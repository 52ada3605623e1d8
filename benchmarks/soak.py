"""Runs many candidates through the search loop, a fifth of which crash or hang, and watches the memory.

python benchmarks/soak.py [CANDIDATES]
"""

import contextlib
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from warpsmith import seeds
from warpsmith.evaluators.hearing import Hearing
from warpsmith.problems.files import read_kernel, read_problem
from warpsmith.search.loop import Budget, Search
from warpsmith.search.progress import Listener
from warpsmith.search.session import Session
from warpsmith.settings import Settings

KERNEL = seeds.locate("rmsnorm")
STORE = "    tl.store(out_ptr + at,"
FAULTS = [
    ("timeout", STORE, "    while tl.load(gain_ptr, volatile=True) != 0.123:\n        pass\n" + STORE),
    ("crash", STORE, "    tl.store(out_ptr + (1 << 40), 0.0)\n" + STORE),
    ("crash", "    width =", "    __import__('os').abort()\n    width ="),
    ("crash", STORE, '    tl.inline_asm_elementwise("trap;", "=r", [], tl.int32, False, 1)\n' + STORE),
]


class Saboteur:
    """Every candidate has a binary of its own, so none is spared the GPU as a duplicate."""

    name, most_at_once, candidates_per_attempt = "saboteur", sys.maxsize, 1

    def __init__(self, seed):
        self.seed, self.numbers, self.outcomes = seed, itertools.count(1), Counter()

    def attempt(self, lab):
        number, expected = next(self.numbers), "correct"
        source = self.seed.candidate.source.replace("1e-6", repr(1e-6 * (1 + number * 2**-22)))
        source = source.replace("gain_ptr + col, mask=col < cols)", f"gain_ptr + col, mask=col < cols, other={number})")
        if number % 5 == 0:
            expected, old, new = FAULTS[number // 5 % len(FAULTS)]
            source = source.replace(old, new)
        result = lab.trial(source, self.seed, self.name).result
        self.outcomes[expected, str(result.verdict), bool(result.twin)] += 1
        return True


def memory_mib():
    """The parent's, that of the workers that outlive a candidate, and the GPU's."""
    lasting = 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            lasting += child.memory_full_info().pss if time.time() - child.create_time() > 12 else 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    gpu = subprocess.run(query, capture_output=True, text=True).stdout.split()[0]
    return psutil.Process().memory_info().rss >> 20, lasting >> 20, gpu


def main(count):
    hangs, holding = [], Hearing.check

    def timed_check(*arguments, **options):
        started = time.monotonic()
        try:
            return holding(*arguments, **options)
        except Exception as error:
            if getattr(error, "verdict", None) == "timeout":
                hangs.append(time.monotonic() - started)
            raise

    Hearing.check = timed_check
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(archive=Path(folder, "soak.db"))
        with Session(read_problem(KERNEL.with_name("problem.py")), settings, Listener()) as session:
            session.open()
            session.evaluator.prepare_for_search()
            agent, done = Saboteur(session.plant(read_kernel(KERNEL))), itertools.count(1)
            started = time.monotonic()

            def on_news(entry):
                if entry and (number := next(done)) % (count // 5) == 0:
                    figures = (number, round(time.monotonic() - started), *memory_mib(), psutil.Process().num_fds())
                    print("|", " | ".join(map(str, figures)), "|", flush=True)

            print("| Candidates | Seconds | Parent, MiB | Lasting workers, MiB | GPU, MiB | Open files |")
            print("|---|---|---|---|---|---|")
            lanes = os.cpu_count() * 3 // 2
            Search(session.shelf, session.contest, [agent], Budget(count, math.inf), lanes, on_news).run()
            print(f"\nStored, with the seed: {dict(session.shelf.verdicts())}")
    print(f"By (expected, found, duplicate): {dict(agent.outcomes)}")
    print(f"{len(hangs)} hangs held the GPU for {sum(hangs) / len(hangs):.2f} s on average, {max(hangs):.2f} s at most")
    print(f"Processes left: {len(psutil.Process().children(recursive=True))}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)

"""Runs `evolve`, and tells how long a candidate takes and where the GPU's holders spend their time.

python benchmarks/search_profile.py EVOLVE_ARGUMENTS...
"""

import contextlib
import sys
import threading
import time
from collections import Counter

from warpsmith import cli
from warpsmith.evaluators import evaluator
from warpsmith.evaluators.processes import Worker

seconds, calls, holder = Counter(), Counter(), threading.local()
call, holding = Worker.call, evaluator.holding


@contextlib.contextmanager
def counted(name):
    started = time.perf_counter()
    try:
        yield
    finally:
        seconds[name] += time.perf_counter() - started
        calls[name] += 1


def counted_call(worker, method, *arguments, **options):
    with counted(("GPU: " if getattr(holder, "holds", False) else "CPU: ") + method):
        return call(worker, method, *arguments, **options)


@contextlib.contextmanager
def counted_hold(gpu):
    with holding(gpu), counted("GPU held"):
        holder.holds = True
        try:
            yield
        finally:
            holder.holds = False


Worker.call, evaluator.holding = counted_call, counted_hold
sys.argv.insert(1, "evolve")
try:
    cli.main()
finally:
    print("\n| Step | Calls | Seconds | ms each |\n|---|---|---|---|")
    for name, total in seconds.most_common(14):
        print(f"| {name} | {calls[name]} | {total:.1f} | {total / calls[name] * 1e3:.1f} |")

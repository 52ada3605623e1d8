"""Runs a command, and tells where the GPU's holders spend their time.

python benchmarks/search_profile.py evolve SEED ...
"""

import contextlib
import sys
import threading
import time
from collections import Counter

from warpsmith import cli
from warpsmith.evaluators import evaluator
from warpsmith.evaluators.processes import Worker
from warpsmith.evaluators.turns import ALONE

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
    with counted(f"{getattr(holder, 'place', 'CPU')}: {method}"):
        return call(worker, method, *arguments, **options)


@contextlib.contextmanager
def counted_hold(gpu, kind):
    place = "GPU" if kind == ALONE else "Shared GPU"
    with holding(gpu, kind), counted(f"{place} held"):
        holder.place = place
        try:
            yield
        finally:
            del holder.place


Worker.call, evaluator.holding = counted_call, counted_hold
try:
    cli.main()
finally:
    print("\n| Step | Calls | Seconds | ms each |\n|---|---|---|---|", file=sys.stderr)
    for name, total in seconds.most_common(24):
        print(f"| {name} | {calls[name]} | {total:.1f} | {total / calls[name] * 1e3:.1f} |", file=sys.stderr)

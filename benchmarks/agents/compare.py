"""Searches from each seed with each set of agents, through the real loop, and prints the champions' speed-ups.

python benchmarks/agents/compare.py FOLDER SEED... [--candidates N] [--agents random tuner tuner+rewriter]

Each set has an archive of its own in FOLDER, named after it. What that holds already is taken up first, such as
replies from `tell`. The set `exhaustive` tries every config of the seed.
"""

import argparse
import itertools
import math
import sys
import time
from pathlib import Path

from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.archive import Archive
from warpsmith.evaluators.processes import Nursery
from warpsmith.problems.files import read_kernel, read_problem
from warpsmith.search.loop import Budget, Search
from warpsmith.search.progress import Listener
from warpsmith.search.run import AGENTS
from warpsmith.search.session import Session
from warpsmith.settings import Settings


class Exhaustive:
    name, most_at_once, candidates_per_attempt = "tuner", sys.maxsize, 1

    def __init__(self, seed):
        self.seed, self.knobs = seed, knobs.find(seed.candidate.source)
        self.configs = itertools.product(*(knob.choices for knob in self.knobs))

    def attempt(self, lab):
        if config := next(self.configs, None):
            values = {knob.name: value for knob, value in zip(self.knobs, config, strict=True)}
            lab.trial(knobs.assign(self.seed.candidate.source, values), self.seed, self.name)
        return bool(config)


def search(session, agents, candidates, seconds):
    budget = Budget(candidates, time.monotonic() + seconds)
    Search(session.shelf, session.contest, agents, budget, session.evaluator.cores * 3 // 2, lambda _: None).run()
    return budget.made


def challenge(session, path):
    """A fresh paired measurement of another archive's champion against the best tuning of the seed in either."""
    with Archive(path) as archive:
        rivals = archive.shelf(next(contest for contest in archive.contests(session.shelf.problem) if contest.champion))
        family = session.shelf.champion().candidate.family
        for name, entry in (("all configs", rivals.best_of(family)), ("all agents", rivals.champion())):
            guest = entry.candidate.model_copy(update={"parent": None, "other_parent": None})
            result = session.shelf.result(guest.id) or session.contest.enter(guest)
            ratio = f"{result.speedup.value:.3f}" if result.speedup else result.reason
            print(f"| {guest.problem} | {name} | | | | {ratio} | {guest.agent} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", nargs="+")
    parser.add_argument("--candidates", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=math.inf, help="for each search")
    parser.add_argument("--agents", nargs="+", default=["random", "tuner", "tuner+rewriter"])
    parser.add_argument("--archive", help="one name for the archive of all sets")
    parser.add_argument("--rivals", type=Path, help="an archive whose champion then meets the tuner's")
    options, nursery = parser.parse_args(), Nursery()
    print("| Seed | Agents | Candidates | Seconds | Seed's speed-up | Champion's | By |\n|---|---|---|---|---|---|---|")
    for name in options.seeds:
        path = seeds.locate(name)
        problem, settings = read_problem(path.with_name("problem.py")), Settings(archive=options.folder / "unused.db")
        with Session(problem, settings, Listener(), nursery) as session:
            session.evaluator.start()
            session.evaluator.prepare_for_search()
            seed = None
            for agents in options.agents:
                started = time.monotonic()
                session.use(options.folder / f"{options.archive or agents.replace('+', '-')}.db")
                if seed and not session.shelf.elites():  # all sets start from one measurement of the seed
                    session.shelf.record(seed.candidate, seed.result, crowned=bool(seed.result.speedup))
                seed = session.plant(read_kernel(path))
                search(session, [], 0, options.seconds)
                if agents == "exhaustive":
                    made = search(session, [Exhaustive(seed)], math.inf, options.seconds)
                else:
                    made = search(
                        session, [AGENTS[a]() for a in agents.split("+")], options.candidates, options.seconds
                    )
                best = session.shelf.champion() or seed
                ratios = [f"{r.value:.3f}" if (r := entry.result.speedup) else "-" for entry in (seed, best)]
                cells = [name, agents, made, round(time.monotonic() - started), *ratios, best.candidate.agent]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
                if agents == "tuner" and options.rivals:
                    challenge(session, options.rivals)
    nursery.close()


if __name__ == "__main__":
    main()

"""Chooses which rewrite to try on which parent."""

import random
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from warpsmith.agents import knobs, lifting
from warpsmith.agents.base import Lab, Spent
from warpsmith.agents.rewriters.rewrites import REWRITES
from warpsmith.archive import Shelf
from warpsmith.records import TUNERS, Entry

PREFIX = "rewrite:"
MOST_REMEMBERED = 2000
WORTH_REWRITING = 0.5  # of the best speed; no rewrite makes up for more
WORTH_STACKING = 0.97  # of the best speed
STACKED_LEADERS = 2
LEAST_GAIN = 1.01  # that a rewrite must have brought before another goes on top


class Recipe(NamedTuple):
    """A structure that was written, and the rewrites on top of it, in any order."""

    family: str
    rewrites: frozenset[str]

    def plus(self, rewrite: str) -> "Recipe":
        return Recipe(self.family, self.rewrites | {rewrite})


class Pedigree(NamedTuple):
    recipe: Recipe
    speed_before: float  # of the parent that got the last rewrite


def speed(entry: Entry) -> float:
    speedup = entry.result.speedup
    return speedup.value if speedup else 0.0


class Rewriter:
    name = "rewriter"
    most_at_once = sys.maxsize
    candidates_per_attempt = 1

    def __init__(self) -> None:
        self.chance = random.Random()
        self._lock = threading.Lock()
        self._pedigrees: dict[str, Pedigree] = {}
        self._tried: set[Recipe] | None = None
        self._unfit: set[tuple[str, str]] = set()  # a family, and a rewrite that does not apply to it

    def attempt(self, lab: Lab) -> bool:
        with self._lock:
            if self._tried is None:
                edits = lab.shelf.edits(MOST_REMEMBERED)
                self._tried = {self._pedigree(entry, lab.shelf).recipe for entry in edits}
            tried = self._tried
            if not (proposal := next(self._proposals(lab.shelf, tried), None)):
                return False
            parent, name, source, recipe = proposal
            tried.add(recipe)
        try:
            lab.trial(source, parent, PREFIX + name, note=REWRITES[name].HYPOTHESIS)
        except Spent:
            with self._lock:
                tried.discard(recipe)
            raise
        return True

    def _proposals(self, shelf: Shelf, tried: set[Recipe]) -> Iterator[tuple[Entry, str, str, Recipe]]:
        for parent in self._parents(shelf):
            recipe, family = self._pedigree(parent, shelf).recipe, parent.candidate.family
            for name, module in REWRITES.items():
                if name in recipe.rewrites or recipe.plus(name) in tried or (family, name) in self._unfit:
                    continue
                # Literals are lifted first: that happens only to a file with no knobs, and a rewrite adds some.
                if source := module.rewrite(lifting.tunable(parent.candidate.source, parent.result.autotuned)):
                    yield parent, name, source, recipe.plus(name)
                else:
                    self._unfit.add((family, name))

    def _parents(self, shelf: Shelf) -> Iterator[Entry]:
        entries = [entry for id in shelf.parents(self.chance) if (entry := shelf.entry(id))]
        leaders = sorted((entry for entry in entries if not entry.result.twin), key=speed, reverse=True)
        best = max(map(speed, entries), default=0.0)
        for entry in entries:
            recipe, speed_before = self._pedigree(entry, shelf)
            if not recipe.rewrites:
                if speed(entry) >= WORTH_REWRITING * best:
                    yield entry
            elif entry in leaders[:STACKED_LEADERS] and speed(entry) > max(
                WORTH_STACKING * best, LEAST_GAIN * speed_before
            ):
                yield entry

    def _pedigree(self, entry: Entry, shelf: Shelf) -> Pedigree:
        steps: list[tuple[Entry, Entry]] = []
        while entry.id not in self._pedigrees:
            agent, parent_id = entry.candidate.agent, entry.candidate.parent
            derived = agent in TUNERS or agent.startswith(PREFIX)
            if derived and parent_id and (parent := shelf.entry(parent_id)):
                steps.append((entry, parent))
                entry = parent
            else:
                family = knobs.family(lifting.tunable(entry.candidate.source, entry.result.autotuned))
                self._pedigrees[entry.id] = Pedigree(Recipe(family, frozenset()), 0.0)
        pedigree = self._pedigrees[entry.id]
        for child, parent in reversed(steps):
            if child.candidate.agent.startswith(PREFIX):
                pedigree = Pedigree(pedigree.recipe.plus(child.candidate.agent.removeprefix(PREFIX)), speed(parent))
            self._pedigrees[child.id] = pedigree
        return pedigree

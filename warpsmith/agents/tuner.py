"""Searches knob values with Optuna's tree-structured Parzen estimator, and with steps from the best config."""

import itertools
import math
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from warpsmith.agents import knobs, lifting
from warpsmith.agents.base import Lab
from warpsmith.archive import Shelf
from warpsmith.records import Candidate, Entry, Result, Verdict

type Config = tuple[int, ...]  # an index into each knob's choices

SHORT_TUNING = 8  # trials that a new structure gets before it competes for more
WORTH_TUNING = 0.6  # of the best speed; a structure that is slower gets no such head start
FAILED = -10.0  # a score below that of any kernel that works
MOST_REMEMBERED = 1000
RANDOM_DRAWS, MOST_ENUMERATED = 50, 50_000


def score(entry: Entry) -> float:
    speedup = entry.result.speedup
    return FAILED if entry.result.verdict.rejected else math.log(speedup.value) if speedup else 0.0


def key_of(source: str) -> tuple[str, *tuple[knobs.Knob, ...]]:
    """The same for sources that share a space."""
    return knobs.family(source), *knobs.find(source)


class Space:
    """The configs of one structure, and what is known of them."""

    def __init__(self, source: str, origin: Entry, relatives: Iterable[Entry], chance: random.Random) -> None:
        self.source, self.knobs, self.chance = source, knobs.find(source), chance
        self.distributions: dict[str, BaseDistribution] = {
            knob.name: IntDistribution(0, len(knob.choices) - 1)
            if knob.ordered
            else CategoricalDistribution(range(len(knob.choices)))
            for knob in self.knobs
        }
        with warnings.catch_warnings(action="ignore"):  # of options that Optuna calls experimental
            sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True, seed=chance.getrandbits(32))
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.tried: set[Config] = set()
        self.opening: list[Config] = []  # to be tried first
        self.failed: dict[Config, bool] = {}
        self.best, self.best_config = origin, self.config_of(source) or ()
        if not origin.result.autotuned:
            self.learn(self.best_config, origin)
        for entry in relatives:
            if (config := self.config_of(entry.candidate.source)) and config not in self.tried:
                self.learn(config, entry)

    def config_of(self, source: str) -> Config | None:
        values = {knob.name: knob.value for knob in knobs.find(source)}
        if all(values.get(knob.name) in knob.choices for knob in self.knobs):
            return tuple(knob.choices.index(values[knob.name]) for knob in self.knobs)
        return None

    def source_of(self, config: Config) -> str:
        return knobs.assign(
            self.source, {knob.name: knob.choices[n] for knob, n in zip(self.knobs, config, strict=True)}
        )

    def learn(self, config: Config, entry: Entry, trial: optuna.Trial | None = None) -> None:
        self.tried.add(config)
        self.failed[config] = entry.result.verdict.rejected
        if trial:
            self.study.tell(trial, score(entry))
        else:
            params = dict(zip(self.distributions, config, strict=True))
            self.study.add_trial(
                optuna.create_trial(params=params, distributions=self.distributions, value=score(entry))
            )
        if score(entry) > score(self.best) and not entry.result.twin:
            self.best, self.best_config = entry, config

    def _steps(self, config: Config) -> list[Config]:
        """The configs that differ in one knob, by one place if its choices are ordered."""
        steps = [
            (*config[:at], other, *config[at + 1 :])
            for at, knob in enumerate(self.knobs)
            for other in range(len(knob.choices))
            if abs(other - config[at]) == 1 or isinstance(self.distributions[knob.name], CategoricalDistribution)
        ]
        return self.chance.sample(steps, len(steps))

    def _nearby(self) -> Iterator[Config]:
        """Two steps too, as knobs often pay off only together: one frees the memory that another needs."""
        yield self.best_config
        yield from (steps := self._steps(self.best_config))
        further = [config for step in steps for config in self._steps(step)]
        yield from self.chance.sample(further, len(further))

    def anywhere(self) -> Iterator[Config]:
        sizes = [len(knob.choices) for knob in self.knobs]
        for _ in range(RANDOM_DRAWS):
            yield tuple(map(self.chance.randrange, sizes))
        yield from itertools.islice(itertools.product(*map(range, sizes)), MOST_ENUMERATED)

    def untried(self, configs: Iterable[Config]) -> Config | None:
        return next((config for config in configs if config not in self.tried), None)

    def _hopeful(self) -> Callable[[Config], bool]:
        """Resources grow with a product of sizes, so a plane through the knobs' indices parts most failures off."""
        if sum(self.failed.values()) < len(self.knobs):
            return lambda _: True
        known = np.array([(*config, 1) for config in self.failed], dtype=float)
        plane = np.linalg.lstsq(known, np.array([*self.failed.values()], dtype=float))[0]
        return lambda config: bool(np.dot((*config, 1), plane) < 0.5)

    def suggest(self) -> tuple[Config | None, optuna.Trial | None]:
        if config := self.untried(self.opening):
            return config, None
        hopeful = self._hopeful()
        if len(self.tried) > SHORT_TUNING and self.chance.random() < 0.5:
            trial = self.study.ask(self.distributions)
            if (config := tuple(trial.params[knob.name] for knob in self.knobs)) not in self.tried and hopeful(config):
                return config, trial
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        likely = itertools.chain(self._nearby(), itertools.islice(self.anywhere(), RANDOM_DRAWS))
        fresh = filter(hopeful, (config for config in likely if config not in self.tried))
        return self.untried(itertools.chain(fresh, self.anywhere())), None


class Tuner:
    name = "tuner"
    most_at_once = sys.maxsize
    candidates_per_attempt = 1

    def __init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.chance = random.Random()
        self._lock = threading.Lock()
        self._spaces: dict[object, Space] = {}
        self._by_parent: dict[str, Space | None] = {}
        self._openings: dict[object, list[Config]] = {}

    def foresee(self, seed: Candidate, count: int) -> list[str]:
        """The variants that it will try first, chosen before the seed has a result."""
        source = lifting.tunable(seed.source, {})
        space = Space(source, Entry(candidate=seed, result=Result(verdict=Verdict.UNCHECKED)), [], self.chance)
        opening = self._openings[key_of(source)] = []
        while len(opening) < count and (config := space.suggest()[0]):
            space.tried.add(config)
            opening.append(config)
        return [*map(space.source_of, opening)]

    def _space(self, id: str, shelf: Shelf) -> Space | None:
        if id not in self._by_parent:
            entry = shelf.entry(id)
            assert entry
            source = lifting.tunable(entry.candidate.source, entry.result.autotuned)
            family, *tunable = key = key_of(source)
            if tunable and key not in self._spaces:
                self._spaces[key] = Space(source, entry, shelf.family(family, MOST_REMEMBERED), self.chance)
                self._spaces[key].opening = self._openings.get(key, [])
            self._by_parent[id] = self._spaces.get(key)
        return self._by_parent[id]

    def suggest(self, space: Space) -> tuple[Config | None, optuna.Trial | None]:
        return space.suggest()

    def attempt(self, lab: Lab) -> bool:
        with self._lock:
            spaces = list(filter(None, (self._space(id, lab.shelf) for id in lab.shelf.parents(self.chance))))
            hopeless = max((score(space.best) for space in spaces), default=0.0) + math.log(WORTH_TUNING)
            for space in sorted(spaces, key=lambda one: len(one.tried) > SHORT_TUNING or score(one.best) < hopeless):
                config, trial = self.suggest(space)
                if config is not None:
                    break
            else:
                return False
            space.tried.add(config)
            parent, before = space.best, space.best_config
        moves = zip(space.knobs, before, config, strict=True)
        changes = [f"{knob.name}={knob.choices[new]}" for knob, old, new in moves if old != new]
        if entry := lab.trial(space.source_of(config), parent, self.name, ", ".join(changes)):
            with self._lock:
                space.learn(config, entry, trial)
        return True


class RandomSearch(Tuner):
    """The yardstick for the other agents."""

    name = "random"

    def suggest(self, space: Space) -> tuple[Config | None, optuna.Trial | None]:
        return space.untried(space.anywhere()), None

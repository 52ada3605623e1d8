"""What a candidate's autotuners have tried, for the tuner to start from."""

from typing import Any

from warpsmith.records import AutotunedConfigs


class Tunings:
    def __init__(self) -> None:
        self._rounds: dict[str, list[tuple[object, dict[int, float]]]] = {}
        self._configs: dict[str, list[Any]] = {}

    def note(self, tuner: Any, config: Any, times: Any) -> None:
        rounds = self._rounds.setdefault(name := tuner.base_fn.__name__, [])
        if not rounds or rounds[-1][0] is not tuner.nargs:
            rounds.append((tuner.nargs, {}))
        # What early pruning always rules out would only give twins. A model of performance is not asked again.
        known = self._configs.setdefault(name, [*map(values_of, tuner.configs)] if tuner.perf_model else [])
        known += [] if values_of(config) in known else [values_of(config)]
        rounds[-1][1][known.index(values_of(config))] = times[0] if isinstance(times, list | tuple) else times

    def configs(self) -> AutotunedConfigs:
        """The winner of each autotuner's slowest call comes first."""
        found = {}
        for name, rounds in self._rounds.items():
            times = max((times for _, times in rounds), key=lambda times: min(times.values()))
            known, best = self._configs[name], min(times, key=times.__getitem__)
            found[name] = [known[best], *known[:best], *known[best + 1 :]]
        return found


def values_of(config: Any) -> dict[str, Any]:
    return {name: value for name, value in config.all_kwargs().items() if isinstance(value, int | float | str | None)}

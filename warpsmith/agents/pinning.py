"""Takes over an autotuner: each parameter of its configs becomes a knob, and it is left nothing to time."""

from collections.abc import Mapping, Sequence

from warpsmith.agents.knobs import Value, spell

type Config = Mapping[str, Value]

# The autotuner stays in place, so that its hooks and heuristics run as before.
PINNED = '''\
def pinned(**choice):
    """Has an autotuner take these values. Where its pruning rules them out, it takes the nearest config left."""

    def pin(tuner):
        listed = sorted(tuner.configs, key=lambda c: [c.all_kwargs().get(k) != v for k, v in choice.items()])
        wanted = object.__new__(type(listed[0]))
        vars(wanted).update(vars(listed[0]), kwargs=dict(listed[0].kwargs))
        for name, value in choice.items():
            (wanted.kwargs if name in wanted.kwargs else vars(wanted))[name] = value
        tuner.configs, tuner.perf_model = [wanted], None
        if prune := tuner.early_config_prune:
            tuner.configs += listed
            tuner.early_config_prune = lambda *args, **kwargs: list(prune(*args, **kwargs))[:1]
        return tuner

    return pin
'''


def parameters(configs: Sequence[Config]) -> dict[str, list[Value]]:
    """The values of each parameter that varies on its own. One that always moves with another is left to follow it.

    Those that others follow come first, since `pinned` matches them first.
    """
    columns = {
        name: [config[name] for config in configs] for name in configs[0] if all(name in config for config in configs)
    }
    free: dict[str, list[Value]] = {}
    followed = set()
    for name, column in columns.items():
        count = len(set(map(spell, column)))
        # Two columns without repeats pair up by chance.
        leaders = (n for n in free if len(free[n]) == count == len({*zip(columns[n], column, strict=True)}))
        if 1 < count <= len(configs) / 2 and (leader := next(leaders, None)):
            followed.add(leader)
        elif count > 1:
            free[name] = sorted({spell(value): value for value in column}.values(), key=order)
    return dict(sorted(free.items(), key=lambda item: item[0] not in followed))


def order(value: Value) -> tuple[float, str]:
    return value if isinstance(value, int | float) else 0, spell(value)

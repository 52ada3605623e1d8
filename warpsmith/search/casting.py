"""Chooses the seed that a search starts from on its target."""

from collections.abc import Callable, Sequence

from warpsmith import targets
from warpsmith.agents import launch_options
from warpsmith.targets import Target


def cast(source: str, others: Sequence[str], target: Target, warn: Callable[[str], None]) -> str:
    """The first whose needs are met, with the back end's own options as knobs. If there is none, the first."""
    chosen = next((seed for seed in (source, *others) if not targets.shortfall(seed, target)), source)
    if chosen != source:
        warn(f"the problem's first seed is skipped for another, as {targets.shortfall(source, target)}")
    return launch_options.expose(chosen, targets.backend_named(target.backend).launch_options)

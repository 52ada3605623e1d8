"""The plots, as SVG images. They hold no text from the archive: a shape goes by its number in the table."""

import base64
import functools
import io
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from warpsmith import evidence
from warpsmith.records import Measurement
from warpsmith.reporting.contents import Board

# Each of these can be read on the light page and on the dark one.
INK, GRID, CHAMPION, BASELINE = "#7b8494", "#7b849430", "#e8590c", "#3b82f6"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none", "svg.hashsalt": "warpsmith", "font.size": 9.5,
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica", "Arial", "DejaVu Sans"],
    "text.color": INK, "axes.labelcolor": INK, "xtick.color": INK, "ytick.color": INK, "axes.edgecolor": GRID,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": INK, "grid.alpha": 0.15,
    "xtick.major.size": 0, "ytick.major.size": 0, "xtick.minor.size": 0, "ytick.minor.size": 0,
    "legend.frameon": False, "legend.handletextpad": 0.4, "legend.columnspacing": 1.4,
}  # fmt: skip
MARKS: dict[str, dict[str, Any]] = {
    "seed": {"marker": "o", "color": INK, "markerfacecolor": "none", "markersize": 10},
    "baseline": {"marker": "D", "color": BASELINE, "markersize": 5.5},
    "champion": {"marker": "o", "color": CHAMPION, "markersize": 7},
}


def chart(draw: Callable[[Axes, Board], None]) -> Callable[[Board], str]:
    """Makes a function that draws on axes into one that gives a data URL."""

    @functools.wraps(draw)
    def image(board: Board) -> str:
        file = io.BytesIO()
        with matplotlib.style.context(["default", STYLE]):
            figure = Figure(figsize=(5.6, 2.9))
            axes = figure.add_axes((0.115, 0.15, 0.845, 0.74))
            draw(axes, board)
            axes.legend(loc="lower right", bbox_to_anchor=(1.01, 1), ncols=4, borderaxespad=0)
            figure.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()

    return image


def _logarithmic(axes: Axes, low: float, high: float, label: ticker.Formatter) -> None:
    """Sets up the vertical axis, with round ticks however short its range is."""
    axes.set(yscale="log", ylim=(low, high))
    steps = (1, 2, 5) if high / low < 300 else (1,)
    even = ticker.MaxNLocator(8, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps) if high / low > 6 else even)
    axes.yaxis.set_major_formatter(label)
    axes.yaxis.set_minor_locator(ticker.NullLocator())


@chart
def best_time(axes: Axes, board: Board) -> None:
    course, champion = board.course, board.champion
    assert champion.time_us and champion.speedup
    baseline_us = champion.time_us * champion.speedup.value
    places, records = zip(*course.records, strict=True)
    axes.plot(*zip(*course.sample, strict=True), ".", color=INK, alpha=0.45, markeredgewidth=0, label="candidates")
    axes.axhline(baseline_us, color=BASELINE, linestyle=(0, (4, 3)), linewidth=1.2, label="baseline")
    axes.step(
        [*places, course.evaluated], [*records, records[-1]], where="post", color=CHAMPION, linewidth=2,
        marker="o", markersize=4, markevery=slice(len(places)), label="best confirmed",
    )  # fmt: skip
    usual_us = float(np.quantile([time_us for _, time_us in course.sample], 0.75))
    low, high = min(baseline_us, records[-1]), max(baseline_us, records[0], min(usual_us, 3 * records[0]))
    margin = max(1.02, (high / low) ** 0.08)
    _logarithmic(axes, low / margin, high * margin, ticker.StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="candidates evaluated", ylabel="time (µs)", xlim=(0, course.evaluated * 1.02 + 1))


def _contenders(board: Board) -> dict[str, list[Measurement]]:
    """The champion's cases with the times of each, so that all stand under the same roof."""
    cases = board.champion.measurements
    seeded = {case.case: case.time_us for case in board.seed.measurements} if board.seed else {}
    times: dict[str, list[float | None]] = {
        "seed": [seeded.get(case.case) for case in cases],
        "baseline": [case.baselines_us[case.baseline] for case in cases],
        "champion": [case.time_us for case in cases],
    }
    return {
        name: [case.model_copy(update={"time_us": time_us}) for case, time_us in zip(cases, column, strict=True)]
        for name, column in times.items()
        if all(column)
    }


def _arithmetic_roof(axes: Axes, contenders: dict[str, list[Measurement]]) -> None:
    """The classic plot, in units of the device's own ceilings, which puts the ridge at (1, 100%)."""
    intensities = [case.compute_us / case.memory_us for case in contenders["champion"]]
    rates = {name: [case.compute_us / case.time_us for case in cases] for name, cases in contenders.items()}
    left, right = min(0.8, *intensities) / 2, max(1, *intensities) * 2
    axes.plot([left, 1, right], [left, 1, 1], color=INK, linewidth=1.5, label="roof")
    for name, column in rates.items():
        axes.plot(intensities, column, linestyle="none", label=name, **MARKS[name])
    for number, point in enumerate(zip(intensities, rates["champion"], strict=True), 1):
        axes.annotate(str(number), point, (8, 0), textcoords="offset points", va="center", color=CHAMPION)
    low, high = min(left, *map(min, rates.values())), max(1, *map(max, rates.values()))
    _logarithmic(axes, low / 1.1, high * (high / low) ** 0.12, ticker.FuncFormatter(lambda y, _: f"{100 * y:g}%"))
    axes.set(xscale="log", xlim=(left, right), xlabel="arithmetic intensity (ridge = 1)", ylabel="share of peak FLOP/s")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3) if right / left < 1000 else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())


def _flat_roof(axes: Axes, contenders: dict[str, list[Measurement]]) -> None:
    """For shapes without matrix arithmetic, which have no intensity to plot."""
    numbers = range(1, len(contenders["champion"]) + 1)
    shares = {name: list(map(evidence.roofline_share, cases)) for name, cases in contenders.items()}
    axes.axhline(1, color=INK, linewidth=1.5, label="roof")
    axes.vlines(numbers, 0, shares["champion"], color=CHAMPION, alpha=0.25, linewidth=3)
    for name, column in shares.items():
        axes.plot(numbers, column, linestyle="none", label=name, **MARKS[name])
    axes.set(xlim=(0.4, len(numbers) + 0.6), ylim=(0, 1.08 * max(1, *map(max, shares.values()))))
    axes.set(xlabel="shape", ylabel="share of the roof")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(12, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    axes.grid(False, axis="x")


@chart
def roofline(axes: Axes, board: Board) -> None:
    arithmetic = all(case.compute_us and case.memory_us for case in board.champion.measurements)
    (_arithmetic_roof if arithmetic else _flat_roof)(axes, _contenders(board))

"""A report's plots, as PNG. A group has the same colour in all of them."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jsedd.studies.groups import Group
from jsedd.studies.outcomes import Result

_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^v"


@dataclass(frozen=True)
class Setting:
    """One group's way of sampling, and what the judge said of each seed."""

    group: Group
    sampler: str
    steps: int | None
    rows: list[Result]

    def values(self, field: str) -> list[Any]:
        return [row[field] for row in self.rows if row.get(field) is not None]

    @property
    def way(self) -> str:
        return self.sampler + (f", {self.steps:,} steps" if self.steps else "")


def validation_curves(groups: Sequence[Group], in_bits: bool) -> bytes:
    figure = Figure(figsize=(8.5, 4.2), layout="constrained")
    axes, unit = figure.subplots(), math.log(2) if in_bits else 1
    for group in groups:
        finished = [outcome.curve for outcome in group.outcomes if outcome.curve and outcome.trained]
        kind = "exact" if any(outcome.exact for outcome in group.outcomes) else "≤"
        style = {"color": _colour(groups, group), "markersize": 3}
        if finished:
            tokens = sorted(set.intersection(*map(set, finished)))
            values = [[curve[point] / unit for curve in finished] for point in tokens]
            label = f"{group.label} ({kind}, n={len(finished)})"
            _band(axes, tokens, values, label, marker="o", linestyle="--" if kind == "exact" else "-", **style)
        for outcome in group.outcomes:
            if outcome.curve and not outcome.trained:
                values = [[value / unit] for value in outcome.curve.values()]
                label = f"{group.label} ({kind}, seed {outcome.entry.seed}, not finished)"
                _band(axes, list(outcome.curve), values, label, marker="x", linestyle=":", **style)
    axes.set(xlabel="tokens trained", ylabel=f"validation {'bits' if in_bits else 'nats'} a token", xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    return _png(figure)


def quality_curves(groups: Sequence[Group], settings: Sequence[Setting]) -> bytes:
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    steps = sorted({setting.steps for setting in settings if setting.steps})
    samplers = list(dict.fromkeys(setting.sampler for setting in settings))
    lines: dict[tuple, list[Setting]] = {}
    for setting in sorted(settings, key=lambda each: each.steps or 0):
        key = (_index(groups, setting.group), samplers.index(setting.sampler), setting.steps is None)
        lines.setdefault(key, []).append(setting)
    for (index, way, level), line in sorted(lines.items()):
        # A sampler without steps is a level line across the plot.
        x = [steps[0] / 1.2, steps[-1] * 1.2] if level else [setting.steps or 0 for setting in line]
        style = {"linestyle": _DASHES[way % len(_DASHES)], "marker": "" if level else _MARKERS[way % len(_MARKERS)]}
        label = f"{groups[index].label}, {samplers[way]}"
        for axes, field in ((left, "generative_perplexity"), (right, "token_entropy")):
            values = [setting.values(field) or [math.nan] for setting in line] * (1 + level)
            _band(axes, x, values, label, color=_colour(groups, groups[index]), markersize=4, **style)
    for axes in (left, right):
        axes.set(xscale="log", xlabel="sampling steps")
        axes.set_xticks(steps, [f"{count:,}" for count in steps])
        axes.set_xticks([], minor=True)
    if left.dataLim.y1 > 5 * left.dataLim.y0:
        left.set(yscale="log")
        left.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        left.yaxis.set_major_formatter("{x:,.0f}")
        left.yaxis.set_minor_formatter("")
    left.set(ylabel="generative perplexity")
    right.set(ylabel="token entropy (nats)")
    return _png(figure)


def mauve_intervals(groups: Sequence[Group], settings: Sequence[Setting]) -> bytes:
    figure = Figure(figsize=(8.5, 1 + 0.3 * len(settings)), layout="constrained")
    axes = figure.subplots()
    for y, setting in enumerate(settings):
        colour = _colour(groups, setting.group)
        axes.plot(np.mean(setting.values("mauve")), y, "o", color=colour)
        if intervals := setting.values("mauve_interval"):
            axes.plot(np.mean(intervals, axis=0), [y, y], "|-", color=colour)
    axes.set_yticks(range(len(settings)), [_literal(f"{each.group.label}, {each.way}") for each in settings])
    axes.set(xlabel="MAUVE, with its interval", xlim=(-0.02, 1.02), ylim=(len(settings) - 0.5, -0.5))
    return _png(figure)


def _index(groups: Sequence[Group], group: Group) -> int:
    return next(index for index, each in enumerate(groups) if each is group)


def _colour(groups: Sequence[Group], group: Group) -> Any:
    index = _index(groups, group)
    return colormaps["tab20"]((2 * index + index // 10) % 20)  # The ten strong colours, then the pale ones.


def _literal(text: str) -> str:
    return textwrap.fill(text, 44).replace("$", r"\$")  # Or Matplotlib would read it as mathematics.


def _band(axes: Axes, x: Sequence[float], values: Sequence[Sequence[float]], label: str, **style: Any) -> None:
    """The mean over seeds at each x, and their range."""
    axes.plot(x, [np.mean(each) for each in values], label=_literal(label), **style)
    axes.fill_between(x, list(map(min, values)), list(map(max, values)), color=style["color"], alpha=0.2, linewidth=0)


def _png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    if lines := [line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_child")]:
        figure.legend(handles=lines, loc="outside right upper", fontsize="small", frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return image.getvalue()

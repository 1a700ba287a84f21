"""From the sides' answers to ratios, text and a plot."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.work import Answer, median

Result = dict[str, Any]


def ratios(sides: dict[str, Answer], rates: dict[str, list[float]]) -> dict[str, float]:
    """How many times faster jsedd is. Where its library's matrix products are faster than the peer's, less that."""
    found = {side: median(answer) / median(sides["jsedd"]) for side, answer in sides.items() if side != "jsedd"}
    if "peer" in found:
        gap = statistics.median(rates["jsedd"]) / statistics.median(rates["peer"])
        found |= {"peer_raw": found["peer"], "peer": found["peer"] / max(1, gap)}
    return found


def describe(result: Result, limit: float) -> str:
    work, lines = result["work"], []
    for side, answer in result["sides"].items():
        parts = []
        if seconds := answer.get("seconds"):
            parts.append(f"{median(answer):.3g} s ({min(seconds):.3g} to {max(seconds):.3g})")
        parts += [f"{name} {answer[key] / 2**30:.2f} GiB" for name, key in _SIZES.items() if key in answer]
        parts += [text.format(answer[key]) for key, text in _FIGURES.items() if key in answer]
        if "flops_per_second" in answer:
            parts.append(f"{answer['flops_per_second'] / limit:.0%} of the limit")
        if ratio := result["ratios"].get(side):
            target = result["targets"][side]
            verdict = f" (target {target}×: {'met' if ratio >= target else 'MISSED'})" if target else ""
            parts.append(f"jsedd is {ratio:.2f}× as fast{verdict}")
        lines.append(f"  {side}: {', '.join(parts)}")
        for name, each in answer.get("ablations", {}).items():
            lines.append(f"    {name}: {', '.join(f'{bits:.3f}' for bits in each['bits'])} bits")
    return "\n".join([f"{result['name']}, {work['batch']} × {work['length']}", *lines])


_SIZES = {"peak": "peak_bytes", "temporaries": "temp_bytes"}
_FIGURES = {
    "compile_seconds": "compiled in {:.0f} s",
    "largest_batch": "{:,} sequences",
    "tokens_per_second": "{:,.0f} tokens a second",
    "learning_rate": "best at a rate of {}",
    "reached": "reached: {}",
}


def plot(results: list[Result], path: Path) -> None:
    compared = [result for result in results if result["ratios"]]
    figure = Figure(figsize=(9, 1.4 + 0.55 * len(compared)), layout="constrained")
    axes, colours = figure.subplots(), {"twin": "C0", "peer": "C1", "paper": "C2"}
    seen: dict[str, Any] = {}
    for place, result in enumerate(compared):
        sides = [side for side in colours if side in result["ratios"]]
        for index, side in enumerate(sides):
            y, ratio = place + 0.38 * (index - (len(sides) - 1) / 2), result["ratios"][side]
            seen[f"against the {side}"] = axes.barh(y, ratio, 0.35, color=colours[side])
            axes.text(max(ratio, result["targets"][side] or 0), y, f"  {ratio:.2f}×", va="center")
            if result["targets"][side]:
                (seen["target"],) = axes.plot(result["targets"][side], y, "k|", markersize=14)
    labels = [f"{each['name']}\n{each['work']['batch']} × {each['work']['length']}" for each in compared]
    axes.set_yticks(range(len(compared)), labels)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("how many times faster jsedd is")
    figure.legend(seen.values(), seen.keys(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)

"""Plots of metrics by round."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Curve = Sequence[tuple[int, float | None]]

# The Okabe-Ito palette, which is distinguishable with color vision deficiencies.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
_MARKERS = "os^Dv"


def get_curve(summary: dict[str, Any], group: str, key: str) -> Curve:
    """Returns the metric `group.key` by round. Round 0 is the original labels or the starting model."""
    start = [{**(summary.get("start") or {}), "round": 0, "labels": summary["original_labels"]}]
    return [(entry["round"], entry[group][key]) for entry in start + summary["rounds"] if entry.get(group)]


def _drop_missing_points(curves: Mapping[str, Curve]) -> dict[str, Curve]:
    """Drops the points whose value is None, then the empty curves."""
    filtered = {name: [point for point in curve if point[1] is not None] for name, curve in curves.items()}
    return {name: points for name, points in filtered.items() if points}


def plot_panels(panels: Mapping[str, Mapping[str, Curve]], *, kind: str, chosen: int | None = None) -> bytes:
    """Returns an image in the format `kind`, such as "png" or "svg", with a subplot for each nonempty panel."""
    visible_panels = {title: nonempty for title, curves in panels.items() if (nonempty := _drop_missing_points(curves))}
    figure = Figure(figsize=(4.2 * max(1, len(visible_panels)), 3.2), dpi=130)
    figure.subplots_adjust(left=0.14 / max(1, len(visible_panels)), right=0.98, bottom=0.15, top=0.9)
    for panel_index, (title, curves) in enumerate(visible_panels.items(), start=1):
        axes = figure.add_subplot(1, len(visible_panels), panel_index, title=title, xlabel="Round")
        lines = [
            axes.plot(
                *zip(*points, strict=True),
                color=_COLORS[curve_index % len(_COLORS)],
                marker=_MARKERS[curve_index % len(_MARKERS)],
            )[0]
            for curve_index, points in enumerate(curves.values())
        ]
        if chosen is not None:
            axes.axvline(chosen, color="#999999", linestyle=":", zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        for text in axes.legend(lines, list(curves), frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)  # A run's name may contain dollar signs.
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    return file.getvalue()


def plot_run(summary: dict[str, Any]) -> bytes:
    """Returns the report's curves as SVG."""
    panels = {
        "BER (lower is better)": {name: get_curve(summary, name, "ber") for name in ("labels", "test", "validation")},
        "Change from the originals, % of pixels": {
            name: get_curve(summary, "tuning", name) for name in ("added", "removed")
        },
        "Edge contrast (higher is better)": {"masks": get_curve(summary, "tuning", "edge_contrast")},
    }
    return plot_panels(panels, kind="svg", chosen=summary["chosen_round"])

# SPDX-License-Identifier: GPL-2.0
"""A case's results as an SVG image. Only this module needs matplotlib."""

import io
import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from .cases import OURS, STOCK, Case
from .results import Result

Series = Mapping[str, Sequence[Result]]

COLOURS = {STOCK: "#d55e00", OURS: "#0072b2"}  # told apart by the colour-blind too
TITLES = {
    "iops": "IOPS",
    "iops_per_core": "IOPS per core",
    "mib_per_s": "MiB/s",
    "latency_us": "Mean latency in \N{MICRO SIGN}s (lower is better)",
    "percentiles": "Latency in \N{MICRO SIGN}s, on a logarithmic scale (lower is better)",
}


def _lines(axes: Axes, figure: str, series: Series) -> None:
    # Evenly spaced, since steps mostly double.
    steps = sorted({row.step for rows in series.values() for row in rows if row.step})
    for label, all_rows in series.items():
        rows = [row for row in all_rows if getattr(row, figure) is not None]
        values, colour = [getattr(row, figure) for row in rows], COLOURS[all_rows[0].target]
        places = [steps.index(row.step) for row in rows if row.step]
        if len(places) < len(values):
            axes.axhline(values[0], color=colour, linestyle=":", label=f"{label}, on all CPUs")
            axes.update_datalim([(0, values[0])])
        else:
            style = "s--" if all_rows[0].polled else "o-"
            axes.plot(places, values, style, color=colour, label=label)
    axes.set_xticks(range(len(steps)), list(map(str, steps)))


def _bars(axes: Axes, figure: str, series: Series) -> None:
    for label, (row, *_) in series.items():
        bar = axes.bar(label, getattr(row, figure) or 0, 0.5, color=COLOURS[row.target])
        axes.bar_label(bar, fmt="{:,.0f}")


def _percentiles(axes: Axes, series: Series) -> None:
    ranks = sorted({rank for rows in series.values() for rank in rows[0].percentiles}, key=float)
    width, least = 0.8 / len(series), math.inf
    for number, (label, (row, *_)) in enumerate(series.items()):
        places = [0, *(1 + ranks.index(rank) for rank in row.percentiles)]
        shift = (number - (len(series) - 1) / 2) * width
        values, colour = [row.latency_us, *row.percentiles.values()], COLOURS[row.target]
        least = min(least, *values)
        bars = axes.bar([x + shift for x in places], values, width, color=colour, label=label)
        axes.bar_label(bars, fmt="{:,.1f}", fontsize="small")
    axes.set_yscale("log")  # a tail can be a thousand times the median
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(10 ** math.floor(math.log10(max(least, 1) / 2)), max(axes.dataLim.ymax, 1) * 2)
    axes.set_xticks(range(1 + len(ranks)), ["mean", *(f"p{float(rank):g}" for rank in ranks)])


def draw(case: Case, series: Series) -> bytes:
    sheet = Figure(figsize=(10, 3.4), layout="constrained")
    for number, figure in enumerate(case.figures, 1):
        axes = sheet.add_subplot(1, len(case.figures), number)
        if figure == "percentiles":
            _percentiles(axes, series)
        elif case.step:
            _lines(axes, figure, series)
        else:
            _bars(axes, figure, series)
        axes.set_title(TITLES[figure], loc="left")
        axes.set_xlabel(case.step)
        if figure != "percentiles":
            axes.set_ylim(0, axes.dataLim.ymax * 1.15 if axes.dataLim.ymax > 0 else 1)
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e4e4")
        axes.set_axisbelow(True)
    handles, labels = sheet.axes[0].get_legend_handles_labels()
    if handles:
        sheet.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False)
    image = io.BytesIO()
    sheet.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()

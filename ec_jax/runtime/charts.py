"""Matplotlib charts in a shared style, as inline SVG for the reports or as PNG files."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ec_jax.runtime.files import open_atomic

_FIGURE_INCHES = 10.5, 3
_PANEL_INCHES = 4, 2.9  # Small enough that a phone shows the text of a report's chart at full size.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ec_jax",
    "text.parse_math": False,  # A class name such as $x$ must not be typeset as mathematics.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=["#2b6cb0", "#dd6b20", "#38a169", "#805ad5", "#718096", "#d53f8c"]),
}


def format_epoch_axis(axes: Axes, label: str) -> None:
    """Labels the x axis, and puts its ticks on integers."""
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, min_n_ticks=1))


@contextlib.contextmanager
def save_figure(path: Path, size: tuple[float, float] = _FIGURE_INCHES) -> Iterator[Figure]:
    """Yields a figure of `size` inches to draw on, and saves it as a PNG file when the block ends."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        with open_atomic(path, binary=True) as file:
            figure.savefig(file, format="png", dpi=90)


@mpl.rc_context(_STYLE)
def render_svg(draw: Callable[..., None], *arguments: Any) -> str:
    """Calls `draw(figure, *arguments)` on a new figure, and returns it as an `<svg>` element."""
    figure = Figure(figsize=_PANEL_INCHES, layout="constrained")
    draw(figure, *arguments)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def plot_metric(figure: Figure, metrics: list[dict[str, Any]], key: str, title: str) -> None:
    """Plots the metric `key` of per-epoch records, one line per stage. A stage has the same colour in all charts."""
    axes = figure.subplots()
    for index, stage in enumerate(dict.fromkeys(record["stage"] for record in metrics)):
        if records := [record for record in metrics if record["stage"] == stage and key in record]:
            epochs, values = ([record[name] for record in records] for name in ("epoch", key))
            axes.plot(epochs, values, f"C{index}", label=stage, marker="o", markersize=3, markevery=[-1])
    axes.set_title(title)
    format_epoch_axis(axes, "epoch")
    if key.endswith("accuracy"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if 1 <= len(axes.lines) <= 6:
        axes.legend()


def plot_learning_times(figure: Figure, times: np.ndarray, epochs: int, groups: dict[str, np.ndarray]) -> None:
    """Draws a stacked histogram of learning times, with a layer for each mask in `groups`.

    Examples that were never learned have the time `epochs + 1`, and are drawn in a separate panel.
    """
    learned, never = figure.subplots(1, 2, width_ratios=(10, 1))
    below = np.zeros(epochs + 2)
    for name, mask in groups.items():
        above = below + np.bincount(times[mask], minlength=epochs + 2)
        learned.stairs(above[1:-1], np.arange(epochs + 1) + 0.5, baseline=below[1:-1], fill=True, label=name)
        never.bar("never", above[-1] - below[-1], bottom=below[-1])
        below = above
    for axes in learned, never:
        axes.set_ylim(0, 1.05 * below.max())
    never.set_yticks([])
    never.spines["left"].set_visible(False)
    format_epoch_axis(learned, "epoch at which the example was learned")
    learned.set_ylabel("examples")
    learned.legend()

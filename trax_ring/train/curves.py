"""The plot of a run's history."""

import math
from pathlib import Path

import numpy as np

from trax_ring.storage.files import atomic_path
from trax_ring.train.history import History

_MAX_PANELS = 24
_COLOURS = {"train": "tab:blue", "eval": "tab:orange"}


def draw(history: History, path: Path) -> None:
    """Writes a plot with one panel per metric, and one line per mode."""
    from matplotlib.figure import Figure

    names = sorted({name for mode in history.modes for name in history.metrics_for_mode(mode)})
    n_left_out, names = len(names[_MAX_PANELS:]), names[:_MAX_PANELS]
    n_columns = min(3, len(names))
    n_rows = math.ceil(len(names) / n_columns)
    figure = Figure(figsize=(4 * n_columns, 2.6 * n_rows))
    figure.subplots_adjust(0.07, 0.2 / n_rows, 0.98, 1 - 0.12 / n_rows, wspace=0.3, hspace=0.5)
    for i, name in enumerate(names):
        axes = figure.add_subplot(n_rows, n_columns, i + 1)
        for mode in history.modes:
            if points := history.get(mode, name):
                steps, values = np.array(points, float).T
                style = ".-" if len(points) < 50 else "-"
                axes.plot(steps, values, style, label=mode, color=_COLOURS.get(mode))
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
        axes.legend(loc="best", fontsize=8)
    if n_left_out:
        figure.text(0.01, 0.005, f"{n_left_out} more metrics are only in the logs.")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=90)

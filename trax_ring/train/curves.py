"""The plot of the history of one run or several."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from trax_ring.train.history import History

_MAX_PANELS = 24
_COLOURS = {"train": "tab:blue", "eval": "tab:orange"}


def names_in(histories: Iterable[History]) -> list[str]:
    """The metrics that any of them has in any mode."""
    return sorted({n for each in histories for m in each.modes for n in each.metrics_for_mode(m)})


def draw(histories: Mapping[str, History], names: Sequence[str], path: Path) -> None:
    """Writes a plot with one panel per metric, and one line per run and mode.

    One run has a colour for each mode. Several have one each, and are dashed on training data.
    """
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    n_left_out, names = len(names[_MAX_PANELS:]), names[:_MAX_PANELS]
    n_columns = min(3, len(names))
    n_rows = math.ceil(len(names) / n_columns)
    # The legend stands below the panels, in as many columns. Heights are in inches.
    n_entries = sum(len(history.modes) for history in histories.values())
    below = 0.6 + 0.2 * math.ceil(n_entries / n_columns)
    height = 2.6 * n_rows - 0.5 + below
    figure = Figure(figsize=(4 * n_columns, height))
    figure.subplots_adjust(0.2 / n_columns, below / height, 0.98, 1 - 0.3 / height, 0.3, 0.5)
    colours = colormaps["tab10" if len(histories) <= 10 else "tab20"]
    lines, are_several = {}, len(histories) > 1
    for i, name in enumerate(names):
        axes = figure.add_subplot(n_rows, n_columns, i + 1)
        for number, (run, history) in enumerate(histories.items()):
            for mode in (mode for mode in history.modes if history.get(mode, name)):
                steps, values = np.array(history.get(mode, name), float).T
                colour = colours(number % colours.N) if are_several else _COLOURS.get(mode)
                dashes = "--" if are_several and mode == "train" else "-"
                dots = "." if len(steps) < 50 else ""
                (lines[number, f"{run} {mode}"],) = axes.plot(
                    steps, values, dots + dashes, color=colour
                )
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
    keys = sorted(lines)
    labels = [label.strip().replace("$", r"\$") for _, label in keys]
    figure.legend(
        [lines[key] for key in keys], labels, loc="lower center", ncols=n_columns, fontsize=8
    )
    if n_left_out:
        figure.text(0.01, 0.005, f"{n_left_out} more metrics are only in the logs.", size=8)
    figure.savefig(path, dpi=90)

"""The joint angles as a plot."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from trax_ring.motion.report.curves import extremes, panels
from trax_ring.motion.tracking import Motion
from trax_ring.storage.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS = 6000  # of a curve: a few to each pixel
_ESTIMATE, _OFF_AXIS, _TRUTH = "#1f6fd0", "#d9822b", "#a9b0ba"


def plot_angles(
    path: PathLike,
    motion: Motion,
    names: Sequence[str] | None = None,
    *,
    truth: ArrayLike | None = None,
    start: float = 0.0,
) -> None:
    """Plots each joint's angle and uncertainty, with the true angle if [T, N, 4] `truth` is given.

    The suffix of `path` chooses the format: .png, .svg or .pdf. The first sample is at `start`.
    """
    from matplotlib.figure import Figure

    shown = panels(motion, names, truth)
    stride = -(-len(motion.time) // POINTS)
    time = start + motion.time[::stride]
    figure = Figure(figsize=(11, 0.6 + 3.6 * len(shown)), layout="constrained")
    rows = figure.subplots(2 * len(shown), sharex=True, height_ratios=[3, 1] * len(shown))
    for upper, lower, panel in zip(rows[::2], rows[1::2], shown, strict=True):
        for axes, curve, label, color, width in (
            (upper, panel.true_angle, "truth", _TRUTH, 3),
            (upper, panel.off_axis, "off the axis", _OFF_AXIS, 1),
            (upper, panel.angle, "angle", _ESTIMATE, 1),
            (lower, panel.error, "error in 3-D", _TRUTH, 1),
            (lower, panel.uncertainty, "uncertainty", _ESTIMATE, 1),
        ):
            if curve is not None:
                axes.plot(time, extremes(curve, stride), color=color, lw=width, label=label)
        for axes, low, high in (
            (upper, panel.angle - panel.uncertainty, panel.angle + panel.uncertainty),
            (lower, 0 * panel.uncertainty, panel.uncertainty),
        ):
            band = extremes(low, stride), extremes(high, stride)
            axes.fill_between(time, *band, color=_ESTIMATE, alpha=0.25, lw=0)
            axes.set(ylabel="degrees", xmargin=0)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
        figures = ", ".join(f"{name} {value}" for name, value in panel.figures().items())
        title = f"{panel.title}: {panel.kind}\n{figures}"
        upper.set_title(title, loc="left", fontsize=10, parse_math=False)
    rows[-1].set_xlabel("time (s)")
    save(figure, path)


def save(figure: "Figure", path: PathLike) -> None:
    """Writes a figure whole or not at all."""
    with atomic_path(path) as partial, warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which is no reason for alarm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial, dpi=130)

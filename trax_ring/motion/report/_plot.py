"""The joint angles as a picture."""

import warnings
from collections.abc import Sequence

from numpy.typing import ArrayLike

from trax_ring._files import PathLike, atomic_path
from trax_ring.motion.report._curves import extremes, panels
from trax_ring.motion.tracking import Motion

_POINTS = 6000  # of a curve: a few to each pixel
_ESTIMATE, _OFF_AXIS, _TRUTH = "#1f6fd0", "#d9822b", "#333333"


def plot_angles(
    path: PathLike,
    motion: Motion,
    names: Sequence[str] | None = None,
    *,
    truth: ArrayLike | None = None,
) -> None:
    """Plots each joint's angle and uncertainty, with the true angle if [T, N, 4] `truth` is given.

    The suffix of `path` chooses the format: .png, .svg or .pdf.
    """
    from matplotlib.figure import Figure

    shown = panels(motion, names, truth)
    stride = -(-len(motion.time) // _POINTS)
    time = motion.time[::stride]
    figure = Figure(figsize=(11, 1 + 2.6 * len(shown)), layout="constrained")
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(rows, shown, strict=True):
        low, high = (extremes(panel.angle + sign * panel.uncertainty, stride) for sign in (-1, 1))
        axes.fill_between(time, low, high, color=_ESTIMATE, alpha=0.25, lw=0, label="uncertainty")
        for curve, color, label in (
            (panel.true_angle, _TRUTH, "truth"),
            (panel.off_axis, _OFF_AXIS, "off the axis"),
            (panel.angle, _ESTIMATE, "angle"),
        ):
            if curve is not None:
                axes.plot(time, extremes(curve, stride), color=color, lw=1, label=label)
        figures = ", ".join(f"{name} {value}" for name, value in panel.figures().items())
        title = f"{panel.title}: {panel.kind}\n{figures}"
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.set(ylabel="degrees", xmargin=0)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
    rows[-1].set_xlabel("time (s)")
    with atomic_path(path) as partial, warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which is no reason for alarm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial, dpi=130)

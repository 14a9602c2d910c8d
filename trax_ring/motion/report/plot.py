"""Plots of the joint angles, and of a recording's samples."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from trax_ring.motion.formats import Recording
from trax_ring.motion.formats.units import DEGREE
from trax_ring.motion.report.curves import extremes, panels
from trax_ring.motion.tracking import Motion
from trax_ring.storage.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 6000  # of a curve: a few to each pixel
_ESTIMATE, _OFF_AXIS, _TRUTH = "#1f6fd0", "#d9822b", "#a9b0ba"
_AXES = {"x": "#d1495b", "y": "#2a9d68", "z": "#1f6fd0"}
_GAP = "#a9b0ba"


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
    stride = -(-len(motion.time) // _POINTS)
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
    _save(figure, path)


def plot_samples(path: PathLike, recording: Recording) -> None:
    """Plots each sensor's instruments over time, with gaps shaded and clipping marked.

    The suffix of `path` chooses the format: .png, .svg or .pdf.
    """
    from matplotlib.figure import Figure

    instruments = {
        "acc": ("acceleration (m/s²)", recording.acc),
        "gyr": ("angular velocity (°/s)", recording.gyr / DEGREE),
    }
    if recording.mag is not None:
        instruments["mag"] = ("magnetic field", recording.mag)
    n_bodies, stride = len(recording.names), -(-len(recording.acc) // _POINTS)
    time = recording.times[::stride]
    figure = Figure(figsize=(6 * len(instruments), 0.7 + 2 * n_bodies), layout="constrained")
    grid = figure.subplots(n_bodies, len(instruments), sharex=True, squeeze=False)
    for body, row in enumerate(grid):
        row[0].set_ylabel(recording.names[body], parse_math=False)
        source = recording.sensors[body] if recording.sensors else None
        gaps = [(start, end - start) for start, end in recording.gaps(body)]
        for axes, (key, (title, samples)) in zip(row, instruments.items(), strict=True):
            for curve, (axis, color) in zip(samples[:, body].T, _AXES.items(), strict=True):
                axes.plot(time, extremes(curve, stride), color=color, lw=0.7, label=axis)
            across = axes.get_xaxis_transform()
            axes.broken_barh(gaps, (0, 1), color=_GAP, alpha=0.4, transform=across, label="gap")
            clipped = list(source.clipped.get(key, ())[:_POINTS]) if source else []
            axes.plot(clipped, [0.98] * len(clipped), "kv", ms=3, transform=across, label="clipped")
            axes.set(title="" if body else title, xlim=recording.times[[0, -1]])
            axes.grid(alpha=0.3)
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    _save(figure, path)


def _save(figure: "Figure", path: PathLike) -> None:
    """Writes a figure whole or not at all."""
    with atomic_path(path) as partial, warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which is no reason for alarm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial, dpi=130)

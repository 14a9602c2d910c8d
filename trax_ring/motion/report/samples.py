"""A recording's samples as a plot."""

from trax_ring.motion.formats import Recording
from trax_ring.motion.formats.units import DEGREE
from trax_ring.motion.report.curves import extremes
from trax_ring.motion.report.plot import POINTS, save
from trax_ring.storage.files import PathLike

_AXES = {"x": "#d1495b", "y": "#2a9d68", "z": "#1f6fd0"}
_GAP = "#a9b0ba"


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
    n_bodies, stride = len(recording.names), -(-len(recording.acc) // POINTS)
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
            clipped = list(source.clipped.get(key, ())[:POINTS]) if source else []
            axes.plot(clipped, [0.98] * len(clipped), "kv", ms=3, transform=across, label="clipped")
            axes.set(title="" if body else title, xlim=recording.times[[0, -1]])
            axes.grid(alpha=0.3)
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    save(figure, path)

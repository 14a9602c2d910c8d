"""The report: one HTML file that needs nothing else."""

import base64
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.report import skeleton
from trax_ring.motion.report.curves import Panel, body_names, extremes, panels
from trax_ring.motion.tracking import Motion, align_heading
from trax_ring.storage.files import PathLike
from trax_ring.storage.pages import write_page

_MOST_VALUES = 1_500_000  # of two bytes each: 4 MB in base64
_LARGEST = 2**15 - 1  # of an int16, whose most negative value stands for NaN


def write_report(
    path: PathLike,
    motion: Motion,
    names: Sequence[str] | None = None,
    *,
    truth: ArrayLike | None = None,
    warnings: Sequence[str] = (),
    assumptions: Sequence[str] = (),
    title: str = "Motion report",
    start: float = 0.0,
) -> None:
    """Writes a page with the joint angles, their uncertainty, and a stick figure to play.

    Long recordings are thinned, peaks kept, so that the page stays under 5 MB.

    Args:
      path: The .html file.
      motion: What `track` returned. Its own warnings are always shown.
      names: One for each body.
      truth: [T, N, 4] true orientations to show beside the estimate, NaN where unknown.
      warnings: More to warn of, such as a `Recording`'s warnings.
      assumptions: What was assumed, such as a `Recording`'s assumptions.
      title: The page's heading.
      start: The time of the first sample.
    """
    shown = panels(motion, names, truth)
    names = body_names(motion, names)
    write_page(
        path,
        __package__,
        title=title,
        facts=f"{', '.join(names)} · {len(motion.time) / motion.rate:.1f} s at {motion.rate:g} Hz",
        warnings=[*warnings, *motion.warnings],
        assumptions=assumptions,
        panels=shown,
        data=_data(motion, names, shown, truth) | {"start": start},
    )


def _data(
    motion: Motion, names: list[str], shown: list[Panel], truth: ArrayLike | None
) -> dict[str, object]:
    """What the scripts draw, thinned to the page's budget."""
    poses = {"estimate": motion.quaternions}
    if truth is not None:
        # Heading cannot be measured, so the truth is turned to face as the estimate does.
        poses["truth"] = align_heading(np.asarray(truth, float), motion.quaternions, motion.parents)
    curves = [
        {
            "angle": panel.angle,
            "uncertainty": panel.uncertainty,
            "offAxis": panel.off_axis,
            "truth": panel.true_angle,
            "error": panel.error,
        }
        for panel in shown
    ]
    n_curves = sum(curve is not None for chart in curves for curve in chart.values())
    n_values = sum(pose.size for pose in poses.values()) + n_curves * len(motion.time)
    stride = math.ceil(n_values / _MOST_VALUES)
    return {
        "step": stride / motion.rate,
        "frames": len(motion.time[::stride]),
        "names": names,
        "parents": [int(parent) for parent in motion.parents],
        "bones": skeleton.bones(motion),
        "poses": {kind: _packed(pose[::stride]) for kind, pose in poses.items()},
        "charts": [
            {k: _packed(extremes(curve, stride)) for k, curve in chart.items() if curve is not None}
            for chart in curves
        ],
    }


def _packed(values: np.ndarray) -> dict[str, object]:
    """Values as little-endian int16 in base64, and what to multiply them by."""
    known = np.isfinite(values)
    scale = (float(np.abs(values[known]).max(initial=0)) or 1.0) / _LARGEST
    counts = np.where(known, np.round(values / scale), -_LARGEST - 1).astype("<i2")
    return {"scale": scale, "bytes": base64.b64encode(counts.tobytes()).decode()}

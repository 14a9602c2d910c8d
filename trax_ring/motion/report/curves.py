"""The curves and figures that are shown for each joint, in whatever medium."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.tracking import Motion, orientation_errors
from trax_ring.motion.tracking import rotations as rot


@dataclasses.dataclass(frozen=True)
class Panel:
    """One joint, or one body that is joined to nothing. Curves are [T], in degrees.

    Attributes:
      title: The bodies concerned.
      kind: What the angle measures.
      angle: The joint's angle, or the lone body's tilt away from where it began.
      uncertainty: The expected error.
      off_axis: How far the axis swings from its mean direction, unless the joint is a hinge.
      true_angle: `angle` by the ground truth, NaN where that is not valid.
      error: The angle of the whole rotation between estimate and truth.
    """

    title: str
    kind: str
    angle: np.ndarray
    uncertainty: np.ndarray
    off_axis: np.ndarray | None = None
    true_angle: np.ndarray | None = None
    error: np.ndarray | None = None

    def figures(self) -> dict[str, str]:
        """The range and the mean errors, by name."""
        is_known = np.isfinite(self.angle + self.uncertainty)
        if not is_known.any():
            return {"range": "unknown"}
        low, high = self.angle[is_known].min(), self.angle[is_known].max()
        figures = {
            "range": f"{high - low:.1f}° ({low:z.1f}° to {high:z.1f}°)",
            "mean uncertainty": f"{self.uncertainty[is_known].mean():.1f}°",
        }
        if self.error is not None:
            known = self.error[np.isfinite(self.error)]
            figures["mean error"] = f"{known.mean():.1f}°" if len(known) else "unknown"
        return figures


def describe(
    motion: Motion, names: Sequence[str] | None = None, *, truth: ArrayLike | None = None
) -> list[str]:
    """One line for each joint: its kind, range, uncertainty and, given [T, N, 4] truth, error."""
    return [
        f"{panel.title}: {panel.kind}; "
        + ", ".join(f"{name} {figure}" for name, figure in panel.figures().items())
        for panel in panels(motion, names, truth)
    ]


def body_names(motion: Motion, names: Sequence[str] | None) -> list[str]:
    """The given names, one for each body, or numbered ones."""
    n_bodies = len(motion.parents)
    if names is None:
        return [f"body{i}" for i in range(n_bodies)]
    if isinstance(names, str) or len(names) != n_bodies:
        raise ValueError(f"Give one name for each of the {n_bodies} bodies, not {names!r}.")
    return [str(name) for name in names]


def panels(motion: Motion, names: Sequence[str] | None, truth: ArrayLike | None) -> list[Panel]:
    """A panel for each joint and each lone body."""
    names = body_names(motion, names)
    errors = None
    if truth is not None:
        truth = np.asarray(truth, float)
        if truth.shape != motion.quaternions.shape:
            raise ValueError(f"truth has shape {truth.shape}, not {motion.quaternions.shape}.")
        truth = np.where(truth.any(-1, keepdims=True), rot.unit(truth), np.nan)
        errors = np.degrees(orientation_errors(motion.quaternions, truth, motion.parents))
    result = []
    for body, parent in enumerate(motion.parents):
        if parent >= 0:
            panel = _joint(motion, body, f"{names[parent]} → {names[body]}", truth)
        elif body not in motion.parents:
            panel = _lone_body(motion, body, names[body], truth)
        else:
            continue
        result.append(dataclasses.replace(panel, error=None if errors is None else errors[:, body]))
    return result


def axis_in_parent(motion: Motion, body: int) -> np.ndarray:
    """[T, 3] a joint's axis as its parent sees it; NaN where the motion is unknown."""
    return rot.rotate(motion.relative[:, body], motion.hinge_axes[body])


def mean_axis(axes: np.ndarray) -> np.ndarray:
    """The mean of those of [T, 3] vectors that are known."""
    return np.nansum(axes, axis=0) / max(np.isfinite(axes[:, 0]).sum(), 1)


def extremes(curve: np.ndarray, stride: int) -> np.ndarray:
    """About every `stride`-th value of a curve, chosen so that no peak is lost.

    Each stretch of twice that length gives its lowest and its highest value, in their order.
    """
    stretches = np.pad(curve, (0, -len(curve) % (2 * stride)), "edge").reshape(-1, 2 * stride)
    picks = np.sort([stretches.argmin(axis=1), stretches.argmax(axis=1)], axis=0).T
    return np.take_along_axis(stretches, picks, axis=1).ravel()[: -(-len(curve) // stride)]


def _joint(motion: Motion, body: int, title: str, truth: np.ndarray | None) -> Panel:
    axis, angle = motion.hinge_axes[body], np.degrees(motion.joint_angles[:, body])
    direction = ", ".join(f"{component:z.2f}" for component in axis)
    off_axis = true_angle = None
    if not motion.is_hinge[body]:
        swinging = axis_in_parent(motion, body)
        off_axis = _degrees_between(swinging, mean_axis(swinging))
    if truth is not None:
        true = rot.between(truth[:, motion.parents[body]], truth[:, body])
        miss = rot.twist(rot.between(motion.relative[:, body], true), axis)
        true_angle = angle + np.degrees(rot.wrapped(miss))
    kind = "hinge about" if motion.is_hinge[body] else "no hinge, turns most about"
    uncertainty = np.degrees(motion.uncertainty[:, body])
    return Panel(title, f"{kind} ({direction})", angle, uncertainty, off_axis, true_angle)


def _lone_body(motion: Motion, body: int, name: str, truth: np.ndarray | None) -> Panel:
    up = rot.matrix(motion.quaternions[:, body])[:, 2]
    first = up[np.isfinite(up[:, 0]).argmax()]
    true_angle = None
    if truth is not None:
        true_angle = _degrees_between(rot.matrix(truth[:, body])[:, 2], first)
    tilt, uncertainty = _degrees_between(up, first), np.degrees(motion.uncertainty[:, body])
    return Panel(name, "tilt from the first pose", tilt, uncertainty, true_angle=true_angle)


def _degrees_between(vectors: np.ndarray, other: np.ndarray) -> np.ndarray:
    across = np.linalg.norm(np.cross(vectors, other), axis=1)
    return np.degrees(np.arctan2(across, vectors @ other))

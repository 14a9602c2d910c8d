"""Tracking a whole recording."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring._files import PathLike
from trax_ring._progress import progress_bar
from trax_ring.motion.tracking import _joints, _offline, _samples, _setup
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._bare import Bare
from trax_ring.motion.tracking._link import LARGEST_LEAN
from trax_ring.motion.tracking._online import Causal
from trax_ring.motion.tracking._result import Motion
from trax_ring.motion.tracking._skeleton import Poses

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_BAR_STEPS = 1000


def track(
    acc: ArrayLike,
    gyr: ArrayLike,
    rate: float,
    parents: Sequence[int] | None = None,
    joint_axes: ArrayLike | None = None,
    online: bool = False,
    *,
    method: str = "fused",
    low_pass: bool = False,
    weights: PathLike | None = None,
    zero_pose: float | tuple[float, float] | None = None,
    progress: bool = False,
) -> Motion:
    """Estimates the orientations and joint angles of N linked bodies from their IMUs.

    Args:
      acc: [T, N, 3] in m/s², reading +9.81 upwards at rest. Missing samples are NaN, as is
        every sample of a body without an IMU.
      gyr: [T, N, 3] in rad/s, likewise.
      rate: Samples per second.
      parents: Each body's parent, or -1 for a root. The default is a chain.
      joint_axes: [N, 3], the axis of each body's hinge to its parent in its own frame, or zeros
        if that is unknown or the joint is no hinge.
      online: Whether orientations and uncertainty use only the samples up to their own, as
        `Tracker` does. Axes, and so the angles about them, still come from all samples.
      method: "fused" joins the network with the physics of the joints. "ring" is the bare
        network, run forwards once.
      low_pass: Whether to smooth the bare network's output as its authors do.
      weights: The network's, as for `load_ring`. The default is the published set "rate", or
        "100hz" for the bare network at that rate.
      zero_pose: The time in s, or the times from and to which, all joint angles are zero.
      progress: Whether to show a progress bar on a terminal or in a notebook.
    """
    readings = _samples.checked(acc, gyr)
    n_samples, n_bodies, _ = readings.shape
    parents = range(-1, n_bodies - 1) if parents is None else parents
    setup = _setup.checked(parents, n_bodies, rate, joint_axes, method, weights)
    if not _samples.is_present(readings).any():
        raise ValueError("There is nothing to track: no body has a sample with six finite numbers.")
    if low_pass and (online or method != "ring"):
        raise ValueError(
            "low_pass smooths the bare network both ways: it needs method='ring' and online=False."
        )
    zero = None if zero_pose is None else _samples_at(zero_pose, n_samples, setup.rate)

    with progress_bar("Tracking", total=_BAR_STEPS, bar_format=_BAR, shown=progress) as bar:

        def report(share: float) -> None:
            bar.update(min(share * _BAR_STEPS, _BAR_STEPS - bar.n))

        if method == "fused" and not online:
            poses, lever_arms, warnings = _offline.estimate(setup, readings, report)
        else:
            estimator = Bare(setup, low_pass) if method == "ring" else Causal(setup)
            poses = estimator.push(readings, True, report)
            lever_arms, warnings = estimator.lever_arms, estimator.warnings
    warnings = _samples.doubts(readings, setup.rate) + warnings
    return _motion(setup, poses, lever_arms, zero, warnings)


def _samples_at(zero_pose: float | tuple[float, float], n_samples: int, rate: float) -> slice:
    times = np.asarray(zero_pose, float).ravel()
    if len(times) not in (1, 2) or not 0 <= times[0] <= times[-1] <= n_samples / rate:
        raise ValueError(
            f"zero_pose={zero_pose} must be a time or a (start, end) pair of times within the "
            f"recording, which lasts {n_samples / rate:g} s."
        )
    return slice(min(round(times[0] * rate), n_samples - 1), round(times[-1] * rate) + 1)


def _motion(
    setup: _setup.Setup,
    poses: Poses,
    lever_arms: np.ndarray,
    zero: slice | None,
    warnings: list[str],
) -> Motion:
    quaternions, uncertainty = poses
    relative = rot.joint_rotations(quaternions, setup.parents)
    axes, is_hinge = np.zeros_like(setup.axes), np.zeros(len(setup.axes), bool)
    angles = np.full(uncertainty.shape, np.nan)
    for body in np.flatnonzero(np.greater_equal(setup.parents, 0)):
        given = setup.axes[body]
        joint = _joints.describe(relative[:, body], uncertainty[:, body], given, zero)
        axes[body], is_hinge[body], angles[:, body] = joint
        if given.any() and (off := np.arccos(min(1, joint.axis @ given))) > LARGEST_LEAN / 2:
            warnings.append(
                f"Body {body} turns about an axis {np.degrees(off):.0f}° from the given one."
            )
    return Motion(
        quaternions=quaternions,
        relative=rot.continuous(relative),
        hinge_axes=axes,
        is_hinge=is_hinge,
        joint_angles=angles,
        uncertainty=uncertainty,
        lever_arms=lever_arms,
        rate=setup.rate,
        parents=setup.parents,
        warnings=tuple(warnings),
    )

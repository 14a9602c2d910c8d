"""Tracking a whole recording."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.tracking import joints, offline, samples
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.bare import NetworkOnly
from trax_ring.motion.tracking.calibration import Calibration
from trax_ring.motion.tracking.causal import Causal
from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.link import LARGEST_LEAN
from trax_ring.motion.tracking.result import Motion
from trax_ring.motion.tracking.setup import Setup, checked_setup
from trax_ring.motion.tracking.skeleton import Skeleton
from trax_ring.storage.files import PathLike
from trax_ring.support.progress import progress_bar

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
    mag: ArrayLike | None = None,
    calibration: Calibration | PathLike | None = None,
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
      mag: [T, N, 3], the magnetic field in any unit, along the axes of `acc`. It need not be
        calibrated. NaN marks missing samples, and bodies without a magnetometer.
      calibration: `Motion.calibration` of a recording with the same sensors in the same places,
        or its file. The estimate starts from it, and the joints keep its axes and zero poses.
      method: "fused" follows the physics of sensors and joints, and asks the network about
        bodies without a sensor. "ring" is the bare network, run forwards once.
      low_pass: Whether to smooth the bare network's output as its authors do.
      weights: The network's, as for `load_ring`. The default is the published set "rate", or
        "100hz" for the bare network at that rate. If you name weights, the network is also a prior
        on joints with a sensor on both sides, which helps where sensors are loose.
      zero_pose: The time in s, or the times from and to which, all joint angles are zero.
      progress: Whether to show a progress bar on a terminal or in a notebook.
    """
    readings = samples.checked(acc, gyr)
    n_samples, n_bodies, _ = readings.shape
    parents = range(-1, n_bodies - 1) if parents is None else parents
    setup = checked_setup(parents, n_bodies, rate, joint_axes, method, weights, calibration)
    field, is_present = samples.checked_field(mag, readings, method), samples.is_present(readings)
    if not is_present.any():
        raise ValueError("There is nothing to track: no body has a sample with six finite numbers.")
    if low_pass and (online or method != "ring"):
        raise ValueError(
            "low_pass smooths the bare network both ways: it needs method='ring' and online=False."
        )
    zero = None if zero_pose is None else _samples_at(zero_pose, n_samples, setup.rate)
    skeleton = Skeleton(setup.parents, setup.axes, np.asarray(is_present.any(0)))
    no_body, no_joint = skeleton.blanks(~is_present)
    if zero and (lacking := no_joint[zero].all(0) & np.greater_equal(setup.parents, 0)).any():
        raise ValueError(
            f"zero_pose={zero_pose} lies in a gap of body {lacking.argmax()} or its parent. "
            "Name another time."
        )
    cleaned = samples.Preprocessor(n_bodies, setup.rate)(readings)
    findings = samples.implausible(readings, setup.rate) + samples.jumps(cleaned, setup.rate)
    del readings

    with progress_bar("Tracking", total=_BAR_STEPS, bar_format=_BAR, shown=progress) as bar:

        def report(share: float) -> None:
            bar.update(min(share * _BAR_STEPS, _BAR_STEPS - bar.n))

        if method == "fused" and not online:
            cleaned = samples.with_lookahead(cleaned, setup.rate)
            poses, learned = offline.estimate(setup, skeleton, cleaned, field, report)
        else:
            estimator = (
                NetworkOnly(setup, low_pass) if method == "ring" else Causal(setup, skeleton)
            )
            poses = estimator.push(cleaned, field, True, report)
            learned = estimator.learned
    findings += learned.findings
    findings += skeleton.findings() if method == "fused" else []

    quaternions, uncertainty, heading = poses
    relative = rot.continuous(rot.joint_rotations(quaternions, setup.parents))
    uncertainty[no_joint] = np.nan
    trusted = np.where(skeleton.blanks(cleaned.has_jumped)[1], np.nan, uncertainty)
    frames, is_hinge, angles = _joints(setup, relative, trusted, zero)
    quaternions[no_body] = heading[no_body] = relative[no_joint] = np.nan
    return Motion(
        quaternions=quaternions,
        relative=relative,
        hinge_axes=frames.axes,
        is_hinge=is_hinge,
        joint_angles=angles,
        uncertainty=uncertainty,
        lever_arms=learned.lever_arms(n_bodies),
        rate=setup.rate,
        parents=setup.parents,
        findings=(*findings, *_axis_findings(setup, frames.axes, is_hinge)),
        heading_uncertainty=None if mag is None else heading,
        calibration=Calibration.of(setup.parents, skeleton.has_sensor, frames, learned),
    )


def _samples_at(zero_pose: float | tuple[float, float], n_samples: int, rate: float) -> slice:
    times = np.asarray(zero_pose, float).ravel()
    if len(times) not in (1, 2) or not 0 <= times[0] <= times[-1] <= n_samples / rate:
        raise ValueError(
            f"zero_pose={zero_pose} must be a time or a (start, end) pair of times within the "
            f"recording, which lasts {n_samples / rate:g} s."
        )
    return slice(min(round(times[0] * rate), n_samples - 1), round(times[-1] * rate) + 1)


def _joints(
    setup: Setup, relative: np.ndarray, uncertainty: np.ndarray, zero: slice | None
) -> tuple[joints.Frames, np.ndarray, np.ndarray]:
    """All joints' frames, whether each is a hinge, and their angles."""
    n_bodies, known = len(setup.parents), setup.calibration
    frames = joints.Frames(setup.axes.copy(), np.tile(rot.IDENTITY, (n_bodies, 1)))
    is_hinge, angles = np.zeros(n_bodies, bool), np.full(uncertainty.shape, np.nan)
    has_angle = ~np.isnan(uncertainty[zero or slice(None)]).all(0)
    for body in np.flatnonzero(np.greater_equal(setup.parents, 0) & has_angle):
        own = joints.Frames(*(field[body] for field in known.joints)) if known else None
        found = joints.describe(
            relative[:, body], uncertainty[:, body], setup.axes[body], zero, own
        )
        (frames.axes[body], frames.zeros[body]), is_hinge[body], angles[:, body] = found
    return frames, is_hinge, angles


def _axis_findings(setup: Setup, axes: np.ndarray, is_hinge: np.ndarray) -> list[Finding[int]]:
    found = []
    for body, (axis, given) in enumerate(zip(axes, setup.axes, strict=True)):
        if given.any():
            if (off := np.arccos(min(1, abs(axis @ given)))) > LARGEST_LEAN / 2:
                found.append(Finding("other axis", (body,), {"degrees": float(np.degrees(off))}))
        elif is_hinge[body] and not setup.calibration and axis.max() + axis.min() < joints.NEAR_TIE:
            found.append(Finding("axis sign", (body,)))
    return found

"""Tracking a person through a whole recording."""

import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trax_ring.motion.human import anatomy, checks, days, long_recording, mobility
from trax_ring.motion.human.angles import base_of
from trax_ring.motion.human.calibrating import Calibrated, calibrate
from trax_ring.motion.human.calibration import Calibration, loaded
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.gait import checks as gait_checks
from trax_ring.motion.human.orienting import Samples, orient, steadied
from trax_ring.motion.human.result import Result
from trax_ring.motion.human.thighs import inferring
from trax_ring.motion.tracking import rotations as rot
from trax_ring.storage.files import PathLike

_HEIGHTS = 0.5, 2.5  # m


class _Posture(NamedTuple):
    """The parts of a `Result` that follow the body sample by sample."""

    angles: dict[str, np.ndarray]
    calibration: Calibration
    orientations: dict[str, np.ndarray]
    inferred: dict[str, np.ndarray]


def track(
    acc: ArrayLike,
    gyr: ArrayLike,
    rate: float,
    segments: Sequence[str],
    standing: tuple[float, float] | None = None,
    static: tuple[ArrayLike, ArrayLike] | None = None,
    calibration: Calibration | PathLike | None = None,
    online: bool = False,
    mag: ArrayLike | None = None,
    *,
    height: float | None = None,
    start_time: datetime.datetime | str | None = None,
    forward: Mapping[str, ArrayLike | str] | None = None,
    weights: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Finds a person's joint angles, strides and repetitions from N sensors strapped on anyhow.

    A recording of over three hours gives no angles, and needs little memory besides its samples.

    Args:
      acc: [T, N, 3] in m/s², reading +9.81 upwards at rest. Missing samples are NaN, and a sensor
        that has no others counts as absent.
      gyr: [T, N, 3] in rad/s, likewise.
      rate: Samples per second.
      segments: What each sensor is on, in any order: `pelvis`, `lumbar`, `torso`, `head`, and
        `thigh`, `shank`, `foot`, `upperarm`, `forearm` and `hand` with `_l` or `_r`.
      standing: The seconds from and to which the person stands upright, with the arms hanging.
        By default they are looked for.
      static: Instead, `(acc, gyr)` of a separate recording of standing, with the same sensors.
      calibration: Instead, `Result.calibration` of another trial, or its file.
      online: Whether angles use only the samples up to their own, as a `Tracker`'s do. This needs
        a calibration.
      mag: [T, N, 3], the magnetic field, as for `motion.track`.
      height: The person's, in m. Strides from a lumbar or pelvis sensor need it for their length.
      start_time: The local date and time of the first sample, for `Result.days` and `hours`.
      forward: Segment → the axis of its sensor that points roughly forward when standing, such as
        `"-z"` or a vector. It is needed only where a warning asks for it.
      weights: A folder with a fine-tuned network for thighs without a sensor.
      progress: Whether to show a progress bar on a terminal or in a notebook.
    """
    sources = {"standing": standing, "static": static, "calibration": calibration}
    if len(given := [name for name, value in sources.items() if value is not None]) > 1:
        raise ValueError(f"Give only one of {' and '.join(given)}: each says what standing is.")
    if online and calibration is None:
        raise ValueError(
            "online=True needs a calibration. Track a trial without it first, and pass on that "
            "result's calibration."
        )
    if forward and calibration is not None:
        raise ValueError("forward has no effect with a calibration. Give it when you make one.")
    if height is not None and not _HEIGHTS[0] <= height <= _HEIGHTS[1]:
        raise ValueError(f"The height must be the person's in metres, such as 1.72, not {height}.")
    clock = None if start_time is None else pd.Timestamp(start_time)

    acc, gyr = np.asarray(acc), np.asarray(gyr)
    if acc.ndim and len(acc) > long_recording.LONGEST_WITH_ANGLES * rate > 0:
        posture = _Posture({}, Calibration({}, False), {}, {})
        found, sensors, findings = long_recording.follow(acc, gyr, rate, segments, height, progress)
    else:
        samples = Samples.checked(acc, gyr, rate, segments, mag)
        if not (sensors := samples.segments):
            raise ValueError("There is nothing to track: no sensor has a sample.")
        thighs = anatomy.missing_thighs(sensors)
        inference = inferring.Inference(samples.rate, weights) if thighs else None
        if calibration is None:
            pose = None if static is None else _static_samples(static, samples, segments)
            calibrated = calibrate(samples, standing, pose, forward or {}, inference, progress)
        else:
            calibrated = _reused(loaded(calibration), samples, online, progress)
        posture, findings = _posture(samples, calibrated, inference, online)
        findings += _stand_ins(sensors, segments)
        mountings = calibrated.calibration.rotations(sensors)
        of_sensors = rot.multiply(calibrated.poses.quaternions, mountings)
        found = mobility.find(samples, of_sensors, height)

    findings += gait_checks.find(found.strides, sensors, height is not None)
    return Result(
        **posture._asdict(),
        **found._asdict(),
        rate=float(rate),
        seconds=len(acc) / float(rate),
        start_time=clock,
        coverage=days.coverage(acc, float(rate)),
        sensors=sensors,
        findings=checks.relevant(findings),
    )


def _reused(calibration: Calibration, samples: Samples, online: bool, progress: bool) -> Calibrated:
    poses = orient(samples.turned(calibration.rotations(samples.segments)), online, progress)
    return Calibrated(calibration, poses, None, [Finding("earlier calibration")])


def _posture(
    samples: Samples, calibrated: Calibrated, inference: inferring.Inference | None, online: bool
) -> tuple[_Posture, list[Finding]]:
    known, poses, upright, findings = calibrated
    samples = samples.turned(known.rotations(samples.segments))
    orientations = steadied(poses.quaternions, poses.uncertainty, samples.segments)
    inferred = {}
    if inference:
        guess = (inference.live if online else inference.offline)(samples, orientations)
        inferred = inferring.bounds(samples.segments, poses.uncertainty, guess)
        orientations = inferring.completed(orientations, guess)
    angles = known.angles(orientations, samples.segments)
    inferred = {name: bound + 0 * angles[name] for name, bound in inferred.items()}
    findings = [*findings, *known.findings(samples.segments), *checks.find(samples, poses, known)]
    findings += checks.seated(angles, upright) if upright else []
    return _Posture(angles, known, orientations, inferred), findings


def _static_samples(
    static: tuple[ArrayLike, ArrayLike], samples: Samples, segments: Sequence[str]
) -> Samples:
    if len(static) != 2:
        raise ValueError("static must be the pair (acc, gyr) of a recording of standing.")
    try:
        pose = Samples.checked(static[0], static[1], samples.rate, segments)
    except ValueError as error:
        raise ValueError(f"In static: {error}") from None
    if lacking := [segment for segment in samples.segments if segment not in pose.segments]:
        raise ValueError(f"The recording of standing has no samples of {', '.join(lacking)}.")
    return pose.of(samples.segments)


def _stand_ins(present: tuple[str, ...], named: Sequence[str]) -> list[Finding]:
    found = []
    if absent := tuple(name for name in anatomy.checked_segments(named) if name not in present):
        found.append(Finding("no samples", absent))
    found += [Finding("inferred thigh", (thigh,)) for thigh in anatomy.missing_thighs(present)]
    if base_of(present) == "lumbar":
        found.append(Finding("lumbar for pelvis", ("lumbar",)))
    return found

"""Tracking a person through a whole recording."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.human import anatomy, checks, footpaths, gait, repetitions
from trax_ring.motion.human.angles import base_of
from trax_ring.motion.human.calibrating import calibrate
from trax_ring.motion.human.calibration import Calibration, loaded
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.orienting import Samples, orient, steadied
from trax_ring.motion.human.result import Result
from trax_ring.motion.human.thighs import inferring
from trax_ring.storage.files import PathLike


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
    forward: Mapping[str, ArrayLike | str] | None = None,
    weights: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Finds a person's joint angles, strides and repetitions from N sensors strapped on anyhow.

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
      forward: Segment → the axis of its sensor that points roughly forward when standing, such as
        `"-z"` or a vector. It is needed only where a warning asks for it.
      weights: A folder with a fine-tuned network for thighs without a sensor.
      progress: Whether to show a progress bar on a terminal or in a notebook.
    """
    samples = Samples.checked(acc, gyr, rate, segments, mag)
    sources = {"standing": standing, "static": static, "calibration": calibration}
    if len(given := [name for name, value in sources.items() if value is not None]) > 1:
        raise ValueError(f"Give only one of {' and '.join(given)}: each says what standing is.")
    thighs = anatomy.missing_thighs(samples.segments)
    inference = inferring.Inference(samples.rate, weights) if thighs else None
    if calibration is None:
        if online:
            raise ValueError(
                "online=True needs a calibration. Track a trial without it first, and pass on "
                "that result's calibration."
            )
        pose = None if static is None else _static_samples(static, samples, segments)
        known, poses, upright, findings = calibrate(
            samples, standing, pose, forward or {}, inference, progress
        )
    else:
        if forward:
            raise ValueError("forward has no effect with a calibration. Give it when you make one.")
        known, upright, findings = loaded(calibration), None, [Finding("earlier calibration")]
        poses = orient(samples.turned(known.rotations(samples.segments)), online, progress)

    samples = samples.turned(known.rotations(samples.segments))
    orientations = steadied(poses.quaternions, poses.uncertainty, samples.segments)
    inferred = {}
    if inference:
        guess = (inference.live if online else inference.offline)(samples, orientations)
        inferred = inferring.bounds(samples.segments, poses.uncertainty, guess)
        orientations = inferring.completed(orientations, guess)
    angles = known.angles(orientations, samples.segments)
    inferred = {name: bound + 0 * angles[name] for name, bound in inferred.items()}
    strides = gait.strides(samples, poses.quaternions)
    findings += _stand_ins(samples.segments, segments, set(strides.side))
    findings += known.findings(samples.segments) + checks.find(samples, poses, known)
    findings += checks.seated(angles, upright) if upright else []
    return Result(
        angles,
        strides,
        repetitions.find(angles, samples.rate, gait.bouts(strides)),
        known,
        orientations,
        samples.rate,
        samples.segments,
        inferred,
        checks.relevant(findings),
    )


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
    kept = np.isin(pose.segments, samples.segments)
    return Samples(samples.segments, pose.acc[:, kept], pose.gyr[:, kept], pose.rate)


def _stand_ins(present: tuple[str, ...], named: Sequence[str], walking: set[str]) -> list[Finding]:
    found = []
    if absent := tuple(name for name in anatomy.checked_segments(named) if name not in present):
        found.append(Finding("no samples", absent))
    found += [Finding("inferred thigh", (thigh,)) for thigh in anatomy.missing_thighs(present)]
    if base_of(present) == "lumbar":
        found.append(Finding("lumbar for pelvis", ("lumbar",)))
    walkers = [present[i] for side, i in footpaths.walkers(present).items() if side in walking]
    if shanks := tuple(segment for segment in walkers if anatomy.kind_of(segment) == "shank"):
        found.append(Finding("strides from shank", shanks))
    return found

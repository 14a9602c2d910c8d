"""Finding the calibration: up from standing, forward from the motion, and then the zeros."""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from trax_ring.motion.human import anatomy, angles, figures, headings, posture, standing
from trax_ring.motion.human.calibration import Calibration, Mounting
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.orienting import Poses, Samples, orient, steadied
from trax_ring.motion.human.thighs.inferring import Inference
from trax_ring.motion.tracking import rotations as rot

_STEEPEST_HINT = np.radians(65)  # From the horizontal.


class Calibrated(NamedTuple):
    """A calibration, the recording that it came from in the segments' frames, and its account."""

    calibration: Calibration
    poses: Poses
    standing: slice | None
    findings: list[Finding]


def calibrate(
    samples: Samples,
    span: tuple[float, float] | None,
    static: Samples | None,
    forward: Mapping[str, ArrayLike | str],
    inference: Inference | None,
    progress: bool,
) -> Calibrated:
    """Tracks twice: in rough frames to find the mountings, and then in the segments' frames."""
    segments, parents = samples.segments, anatomy.parents_of(samples.segments)
    hints = _checked_hints(forward, segments)
    if static:
        pose, pauses = static, standing.pauses(static) or [slice(None)]
    else:
        pose, pauses = samples, standing.pauses(samples) if span is None else [_cut(samples, span)]
    first = pauses[0] if pauses else slice(None)
    ups = _mean_direction(pose.acc[first], segments)

    rough = _rough_frames(samples, ups)
    roughly = samples.turned(rough)
    poses = orient(roughly, progress=progress)
    if static or span is not None:
        here, findings = None if static else first, []
        flaw = "restless standing" if _moves(pose, first) else None
        if here and posture.evidence([here], roughly, poses)[0] < 0:
            flaw = "seated"
    else:
        here, is_evident = standing.upright(pauses, roughly, poses)
        findings = [_standing_in(here, samples.rate)] if here else []
        flaw = None if is_evident else "standing unproven"
    # The tracker's vertical is free of the accelerometer's bias.
    if here:
        levelling = rot.shortest_arc(_mean_direction(poses.ups[here], segments), rot.UP)
    else:
        levelling = np.tile(rot.IDENTITY, (len(segments), 1))
    level = rot.multiply(levelling, rough)

    directions = {s: _levelled_hint(level[segments.index(s)], s, v) for s, v in hints.items()}
    found = headings.find(
        samples.turned(level), poses.turned(levelling, parents), here, directions, inference
    )
    rotations = rot.multiply(rot.about_up(-found.angles), level)
    mountings = map(Mounting, rotations, found.spreads.tolist(), found.flip_probabilities.tolist())
    calibration = Calibration(dict(zip(segments, mountings, strict=True)), bool(static or here))

    poses = orient(samples.turned(rotations), progress=progress)
    calibration = _zeroed(calibration, poses, here)
    if flaw:
        findings.append(_about_zeros(flaw, calibration, segments))
    if static and any(max(j.angles.values()) == 2 for j in angles.joints_of(segments)):
        findings.append(Finding("standing apart"))
    return Calibrated(calibration, poses, here, findings)


def _about_zeros(kind: str, calibration: Calibration, segments: tuple[str, ...]) -> Finding:
    empty = calibration.left_empty(segments)
    given = tuple(name for name in figures.angles_from(segments, segments) if name not in empty)
    is_of_all = kind == "restless standing"
    return Finding(kind, figures=given if is_of_all else figures.changed_by_sitting(given))


def _standing_in(pause: slice, rate: float) -> Finding:
    return Finding("standing", numbers={"start": pause.start / rate, "end": pause.stop / rate})


def _cut(samples: Samples, span: tuple[float, float]) -> slice:
    times, seconds = np.asarray(span, float).ravel(), len(samples.acc) / samples.rate
    if len(times) != 2 or not 0 <= times[0] < min(times[1], seconds) or times[1] > seconds + 0.1:
        raise ValueError(
            f"standing={span} must be a start and a later end, in seconds within the recording, "
            f"which lasts {seconds:g} s."
        )
    start = min(round(times[0] * samples.rate), len(samples.acc) - 1)
    return slice(start, max(round(times[1] * samples.rate), start + 1))


def _moves(samples: Samples, span: slice) -> bool:
    return bool(np.median(standing.restlessness(samples.gyr[span], samples.segments)) > 2)


def _mean_direction(vectors: np.ndarray, segments: tuple[str, ...]) -> np.ndarray:
    sums = np.nansum(vectors, 0)
    if not sums.any(1).all():
        raise ValueError(
            f"{segments[sums.any(1).argmin()]} has no samples while the person stands. Name other "
            "seconds with standing= (--standing)."
        )
    return rot.unit(sums)


def _rough_frames(samples: Samples, ups: np.ndarray) -> np.ndarray:
    """[N, 4] from the sensors' frames to level ones that do not depend on the mounting."""
    frames = []
    for i, (segment, up) in enumerate(zip(samples.segments, ups, strict=True)):
        acc, gyr = np.nan_to_num(samples.acc[:, i]), np.nan_to_num(samples.gyr[:, i])
        plane = np.linalg.svd(up[None])[2][1:]
        forward = np.cross(rot.principal(plane @ gyr.T @ gyr @ plane.T) @ plane, up)
        kind = anatomy.KINDS[anatomy.kind_of(segment)]
        usual = kind.lean or kind.reach
        leans = -anatomy.far_end(segment) * np.linalg.norm(gyr, axis=1) @ acc @ forward
        if (leans > 0) != (usual.forward >= usual.backward):
            forward = -forward
        frames.append([forward, np.cross(up, forward), up])
    return Rotation.from_matrix(frames).as_quat(scalar_first=True)


def _checked_hints(
    forward: Mapping[str, ArrayLike | str], segments: tuple[str, ...]
) -> dict[str, np.ndarray]:
    hints = {}
    for segment, axis in zip(anatomy.checked_segments([*forward]), forward.values(), strict=True):
        if segment not in segments:
            raise ValueError(f"forward names {segment}, but the sensors are {', '.join(segments)}.")
        vector = np.zeros(3)
        if not isinstance(axis, str):
            vector = np.asarray(axis, float)
        elif letter := re.fullmatch(r"([+-]?)([xyz])", axis.strip().lower()):
            vector["xyz".index(letter[2])] = float(f"{letter[1]}1")
        if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
            raise ValueError(f"forward for {segment} must be like '-z' or [0, 1, 1], not {axis!r}.")
        hints[segment] = rot.unit(vector)
    return hints


def _levelled_hint(level: np.ndarray, segment: str, hint: np.ndarray) -> complex:
    x, y, z = rot.rotate(level, hint)
    if abs(z) > np.sin(_STEEPEST_HINT):
        raise ValueError(
            f"The axis given as forward for {segment} points {'up' if z > 0 else 'down'} when the "
            "person stands. Name one of the sensor's other axes."
        )
    return complex(x, y)


def _zeroed(calibration: Calibration, poses: Poses, here: slice | None) -> Calibration:
    """With the joints' zeros, from the samples `here` in which the person stands, if any."""
    orientations = steadied(poses.quaternions, poses.uncertainty, list(calibration.mountings))
    zeros, palms = {}, {}
    for joint in angles.joints_of(orientations):
        if anatomy.kind_of(joint.child) == "hand":
            forearm, hand = orientations[joint.parent], orientations[joint.child]
            palms[joint.name] = headings.palm(forearm, hand, joint.child)
        if here:
            split = joint.split(orientations, palms.get(joint.name, 0.0))
            zeros[joint.name] = np.angle(np.nansum(np.exp(1j * split[here]), 0))
        else:
            relative = rot.between(orientations[joint.parent], orientations[joint.child])
            zeros[joint.name] = np.multiply(joint.signs, [0, 0, headings.mean_twist(relative)])
    return dataclasses.replace(calibration, zeros=zeros, palms=palms)

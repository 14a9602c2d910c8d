"""Where a foot goes from one rest to the next, from a sensor on it or on the shank above it."""

from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import binary_opening, gaussian_filter1d, maximum_filter1d, minimum_filter1d

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human import anatomy
from trax_ring.motion.human.gait import rests, smoothing
from trax_ring.motion.human.orienting import GRAVITY, Samples
from trax_ring.motion.tracking import rotations as rot

_ROLLING = 0.4  # A shank rolls over a resting foot, so its turning counts only this much.
_LANDING, _HEEL_RISE = 0.2, 0.45  # The shares of a stance before and after the foot is flat.
_SLOW_STANCE = 1.6  # s, beyond which those do not grow
_SWINGING = 0.4  # m/s, and as much of its top speed, above which an ankle is in the air
_INSTEP = 0.06  # m from a sensor on the foot down to the sole, over which it rocks
_SHORTEST = 0.1  # m, less than which is a shuffle on the spot
_SOLE = 0.15  # m from a sensor to the point of the sole on which a foot may merely pivot
_STILL, _STEADY = 0.3, 0.5  # rad/s and m/s², within which an accelerometer reads only gravity
_MOST_SCALE = 1.15  # No accelerometer is off by a larger factor.
_CREEP, _CREEP_SHARE = 0.003, 0.03  # m/s, and m/s for each rad/s of motion, of a foot at rest
_BRIDGED = 0.025  # s of lost or clipped samples in a row that do no harm
_LEAST_RANGES = np.repeat([1.9 * GRAVITY, 4.0], 3)  # No sensor's range ends below these.
_MOVING = 1.5  # rad/s of motion
_LOST_MOTION = 10.0  # rad/s, so that no rest is found in a gap
_MOST_DRIFT = 8.0  # times the usual


class Swing(NamedTuple):
    """A foot's movement from one rest to the next."""

    start: int
    end: int
    speed: np.ndarray  # [end - start + 1] in m/s along the displacement, of the sole or the ankle
    sweep: np.ndarray  # Likewise, what its turning adds for each m further toward the toes.
    displacement: np.ndarray  # [3] in m, world frame
    turn: float  # rad, to the left
    heading: float  # rad, the sum of all turns up to its end, with those on the spot
    fault: str  # Why the displacement is not to be trusted, or empty.


class _Foot(NamedTuple):
    """A sensor's samples, with their gaps bridged."""

    frames: np.ndarray  # [T, 3, 3], sensor to world
    force: np.ndarray  # [T, 3], the accelerometer's reading in the world's frame
    gyr: np.ndarray  # [T, 3]
    is_lost: np.ndarray  # [T]
    is_clipped: np.ndarray  # [T]
    rate: float


class _Point(NamedTuple):
    """The motion of the point that is still while the foot is flat, before drift is removed."""

    velocity: np.ndarray  # [T, 3]
    effort: np.ndarray  # [T]
    motion: np.ndarray  # [T]
    rests: np.ndarray  # Samples.


def walkers(segments: tuple[str, ...]) -> dict[str, int]:
    """Side → the position of the sensor that tells best of that foot."""
    lowest_last = [s for s in segments if anatomy.kind_of(s) in ("shank", "foot")]
    return {anatomy.side_of(segment): segments.index(segment) for segment in lowest_last}


def swings(samples: Samples, quaternions: np.ndarray, sensor: int) -> list[Swing]:
    """All swings of the foot or the ankle that a sensor is near, given the frames' orientations."""
    rate = samples.rate
    foot = _bridged(samples.acc[:, sensor], samples.gyr[:, sensor], quaternions[:, sensor], rate)
    if foot is None:
        return []
    point = _ankle(foot) if anatomy.kind_of(samples.segments[sensor]) == "shank" else _sole(foot)
    if len(point.rests) < 2:
        return []
    # Neighbouring samples err alike, so more of them in a second tell no more.
    variance = (_CREEP + _CREEP_SHARE * point.motion) ** 2 * rate / 100
    stillness = rests.around(point.rests, point.motion, rate) / variance
    velocity = smoothing.without_drift(
        point.velocity, foot.force, foot.gyr, stillness, foot.is_lost | foot.is_clipped, rate
    )

    starts, ends = point.rests[:-1], point.rests[1:]
    places = cumulative_trapezoid(velocity, dx=1 / rate, axis=0, initial=0)
    displacements = places[ends] - places[starts]
    turned = foot.frames[ends] @ foot.frames[starts].mT
    turns = np.arctan2(turned[:, 1, 0] - turned[:, 0, 1], turned[:, 0, 0] + turned[:, 1, 1])
    faults = np.select(
        [
            np.diff(np.cumsum(foot.is_lost)[point.rests]) > 0,
            np.diff(np.cumsum(foot.is_clipped)[point.rests]) > 0,
            rests.drift(point.velocity, point.effort, starts, ends) > _MOST_DRIFT,
        ],
        ["gap", "clipped", "drift"],
        "",
    )
    has_moved = np.hypot(*displacements.T[:2]) > _SHORTEST + 2 * _SOLE * np.abs(np.sin(turns / 2))
    # In a gap the displacement is a guess, so the foot must be seen to move.
    seen = np.maximum.reduceat(point.motion * ~foot.is_lost, point.rests)[:-1]
    has_moved &= (faults != "gap") | (seen > _MOVING)
    headings = np.cumsum(turns)
    found = []
    for i in np.flatnonzero(has_moved):
        start, end, way = starts[i], ends[i], displacements[i]
        speed, sweep = _along(foot, velocity, slice(start, end + 1), way)
        found.append(Swing(start, end, speed, sweep, way, turns[i], headings[i], faults[i]))
    return found


def own_displacements(
    samples: Samples, quaternions: np.ndarray, sensor: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each measured swing's first sample, and its displacement [N, 3] in the frame there."""
    measured = [swing for swing in swings(samples, quaternions, sensor) if not swing.fault]
    starts = np.array([swing.start for swing in measured], int)
    displacements = np.reshape([swing.displacement for swing in measured], (-1, 3))
    return starts, rot.rotate(rot.inverse(quaternions[starts, sensor]), displacements)


def _along(
    foot: _Foot, velocity: np.ndarray, span: slice, displacement: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ahead = rot.unit(displacement)
    aheads = ahead @ foot.frames[span]  # In the sensor's frame.
    return velocity[span] @ ahead, np.vecdot(aheads, foot.gyr[span] @ rot.skew(aheads[0]))


def _bridged(
    acc: np.ndarray, gyr: np.ndarray, orientations: np.ndarray, rate: float
) -> _Foot | None:
    """None if there is under half a second of samples."""
    readings = np.c_[acc, gyr, orientations]
    real = np.flatnonzero(np.isfinite(readings).all(1))
    if len(real) < max(rate / 2, 2):
        return None
    known, times = readings[real], np.arange(len(readings))
    known[:, 6:] = rot.continuous(known[:, 6:])
    readings = np.transpose([np.interp(times, real, column) for column in known.T])
    acc, gyr, frames = readings[:, :3], readings[:, 3:6], rot.matrix(rot.unit(readings[:, 6:]))

    force = rot.apply(frames, acc)
    force *= _scale(force[real], gyr[real], rate)

    is_lost, sizes = np.isin(times, real, invert=True), np.abs(readings[:, :6])
    is_at_limit = sizes >= np.maximum(0.99 * sizes.max(0), _LEAST_RANGES)
    is_flat = np.diff(sizes, axis=0, prepend=0) == 0
    run = np.ones(1 + int(_BRIDGED * rate))
    is_clipped = binary_opening((is_at_limit & is_flat).any(1), run)
    return _Foot(frames, force, gyr, binary_opening(is_lost, run), is_clipped, rate)


def _scale(force: np.ndarray, gyr: np.ndarray, rate: float) -> float:
    """The factor by which an accelerometer reads gravity at rest, or on average if it has none."""
    sizes, width = np.linalg.norm(force, axis=1), 1 + round(0.15 * rate)
    is_still = maximum_filter1d(np.linalg.norm(gyr, axis=1), width) < _STILL
    is_still &= maximum_filter1d(sizes, width) - minimum_filter1d(sizes, width) < _STEADY
    usual = np.median(sizes[is_still]) if is_still.sum() > rate / 2 else force[:, 2].mean()
    return GRAVITY / np.clip(usual, GRAVITY / _MOST_SCALE, GRAVITY * _MOST_SCALE)


def _sole(foot: _Foot) -> _Point:
    acc = foot.force - GRAVITY * rot.UP
    motion = rests.motion_level(acc, foot.gyr, foot.rate)
    up = rot.unit(motion**-2 @ foot.frames[:, 2])
    return _point(foot, -_INSTEP * up, motion)


def _ankle(foot: _Foot) -> _Point:
    """The ankle is the point of the shank that does not accelerate while the foot is flat."""
    rate, carrier = foot.rate, foot.frames @ rot.skew(foot.gyr)
    change = gaussian_filter1d(np.gradient(carrier, axis=0) * rate, 0.02 * rate, axis=0)
    acc = gaussian_filter1d(foot.force - GRAVITY * rot.UP, 0.02 * rate, axis=0)

    def at(arm: np.ndarray) -> _Point:
        return _point(foot, arm, rests.motion_level(acc + change @ arm, _ROLLING * foot.gyr, rate))

    # Where the shank hardly turns at rest, the answer stays near the middle of a shank.
    usual, trust = -0.2 * rot.unit(foot.frames[:, 2].mean(0)), 4 * np.sqrt(rate)
    if not len((point := at(usual)).rests):
        return point
    is_flat = _is_flat(point, rate)
    rows = np.concatenate([change[is_flat].reshape(-1, 3), trust * np.eye(3)])
    point = at(np.linalg.lstsq(rows, np.append(-acc[is_flat], trust * usual))[0])
    seconds = (np.array_split(np.r_[a:b], max(1, round((b - a) / rate))) for a, b in runs(is_flat))
    calmest = [part[point.motion[part].argmin()] for parts in seconds for part in parts]
    return point._replace(rests=np.array(calmest, int))


def _is_flat(ankle: _Point, rate: float) -> np.ndarray:
    """[T], the middle of each stance. Later the ankle rises, so evenly that it may seem calmer."""
    times = np.arange(len(ankle.velocity))
    resting = [np.interp(times, ankle.rests, axis[ankle.rests]) for axis in ankle.velocity.T]
    speed = np.linalg.norm(ankle.velocity - np.transpose(resting), axis=1)
    is_down = speed < _SWINGING * maximum_filter1d(speed, 1 + round(2 * rate)).clip(1)
    is_flat = np.zeros(len(times), bool)
    for first, last in runs(is_down, 0.1 * rate):
        stance = min(last - first, _SLOW_STANCE * rate)
        is_flat[first + round(_LANDING * stance) : last - round(_HEEL_RISE * stance)] = True
    return is_flat


def _point(foot: _Foot, arm: np.ndarray, motion: np.ndarray) -> _Point:
    """`arm` leads from the sensor to the point, in the sensor's frame."""
    acc, motion = foot.force - GRAVITY * rot.UP, motion + _LOST_MOTION * foot.is_lost
    velocity = cumulative_trapezoid(acc, dx=1 / foot.rate, axis=0, initial=0)
    velocity += rot.apply(foot.frames, np.cross(foot.gyr, arm))
    effort = np.linalg.norm(acc, axis=1) / foot.rate
    effort[foot.is_lost | foot.is_clipped] = np.nan
    return _Point(velocity, effort, motion, rests.find(motion, velocity, effort, foot.rate))

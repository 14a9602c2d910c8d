"""Random exercises: squats, lunges, sitting down and more, and movements without a name."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d

from trax_ring.motion.human.clips import Clip
from trax_ring.motion.human.training.bodies import OUTWARD, RATE, Body, oriented, wander

_Leg = tuple[float, float, float, float]  # Thigh, shank and foot forward, and the leg outward.
_LEAD, _TRAIL, _FEET, _SEAT, _AIR = (1, 0, 0), (0, 1, 0), (1, 1, 0), (0, 0, 1), (0, 0, 0)


class _Pose(NamedTuple):
    """Angles are in degrees against the ground."""

    seconds: float  # From the pose before.
    support: tuple[int, int, int]  # On the way from there.
    tilt: float  # Of the pelvis, forward.
    lead: _Leg
    trail: _Leg | None = None  # By default as the leading leg.
    pause: float = 0.0  # The mean of its seconds.


_STRAIGHT = (0, 0, 0, 0)
_STAND = _Pose(0.5, _FEET, 0, _STRAIGHT, pause=0.8)
_LUNGE = _Pose(0.7, _FEET, 5, (80, -15, 0, 0), (-8, -85, -70, 0), pause=0.25)
_SITTING = (88, -5, 0, 3)
_SIT = _Pose(0.7, _SEAT, -20, _SITTING, pause=2.0)
_LYING = (90, 90, 70, 0)


def _lift(leg: _Leg, tilt: float = 0) -> list[_Pose]:
    return [
        _Pose(0.9, _TRAIL, tilt, leg, _STRAIGHT, 0.3),
        _Pose(0.9, _TRAIL, 0, _STRAIGHT, pause=0.4),
    ]


EXERCISES = {
    "squat": [_Pose(1.2, _FEET, 28, (80, -30, 0, 5), pause=0.3), _STAND._replace(seconds=1.1)],
    "one-legged squat": [
        _Pose(1.2, _LEAD, 18, (45, -25, 0, -5), (25, -55, -50, 0), 0.2),
        _Pose(1.1, _LEAD, 2, (3, -4, 0, -4), (15, -50, -45, 0), 0.4),
    ],
    "lunge": [
        _Pose(0.45, _TRAIL, -2, (35, -18, -8, 0), (-3, -8, 0, 0)),
        _Pose(0.35, _TRAIL, 3, (45, 15, 15, 0), (-14, -33, -10, 0)),
        _LUNGE,
        _Pose(0.7, _FEET, 3, (48, 22, 10, 0), (-3, -42, -20, 0)),
        _Pose(0.35, _TRAIL, 0, (35, -15, -12, 0), (3, -14, 0, 0)),
        _STAND._replace(support=_TRAIL),
    ],
    "backward lunge": [
        _Pose(0.45, _LEAD, 8, (12, -8, 0, 0), (3, -45, -40, 0)),
        _Pose(0.4, _LEAD, 15, (38, -5, 0, 0), (-22, -50, -50, 0)),
        _LUNGE._replace(tilt=10),
        _Pose(0.7, _FEET, 18, (42, -15, 0, 0), (-18, -55, -65, 0)),
        _Pose(0.35, _LEAD, 8, (14, -8, 0, 0), (10, -42, -40, 0)),
        _STAND._replace(support=_LEAD, seconds=0.4),
    ],
    "split squat": [
        _LUNGE._replace(seconds=1.1),
        _Pose(1.1, _FEET, 6, (30, 14, 0, 0), (-20, -38, -35, 0), 0.3),
    ],
    "side lunge": [
        _Pose(0.4, _TRAIL, 3, (25, -15, -10, 10), (3, -5, 0, 2)),
        _Pose(0.3, _TRAIL, 8, (25, -5, 0, 22), (6, -4, 0, 18)),
        _Pose(0.7, _FEET, 30, (70, -25, 0, 10), (20, 14, 0, 38), 0.2),
        _Pose(0.7, _FEET, 10, (22, 0, -10, 25), (10, -6, 0, 14)),
        _STAND._replace(support=_TRAIL),
    ],
    "step up": [
        _Pose(0.5, _TRAIL, -3, (55, -25, -15, 0), _STRAIGHT),
        _Pose(0.35, _TRAIL, 6, (55, -12, 0, 0), (-6, -12, -4, 0)),
        _Pose(0.45, _LEAD, 14, (32, -18, 0, 0), (-6, -28, -38, 0)),
        _Pose(0.35, _LEAD, 5, (8, -7, 0, 0), (20, -35, -25, 0)),
        _STAND._replace(support=_LEAD, seconds=0.35, pause=0.4),
        _Pose(0.45, _LEAD, 6, (12, -10, 0, 0), (8, -35, -30, 0)),
        _Pose(0.45, _LEAD, 12, (42, -20, 0, 0), (-5, -20, -25, 0)),
        _Pose(0.45, _TRAIL, 3, (45, -20, -15, 0), (4, -6, 0, 0)),
        _STAND._replace(support=_TRAIL),
    ],
    "jump": [
        _Pose(0.5, _FEET, 28, (55, -28, 0, 2)),
        _Pose(0.25, _FEET, 5, (3, -6, -40, 0)),
        _Pose(0.35, _AIR, 5, (16, -8, -25, 0)),
        _Pose(0.22, _FEET, 22, (52, -28, 0, 2)),
        _STAND._replace(seconds=0.7),
    ],
    "sit to stand": [
        _Pose(0.7, _FEET, 28, (52, -20, 0, 2)),
        _Pose(0.6, _FEET, 12, (85, -10, 0, 3)),
        _SIT,
        _Pose(0.7, _SEAT, 15, (87, -14, 0, 3)),
        _Pose(0.5, _FEET, 28, (52, -20, 0, 2)),
        _STAND._replace(seconds=0.7, pause=1.5),
    ],
    "seated knee extension": [
        _Pose(1.1, _SEAT, -22, (88, 65, 60, 3), _SITTING, 0.5),
        _SIT._replace(seconds=1.1, pause=1.0),
    ],
    "heel raise": [_Pose(0.8, _FEET, 1, (-1, -3, -30, 0), pause=0.3), _STAND._replace(seconds=0.8)],
    "knee lift": _lift((70, -12, -20, 0), -8),
    "knee bend": _lift((2, -90, -100, 0), 6),
    "leg raise": _lift((45, 40, 35, 0), -10),
    "leg extension": _lift((-25, -33, -35, 0), 14),
    "side raise": _lift((3, 0, -5, 32)),
    "lying": [
        _Pose(1.3, _SEAT, -92, (140, 80, 50, 0), _LYING, 0.5),
        _Pose(1.3, _SEAT, -88, _LYING, pause=1.0),
    ],
}


def exercise(body: Body, seconds: float, rng: np.random.Generator, kind: str | None = None) -> Clip:
    """Repetitions of one of the `EXERCISES` in a person's own way, or else a random movement."""
    poses = EXERCISES[kind] if kind else [_any_pose(rng) for _ in range(8)]
    keys = np.array([(p.tilt, 0, 0, *p.lead, *(p.trail or p.lead)) for p in poses], float)
    is_seated = any(pose.support == _SEAT and pose.pause for pose in poses)
    keys *= rng.uniform(0.85, 1.08) if is_seated else rng.triangular(0.45, 1, 1.2)
    # Poses stray the more, the further they are from standing. Both legs often stray alike.
    spread = np.tanh(np.abs(keys) / 20) * [8, 0, 0, *[7, 7, 7, 4] * 2]
    spread += np.tanh(np.abs(keys).max(1, keepdims=True) / 30) * [5, 3, 5, *[3, 3, 0, 3] * 2]
    manner = 0.7 * (rng.normal(size=keys.shape) + rng.normal(size=keys.shape[1]))
    is_even = [pose.trail is None for pose in poses]
    manner[is_even, 7:] = manner[is_even, 3:7]
    keys += spread * manner

    tempo, patience = rng.lognormal(-0.08, 0.22), rng.exponential()
    first = rng.uniform(0, 2 * sum(pose.seconds + pose.pause for pose in poses))
    times, values, supports = [0.0], [keys[-1]], [_FEET]
    while times[-1] < first + seconds:
        for pose, key, strays in zip(poses, keys, spread, strict=True):
            key = key + 0.25 * strays * rng.normal(size=len(key))
            for lapse in (pose.seconds * tempo, pose.pause * patience)[: 1 + bool(pose.pause)]:
                times.append(times[-1] + lapse * rng.lognormal(0, 0.2) + 1e-3)
                values.append(key)
                supports.append(pose.support)
    time = first + np.arange(0, seconds, 1 / RATE)
    curves = PchipInterpolator(times, values)(time)
    curves = gaussian_filter1d(curves, rng.uniform(0.03, 0.07) * RATE, axis=0, mode="nearest")
    # Each angle is a little early or late.
    curves += np.gradient(curves, axis=0) * RATE * 0.02 * wander(rng, len(time), 1.0, len(key))
    support = np.array(supports, float)[np.searchsorted(times, time)]

    legs = np.dstack([curves[:, 3:].reshape(-1, 2, 4), np.zeros((len(time), 2))])
    legs[..., 0] += np.logaddexp(0, (legs[..., 1] - legs[..., 0] - 6) / 2) * 2  # Knees lock.
    legs[..., 3] *= OUTWARD
    return body.supported(oriented(curves[:, :3], legs, rng), support, rng.uniform(0.05, 0.12))


def _any_pose(rng: np.random.Generator) -> _Pose:
    """With these, the network has to learn geometry and not only habits."""
    legs = []
    for thigh, knee in rng.triangular([-30, 0], [10, 5], [95, 120], (2, 2)):
        foot = (thigh - knee + rng.normal(0, 15)) * (rng.random() < 0.7)
        legs.append((thigh, thigh - knee, foot, rng.normal(3, 7)))
    support = (_LEAD, _TRAIL, _FEET, _SEAT)[rng.integers(4)]
    pause = rng.exponential(0.5) * (rng.random() < 0.3 and support != _SEAT)
    return _Pose(rng.uniform(0.4, 1.4), support, rng.normal(5, 12), legs[0], legs[1], pause)

"""The pelvis and legs of a random person, and where they go as their segments turn."""

import dataclasses

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.clips import Clip
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.frames import LEGS
from trax_ring.motion.tracking import rotations as rot

RATE = 50.0
THIGHS, SHANKS, FEET = slice(1, 7, 3), slice(2, 7, 3), slice(3, 7, 3)
OUTWARD = np.array([1, -1])  # Along y, for the left and the right leg.
_PARENTS = anatomy.parents_of(LEGS)
_AXES = np.eye(3)
_MOST_OFFSET = np.radians(25)  # How bent a skeleton's knee may be while the person's is straight.


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """The proportions of a person's pelvis and legs.

    Attributes:
      bones: [7, 3] in m, each segment's joint in its parent's frame.
      heel: [3] in m from the ankle, where the foot rolls when the toes are up.
      ball: Likewise when the heel is.
    """

    bones: np.ndarray
    heel: np.ndarray
    ball: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Body":
        """An adult or an older child, whose bones are not quite upright when standing."""
        size, bones = rng.uniform(0.8, 1.15), np.zeros((len(LEGS), 3))
        lean, bend = np.radians(rng.normal([-3, 2], [2, 3]))
        bones[THIGHS, 1] = OUTWARD * rng.uniform(0.075, 0.11)
        for joints, swing in ((SHANKS, lean + bend / 2), (FEET, lean - bend / 2)):
            bones[joints] = rng.normal(0.42, 0.015) * np.array([np.sin(swing), 0, -np.cos(swing)])
            bones[joints, 1] = OUTWARD * rng.normal(0, 0.015)
        heel, ball = size * rng.normal([[-0.05, 0, -0.08], [0.14, 0, -0.08]], 0.01)
        return cls(size * bones, heel, ball)

    def joints(self, orientations: np.ndarray) -> np.ndarray:
        """[T, 7, 3], the joints' places against the middle of the hips."""
        places = rot.rotate(orientations[:, _PARENTS], self.bones)
        for child, parent in enumerate(_PARENTS[1:], 1):
            places[:, child] += places[:, parent]
        return places

    def supported(self, orientations: np.ndarray, support: np.ndarray, smoothing: float) -> Clip:
        """The body carried along so that what bears its weight stays in place.

        Args:
          orientations: [T, 7, 4].
          support: [T, 3], how much the left foot, the right foot and a seat bear. None does in
            flight.
          smoothing: The seconds over which the pelvis's velocity is smoothed.
        """
        joints, feet = self.joints(orientations), rot.matrix(orientations[:, FEET])
        on_toes = np.clip(0.5 - 5 * feet[..., 2, :1], 0, 1)
        pivots = self.heel + on_toes * (self.ball - self.heel)
        slips = np.gradient(joints[:, FEET], axis=0) + rot.apply(np.gradient(feet, axis=0), pivots)
        borne = np.flatnonzero(support.sum(1) > 0.5)
        steps = -(support[:, :2, None] * slips).sum(1)[borne] / support[borne].sum(1, keepdims=True)
        steps = np.transpose([np.interp(range(len(joints)), borne, axis) for axis in steps.T])
        steps = gaussian_filter1d(steps, smoothing * RATE, axis=0)
        return Clip(LEGS, orientations, joints + (steps.cumsum(0) - steps / 2)[:, None], RATE)

    def following(self, clip: Clip, seconds: float, rng: np.random.Generator) -> Clip:
        """Up to so many seconds of an `upright` clip, at a speed and in a manner of its own."""
        speed, time = rng.uniform(0.7, 1.25), np.arange(len(clip.positions)) / clip.rate
        start = rng.uniform(0, max(time[-1] - speed * seconds, 0))
        times = np.arange(start, min(time[-1], start + speed * seconds), speed / RATE)
        near = slice(int(start * clip.rate), int(times[-1] * clip.rate) + 2)
        turns, path = (
            CubicSpline(time[near], x[near])(times)
            for x in (clip.quaternions, clip.positions[:, 0])
        )
        manner = np.radians(2.5) * (wander(rng, len(times), 0.4, 7) + rng.normal(size=7))
        manner[:, FEET] = 0
        orientations = rot.multiply(rot.unit(turns), rot.exp(manner[..., None] * _AXES[1]))
        bones = self.bones, clip.positions[0] - clip.positions[0, _PARENTS]
        own, theirs = (rot.length(x[SHANKS]).sum() + rot.length(x[FEET]).sum() for x in bones)
        size = own / theirs
        return Clip(LEGS, orientations, self.joints(orientations) + size * path[:, None], RATE)


def upright(clip: Clip) -> Clip:
    """A clip's legs in the frames that a calibration gives, which are unturned when standing.

    A captured skeleton has frames of its own. Here a knee counts as straight when it is least bent,
    and while it is straighter than usual, the stillest foot as flat and the pelvis as level.
    """
    if lacking := [segment for segment in LEGS if segment not in clip.segments]:
        raise ValueError(f"The clip has no {', '.join(lacking)}.")
    chosen = [clip.segments.index(segment) for segment in LEGS]
    turns, places = rot.continuous(clip.quaternions[:, chosen]), clip.positions[:, chosen]
    swings, offsets = frames.swings(rot.matrix(turns)[..., 2, :]), np.zeros(len(LEGS))
    knees = swings[:, THIGHS] - swings[:, SHANKS]
    bend = np.clip(np.quantile(knees, 0.02, axis=0) - np.radians(2), 0, _MOST_OFFSET)
    offsets[THIGHS], offsets[SHANKS] = bend / 2 - np.radians(3), -bend / 2 - np.radians(3)
    speeds = rot.length(np.gradient(places[:, FEET], axis=0))[..., 0]
    order = np.argsort(speeds + (knees > np.median(knees, axis=0)), axis=0)
    stillest = order[: -(-len(order) // 5)]
    offsets[FEET] = np.median(np.take_along_axis(swings[:, FEET], stillest, 0), axis=0)
    offsets[0] = np.median(swings[knees.sum(1) <= np.quantile(knees.sum(1), 0.3), 0])
    return Clip(LEGS, rot.multiply(turns, rot.exp(np.outer(offsets, _AXES[1]))), places, clip.rate)


def oriented(pelvis: np.ndarray, legs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[T, 7, 4] from angles in degrees against the ground, with a person's small irregularities.

    Args:
      pelvis: [T, 3], its forward tilt, the rise of its left side, and its heading.
      legs: [T, 2, 5], the forward swing of thigh, shank and foot, the leg's swing to the left, and
        its heading.
      rng: For the irregularities.
    """
    n_samples = len(pelvis)
    angles = np.empty((n_samples, len(LEGS), 3))  # About x, y and z.
    angles[:, 0] = pelvis[:, [1, 0, 2]]
    for i, segments in enumerate((THIGHS, SHANKS, FEET)):
        angles[:, segments] = np.stack([legs[..., 3], -legs[..., i], legs[..., 4]], -1)
    # Feet stay flat sideways and point outward, and a bent knee is not quite a hinge.
    bends = np.abs(legs[..., 0] - legs[..., 1]) / 60
    angles[:, FEET, 0] *= 0.3
    angles[:, 1:, 2] += np.repeat(OUTWARD, 3) * rng.normal(2, 5)
    for segments in (THIGHS, SHANKS, FEET):
        angles[:, segments, ::2] += bends[..., None] * rng.normal(0, [2.5, 4], (2, 2))
    lively = gaussian_filter1d(np.abs(np.gradient(legs[..., :2], axis=0)).sum((1, 2)), RATE / 3)
    jitter = (0.15 + np.tanh(lively))[:, None, None] * wander(rng, n_samples, 0.2, len(LEGS), 3)
    jitter[:, FEET] *= np.tanh(np.abs(legs[..., 2:3]) / 15)
    angles += rng.uniform(0.3, 1.5) * jitter * [1, 1, 2]
    roll, pitch, heading = (rot.exp(np.radians(angles[..., i, None]) * _AXES[i]) for i in range(3))
    return rot.multiply(rot.multiply(heading, roll), pitch)


def wander(rng: np.random.Generator, n_samples: int, seconds: float, *shape: int) -> np.ndarray:
    """Smooth random curves [n_samples, *shape] of unit spread, which change within `seconds`."""
    knots = np.arange(n_samples) / (2 * seconds * RATE) + rng.random()
    values, whole = rng.normal(size=(int(knots[-1]) + 4, *shape)), knots.astype(int)
    share = knots - whole
    rest = 1 - share
    basis = np.stack(
        [rest**3, 4 - 3 * share**2 * (1 + rest), 4 - 3 * rest**2 * (1 + share), share**3]
    )
    return np.einsum("kt,kt...->t...", basis / 4.2, values[whole + np.arange(4)[:, None]])

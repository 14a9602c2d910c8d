"""Sequences of frames with their truth, from simulated people and from real recordings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trax_ring.motion.human import angles
from trax_ring.motion.human.clips import Clip
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.frames import LEGS
from trax_ring.motion.human.training import bodies, exercises, gaits
from trax_ring.motion.human.training.bodies import SHANKS, THIGHS
from trax_ring.motion.tracking import rotations as rot

_GAITS = {"walk": 0.68, "upstairs": 0.12, "downstairs": 0.12, "run": 0.08}
_USUAL = {"squat": 3, "lunge": 3, "sit to stand": 3, "backward lunge": 2, "step up": 2}
# In degrees about x, y and z: how far off a calibration is for the pelvis, and for a leg.
_MISCALIBRATED = np.radians([[2, 3, 12], *[[2, 2, 7]] * 6])


class LabelledSequence(NamedTuple):
    """K frames of one person."""

    frames: np.ndarray  # [K, 7, 10]
    targets: np.ndarray  # [K, 2 legs, 2], knee and twist, or NaN where unknown

    def part(self, span: slice) -> "LabelledSequence":
        """Some of its frames."""
        return LabelledSequence(self.frames[span], self.targets[span])


def movement(clips: Sequence[Clip], seconds: float, rng: np.random.Generator) -> Clip:
    """Up to so many seconds of a random person, who follows one of the `upright` clips or none."""
    body = bodies.Body.random(rng)
    source = rng.choice(["clip", "gait", "exercise", "any"], p=[0.33, 0.27, 0.3, 0.1])
    if source == "clip" and clips:
        return body.following(clips[int(rng.integers(len(clips)))], seconds, rng)
    if source == "any":
        return exercises.exercise(body, seconds, rng)
    if source == "exercise":
        odds = np.array([_USUAL.get(kind, 1) for kind in exercises.EXERCISES])
        kind = rng.choice(list(exercises.EXERCISES), p=odds / odds.sum())
        return exercises.exercise(body, seconds, rng, kind)
    left, right = rng.uniform(0.2, 0.9, 2) * (rng.random(2) < 0.12)
    crouch = rng.uniform(5, 50) * (rng.random() < 0.15)
    kind = rng.choice(list(_GAITS), p=list(_GAITS.values()))
    return gaits.gait(body, seconds, rng, kind, (left, right), crouch)


def simulated(clip: Clip, rng: np.random.Generator) -> LabelledSequence:
    """A clip as calibration and tracking would give it, with errors like theirs."""
    sensed = clip.sensed(
        seed=int(rng.integers(2**62)),
        noise=rng.uniform(0.5, 3),
        scatter=0.04,
        softness=rng.uniform(0, 1.5),
    )
    n_samples = len(sensed.acc)
    askew = rot.exp(rng.uniform(0.3, 1.4) * rng.normal(0, _MISCALIBRATED))
    calibration = rot.multiply(askew, sensed.rotations)
    samples = Samples(LEGS, sensed.acc, sensed.gyr, clip.rate).turned(calibration)
    tilts = np.radians(rng.uniform(0.2, 1.5)) * bodies.wander(rng, n_samples, 1.5, len(LEGS), 3)
    if rng.random() < 0.25:  # A live tracker that starts in motion has to settle first.
        fading = np.exp(-np.arange(n_samples) / (rng.uniform(0.3, 1) * clip.rate))
        tilts += np.multiply.outer(fading, np.radians(rng.normal(0, 7, (len(LEGS), 3))))
    calibrated = rot.multiply(sensed.quaternions, rot.inverse(calibration))
    sequence = measured(samples, rot.multiply(rot.exp(tilts), calibrated), clip.quaternions)

    # Clips are too smooth for impacts, so any quick change of a reading is blurred.
    moving = sequence.frames[..., frames.TURNING.start :]
    change = np.abs(np.gradient(moving, axis=0)).reshape(*moving.shape[:2], 2, 3)
    blur = rng.uniform(0, 0.25) * rot.length(change) * rng.normal(size=change.shape)
    moving += (blur - 0.8 * np.roll(blur, 1, axis=0)).reshape(moving.shape)
    sequence.targets[..., 0] += np.radians(rng.normal(0, 1.5))  # Nobody stands alike twice.
    return sequence.part(slice(3, -3))  # Smoothing bends a path near its ends.


def measured(samples: Samples, tracked: np.ndarray, true: np.ndarray) -> LabelledSequence:
    """From samples in the segments' frames, and their tracked and true orientations."""
    seen = frames.features(samples, tracked)
    framed = frames.Framer(samples.rate).push(seen)
    known = dict(zip(samples.segments, true.swapaxes(0, 1), strict=True))
    known["pelvis"] = known.get(angles.base_of(known) or "", np.nan * true[:, 0])
    matrices = rot.matrix(np.stack([known.get(s, np.nan * true[:, 0]) for s in LEGS], 1))
    thighs = rot.apply(matrices[:, SHANKS].mT, matrices[:, THIGHS][..., 2])
    headings = frames.headings(matrices)
    twists = rot.wrapped(headings[:, SHANKS] - headings[:, :1]) * -bodies.OUTWARD
    curves = np.stack([-frames.swings(thighs), twists], -1).reshape(len(true), -1)
    centres = frames.centres(np.arange(len(framed))) * samples.rate
    turns = np.stack([np.interp(centres, np.arange(len(true)), curve) for curve in curves.T], 1)
    return LabelledSequence(framed, turns.reshape(-1, 2, 2))

"""Adds the thighs that have no sensor to the tracked segments, and says how far to trust them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from trax_ring.motion.human import anatomy, angles
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.estimator import Estimator
from trax_ring.motion.tracking import rotations as rot
from trax_ring.storage.files import PathLike

_SIDEWAYS = np.array([0.0, 1.0, 0.0])
_INWARD = np.array([[-1], [1]])
# The 95% bounds of what is measured and goes into an inferred joint's three angles.
_MEASURED = np.radians([6, 8, 8])
_UNKNOWN = np.pi / 2
_JUDGED = 30.0  # s, the liveliest of which show where the sensors face


class Guess(NamedTuple):
    """Each [2 legs, T], in rad."""

    swings: np.ndarray  # Of the thigh, forward.
    twists: np.ndarray  # Of the shank against the pelvis, inward.
    swing_bounds: np.ndarray
    twist_bounds: np.ndarray


class Inference:
    """Guesses both thighs from samples in the segments' frames and their orientations."""

    def __init__(self, rate: float, weights: PathLike | None) -> None:
        from trax_ring.motion.human.thighs import prior  # JAX is slow to import.

        self._prior, self._estimator = prior.Prior(weights), Estimator(2)
        self._framer, self._n_samples = frames.Framer(rate), 0
        self._waiting: list[tuple[np.ndarray, ...]] = []  # The samples of a frame that is open.
        self._latest = np.zeros((4, 2, 2))  # The guesses of the last two frames.
        self._latest[2:] = _UNKNOWN

    def live(self, samples: Samples, orientations: angles.Orientations) -> Guess:
        """Goes on from the samples before. Between frames, a thigh keeps its speed."""
        numbers = np.arange(self._n_samples - 1, self._n_samples + len(samples.acc))
        self._n_samples += len(samples.acc)
        n_ended = self._framer.n_frames(np.maximum(numbers, 0))
        self._waiting.append((samples.acc, samples.gyr, _stacked(orientations)))
        known = self._latest
        if n_ended[-1] > n_ended[0]:
            acc, gyr, quaternions = map(np.concatenate, zip(*self._waiting, strict=True))
            found = frames.features(samples._replace(acc=acc, gyr=gyr), quaternions)
            seen = frames.by_leg(self._framer.push(found))
            known = np.dstack([known, _corrected(seen, self._prior.live(seen), self._estimator)])
            self._latest, self._waiting = known[..., -2:], []
        numbers, n_new, n_ended = numbers[1:], n_ended[1:] - n_ended[0], n_ended[1:]
        guess, earlier = known[..., n_new + 1], known[0][:, n_new]
        ahead = (numbers / samples.rate - frames.centres(n_ended - 1)) * frames.RATE
        guess[0] += ahead * rot.wrapped(guess[0] - earlier) * (n_ended > 1)
        return Guess(*guess)

    def offline(self, samples: Samples, orientations: angles.Orientations) -> Guess:
        """For a whole recording."""
        seen = frames.by_leg(_whole(samples, _stacked(orientations)))
        guess = _corrected(seen, self._prior.offline(seen), self._estimator, smooths=True)
        guess[0] = np.unwrap(guess[0])
        centres, time = frames.centres(np.arange(seen.shape[1])), np.arange(len(samples.acc))
        curves = PchipInterpolator(centres, guess, axis=-1)
        return Guess(*curves(np.clip(time / samples.rate, centres[0], centres[-1])))

    def plausibility(
        self, samples: Samples, quaternions: np.ndarray, headings: np.ndarray
    ) -> np.ndarray:
        """The log-likelihoods [H] that the frames of `LEGS` face at each of these angles [H, 7].

        The view from each shank is one judgement, however long the recording.
        """
        whole = _whole(samples, quaternions)
        liveliness = np.tanh(np.square(whole[..., frames.TURNING]).sum((1, 2)))
        totals = np.cumsum(np.append(0, liveliness))
        n_judged = min(len(whole), round(_JUDGED * frames.RATE))
        judged = slice(start := np.argmax(totals[n_judged:] - totals[:-n_judged]), start + n_judged)
        has_shank = frames.by_leg(whole[judged])[:, :, frames.SHANK, frames.PRESENT]
        weights = has_shank * liveliness[judged]
        weights /= weights.sum(1, keepdims=True) + 1e-12
        views = (frames.by_leg(frames.turned(whole[judged], heading)) for heading in headings)
        odds = np.array([self._prior.offline(view)[..., frames.JUMBLED] for view in views])
        return -np.sum(odds * weights, (1, 2))


def _stacked(orientations: angles.Orientations) -> np.ndarray:
    return np.array(list(orientations.values())).swapaxes(0, 1)


def _whole(samples: Samples, quaternions: np.ndarray) -> np.ndarray:
    """At least two frames, of which the last holds the last sample."""
    found = frames.features(samples, quaternions)
    n_more = int(np.ceil(samples.rate / frames.RATE))
    n_more += max(n_more + 1 - len(found), 0)
    padded = np.pad(found, [(0, n_more), (0, 0), (0, 0)], "edge")
    return frames.Framer(samples.rate).push(padded)


def _corrected(
    seen: np.ndarray, outputs: np.ndarray, estimator: Estimator, smooths: bool = False
) -> np.ndarray:
    """[4, 2 legs, K], the fields of a `Guess`."""
    guessed, twists = outputs[..., frames.KNEE], outputs[..., frames.TWIST]
    bounds, twist_bounds = np.moveaxis(np.exp(outputs[..., frames.BOUNDS].clip(max=1)), -1, 0)
    knees = estimator.correct(seen, guessed, bounds / 2, smooths)
    swings = frames.swings(seen[:, :, frames.SHANK, frames.UP]) + knees
    # Where the geometry contradicts the network, the movement is not one that it knows.
    return np.stack([swings, twists, np.hypot(bounds, knees - guessed), twist_bounds])


def completed(orientations: Mapping[str, np.ndarray], guess: Guess) -> dict[str, np.ndarray]:
    """Segment → [T, 4], with the missing thighs, whose legs are turned to join the pelvis."""
    found, thighs = dict(orientations), anatomy.missing_thighs(orientations)
    legs = [_leg(thigh) for thigh in thighs]
    shanks = np.array([found[anatomy.beside(thigh, "shank")] for thigh in thighs])
    matrices = rot.matrix(shanks)
    knees = guess.swings[legs] - frames.swings(matrices[..., 2, :])
    unbent = rot.multiply(shanks, rot.exp(-knees[..., None] * _SIDEWAYS))
    found.update(zip(thighs, unbent, strict=True))
    if base := angles.base_of(orientations):
        turns = frames.headings(rot.matrix(found[base])) - frames.headings(matrices)
        turns += (_INWARD * guess.twists)[legs]
        moved = [s for s in found if anatomy.beside(s, "thigh") in thighs and s in frames.LEGS]
        turns = np.where(np.isfinite(turns), turns, 0)[[legs.index(_leg(s)) for s in moved]]
        turned = rot.multiply(rot.about_up(turns), np.array([found[s] for s in moved]))
        found.update(zip(moved, turned, strict=True))
    return {segment: found[segment] for segment in anatomy.SEGMENTS if segment in found}


def bounds(segments: Sequence[str], uncertainty: np.ndarray, guess: Guess) -> dict[str, np.ndarray]:
    """Each angle that an inferred thigh goes into → [T], the 95% bound of its error.

    `uncertainty` [T, N] is the tracker's, for the segments that have a sensor.
    """
    # A twist about the vertical rotates a thigh that hangs, and adducts one that is raised.
    twist = guess.twist_bounds
    guessed = [guess.swing_bounds, twist * np.sin(guess.swings), twist * np.cos(guess.swings)]
    squares = np.square(guessed).T + _MEASURED**2
    found: dict[str, np.ndarray] = {}
    thighs = anatomy.missing_thighs(segments)
    for joint in angles.joints_of([*segments, *thighs]):
        if joint.parent in thighs or joint.child in thighs:
            tilt = uncertainty[:, segments.index(anatomy.beside(joint.child, "shank")), None]
            sizes = np.sqrt(squares[:, _leg(joint.child)] + 4 * tilt**2)
            found |= {name: sizes[:, i] for name, i in joint.angles.items()}
    return found


def _leg(segment: str) -> int:
    return int(anatomy.side_of(segment) == "r")

"""Finding the moment at which a person stands upright and still."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human import anatomy, posture
from trax_ring.motion.human.orienting import Poses, Samples
from trax_ring.motion.tracking import rotations as rot

STILL = 0.2  # rad/s, the most that a leg or the trunk sways. Arms and head may do twice that.
_SHORTEST, _LONGEST = 0.5, 3.0  # s
_SAME_POSE = np.radians(15)
_STOOPED = 0.85  # Of a joint's greatest height, below which a person does not stand upright.


def restlessness(gyr: np.ndarray, segments: tuple[str, ...]) -> np.ndarray:
    """[T], the square of the fastest sensor's speed, where 1 is the most that counts as still."""
    is_loose = [anatomy.kind_of(segment) in ("head", *anatomy.ARM) for segment in segments]
    squares = np.vecdot(gyr, gyr) / (STILL * (1.0 + np.array(is_loose))) ** 2
    return np.nan_to_num(squares, nan=100).max(1).clip(max=100)


def pauses(samples: Samples) -> list[slice]:
    """The calmest part of each stretch in which all sensors are still, the longest first."""
    motion, rate = restlessness(samples.gyr, samples.segments), samples.rate
    is_still, found = uniform_filter1d(motion, max(1, round(rate / 4))) < 1, []
    for start, stop in runs(is_still, _SHORTEST * rate):
        length = min(stop - start, round(_LONGEST * rate))
        sums = np.concatenate([[0], np.cumsum(motion[start:stop])])
        first = int(start + np.argmin((sums[length:] - sums[:-length]).round(6)))
        found.append(slice(first, first + int(length)))
    return sorted(found, key=lambda pause: pause.start - pause.stop)


def upright(pauses: list[slice], samples: Samples, poses: Poses) -> tuple[slice | None, bool]:
    """The first of the pauses with the best evidence of standing, and whether there is any.

    None is taken in which the body is folded up, or which has more evidence against it than for it.
    """
    ups = poses.ups
    heights = _heights(ups, poses.lever_arms, samples.segments)
    least = _STOOPED * np.quantile(heights, 0.95)
    tall = [pause for pause in pauses if heights[pause].mean() >= least]
    if not tall or (votes := posture.evidence(tall, samples, poses)).max() < 0:
        return None, False
    best = [tall[i] for i in np.flatnonzero(votes == votes.max())]
    tallest = ups[max(best, key=lambda pause: heights[pause].mean())].mean(0)
    closeness = [np.vecdot(rot.unit(ups[pause].mean(0)), rot.unit(tallest)).min() for pause in best]
    alike = (p for p, c in zip(best, closeness, strict=True) if c > np.cos(_SAME_POSE))
    return next(alike, None), bool(votes.max() > 0)


def _heights(ups: np.ndarray, lever_arms: np.ndarray, segments: tuple[str, ...]) -> np.ndarray:
    """[T] in m, how far the legs' sensors, or else all sensors, lie above their neighbours."""
    parents = anatomy.parents_of(segments)
    # Whatever lies along a hinge's axis, which lever arms leave open, cancels out of a height.
    heights = np.vecdot(ups, lever_arms[:, 1]) - np.vecdot(ups[:, parents], lever_arms[:, 0])
    heights = np.nan_to_num(np.abs(heights))
    legs = np.array([anatomy.kind_of(segment) in anatomy.LEG for segment in segments])
    return heights[:, legs if heights[:, legs].any() else slice(None)].sum(1)

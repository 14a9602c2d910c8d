"""What the network sees of each leg, 25 times a second. Nothing in it depends on a heading."""

import numpy as np

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.orienting import GRAVITY, Samples
from trax_ring.motion.tracking import rotations as rot

RATE = 25.0
LEGS = ("pelvis", *(f"{kind}_{side}" for side in anatomy.SIDES for kind in anatomy.LEG))
# For each leg: the pelvis, its own shank and foot, and the whole other leg.
_SEEN = np.array([[0, 2, 3, 4, 5, 6], [0, 5, 6, 1, 2, 3]])
PELVIS, SHANK, N_SENSORS = 0, 1, 6
# The features of a sensor. Acceleration is without gravity, and is forward, left and up.
PRESENT, UP, TURNING, ACCELERATION, N_FEATURES = 0, slice(1, 4), slice(4, 7), slice(7, 10), 10
_MIRROR = np.array([1, 1, -1, 1, -1, 1, -1, 1, -1, 1])
# The network's outputs, of which the first three are its targets. Twist is the shank's heading
# against the pelvis's, and the third is the log-odds that the sensors' frames face at random. The
# last two are the logarithms of the 95% bounds of knee and twist.
KNEE, TWIST, JUMBLED, BOUNDS, N_OUTPUTS = 0, 1, 2, slice(3, 5), 5


def features(samples: Samples, quaternions: np.ndarray) -> np.ndarray:
    """[T, 7, 10] for `LEGS`, from samples in the segments' frames. What is missing is zero."""
    segments, acc, gyr = samples[:3]
    names = ["pelvis" if s == "lumbar" and "pelvis" not in segments else s for s in segments]
    used = [i for i, name in enumerate(names) if name in LEGS]
    matrices = rot.matrix(quaternions[:, used])
    force = rot.apply(matrices, acc[:, used])
    level = (force @ [1, 1j, 0]) * np.exp(-1j * headings(matrices))
    free = np.stack([level.real, level.imag, force[..., 2] - GRAVITY], -1)
    found = np.dstack([np.ones(level.shape), matrices[..., 2, :], gyr[:, used], free])
    found[np.isnan(found).any(-1)] = 0
    placed = np.zeros((len(found), len(LEGS), N_FEATURES))
    placed[:, [LEGS.index(names[i]) for i in used]] = found
    return placed


def headings(matrices: np.ndarray) -> np.ndarray:
    """Where segments face. It is told by the side axis, which a swing leaves as it is."""
    return np.arctan2(-matrices[..., 0, 1], matrices[..., 1, 1])


def swings(ups: np.ndarray) -> np.ndarray:
    """How far segments' lower ends are swung forward, given the vertical in their frames."""
    return np.arctan2(ups[..., 0], ups[..., 2])


def turned(frames: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """[K, 7, 10] if forward lay at these angles [7] from x. It is exact for half turns."""
    vectors = frames[..., 1:].reshape(*frames.shape[:2], 3, 3)
    matrices = rot.matrix(rot.about_up(angles))
    return np.dstack([frames[..., :1], (vectors @ matrices).reshape(*frames.shape[:2], 9)])


def by_leg(frames: np.ndarray) -> np.ndarray:
    """[K, 7, 10] → [2, K, 6, 10]. The left leg is mirrored, so that both look like a right one."""
    left, right = frames[:, _SEEN].swapaxes(0, 1)
    return np.stack([left * _MIRROR, right])


def centres(numbers: np.ndarray) -> np.ndarray:
    """The middles of frames, in seconds since the first sample."""
    return (numbers + 0.5) / RATE


class Framer:
    """Averages samples of any rate over frames, however they are cut into chunks."""

    def __init__(self, rate: float) -> None:
        self._rate, self._n_samples = rate, 0
        self._last: np.ndarray | None = None
        self._begun: np.ndarray | float = 0.0  # The integral over the open frame so far.

    def push(self, samples: np.ndarray) -> np.ndarray:
        """The frames [K, ...] that end with these samples [T, ...]."""
        first = max(self._n_samples - 1, 0)
        self._n_samples += len(samples)
        if self._last is not None:
            samples = np.concatenate([self._last, samples])
        steps = (samples[1:] + samples[:-1]) * (RATE / self._rate / 2)
        sums = self._begun + np.cumsum(np.concatenate([0 * samples[:1], steps]), 0)
        done, due = self.n_frames(np.array([first, self._n_samples - 1]))
        ends = np.arange(done + 1, due + 1) * self._rate / RATE - first
        before = np.minimum(ends.astype(int), len(steps) - 1)
        at_ends = sums[before] + ((ends - before) * steps[before].T).T
        at_ends = np.concatenate([0 * sums[:1], at_ends])
        self._last, self._begun = samples[-1:], sums[-1] - at_ends[-1]
        return np.diff(at_ends, axis=0)

    def n_frames(self, samples: np.ndarray) -> np.ndarray:
        """How many frames have ended by the samples of these numbers."""
        return (samples * RATE / self._rate + 1e-9).astype(int)

"""The motion of a body, and what sensors strapped to it would read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from trax_ring.motion.human import anatomy, angles, bvh
from trax_ring.motion.human.orienting import GRAVITY
from trax_ring.motion.tracking import rotations as rot
from trax_ring.storage.files import PathLike

# Where a sensor usually sits, in m from its segment's joint: forward, outward and up.
_PLACES = {
    "pelvis": (-0.12, 0, 0.08),
    "lumbar": (-0.1, 0, 0.05),
    "torso": (0.1, 0, 0.25),
    "head": (0.08, 0, 0.12),
    "thigh": (0.02, 0.07, -0.24),
    "shank": (0.02, 0.04, -0.22),
    "foot": (0.08, 0, -0.02),
    "upperarm": (0, 0.04, -0.17),
    "forearm": (0, 0.03, -0.2),
    "hand": (0, 0.02, -0.06),
}


class Simulated(NamedTuple):
    """What N sensors read over T samples, and the truth."""

    acc: np.ndarray  # [T, N, 3]
    gyr: np.ndarray  # [T, N, 3]
    rate: float
    segments: tuple[str, ...]
    static: tuple[np.ndarray, np.ndarray]  # A second of `acc` and `gyr` in the standing pose.
    rotations: np.ndarray  # [N, 4], sensor to segment
    quaternions: np.ndarray  # [T, N, 4], sensor to world


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """The smooth motion of N segments over T samples. Unturned segments stand upright.

    Attributes:
      segments: Their names.
      quaternions: [T, N, 4], segment to world, wxyz.
      positions: [T, N, 3] in m, each segment's joint to its parent, and the middle of the hips.
      rate: Samples per second.
    """

    segments: tuple[str, ...]
    quaternions: np.ndarray
    positions: np.ndarray
    rate: float

    @classmethod
    def load(cls, path: PathLike, smoothing: float = 0.025) -> "Clip":
        """Reads motion capture, and smooths it over these seconds.

        The file is an `.npz` with `names`, `quat`, `pos` and `rate`, or a `.bvh`. Of that, the
        pelvis and the legs are read, in the size of an average adult.
        """
        path = Path(path).expanduser()
        names, turns, places, rate = (bvh.read if path.suffix.lower() == ".bvh" else _arrays)(path)
        paths = rot.continuous(turns), places
        # Smoothing bends a path near its ends, so those are cut off.
        edge = int(np.ceil(3 * smoothing * rate))
        quaternions, positions = (
            gaussian_filter1d(x, smoothing * rate, axis=0)[edge:-edge] if edge else x for x in paths
        )
        return cls(names, rot.unit(quaternions), positions, rate)

    @property
    def orientations(self) -> dict[str, np.ndarray]:
        """Segment → [T, 4]."""
        return dict(zip(self.segments, self.quaternions.swapaxes(0, 1), strict=True))

    @property
    def angles(self) -> dict[str, np.ndarray]:
        """The true clinical angles [T] in rad, for palms that face the thighs when standing."""
        return angles.joint_angles(self.orientations, palms=angles.PALMS_IN)

    def from_standing(self, seconds: float = 2.0) -> "Clip":
        """The clip after so long in the standing pose, out of which it then eases in a second."""
        n_still, parents = round(seconds * self.rate), anatomy.parents_of(self.segments)
        rows = np.arange(-n_still, len(self.positions))
        share = np.sin(np.pi / 2 * np.clip(rows / self.rate, 0, 1))[:, None, None] ** 2
        moving, places = self.quaternions[rows.clip(0)], self.positions[rows.clip(0)]
        heading = rot.about_up(rot.twist(moving[0, parents.index(-1)], rot.UP))
        quaternions = rot.blend(heading, moving, share)
        bones = rot.rotate(rot.inverse(moving[:, parents]), places - places[:, parents])
        bones = rot.rotate(quaternions[:, parents], bones[0] + share * (bones - bones[0]))
        positions = places[0] + np.cumsum(share * np.diff(places, axis=0, prepend=places[:1]), 0)
        for i in np.argsort([anatomy.SEGMENTS.index(segment) for segment in self.segments]):
            if parents[i] >= 0:
                positions[:, i] = positions[:, parents[i]] + bones[:, i]
        return Clip(self.segments, quaternions, positions, self.rate)

    def sensed(
        self,
        segments: Sequence[str] | None = None,
        seed: int = 0,
        noise: float = 1.0,
        scatter: float = 0.02,
        softness: float = 0.0,
    ) -> Simulated:
        """What sensors read that are turned at random on their segments.

        Args:
          segments: Those that carry a sensor. By default all do.
          seed: For the mountings and the errors.
          noise: Scales the errors. At 1, white noise is 0.03 m/s² and 0.3°/s, and the biases have
            spreads of 0.05 m/s² and 0.3°/s.
          scatter: The spread in m of the sensors' places about the usual ones.
          softness: Scales how tissue moves the sensors. At 1, they turn by about 3% of the nearby
            joints' angles, and give way by about 1° and 4 mm for each g.
        """
        names = self.segments if segments is None else anatomy.checked_segments(segments)
        if lacking := [name for name in names if name not in self.segments]:
            raise ValueError(f"The clip has no {', '.join(lacking)}.")
        rng, chosen = np.random.default_rng(seed), [self.segments.index(name) for name in names]
        rotations = rot.unit(rng.normal(size=(len(names), 4)))
        offsets = rng.normal([anatomy.points_of(name, _PLACES) for name in names], scatter)

        time = np.arange(len(self.positions)) / self.rate
        skin = self.quaternions[:, chosen]
        path = self.positions[:, chosen] + rot.rotate(skin, offsets)
        if softness:
            load = gaussian_filter1d(CubicSpline(time, path)(time, 2), 0.03 * self.rate, axis=0)
            load = rot.rotate(rot.inverse(skin), load / GRAVITY + rot.UP) - rot.UP
            give, bulge = softness * rng.normal(size=(2, len(names), 3, 3))
            turns = rot.apply(0.02 * give, load) + rot.apply(0.03 * bulge, self._bends()[:, chosen])
            path = path - softness * 0.004 * rot.rotate(skin, load)
            skin = rot.multiply(skin, rot.exp(turns))
        frames = rot.continuous(rot.multiply(skin, rotations))
        force = CubicSpline(time, path)(time, 2) + GRAVITY * rot.UP
        gyr = 2 * rot.between(frames, CubicSpline(time, frames)(time, 1))[..., 1:]
        moving = np.stack([rot.rotate(rot.inverse(frames), force), gyr])
        still = np.zeros((2, round(self.rate), len(names), 3))
        still[0] = rot.rotate(rot.inverse(rotations), GRAVITY * rot.UP)

        white, biased = noise * np.array([[0.03, 0.005], [0.05, 0.005]])[..., None, None, None]
        bias = biased * rng.normal(size=(2, 1, len(names), 3))
        moving, still = (x + bias + white * rng.normal(size=x.shape) for x in (moving, still))
        static = still[0], still[1]
        return Simulated(moving[0], moving[1], self.rate, names, static, rotations, frames)

    def _bends(self) -> np.ndarray:
        """[T, N, 3], the sum of the rotation vectors of each segment's joints."""
        parents = np.array(anatomy.parents_of(self.segments))
        joints = rot.log(rot.between(self.quaternions[:, parents], self.quaternions))
        places = np.arange(len(parents))[:, None]
        return ((places == parents) | ((places == places.T) & (parents >= 0))) @ joints


def _arrays(path: Path) -> tuple[tuple[str, ...], np.ndarray, np.ndarray, float]:
    with np.load(path) as arrays:
        if lacking := {"names", "quat", "pos", "rate"}.difference(arrays):
            raise ValueError(f"{path} is no motion clip: it lacks {', '.join(sorted(lacking))}.")
        names, rate = anatomy.checked_segments(arrays["names"]), float(arrays["rate"])
        return names, arrays["quat"].astype(float), arrays["pos"].astype(float), rate

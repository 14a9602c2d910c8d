"""A trunk sensor's samples against the vertical, at one rate and whatever its mounting."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d, minimum_filter1d, uniform_filter1d

from trax_ring.motion.human.orienting import GRAVITY
from trax_ring.motion.tracking import rotations as rot

RATE = 50.0  # Hz. What is faster than half of this is the skin's motion, and not the trunk's.
_BRIDGE = 0.3  # s, the longest gap that a straight line crosses.


class Signals(NamedTuple):
    """T samples at `RATE`. Vectors are in the sensor's frame, and gaps are bridged."""

    up: np.ndarray  # [T, 3], of unit length.
    east: np.ndarray  # [T, 3], a level direction that is fixed in the world.
    lift: np.ndarray  # [T] in m/s², the upward acceleration.
    surge: np.ndarray  # [T, 3] in m/s², the level acceleration.
    yaw_rate: np.ndarray  # [T] in rad/s, to the left.
    tilt_rate: np.ndarray  # [T, 3] in rad/s, about level axes.
    is_lost: np.ndarray  # [T]

    @classmethod
    def of(
        cls, acc: np.ndarray, gyr: np.ndarray, quaternions: np.ndarray, rate: float
    ) -> "Signals":
        """Splits the samples into their vertical and level parts."""
        east, _, up = rot.matrix(quaternions).swapaxes(0, 1)
        force, yaw_rate = np.vecdot(acc, up)[:, None], np.vecdot(gyr, up)[:, None]
        moving = np.hstack([force - GRAVITY, acc - force * up, yaw_rate, gyr - yaw_rate * up])
        is_known = np.isfinite(moving).all(1)
        known, rows = np.flatnonzero(is_known), np.arange(0, len(acc), rate / RATE)
        # Thinning would make slow waves of fast vibration.
        width = 0.5 * np.sqrt(max((rate / RATE) ** 2 - 1, 0.01))
        moving = gaussian_filter1d(moving[known], width, axis=0, mode="nearest")
        moving, up, east = (
            np.transpose([np.interp(rows, known, column) for column in values.T])
            for values in (moving, up[known], east[known])
        )
        is_lost = np.interp(rows, np.arange(len(acc)), ~is_known) > 0
        # Deep in a gap, nothing is taken to move.
        moving[minimum_filter1d(is_lost, round(_BRIDGE * RATE))] = 0
        lift, surge, yaw_rate, tilt_rate = np.split(moving, [1, 4, 5], axis=1)
        up, east = rot.unit(up), rot.unit(east)
        return cls(up, east, lift[:, 0], surge, yaw_rate[:, 0], tilt_rate, is_lost)

    def on_map(self, vectors: np.ndarray) -> np.ndarray:
        """[T], the level parts of vectors [T, 3] in the world, as complex numbers."""
        return np.vecdot(vectors, self.east) + 1j * np.vecdot(vectors, np.cross(self.up, self.east))


def integral(values: np.ndarray) -> np.ndarray:
    """Over time, by trapezoids."""
    return (np.cumsum(values, axis=0) - values / 2) / RATE


def smoothed(values: np.ndarray, seconds: float, order: int = 0) -> np.ndarray:
    """The values, or a derivative of them, under a Gaussian with this standard deviation."""
    return gaussian_filter1d(values, seconds * RATE, 0, order, mode="nearest") * RATE**order


def averaged(values: np.ndarray, seconds: float) -> np.ndarray:
    """The mean over so many seconds to either side, of which the nearer count more."""
    size = round(seconds * RATE) | 1
    return uniform_filter1d(uniform_filter1d(values, size, 0), size, 0)


def band(values: np.ndarray, shortest: float, longest: float) -> np.ndarray:
    """The values `smoothed` over the shortest seconds, less those `averaged` over the longest."""
    return smoothed(values, shortest) - averaged(values, longest)


def swing(rates: np.ndarray, seconds: float) -> np.ndarray:
    """The integral of the rates, less what it does over spans much longer than these seconds."""
    values = integral(rates - averaged(rates, 2 * seconds))
    return values - averaged(values, seconds)


def velocity(
    acceleration: np.ndarray, guess: np.ndarray | float, spread: np.ndarray, wander: np.ndarray
) -> np.ndarray:
    """The integral of an acceleration whose bias wanders, held near a guess by least squares.

    Args:
      acceleration: [T] in m/s², real or complex.
      guess: [T] in m/s.
      spread: [T] in m/s, how far off the guess may be over a second.
      wander: [T] in m/s², how far the bias may move in a second.
    """
    drifting = integral(acceleration - acceleration.mean())
    # A guess that counted for less would vanish in the rounding of the stiffness.
    weights, stiffness = 1 / (RATE * spread.clip(max=1.5) ** 2), RATE**3 / wander[1:-1] ** 2
    # The normal equations of the drift, whose second differences are the bias's steps.
    stencils = [1, 4, 1], [-2, -2, 0], [1, 0, 0]
    bands = np.array([np.convolve(stiffness, stencil) for stencil in stencils])
    bands[0] += weights
    return drifting - solveh_banded(bands, weights * (drifting - guess), lower=True)


def at(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The values [T] at times in s."""
    return np.interp(times * RATE, np.arange(len(values)), values)

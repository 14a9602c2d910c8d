"""Checks the readings, and fills in those that are missing."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

GRAVITY = 9.81

_FORESEEABLE_SECONDS = 0.2  # How long a motion goes on much as it was.
# No sensor reads this much, in m/s² or rad/s, and squares of it would overflow in the network.
_ABSURD = 1e6
_FASTEST_TURN = 40.0  # rad/s, a little beyond the range of 2000°/s that most gyroscopes have
_LONG_GAP_SECONDS = 0.5


class Samples(NamedTuple):
    """Readings without holes, with time first."""

    acc: np.ndarray  # [T, N, 3]
    gyr: np.ndarray  # [T, N, 3]
    blind: np.ndarray  # [T, N, 1], from 0 for a real sample to 1 far from any

    def at(self, index: slice | np.ndarray | tuple) -> "Samples":
        """The samples at an index of the leading axes."""
        return Samples(self.acc[index], self.gyr[index], self.blind[index])


_Arrays = TypeVar("_Arrays", bound=tuple)


def joined(pieces: Sequence[_Arrays]) -> _Arrays:
    """Named tuples of arrays, one after the other in time."""
    if len(pieces) == 1:
        return pieces[0]
    return type(pieces[0])(*map(np.concatenate, zip(*pieces, strict=True)))


def checked(acc: ArrayLike, gyr: ArrayLike, n_bodies: int | None = None) -> np.ndarray:
    """Both sensors' readings side by side [T, N, 6], a sample being all NaN if any of it is bad."""
    acc, gyr = np.asarray(acc, float), np.asarray(gyr, float)
    wanted = (*acc.shape[:1], *((n_bodies,) if n_bodies else acc.shape[1:2]), 3)
    if acc.ndim != 3 or acc.shape != wanted or gyr.shape != wanted or not acc.shape[1]:
        raise ValueError(
            f"acc and gyr must both have the shape [samples, {n_bodies or 'bodies'}, 3], "
            f"not {list(acc.shape)} and {list(gyr.shape)}."
        )
    readings = np.concatenate([acc, gyr], -1)
    # Some loggers write zeros for a lost sample, which a working sensor never reads.
    readings[~(np.abs(readings) < _ABSURD).all(-1) | ~readings.any(-1)] = np.nan
    return readings


def is_present(readings: np.ndarray) -> np.ndarray:
    """[T, N], whether each sample of `checked` readings is real."""
    return ~np.isnan(readings[..., 0])


def interpolated(readings: np.ndarray, rate: float) -> Samples:
    """Bridges holes from both sides. A body without any sample gets zeros."""
    filled, distance = np.zeros_like(readings), np.zeros(readings.shape[:2])
    times = np.arange(len(readings))
    for body, present in enumerate(is_present(readings).T):
        if len(real := times[present]):
            for column in range(6):
                filled[:, body, column] = np.interp(times, real, readings[real, body, column])
            nearest = real[np.interp(times, real, np.arange(len(real))).round().astype(int)]
            distance[:, body] = np.abs(times - nearest)
    return _faded(filled, distance / rate)


class Holder:
    """Bridges holes causally, by holding each body's last real sample, or zeros before it."""

    def __init__(self, n_bodies: int, rate: float) -> None:
        self._rate = rate
        self._last, self._age = np.zeros((n_bodies, 6)), np.zeros(n_bodies)

    def __call__(self, readings: np.ndarray) -> Samples:
        if not np.isnan(readings).any():
            self._last[:], self._age[:] = readings[-1], 0
            return Samples(readings[..., :3], readings[..., 3:], np.zeros((*readings.shape[:2], 1)))
        filled, ages = readings.copy(), np.zeros(readings.shape[:2])
        for time, present in enumerate(is_present(readings)):
            self._last[present] = readings[time, present]
            self._age = np.where(present, 0, self._age + 1)
            filled[time], ages[time] = self._last, self._age
        return _faded(filled, ages / self._rate)


def _faded(filled: np.ndarray, distance: np.ndarray) -> Samples:
    """Lets the made-up turning die down with the distance [T, N] in s from a real sample."""
    sight = np.exp(-((distance[..., None] / _FORESEEABLE_SECONDS) ** 2))
    blind = np.minimum(1, distance[..., None] / _FORESEEABLE_SECONDS)
    return Samples(filled[..., :3], filled[..., 3:] * sight, blind)


def doubts(readings: np.ndarray, rate: float) -> list[str]:
    """Warnings about readings in implausible units or with long gaps."""
    found = []
    for body, present in enumerate(is_present(readings).T):
        if not present.any():
            continue
        force, speed = np.linalg.norm(readings[present, body].reshape(-1, 2, 3), axis=-1).T
        if not GRAVITY / 2 < (usual := np.median(force)) < 3 * GRAVITY:
            found.append(
                f"Body {body}'s acceleration is typically {usual:.3g}, far from gravity: "
                "it must be in m/s² and include gravity."
            )
        if (fast := np.quantile(speed, 0.98)) > _FASTEST_TURN:
            found.append(
                f"Body {body}'s angular velocity reaches {fast:.0f}: it must be in rad/s, not °/s."
            )
        gap = (np.diff(np.flatnonzero([True, *present, True])).max() - 1) / rate
        if gap > _LONG_GAP_SECONDS:
            found.append(
                f"Body {body} lacks samples for up to {gap:.1f} s, where its pose is a guess."
            )
    return found

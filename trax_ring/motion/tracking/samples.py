"""Checks the readings, fills in those that are missing, and says how far each can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.kernels.state import GRAVITY

LONGEST_GAP = 0.25  # s. After this long without a sample, a sensor is lost.

# No sensor reads this much, in m/s² or rad/s, and squares of it would overflow in the network.
_ABSURD = 1e6
_FASTEST_TURN = 40.0  # rad/s, a little beyond the range of 2000°/s that most gyroscopes have

# How quickly acceleration and angular velocity stray from a held or clipped value, per second.
_STRAYING = np.array([60.0, 20.0])
_LEAST_RANGES = np.repeat([1.9 * GRAVITY, 2.0], 3)  # Lower values are never taken as clipped.
_FLAT = 1e-4  # The share by which clipped values may differ.
_STRAIGHT = 1e-3  # The share by which interpolated values may bend. Any noise bends them more.

# A jump is a step of the angular velocity in rad/s that dwarfs the steps on both of its sides.
_LEAST_JUMP, _JUMP_RATIO, _JUMP_SIDE = 1.0, 10.0, 3
_JUMP_SECONDS, _JUMP_ERROR = 0.5, 3.0  # Its reach in s on either side, and its size in rad/s.


class Samples(NamedTuple):
    """Readings without gaps, with time first."""

    readings: np.ndarray  # [T, N, 6], the accelerometer's and the gyroscope's
    error_scale: np.ndarray  # [T, N, 2], how far each of the two may be off, in its own unit
    age: np.ndarray  # [T, N], s since the last real sample; infinite before the first
    has_jumped: np.ndarray  # [T, N], whether the gyroscope jumps at about this time

    @property
    def is_lost(self) -> np.ndarray:
        """[T, N], whether the last real sample is too long ago to go on from."""
        return self.age > LONGEST_GAP

    def at(self, index: slice | np.ndarray | tuple) -> "Samples":
        """The samples at an index of the leading axes."""
        return Samples(*(np.ascontiguousarray(field[index]) for field in self))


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


def checked_field(mag: ArrayLike | None, readings: np.ndarray, method: str) -> np.ndarray | None:
    """The magnetometers' readings [T, N, 3], a sample being all NaN if any of it is bad."""
    if mag is None:
        return None
    if method == "ring":
        raise ValueError("mag would be ignored: the bare network takes no magnetometer.")
    field = np.array(mag, float)
    if field.shape != (wanted := (*readings.shape[:2], 3)):
        raise ValueError(
            f"mag must have the shape of acc, {list(wanted)}, not {list(field.shape)}. Give NaN "
            "for a body without a magnetometer."
        )
    field[~(np.abs(field) < _ABSURD**2).all(-1) | ~field.any(-1)] = np.nan
    return field


def is_present(readings: np.ndarray) -> np.ndarray:
    """[T, N], whether each sample of `checked` readings is real."""
    return ~np.isnan(readings[..., 0])


class Preprocessor:
    """Makes `Samples` of `checked` readings, piece by piece and without looking ahead.

    A gap holds the last real sample, or zeros before the first. Samples that lie on a straight
    line in all axes were made up by a logger, and count as a gap.
    """

    def __init__(self, n_bodies: int, rate: float) -> None:
        self._rate = rate
        self._recent = np.zeros((2 * _JUMP_SIDE + 1, n_bodies, 6))
        self._given = np.full_like(self._recent, np.nan)  # The same samples, with their gaps.
        self._peak = np.tile(_LEAST_RANGES, (n_bodies, 1))
        # The numbers of the last samples that were real, missing, unclipped and after a jump.
        self._last = np.full((n_bodies, 5), -np.inf)
        self._last[:, 1:4] = -1
        self._n_samples = 0

    def __call__(self, readings: np.ndarray) -> Samples:
        n_new, n_old = len(readings), len(self._recent)
        given = np.concatenate([self._given, readings])
        self._given = given[-n_old:].copy()
        present = is_present(readings) & ~_is_straight(given)
        held = np.concatenate([self._recent, readings])
        if not present.all():
            rows = np.where(present, n_old + np.arange(n_new)[:, None], n_old - 1)
            held[n_old:] = np.take_along_axis(held, np.maximum.accumulate(rows)[..., None], 0)
        self._recent = held[-n_old:].copy()

        events = np.empty((*present.shape, 5), bool)
        events[..., 0], events[..., 1] = present, ~present
        events[..., 2:4] = ~(self._is_clipped(held[n_old - 1 :]) & present[..., None])
        since = self._samples_since(events[..., :4], slice(4))
        events[..., 4] = _jumps(held[..., 3:]) & (since[..., 1] > n_old)
        has_jumped = self._samples_since(events[..., 4:], slice(4, 5))[..., 0]
        has_jumped = has_jumped < _JUMP_SECONDS * self._rate
        self._n_samples += n_new

        age = since[..., 0] / self._rate
        straying = np.minimum(age[..., None] + since[..., 2:] / self._rate, LONGEST_GAP)
        error_scale = _STRAYING * straying
        error_scale[..., 1] += _JUMP_ERROR * has_jumped
        return Samples(held[n_old:], error_scale, age, has_jumped)

    def _samples_since(self, events: np.ndarray, kinds: slice) -> np.ndarray:
        times = self._n_samples + np.arange(len(events))[:, None, None]
        last = np.maximum.accumulate(np.where(events, times, self._last[:, kinds]))
        self._last[:, kinds] = last[-1]
        return times - last

    def _is_clipped(self, held: np.ndarray) -> np.ndarray:
        """[T, N, 2] from [T + 1, N, 6]: whether an axis stays at the largest value so far."""
        size = np.abs(held[1:])
        peak = np.maximum.accumulate(np.maximum(size, self._peak))
        self._peak = peak[-1]
        # The two ends of a range differ a little once an offset has been taken off.
        is_flat = (size > 0.97 * peak) & (np.abs(held[1:] - held[:-1]) < _FLAT * size)
        return is_flat[..., ::3] | is_flat[..., 1::3] | is_flat[..., 2::3]


def _is_straight(readings: np.ndarray) -> np.ndarray:
    """[T, N] from [2 `_JUMP_SIDE` + 1 + T, N, 6]: whether a logger has drawn a line up to here."""
    n_old = 2 * _JUMP_SIDE + 1
    whole = readings[n_old:] - readings[:-n_old]
    bend = whole - n_old * (readings[n_old:] - readings[n_old - 1 : -1])
    return np.vecdot(bend, bend) < _STRAIGHT**2 * np.vecdot(whole, whole)


def _jumps(gyr: np.ndarray) -> np.ndarray:
    """[T, N] from [2 `_JUMP_SIDE` + 1 + T, N, 3]: whether a jump has just become plain."""
    change = gyr[1:] - gyr[:-1]
    steps = np.einsum("tni,tni->tn", change, change)
    n_samples = len(steps) - 2 * _JUMP_SIDE
    shifted = [steps[i : i + n_samples] for i in range(2 * _JUMP_SIDE + 1)]
    middle = shifted.pop(_JUMP_SIDE)
    return (middle > _LEAST_JUMP**2) & (middle > _JUMP_RATIO**2 * np.max(shifted, 0))


def with_lookahead(samples: Samples, rate: float) -> Samples:
    """Bridges short gaps from both sides, and distrusts what led up to a jump as well."""
    if not (samples.age.any() or samples.has_jumped.any()):
        return samples
    readings, error_scale, age, has_jumped = (field.copy() for field in samples)
    times = np.arange(len(age))
    for body in np.flatnonzero(age.any(0) & ~age.all(0)):
        real = times[age[:, body] == 0]
        gaps = times[real[0] : real[-1]][age[real[0] : real[-1], body] > 0]
        ends = real[np.searchsorted(real, gaps)]
        is_short = age[ends - 1, body] <= LONGEST_GAP
        gaps, ends = gaps[is_short], ends[is_short]
        for column in readings[:, body].T:
            column[gaps] = np.interp(gaps, real, column[real])
        # A line strays from a smooth curve with the square of the gap's length.
        error_scale[gaps, body] *= (age[ends - 1, body] / LONGEST_GAP / 2)[:, None]
    next_jump = np.minimum.accumulate(np.where(has_jumped, times[:, None], np.inf)[::-1])[::-1]
    has_jumped = next_jump - times[:, None] <= _JUMP_SIDE + _JUMP_SECONDS * rate
    error_scale[..., 1] += _JUMP_ERROR * (has_jumped & ~samples.has_jumped)
    return Samples(readings, error_scale, age, has_jumped)


def implausible(readings: np.ndarray, rate: float) -> list[Finding[int]]:
    """Readings in other units, or with long gaps."""
    found = []
    for body, present in enumerate(is_present(readings).T):
        if not present.any():
            continue
        force, speed = np.linalg.norm(readings[present, body].reshape(-1, 2, 3), axis=-1).T
        if not GRAVITY / 2 < (usual := np.median(force)) < 3 * GRAVITY:
            found.append(Finding("acc unit", (body,), {"usual": float(usual)}))
        if (fast := np.quantile(speed, 0.98)) > _FASTEST_TURN:
            found.append(Finding("gyr unit", (body,), {"fastest": float(fast)}))
        gap = (np.diff(np.flatnonzero([True, *present, True])).max() - 1) / rate
        if gap > LONGEST_GAP:
            found.append(Finding("gap", (body,), {"seconds": float(gap)}))
    return found


def jumps(samples: Samples, rate: float) -> list[Finding[int]]:
    """Gyroscopes that jumped."""
    found = []
    for body in np.flatnonzero(samples.has_jumped.any(0)):
        starts = np.flatnonzero(np.diff(samples.has_jumped[:, body].astype(int), prepend=0) > 0)
        numbers = {"time": float(starts[0] / rate), "count": len(starts)}
        found.append(Finding("jumps" if len(starts) > 1 else "jump", (int(body),), numbers))
    return found

"""Whether a gyroscope explains how gravity turns, which tests units, rate and axes together.

In the inertial frame that the integrated gyroscope gives, acceleration averages to gravity within a
second or two. How far those averages stray, in g, is the *residual*. It is below 0.15 for people
and machines.
"""

import dataclasses
import itertools

import numpy as np

from trax_ring.motion.formats.strapdown import InertialFrame
from trax_ring.motion.formats.streams import Stream
from trax_ring.motion.formats.units import DEGREE, GRAVITY, axes_matrix
from trax_ring.support import pieces

FASTEST_TURN = 4400 * DEGREE  # the widest range of common gyroscopes, and some calibration

_STEP = 0.04  # s
_WINDOW, _SHORTEST_WINDOW = 5.0, 2.5  # s
_AVERAGED = (2.0, 0.7)  # s: the shorter tells more of gentle motion, and of too high a rate
_N_WINDOWS, _N_CANDIDATES = 6, 400
_N_PROBES = 24  # of a window, which show how lively it is
_FLOOR = 0.02  # the residual that bias and calibration alone cause
_FITS, _SUSPECT, _IMPOSSIBLE = 0.2, 0.25, 0.4
_MARGINS = (2.2, 3.0)  # times better than the reading at hand, for each of the two averages
_SCALES = np.concatenate([2.0 ** (np.arange(-8, 9) / 4), 2.0 ** (np.arange(-24, 21) / 2)])
_AXES = sorted(
    (
        ",".join(sign + axis for sign, axis in zip(signs, order, strict=True))
        for order in itertools.permutations("xyz")
        for signs in itertools.product(("", "-"), repeat=3)
    ),
    key=lambda axes: (axes.replace("-", "") != "x,y,z", axes.count("-") % 3, axes.count("-")),
)


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """The gyroscope does not explain gravity. It would, with the `scale` or the `axes` if given.

    With `gravity`, the direction is explained, but its size is this many g.
    """

    scale: float | None = None
    axes: str | None = None
    gravity: float | None = None


class Evidence:
    """A few windows of a sensor's livelier motion. Acceleration is in m/s², turning in any unit."""

    def __init__(self, acc: Stream, gyr: Stream, clipped_at: float = np.inf) -> None:
        start, end = max(acc.times[0], gyr.times[0]), min(acc.times[-1], gyr.times[-1])
        self.peak = _peak(gyr.thinned().values)
        self._starts = np.empty(0)
        self._acc = self._gyr = np.empty((3, 0, 0), np.float32)
        for seconds in (min(_WINDOW, end - start), _SHORTEST_WINDOW):
            if not (self.is_empty and end - start >= _SHORTEST_WINDOW):
                continue
            n_windows, length = int(2 * (end - start) / seconds), round(seconds / _STEP)
            if n_windows <= _N_CANDIDATES:
                starts = np.linspace(start, end - seconds, n_windows)
            else:  # most of a day is stillness
                starts = _liveliest(gyr, seconds)
                self.peak = max(self.peak, _peak(_probes(gyr, starts, seconds)))
                # The liveliest may all clip.
                starts = np.union1d(starts, np.linspace(start, end - seconds, len(starts) // 4))
            self._choose_windows(acc, gyr, starts, length, clipped_at)

    @property
    def is_empty(self) -> bool:
        """Whether the recording is too short, or has too many gaps, to tell anything."""
        return not self._acc.size

    def has_gravity(self) -> bool:
        """Whether it stays put in either unit of turning, or with no turning at all."""
        return self.is_empty or bool(self._residual(_scaled(1, DEGREE, 0)).min() < _IMPOSSIBLE)

    def confirms(self, scale: float) -> bool:
        """Whether the motion speaks for turning at `scale` times the numbers."""
        if self.is_empty:
            return False
        own, still = self._residual(_scaled(scale, 0))
        # A swinging limb comes back within the second, so that gravity seems still to any scale.
        ups = InertialFrame(self._gyr * (scale * _STEP))(self._acc.mean(axis=1, keepdims=True))
        swing, shake = (np.linalg.norm(v.std(axis=1), axis=0).mean() for v in (ups, self._acc))
        swings = swing > 0.07 and shake > 0.6 * swing and own < still + 0.07
        return bool(own < _FITS and (swings or still > 2 * own + _FLOOR))

    def unit(self) -> str | None:
        """The only unit of turning that fits."""
        if self.peak > FASTEST_TURN and self.is_empty:
            return "deg/s" if self.peak * DEGREE < FASTEST_TURN / 2 else None
        if self.is_empty:
            return None
        as_radians, as_degrees = self._residual(_scaled(1, DEGREE))
        if self.peak < FASTEST_TURN and self.confirms(1):
            return "rad/s"
        if self.confirms(DEGREE / 1000):
            return "mdps"
        if as_degrees < _FITS and (
            self.peak > FASTEST_TURN or as_radians > _MARGINS[0] * (as_degrees + 0.06)
        ):
            return "deg/s"
        return None

    def mismatch(self, scale: float) -> Mismatch | None:
        """What is wrong with turning at `scale` times the numbers, as far as the motion shows."""
        is_too_fast = self.peak * scale > FASTEST_TURN
        if self.is_empty:
            return Mismatch(DEGREE) if is_too_fast else None
        [[own], [at_once]], [gravity] = self._gravity_fit(_scaled(scale))
        if own - abs(gravity - 1) < 0.1 and abs(gravity - 1) > 0.15 and gravity > 0.5:
            return Mismatch(gravity=float(gravity))
        is_dead = self.peak == 0 and own > 4 * _FLOOR
        is_impossible = is_too_fast or is_dead or own > _IMPOSSIBLE
        if not is_impossible and self.peak * scale < 0.3 and self.confirms(scale / DEGREE):
            return Mismatch(1 / DEGREE)
        if not is_impossible and max(own, at_once) < 2.5 * _FLOOR:
            return None

        factors = _SCALES[self.peak * scale * _SCALES < FASTEST_TURN]
        factors = np.array([0, DEGREE, 1 / DEGREE, *factors])
        matrices = np.concatenate([_scaled(*factors), [axes_matrix(axes) for axes in _AXES]])
        for residuals, margin in zip(self._gravity_fit(scale * matrices)[0], _MARGINS, strict=True):
            own, least = residuals[len(factors)], residuals.min() + _FLOOR
            # Where thrust and gravity keep in line, as in a drone, no turning at all fits best.
            has_better_fit = own > margin * least and (residuals[0] > 1.5 * least or own > _SUSPECT)
            if least < _FITS and not is_dead and (has_better_fit or is_impossible):
                return self._cause(scale, factors, residuals)
        return Mismatch() if is_impossible else None

    def better_axes(self, mag: Stream, scale: float) -> str | None:
        """Other axes of a magnetometer, if on those its field stays put far better."""
        if self.is_empty:
            return None
        field = mag.excerpts(self._starts, self._gyr.shape[1], _STEP)
        if not (whole := np.isfinite(field).all(axis=(0, 1))).any():
            return None
        # The field is linear in the entries of the axes' matrix and in the offset of hard iron.
        parts = np.array([*field[..., whole], np.ones_like(field[0][..., whole])])
        frame = InertialFrame(self._gyr[..., whole, None] * (scale * _STEP))
        inertial = frame(
            np.einsum("ij,ktw->itwjk", np.eye(3), parts).reshape(3, *parts.shape[1:], 12)
        )
        changes = (inertial - inertial.mean(axis=1, keepdims=True)).reshape(-1, 3, 4)
        turns = [axes for axes in _AXES if np.linalg.det(axes_matrix(axes)) > 0]
        fields = np.einsum("njk,hjk->nh", changes[..., :3], [axes_matrix(axes) for axes in turns])
        iron = changes[..., 3] @ np.linalg.lstsq(changes[..., 3], fields)[0]
        residuals = (fields - iron).std(axis=0) + _FLOOR * np.abs(parts[:3]).mean()
        return turns[residuals.argmin()] if residuals[0] > _MARGINS[0] * residuals.min() else None

    def _cause(self, scale: float, factors: np.ndarray, residuals: np.ndarray) -> Mismatch:
        """Of the factors and then the axes that fit about equally well, the most common fault."""
        fits = residuals < 1.25 * (residuals.min() + _FLOOR)
        of_axes = residuals[len(factors) :]
        if fits[1] or fits[2]:
            return Mismatch(factors[1 if fits[1] else 2])
        if fits[len(factors) :].any():
            return Mismatch(axes=_AXES[np.argmax(of_axes < 1.03 * of_axes.min())])
        return Mismatch(self._refined(scale, factors[residuals.argmin()]) or None)

    def _refined(self, scale: float, factor: float) -> float:
        factors = factor * 2.0 ** np.linspace(-0.4, 0.4, 41)
        return float(factors[self._residual(_scaled(*(scale * factors))).argmin()])

    def _choose_windows(
        self, acc: Stream, gyr: Stream, starts: np.ndarray, length: int, clipped_at: float
    ) -> None:
        """Takes some that have no gap and do not clip, and lively ones if there are such."""
        probes = _probes(gyr, starts, length * _STEP)
        liveliness = np.nan_to_num(probes.std(axis=1).sum(axis=0), nan=-1)
        for least in (0.5 * np.quantile(liveliness, 0.98), 0):
            pool = starts[liveliness >= max(least, 0)]
            if not (self.is_empty and len(pool)):
                continue
            pool = pool[:: len(pool) // (2 * _N_WINDOWS) + 1]
            accs, gyrs = (stream.excerpts(pool, length, _STEP) for stream in (acc, gyr))
            is_usable = (np.isfinite(accs) & (np.abs(gyrs) < 0.98 * clipped_at)).all(axis=(0, 1))
            taken = np.flatnonzero(is_usable)[:: -(-is_usable.sum() // _N_WINDOWS) or 1]
            self._starts = pool[taken]
            # One wild sample must not spoil a window.
            self._acc = (accs[..., taken] / GRAVITY).clip(-8, 8).astype("f4")
            self._gyr = gyrs[..., taken].clip(-3 * self.peak, 3 * self.peak).astype("f4")

    def _residual(self, matrices: np.ndarray) -> np.ndarray:
        return self._gravity_fit(matrices)[0][0]

    def _gravity_fit(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [2, H] residuals and [H] sizes of gravity, for H maps from the numbers to rad/s."""
        turns = np.einsum("hij,jtw->ithw", (matrices * _STEP).astype("f4"), self._gyr)
        inertial = InertialFrame(turns)(self._acc[:, :, None])
        length = inertial.shape[1]
        weights = np.zeros((2, 12, length), "f4")
        for rows, seconds in zip(weights, _AVERAGED, strict=True):
            width = min(round(seconds / _STEP), 2 * length // 3)
            for row, start in zip(rows, np.linspace(0, length - width, 12, dtype=int), strict=True):
                row[start : start + width] = np.hanning(width + 2)[1:-1] * 2 / (width + 1)
        means = np.tensordot(weights, inertial, (2, 1))
        up = means.mean(axis=1, keepdims=True)
        gravity = np.linalg.norm(up, axis=2, keepdims=True)
        strays = means - up / np.maximum(gravity, 1e-9)
        residual = np.sqrt((strays**2).sum(axis=2).mean(axis=1))
        return np.median(residual, axis=-1), np.median(gravity[0, 0, 0], axis=-1)


def _peak(values: np.ndarray) -> float:
    """The size that all but a few wild samples stay within."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.quantile(sizes, 0.995)) if sizes.size else 0.0


def _probes(gyr: Stream, starts: np.ndarray, seconds: float) -> np.ndarray:
    return gyr.at(np.linspace(0, seconds, _N_PROBES)[:, None] + starts)


def _liveliest(gyr: Stream, seconds: float) -> np.ndarray:
    """The starts of those windows of a long stream in which its turning varies most, in order."""
    step = max(round(seconds / _N_PROBES / gyr.period), 1)
    probes = pieces.thinned(gyr.values, step)
    n_windows = len(probes) // _N_PROBES
    if n_windows < _N_WINDOWS:  # nearly all of it is a gap
        return gyr.times[::_N_PROBES]
    windows = probes[: n_windows * _N_PROBES].reshape(n_windows, _N_PROBES, 3)
    liveliness = np.ptp(np.quantile(windows, [0.1, 0.9], axis=1), axis=0).sum(axis=1)
    liveliness = np.nan_to_num(liveliness)
    best = np.argsort(-liveliness)[:_N_CANDIDATES]
    if (is_above_stillness := liveliness[best] > 4 * np.median(liveliness)).any():
        best = best[is_above_stillness]
    return pieces.thinned(gyr.times, step * _N_PROBES)[np.sort(best)]


def _scaled(*scales: float) -> np.ndarray:
    return np.multiply.outer(scales, np.eye(3))

"""The delay and drift between two sensors' clocks, from the motion that linked bodies share.

Cross-correlation suggests a few delays. Each is then put to an exact test: the joint between two
bodies has one acceleration, whichever of them it is computed from. That fixes the delay to about a
millisecond, together with each sensor's lever arm to the joint.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trax_ring.motion.formats import cross_correlation
from trax_ring.motion.formats.cross_correlation import Span
from trax_ring.motion.formats.strapdown import InertialFrame, cross
from trax_ring.motion.formats.streams import Sensor

REACH = 120.0  # s, on either side of each delay that the files suggest

_PROBE = 60.0  # s of the first sensor that are sought in the second
_LOW, _HIGH = 0.6, 0.93  # heights of peaks that are worth a fit
_EXACT, _HOPELESS = 0.06, 0.9  # misfits
_SHORTEST_OVERLAP = 2.6  # s

_STEP, _SPACING, _BLUR = 0.02, 0.0625, 0.05  # s: of samples, of comparisons, and of their filter
_WINDOW, _MARGIN = 1.8, 0.3  # s: of one comparison, and of the samples on either side of it
_SLACK = 0.12  # s by which a fit may shift its windows within those margins
_N_WINDOWS = (10, 32)  # for telling candidates apart, and for the final fit
_QUIET = 0.08  # m/s²: a joint that accelerates less shows nothing
_DRIFT = 2e-4  # what is expected of two quartz clocks at most
_LEVER = 0.3  # m


@dataclasses.dataclass(frozen=True)
class Fit:
    """At time t of the first clock, the second reads t - delay - drift * (t - centre).

    Attributes:
      misfit: The share of the joint's acceleration on which the two sensors disagree.
      covariance: [2, 2] of delay and drift.
      span: The seconds between the first and the last comparison.
    """

    delay: float
    drift: float
    centre: float
    misfit: float
    covariance: np.ndarray
    span: float
    n_windows: int

    @property
    def is_sharp(self) -> bool:
        """Whether the delay is known to some milliseconds, and from more than a moment."""
        return bool(self.covariance[0, 0] < 0.008**2 and self.n_windows > 1)

    def allows(self, delay: float) -> bool:
        """Whether a delay without drift is as good, given that flesh biases the fit a little."""
        for lever in (-self.span / 2, self.span / 2):
            error = np.sqrt(np.array([1, lever]) @ self.covariance @ [1, lever])
            if abs(self.delay + self.drift * lever - delay) > 3 * error + 0.02 * self.misfit + 3e-4:
                return False
        return True


def search(first: Sensor, second: Sensor, around: Sequence[float]) -> list[Fit]:
    """Fits near those delays that are `around`, and at the peaks of correlation; the best first."""
    seeds = [*_candidates(first, second, around), *((_LOW, delay, None) for delay in around)]
    fits: list[Fit] = []
    for height, delay, probe in seeds:
        # Only motion that repeats itself exactly can match an exact fit, and its peaks are as high.
        least = _HIGH if any(fit.misfit < _EXACT for fit in fits) else _LOW
        if height >= least and all(abs(delay - fit.delay) > 0.15 for fit in fits):
            span = probe or _liveliest(first, *_overlap(first, second, delay))
            fits += filter(None, [_followed(first, second, delay, span)])
    fits.sort(key=lambda fit: fit.misfit)
    return [
        fit for i, fit in enumerate(fits) if all(abs(fit.delay - f.delay) > 0.15 for f in fits[:i])
    ]


def near(first: Sensor, second: Sensor, delay: float) -> Fit | None:
    """The best fit close to one delay; None if there is no motion to go by."""
    return _fit(first, second, delay, 0, _overlap(first, second, delay), _N_WINDOWS[0])


def refined(first: Sensor, second: Sensor, fit: Fit) -> Fit:
    """The fit to all of the recording. Its span grows in steps, so that drift never gets ahead."""
    start, end = _overlap(first, second, fit.delay)
    reach = 4 * _PROBE
    while True:
        span = max(start, fit.centre - reach), min(end, fit.centre + reach)
        is_last = span == (start, end)
        delay = fit.delay + fit.drift * (sum(span) / 2 - fit.centre)
        fit = _fit(first, second, delay, fit.drift, span, _N_WINDOWS[is_last]) or fit
        if is_last:
            return fit
        reach *= 16


def _followed(first: Sensor, second: Sensor, delay: float, span: Span) -> Fit | None:
    """Fits again for as long as a promising fit runs to the edge of its windows."""
    fit = None
    for _ in range(5):
        earlier, fit = fit, _fit(first, second, delay, 0, span, _N_WINDOWS[0])
        worst = earlier.misfit if earlier else 1.3
        if not fit or abs(fit.delay - delay) < _SLACK / 2 or fit.misfit > worst:
            break
        delay = fit.delay
    return fit


def _overlap(first: Sensor, second: Sensor, delay: float) -> Span:
    a, b = first.streams["gyr"].times, second.streams["gyr"].times
    return max(a[0], b[0] + delay), min(a[-1], b[-1] + delay)


def _liveliest(sensor: Sensor, start: float, end: float) -> Span:
    """The part of a span, as long as a probe, in which a sensor's turning varies most."""
    if end - start <= 1.5 * _PROBE:
        return start, end
    starts = np.linspace(start, end - _PROBE, min(int(4 * (end - start) / _PROBE), 200))
    probes = sensor.streams["gyr"].at(np.linspace(0, _PROBE, 50)[:, None] + starts)
    best = starts[np.abs(np.nan_to_num(np.diff(probes, axis=1))).sum(axis=(0, 1)).argmax()]
    return best, best + _PROBE


def _candidates(
    first: Sensor, second: Sensor, around: Sequence[float]
) -> list[tuple[float, float, Span]]:
    """The height, the delay and the probe of each peak within reach, the highest first."""
    own, other = first.streams["gyr"].times, second.streams["gyr"].times
    found, searched = [], np.inf
    for guess in sorted(around):
        start, end = _overlap(first, second, guess)
        if end - start < -REACH or abs(guess - searched) < REACH / 4:
            continue
        searched = guess
        if end - start < _PROBE:
            start, end = max(own[0], start - REACH), min(own[-1], end + REACH)
        probe = _liveliest(first, start, end)
        span = max(other[0], probe[0] - guess - REACH), min(other[-1], probe[1] - guess + REACH)
        if min(probe[1] - probe[0], span[1] - span[0]) >= _SHORTEST_OVERLAP:
            peaks = cross_correlation.peaks(first, probe, second, span, _SHORTEST_OVERLAP)
            found += [(height, delay, probe) for height, delay in peaks]
    return sorted(found, reverse=True)


def _fit(
    first: Sensor, second: Sensor, delay: float, drift: float, span: Span, n_windows: int
) -> Fit | None:
    """Gauss-Newton steps from a `delay` in the middle of `span`, on its liveliest windows."""
    shared = _overlap(first, second, delay)
    start, end = max(span[0], shared[0]), min(span[1], shared[1])
    if end - start < _SHORTEST_OVERLAP:
        return None
    centre = sum(span) / 2
    starts = _window_starts(first, start, end, n_windows)
    times = starts + _MARGIN + _WINDOW / 2 - centre
    a = _in_inertial_frame(first, starts)
    b = _in_inertial_frame(second, starts - delay - drift * times)
    if not (is_whole := np.isfinite(a + b).all(axis=(1, 2))).any():
        return None
    a, b, times = a[is_whole], b[is_whole], times[is_whole]

    # The unknowns are the two ways to the joint, and the changes of delay and drift.
    unknowns = np.zeros(8)
    prior = np.array([_LEVER] * 6 + [1, _DRIFT]) ** -2.0
    # A wide filter finds the way from afar. The vertical does not depend on a heading yet unknown.
    stages = (2 * _BLUR, 1, True), (2 * _BLUR, 3, False), (_BLUR, 8, False)
    for blur, n_steps, is_vertical in stages:
        own = _terms(a, np.zeros(1), blur)[0]
        for _ in range(n_steps):
            other = _terms(b, -unknowns[6] - unknowns[7] * times, blur)
            columns = _linearised(own, *other, unknowns, times, is_vertical)
            errors, sizes = ((columns[..., i] ** 2).mean(axis=1) for i in (0, -1))
            # Neighbouring comparisons are not independent, which the 4 stands for.
            weights = 1 / (4 * (errors + np.median(errors) + 1e-5))
            products = weights[:, None, None] * (columns.transpose(0, 2, 1) @ columns)
            normal = products[:, 1:-1, 1:-1].sum(axis=0) + np.diag(prior)
            pulls = products[:, 1:-1, 0]
            believed = prior * (unknowns + np.eye(8)[7] * drift)
            step = -np.linalg.solve(normal, pulls.sum(axis=0) + believed)
            unknowns += step
            unknowns[6] = unknowns[6].clip(-_SLACK, _SLACK)
            misfit = float(np.sqrt((weights @ errors) / (weights @ sizes + 1e-12)))
            shift = abs(step[6]) + abs(step[7]) * np.abs(times).max()
            is_lost = blur == _BLUR and (misfit > _HOPELESS or abs(unknowns[6]) == _SLACK)
            if is_lost or (shift < 3e-4 and np.abs(step[:6]).max() < 0.01):
                break
    if np.sqrt(3 * sizes.max()) < _QUIET:
        return None
    inverse = np.linalg.inv(normal)
    covariance = (inverse + inverse @ pulls.T @ pulls @ inverse)[6:, 6:]
    delay, drift = float(delay + unknowns[6]), float(drift + unknowns[7])
    return Fit(delay, drift, centre, misfit, covariance, float(np.ptp(times)), len(times))


def _linearised(
    own: np.ndarray,
    other: np.ndarray,
    slopes: np.ndarray,
    unknowns: np.ndarray,
    times: np.ndarray,
    is_vertical: bool,
) -> np.ndarray:
    """[W, rows, 10]: the disagreement, its derivatives by the unknowns, and the signal itself."""
    u = (own @ [1, *unknowns[:3]])[..., None]
    v, slope = ((terms @ [1, *unknowns[3:6]])[..., None] for terms in (other, slopes))
    second = np.concatenate([v, other[..., 1:], -slope, -slope * times[:, None, None, None]], -1)
    second = _best_turns(u[..., 0], v[..., 0])[:, None] @ second
    columns = np.concatenate([u - second[..., :1], own[..., 1:], -second[..., 1:], u], -1)
    if is_vertical:
        up = u.mean(axis=1, keepdims=True).transpose(0, 1, 3, 2)
        columns = up / np.linalg.norm(up, axis=-1, keepdims=True) @ columns
    return _detrended(columns)


def _window_starts(sensor: Sensor, start: float, end: float, n_windows: int) -> np.ndarray:
    """The start of the liveliest window in each of `n_windows` parts of a span."""
    last = end - _WINDOW - 2 * _MARGIN
    starts = np.linspace(start, last, min(int((last - start) / _WINDOW) + 2, 8 * n_windows))
    probes = sensor.streams["gyr"].at(np.linspace(0, _WINDOW + 2 * _MARGIN, 12)[:, None] + starts)
    liveliness = np.nan_to_num(probes.std(axis=1).sum(axis=0))
    parts = np.array_split(np.arange(len(starts)), min(n_windows, len(starts)))
    return starts[[part[liveliness[part].argmax()] for part in parts]]


def _in_inertial_frame(sensor: Sensor, starts: np.ndarray) -> np.ndarray:
    """[W, length, 3 * 4] windows of a sensor's vectors, in the frames that its gyroscope holds.

    They are its acceleration, and the factors of r in gyr × r, the velocity of a joint at r.
    """
    length = round((_WINDOW + 2 * _MARGIN) / _STEP)
    acc, gyr = (
        sensor.streams[k].excerpts(starts, length, _STEP).astype("f4") for k in ("acc", "gyr")
    )
    vectors = np.stack([acc, *(cross(gyr, axis) for axis in np.eye(3, dtype="f4"))], axis=-1)
    inertial = InertialFrame(gyr[..., None] * _STEP)(vectors)
    return inertial.transpose(2, 1, 0, 3).reshape(len(starts), length, 12)


def _terms(inertial: np.ndarray, shifts: np.ndarray, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """[W, n, 3, 4], whose product with (1, *r) is the joint's acceleration, and its slope."""
    moments = np.arange(_MARGIN, _MARGIN + _WINDOW, _SPACING) + shifts[:, None]
    x = (moments[..., None].astype("f4") - np.arange(inertial.shape[1], dtype="f4") * _STEP) / blur
    bell = np.exp(-0.5 * np.minimum(x * x, 60))
    bell /= bell.sum(axis=-1, keepdims=True)
    x -= (bell * x).sum(axis=-1, keepdims=True)  # so that a cut-off tail makes no slope of gravity
    filters = (bell, bell * x / -blur, bell * (x * x - 1) / blur**2)
    level, slope, bend = ((f @ inertial).reshape(len(inertial), -1, 3, 4) for f in filters)
    is_acc = np.arange(4) == 0
    return np.where(is_acc, level, slope), np.where(is_acc, slope, bend)


def _best_turns(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """[W, 3, 3] the rotations that take each window of [W, n, 3] `v` closest to `u`."""
    left, _, right = np.linalg.svd(u.transpose(0, 2, 1) @ v)
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right


def _detrended(columns: np.ndarray) -> np.ndarray:
    """[W, n, 3, k] as [W, 3n, k], less each window's line, which is gravity as it drifts."""
    n_windows, n, _, k = columns.shape
    lines = np.column_stack([np.ones(n), np.arange(n) - (n - 1) / 2])
    lines /= np.linalg.norm(lines, axis=0)
    flat = columns.reshape(n_windows, n, -1)
    return (flat - lines @ (lines.T @ flat)).reshape(n_windows, -1, k)

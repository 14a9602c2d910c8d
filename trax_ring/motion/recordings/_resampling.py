"""One regular time grid for all sensors, and each stream's values on it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import interpolate, ndimage

from trax_ring.motion.recordings._recording import Notes, check_samples
from trax_ring.motion.recordings._sensors import Sensor, Stream

LONGEST_BRIDGED = 0.25  # s: a longer gap is left as NaN
_ON_GRID = 0.1  # of a step: a sample this near a grid point is taken as it is


@dataclasses.dataclass(frozen=True)
class Grid:
    """`length` times, `step` apart by the sensors' clocks, which is `rate` Hz to the user."""

    start: float
    step: float
    length: int
    rate: float


def common_grid(sensors: Sequence[Sensor], rate: float | None, notes: Notes) -> Grid:
    """The time that all sensors cover, at `rate` or else at that of the fastest gyroscope."""
    clocks = [stream.clock for sensor in sensors for stream in sensor.streams.values()]
    periods = [sensor.streams["gyr"].clock.period for sensor in sensors]
    leader = next(i for i, period in enumerate(periods) if period < 1.001 * min(periods))
    step = periods[leader]
    # A clock that counts 16667 µs to the sample means 60 Hz.
    whole = float(round(1 / step))
    rate = rate or (whole if abs(whole * step - 1) < 5e-4 else round(1 / step, 4))
    names = ", ".join(sensor.name for sensor in sensors)
    if not 1 <= rate <= 100_000:
        raise ValueError(
            f"The time stamps of {names} give {1 / step:.3g} Hz, which no IMU records at; "
            "put their true unit in the header, as in 'time (ms)'."
        )

    if abs(rate * step - 1) >= 5e-4:
        step = 1 / rate

    start = max(clock.times[0] for clock in clocks)
    end = min(clock.times[-1] for clock in clocks)
    # Keep to the moments at which the leading gyroscope sampled.
    origin = sensors[leader].streams["gyr"].clock.times[0]
    start = origin + np.ceil((start - origin) / step - _ON_GRID) * step
    length = int(np.floor((end - start) / step + _ON_GRID)) + 1
    if length < 2:
        raise ValueError(
            f"The files of {names} cover no time in common; are they of one recording?"
        )
    check_samples(f"{end - start:,.0f} s at {rate:g} Hz", length * len(sensors))
    for sensor in sensors:
        spare = max(np.ptp(stream.clock.times) for stream in sensor.streams.values()) - (
            end - start
        )
        if spare > 1:
            notes.warn(sensor.name, f"left out {spare:.1f} s that not all of the files cover.")
    return Grid(float(start), step, length, float(rate))


def resample(stream: Stream, grid: Grid, name: str, notes: Notes) -> np.ndarray:
    """[T, 3] values on the grid. Short gaps are bridged and long ones are NaN."""
    known = np.isfinite(stream.values).all(axis=1)
    values = stream.values[known]
    places = (stream.clock.times[known] - grid.start) / grid.step
    spacing = stream.clock.period / grid.step
    _warn_of_losses(stream, known, grid, name, notes)

    nearest = np.round(places)
    if abs(spacing - 1) > 0.02:
        text = f"recorded at {grid.rate / spacing:.4g} Hz and resampled to {grid.rate:g} Hz."
        notes.warn(name, text)
        if spacing < 2 / 3:  # average over each new step, or faster motion would alias
            values = ndimage.gaussian_filter1d(values, 0.35 / spacing, axis=0, mode="nearest")
    elif np.abs(places - nearest).max() <= _ON_GRID and np.diff(nearest).all():
        places = nearest
    else:
        steps = np.diff(stream.clock.times) - stream.clock.period
        jitter = np.sqrt(np.mean(np.minimum(steps, stream.clock.period) ** 2))
        uneven = f" (its steps vary by {1000 * jitter:.2g} ms)" * bool(jitter > 0.01 * grid.step)
        notes.assume(name, f"interpolated onto an even {grid.rate:g} Hz{uneven}.")

    wanted = np.arange(grid.length, dtype=float)
    # This cubic passes through the samples and never overshoots them, even at uneven steps.
    result = interpolate.PchipInterpolator(places, values)(wanted.clip(places[0], places[-1]))
    edges = np.concatenate([[min(places[0], 0) - 1], places, [max(places[-1] + 1, grid.length)]])
    after = np.searchsorted(edges, wanted)
    in_gap = edges[after] - edges[after - 1] > _longest_step(stream) / grid.step
    result[in_gap & (edges[after] != wanted)] = np.nan
    return result


def _longest_step(stream: Stream) -> float:
    return LONGEST_BRIDGED + 1.5 * stream.clock.period


def _warn_of_losses(stream: Stream, known: np.ndarray, grid: Grid, name: str, notes: Notes) -> None:
    """Warns of dropped packets and NaN samples in gaps short enough to be bridged."""
    period, times = stream.clock.period, stream.clock.times
    times = np.concatenate([[times[0] - period], times[known], [times[-1] + period]])
    steps = np.diff(times)
    # A late stamp lengthens one step and shortens the next, and loses nothing.
    around = ndimage.convolve1d(np.minimum(steps / period - 1, 0), [1, 0, 1], mode="constant")
    lost = np.round(steps / period - 1 + around) * (steps <= _longest_step(stream))
    gaps = np.flatnonzero(lost > 0)
    if len(gaps) and steps.sum() / period > len(steps) + 0.5:
        first = max(times[gaps[0]] + period - grid.start, 0)
        notes.warn(
            name,
            f"{lost[gaps].sum():.0f} sample(s) dropped or NaN in {len(gaps)} short gap(s), the "
            f"first at {first:.2f} s; filled in by interpolation.",
        )

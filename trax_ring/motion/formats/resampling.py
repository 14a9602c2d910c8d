"""One regular time grid for all sensors, and each stream's values on it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from trax_ring.motion.formats import gaps
from trax_ring.motion.formats.alignment import Timing
from trax_ring.motion.formats.recording import Notes, check_samples, lacks_sample
from trax_ring.motion.formats.streams import Sensor, Stream
from trax_ring.support import pieces

_ON_GRID = 0.02  # of a step: a sample this near a grid point is taken as it is
_BLOCK = 2**14  # times interpolated at once, which then stay in the processor's cache


@dataclasses.dataclass(frozen=True)
class Grid:
    """`length` times, `step` apart by the sensors' clocks, which is `rate` Hz to the user."""

    start: float
    step: float
    length: int
    rate: float


def common_grid(
    sensors: Sequence[Sensor], timings: Sequence[Timing], rate: float | None, notes: Notes
) -> Grid:
    """The time that all sensors cover, at `rate` or else at that of the fastest gyroscope."""
    periods = [sensor.clock.period for sensor in sensors]
    leader = next(i for i, period in enumerate(periods) if period < 1.001 * min(periods))
    step = periods[leader] * timings[leader].pace
    # A clock that counts 16667 µs to the sample means 60 Hz.
    whole = float(round(1 / step))
    rate = rate or (whole if abs(whole * step - 1) < 5e-4 else round(1 / step, 4))
    names = ", ".join(sensor.name for sensor in sensors)
    if abs(rate * step - 1) >= 5e-4:
        step = 1 / rate

    ends = np.array(
        [
            [timing(clock.times[[0, -1]]) for clock in (sensor.clock, sensor.acc_clock)]
            for sensor, timing in zip(sensors, timings, strict=True)
        ]
    )
    start, end = ends[..., 0].max(), ends[..., 1].min()
    # Keep to the moments at which the leading gyroscope sampled.
    origin = ends[leader, 0, 0]
    start = origin + np.ceil((start - origin) / step - 0.1) * step
    length = int(np.floor((end - start) / step + 0.1)) + 1
    if length < 2:
        raise ValueError(
            f"The files of {names} cover no time in common; are they of one recording?"
        )
    check_samples(f"{end - start:,.0f} s at {rate:g} Hz", length * len(sensors))
    durations = np.ptp(ends, axis=2).max(axis=1)
    for sensor, spare in zip(sensors, durations - (end - start), strict=True):
        if spare > 1:
            notes.warn(sensor.name, f"left out {spare:.1f} s that not all of the files cover.")
    return Grid(float(start), step, length, float(rate))


def fill_in(
    streams: Mapping[str, Stream], timing: Timing, grid: Grid, out: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Writes a sensor's [T, 3] samples, and tells at which times it has none."""
    spans = np.concatenate([gaps.too_lively(key, streams[key]) for key in ("acc", "gyr")])
    for key, stream in streams.items():
        _resample(stream, timing, grid, out[key])
    acc, gyr = out["acc"], out["gyr"]
    is_missing = lacks_sample(acc, gyr)
    for start, end in (timing(spans) - grid.start) / grid.step:
        is_missing[max(math.ceil(start + 0.1), 0) : max(math.ceil(end - 0.1), 0)] = True
    for rows in pieces.slices(acc, gyr):
        acc[rows][is_missing[rows]] = gyr[rows][is_missing[rows]] = np.nan
    return is_missing


def _resample(stream: Stream, timing: Timing, grid: Grid, out: np.ndarray) -> None:
    """Writes the [T, 3] values on the grid. Short gaps are bridged and long ones are NaN."""
    margin = 4 + int(2 * grid.step / stream.period)
    for rows in pieces.slices(out, stream.times, stream.values):
        start, end = grid.start + grid.step * np.array([rows.start, rows.stop])
        part = dataclasses.replace(grid, start=start, length=rows.stop - rows.start)
        first, last = (np.array([start, end]) - timing.offset) / timing.pace
        out[rows] = _resampled(stream.around(first, last, margin), timing, part)


def _resampled(stream: Stream, timing: Timing, grid: Grid) -> np.ndarray:
    # Average over each new step, or faster motion would alias.
    if stream.period < 2 / 3 * grid.step:
        from scipy import ndimage

        width = 0.35 * grid.step / stream.period
        smooth = ndimage.gaussian_filter1d(stream.values.T, width, mode="nearest")
        stream = dataclasses.replace(stream, values=smooth.T)
    places = (timing(stream.times) - grid.start) / grid.step
    nearest = np.round(places)
    result = np.empty((3, grid.length))
    is_open = np.ones(grid.length, bool)
    if np.abs(places - nearest).max() <= _ON_GRID and np.diff(nearest).all():
        first, last = np.searchsorted(nearest, [0, grid.length])
        if last - first == grid.length:
            return stream.values[first:last]
        taken = nearest[first:last].astype(int)
        result[:, taken], is_open[taken] = stream.values[first:last].T, False
    wanted = np.flatnonzero(is_open)
    times = (grid.start - timing.offset + wanted * grid.step) / timing.pace
    found = [stream.at(block) for block in np.array_split(times, len(times) // _BLOCK + 1)]
    if len(wanted) == grid.length:
        return np.hstack(found).T
    result[:, wanted] = np.hstack(found)
    return result.T


def account_for(
    name: str,
    stream: Stream,
    whole: np.ndarray,
    timing: Timing,
    grid: Grid,
    is_missing: np.ndarray,
    notes: Notes,
) -> None:
    """Tells of another rate, of jitter, and of samples of the `whole` clock that were filled in.

    `is_missing` tells for each time of the grid whether it was left open.
    """
    period = stream.period
    if abs(period / grid.step - 1) > 0.02:
        notes.warn(name, f"recorded at {1 / period:.4g} Hz and resampled to {grid.rate:g} Hz.")
    misses = np.diff(stream.times[:_BLOCK]) / period - 1
    if (jitter := np.sqrt(np.mean(misses**2 * (misses < 0.5)))) > 0.01:
        notes.assume(name, f"interpolated, as its steps vary by {1000 * jitter * period:.2g} ms.")
    starts, ends = gaps.short_ones(stream, whole).T
    places = (timing((starts + ends) / 2) - grid.start) / grid.step
    is_filled = ~is_missing[np.round(places).astype(int).clip(0, grid.length - 1)]
    if is_filled.any() and (whole[-1] - whole[0]) / period + 0.5 > len(stream.times):
        first = timing(starts[is_filled][0] + period) - grid.start
        n_lost = np.round((ends - starts) / period - 1)[is_filled].sum()
        notes.warn(
            name,
            f"{n_lost:.0f} sample(s) dropped or NaN in {is_filled.sum()} short gap(s), the "
            f"first at {max(first, 0):.2f} s; filled in by interpolation.",
        )

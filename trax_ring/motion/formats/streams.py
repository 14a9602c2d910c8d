"""An instrument's samples at their own times, and their values at any others."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion.formats import sensors, vendors
from trax_ring.motion.formats.clocks import Clock, read_clock
from trax_ring.motion.formats.recording import Notes
from trax_ring.support import pieces

LONGEST_BRIDGED = 0.1  # s: a longer gap is left as NaN
_N_THINNED = 5000
_LARGEST_READING = 1e7  # in any unit; beyond it lie loggers' marks for "no value", such as 3.4e38


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """What one instrument measured.

    Attributes:
      times: [n] seconds, strictly increasing. Lost samples have no entry.
      values: [n, 3], each axis in one piece of memory. NaN marks samples that cannot be right.
      period: The usual step in seconds.
    """

    times: np.ndarray
    values: np.ndarray
    period: float

    @property
    def longest_step(self) -> float:
        """The longest time between two samples that is not a gap."""
        return LONGEST_BRIDGED + 1.5 * self.period

    def turned(self, matrix: np.ndarray) -> "Stream":
        """With each sample multiplied by a [3, 3] matrix."""
        if np.array_equal(matrix, np.eye(3)):
            return self
        values = pieces.mapped(lambda rows: (matrix @ rows.T).T, self.values)
        return dataclasses.replace(self, values=values)

    def without(self, flags: np.ndarray) -> "Stream":
        """With no entry for the samples that are flagged."""
        if not flags.any():
            return self
        times, values = (pieces.taken(array, ~flags) for array in (self.times, self.values))
        return Stream(times, values, self.period)

    def around(self, start: float, end: float, margin: int) -> "Stream":
        """The samples between two times, and `margin` more on either side."""
        first, last = np.searchsorted(self.times, [start, end])
        rows = slice(max(first - margin, 0), last + margin)
        return Stream(self.times[rows], self.values[rows], self.period)

    def thinned(self) -> "Stream":
        """Some thousand samples from all over."""
        step = len(self.times) // _N_THINNED + 1
        times, values = (pieces.thinned(array, step) for array in (self.times, self.values))
        return Stream(times, values, step * self.period)

    def plus(self, other: "Stream", factor: float) -> "Stream":
        """With a multiple of another stream added."""

        def piece(rows: slice) -> np.ndarray:
            return self.values[rows] + factor * other.at(self.times[rows]).T

        values = pieces.joined(piece, self.times, self.values)
        return dataclasses.replace(self, values=values)

    def at(self, times: np.ndarray) -> np.ndarray:
        """[3, ...] values on a cubic through the samples; NaN in gaps and outside the recording."""
        if len(self.times) <= pieces.LENGTH:
            return self._near(times)
        # Reading here and there in a long stream's file would bring all of it into memory.
        regions = (times - self.times[0]) // (pieces.LENGTH * self.period)
        values = np.full((3, *times.shape), np.nan)
        for region in pd.unique(regions.ravel()):
            is_near = regions == region
            values[:, is_near] = self._near(times[is_near])
        return values

    def _near(self, times: np.ndarray) -> np.ndarray:
        last = len(self.times) - 1
        before = (np.searchsorted(self.times, times) - 1).clip(0, last - 1)
        places = [np.maximum(before - 1, 0), before, before + 1, np.minimum(before + 2, last)]
        t0, t1, t2, t3 = (self.times[place] for place in places)
        step = t2 - t1
        x = ((times - t1) / step).clip(0, 1)
        # Slopes are those of the chords between each sample's neighbours, which noise barely moves.
        left, right = x * (1 - x) ** 2 * step / (t2 - t0), x**2 * (x - 1) * step / (t3 - t1)
        onward = x**2 * (3 - 2 * x)
        weights = [-left, 1 - onward - right, onward + left, right]
        leeway = self.longest_step - self.period
        in_gap = (step > self.longest_step) & (np.minimum(x, 1 - x) * step > 0.1 * self.period)
        weights[0][in_gap | (times < t1 - leeway) | (times > t2 + leeway)] = np.nan
        values = [
            sum(w * axis[i] for w, i in zip(weights, places, strict=True)) for axis in self.values.T
        ]
        pieces.release(self.times, self.values)
        return np.array(values)

    def excerpts(self, starts: np.ndarray, length: int, step: float) -> np.ndarray:
        """[3, length, windows] means over each `step`, the first centred on `starts`."""
        n_parts = int(np.clip(np.ceil(step / self.period - 0.05), 1, 12))
        offsets = (np.arange(length * n_parts) - (n_parts - 1) / 2) * (step / n_parts)
        return self.at(offsets[:, None] + starts).reshape(3, length, n_parts, -1).mean(axis=2)


@dataclasses.dataclass(frozen=True, eq=False)
class Sensor:
    """One IMU: "acc", "gyr" and perhaps "mag" in SI units.

    Attributes:
      clock: The gyroscope's, of which `acc_clock` is the same or another part.
      columns: For the user, where each instrument's samples stand and in what unit.
      origin: The file or sheet of its gyroscope, which other sensors may share.
    """

    name: str
    streams: dict[str, Stream]
    clock: Clock
    acc_clock: Clock
    columns: dict[str, str]
    origin: Path


class StreamReader:
    """Makes streams of channels, in the file's units. It reads each clock once."""

    def __init__(
        self, channels: Sequence[sensors.Channel], given: vendors.Vendor, notes: Notes
    ) -> None:
        self._channels, self._given, self._notes = channels, given, notes
        self._clocks: dict[tuple[object, ...], Clock] = {}

    def read(self, channel: sensors.Channel) -> tuple[Stream, Clock] | None:
        """None if the channel's columns are empty."""
        table = channel.table
        values = table.values(*channel.positions).T
        is_known = pieces.mapped(lambda rows: np.abs(rows).max(axis=1) < _LARGEST_READING, values)
        if channel.instrument != "gyr" and channel.rank < 3:
            # Loggers write zeros until the first sample arrives.
            is_filled = pieces.mapped(lambda rows: rows.any(axis=1), values)
            is_known &= is_filled | ~is_filled.any()
        if is_known.sum() < 2:
            return None
        if not is_known.all():
            values = pieces.mapped(
                lambda rows, ok: np.where(ok, rows.T, np.nan).T, values, is_known
            )
        _check_one_sensor(channel, values[:5000])
        others = [other for other in self._channels if other.table is table]
        positions = sensors.clock_columns(channel, others)
        # Instruments may take turns in the rows, each at its own rate.
        columns = [table.columns[i] for i in positions]
        is_timed = any(column.role == "time" and not column.rank for column in columns)
        has_own_rows = is_timed and is_known.mean() < 0.7
        key = (table, *positions, channel if has_own_rows else None)
        if key not in self._clocks:
            is_own = is_known | (not has_own_rows)
            rows = pieces.joined(lambda part: part.start + np.flatnonzero(is_own[part]), is_own)
            self._clocks[key] = read_clock(table, positions, values, rows, self._given, self._notes)
        clock = self._clocks[key]
        if not _are_all_in_order(clock.rows, len(values)):
            values, is_known = (pieces.taken(array, clock.rows) for array in (values, is_known))
        if is_known.sum() < 2:
            return None
        if channel.quantity == "dv":
            values = pieces.mapped(lambda rows: rows / clock.period, values)
        elif channel.quantity == "dq":
            values = pieces.mapped(lambda rows: _rotation_vectors(rows) / clock.period, values)
        return Stream(clock.times, values, clock.period).without(~is_known), clock


def _are_all_in_order(rows: np.ndarray, n_rows: int) -> bool:
    in_place = (rows[part] == np.arange(part.start, part.stop) for part in pieces.slices(rows))
    return len(rows) == n_rows and all(map(np.all, in_place))


def _rotation_vectors(parts: np.ndarray) -> np.ndarray:
    """Of small turns, from the [n, 3] vector parts of their quaternions."""
    sines = np.linalg.norm(parts, axis=1, keepdims=True).clip(1e-12, 1)
    return parts * (2 * np.arcsin(sines) / sines)


def _check_one_sensor(channel: sensors.Channel, values: np.ndarray) -> None:
    """Refuses rows that are more like those some way down than like their neighbours."""
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 100 or channel.quantity != "acc":
        return
    changes = [np.abs(values[lag:] - values[:-lag]).mean() for lag in range(1, 17)]
    if changes[0] > max(2.5 * min(changes), 0.25 * np.abs(values).mean()):
        raise ValueError(
            f"{channel.table.place} seems to hold {np.argmin(changes) + 1} sensors that take turns "
            "in its rows; name the column that tells them apart `sensor`."
        )

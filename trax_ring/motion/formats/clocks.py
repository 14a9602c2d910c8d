"""When each row of a table was sampled: from time stamps, a packet counter, or a stated rate."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trax_ring.motion.formats import stamps, units, vendors
from trax_ring.motion.formats.recording import Notes, seconds_after
from trax_ring.motion.formats.store import DATE
from trax_ring.motion.formats.table import Table

DAY = 86400.0
_TIME_UNITS = ("s", "ms", "us", "ns")
_YEARS_2000_TO_2050 = (0.95e9, 2.53e9)  # in seconds since 1970
_UNIX_EPOCH = pd.Timestamp(0, tz="UTC")
_USUAL_RATES = (15, 600)  # Hz


@dataclasses.dataclass(frozen=True, eq=False)
class Clock:
    """The times of one instrument's samples.

    Attributes:
      kind: What they rest on: "time stamps", "packet counter" or "rows".
      basis: The same for the user, with the column and its unit.
      rows: The table's rows that have a time, in order of time.
      times: Theirs in seconds, strictly increasing.
      period: The usual step in seconds.
      wrap: After how many seconds the clock starts again from zero, if it may.
      is_dated: Whether `times` are those of a wall clock.
      started: The wall-clock time of the first sample, if the file tells it.
      epoch: The moment from which that counts, if the file tells the date too.
      is_doubtful: Whether the unit is one that only the motion can confirm.
    """

    kind: str
    basis: str
    rows: np.ndarray
    times: np.ndarray
    period: float
    wrap: float | None = None
    is_dated: bool = False
    started: float | None = None
    epoch: pd.Timestamp | None = None
    is_doubtful: bool = False

    @property
    def start_time(self) -> pd.Timestamp | None:
        """The date and time of the first sample."""
        return None if self.started is None else seconds_after(self.epoch, self.started)


@dataclasses.dataclass(frozen=True, eq=False)
class _Stamps:
    """A time column. `tick` is its unit in seconds, if the column itself tells that."""

    label: str
    raw: np.ndarray
    unit: str
    tick: float | None
    is_dated: bool
    epoch: pd.Timestamp | None


def read_clock(
    table: Table,
    positions: Sequence[int],
    samples: np.ndarray,
    rows: np.ndarray,
    given: vendors.Vendor,
    notes: Notes,
) -> Clock:
    """The clock of these `rows` of a table, which has these [n, 3] `samples`.

    `positions` are those of the time and counter columns that may be theirs, the likeliest first.
    """
    if any(_runs(-table.values(i)[0][rows]) for i in positions[:1]):  # the newest row is on top
        rows = rows[::-1]
    positions = [i for i in positions if _runs(table.values(i)[0][rows])]
    counts = _counts(table, positions, samples, rows, notes)
    columns = [_stamps(table, i) for i in positions if table.columns[i].role == "time"]
    if len(columns) > 1:
        # A sensor's own clock is steadier than the host's. A date is the same in all files.
        columns.sort(key=lambda c: stamps.unsteadiness(c.raw[rows]) - 0.06 * c.is_dated)
    if columns:
        clock = _stamped(table, columns, counts, samples, rows, given, notes)
    else:
        kind = "rows" if counts is None else "packet counter"
        raw = np.arange(len(samples), dtype=float) if counts is None else counts
        rows, ticks, wrap = stamps.put_in_order(
            table, kind, raw, counts, samples, rows, None, notes
        )
        step = stamps.usual_step(ticks)
        tick = 1 / (step * _known_rate(table, given, "no readable time stamps", "", notes))
        clock = Clock(kind, f"the {kind}", rows, ticks * tick, step * tick, wrap and wrap * tick)
    if not 1 <= 1 / clock.period <= 100_000:
        raise ValueError(
            f"{table.place} comes to {1 / clock.period:.3g} Hz, which no IMU records at; give the "
            "true unit of its time stamps with --time-unit (time_unit= in Python), or its --rate."
        )
    return _with_start(table, clock, columns, counts)


def _counts(
    table: Table, positions: Sequence[int], samples: np.ndarray, rows: np.ndarray, notes: Notes
) -> np.ndarray | None:
    """The first counter, if it counts these samples."""
    for i in positions:
        if table.columns[i].role == "counter":
            [counts] = table.values(i)
            if stamps.counts_samples(counts[rows], samples[rows[:50_000]]):
                return counts
            notes.assume(
                table.place.name, "its counter skips where the motion does not, so no row is lost."
            )
    return None


def _stamped(
    table: Table,
    columns: Sequence[_Stamps],
    counts: np.ndarray | None,
    samples: np.ndarray,
    rows: np.ndarray,
    given: vendors.Vendor,
    notes: Notes,
) -> Clock:
    """The clock of the first of the time columns."""
    kind, column = "time stamps", columns[0]
    day = DAY if column.unit == DATE and np.nanmax(column.raw) <= DAY else None
    rows, ticks, wrap = stamps.put_in_order(
        table, kind, column.raw, counts, samples, rows, day, notes
    )
    counted = None if counts is None else counts[rows]
    ticks = stamps.evened(table, ticks, counted, samples[rows[:50_000]], notes)
    step = stamps.usual_step(ticks)

    stated = vendors.stated_rate(table.preamble)
    others = [other for other in columns[1:] if other.tick]
    rate = stated or table.vendor.rate or given.rate
    unit, is_doubtful = _unit(table, column, others, rows, step, rate, given, notes)
    tick = 1.0 if unit == DATE else units.factor("time", unit)
    if tick is None:
        lack = f"time stamps ({column.label}) of unknown unit"
        tick = 1 / (step * _known_rate(table, given, lack, ", or the unit with --time-unit", notes))
    elif stated and abs(stated * step * tick - 1) > 0.02:
        notes.warn(
            table.place.name,
            f"the header says {stated:g} Hz but the time stamps, which are used, "
            f"show {1 / (step * tick):.4g} Hz.",
        )
    basis = column.label + (f", in {unit}" if unit not in ("", DATE) else "")
    times, wrap = ticks * tick, wrap and wrap * tick
    return Clock(
        kind, basis, rows, times, step * tick, wrap, column.is_dated, is_doubtful=is_doubtful
    )


def _known_rate(table: Table, given: vendors.Vendor, lack: str, cure: str, notes: Notes) -> float:
    """The rate that the file states, or that the user declared or gave."""
    if stated := vendors.stated_rate(table.preamble):
        return stated
    if rate := table.vendor.rate or given.rate:
        notes.assume(table.place.name, f"no rate is stated; took the given {rate:g} Hz.")
        return rate
    raise ValueError(
        f"{table.place} states no sampling rate and has {lack}; give the rate it was recorded at "
        f"with --rate HZ (rate= in Python){cure}."
    )


def _with_start(
    table: Table, clock: Clock, columns: Sequence[_Stamps], counts: np.ndarray | None
) -> Clock:
    """With the wall-clock time of the first sample, by a column of dates or the lines above it."""
    for column in sorted(columns, key=lambda column: column.epoch is None):
        if column.is_dated and column.tick:
            early = slice(200)  # the stamp that came least late tells most
            offsets = column.raw[clock.rows[early]] * column.tick - clock.times[early]
            offsets[offsets < np.fmax.reduce(offsets) - DAY / 2] += DAY  # past midnight
            started = float(np.fmin.reduce(offsets) + clock.times[0])
            return dataclasses.replace(clock, started=started, epoch=column.epoch)
    if not (stated := vendors.stated_start(table.preamble)):
        return clock
    started, epoch = stated
    if table.vendor.first_count is not None and counts is not None:
        # Rows may have been cut off the top since the header was written.
        started += np.nan_to_num(counts[clock.rows[0]] - table.vendor.first_count) * clock.period
    return dataclasses.replace(clock, started=started, epoch=epoch)


def _runs(values: np.ndarray) -> bool:
    """False for a column that is mostly empty, is constant, or goes down as often as up."""
    values = values[:50_000]
    known = values[np.isfinite(values)]
    steps = np.diff(known)
    return len(known) > len(values) / 2 and (steps > 0).sum() > 3 * (steps < 0).sum()


def _stamps(table: Table, at: int) -> _Stamps:
    column, raw = table.columns[at], table.values(at)[0]
    if column.unit == DATE:
        is_dated = bool(column.epoch) or np.nanmin(raw[:100], initial=DAY) > 60
        return _Stamps(column.label, raw, column.unit, 1.0, is_dated, column.epoch)
    unit, after = column.unit, table.columns.get(at + 1)
    if units.factor("time", unit) == 1 and after and after.role == "time":
        fraction = table.values(at + 1)[0] * (
            units.factor("time", after.unit) or np.inf if after.unit else np.nan
        )
        if not np.any(raw % 1 > 0) and np.any(fraction > 0) and not np.any(fraction >= 1):
            raw = raw + fraction  # whole seconds, and the nanoseconds beside them
    typical = np.nanmedian(raw[:: len(raw) // 100 + 1])
    low, high = _YEARS_2000_TO_2050
    as_date = [u for u in _TIME_UNITS if low < typical * (units.factor("time", u) or 0) < high]
    # A counter of microseconds looks like a date in seconds for half an hour, but for its pace.
    pace = np.nanmax(raw) - np.nanmin(raw)
    if not unit and as_date and pace * (units.factor("time", as_date[0]) or 0) < len(raw) / 2:
        unit = as_date[0]
    tick = units.factor("time", unit)
    is_unix = low < typical * (tick or 0) < high
    return _Stamps(column.label, raw, unit, tick, is_unix, _UNIX_EPOCH if is_unix else None)


def _unit(
    table: Table,
    column: _Stamps,
    others: Sequence[_Stamps],
    rows: np.ndarray,
    step: float,
    rate: float | None,
    given: vendors.Vendor,
    notes: Notes,
) -> tuple[str, bool]:
    """A time column's unit, empty if only a rate can tell, and whether it is in doubt."""
    name = table.place.name
    if column.unit == DATE or (column.tick and "time" not in given.units):
        return column.unit, False
    if unit := given.units.get("time"):
        return unit, False
    if unit := table.vendor.units.get("time"):
        notes.assume(name, f"{column.label} counts in {unit}, as declared for {table.vendor.name}.")
        return unit, False
    for other in others:
        seconds = (other.raw[rows[-1]] - other.raw[rows[0]]) * (other.tick or 0)
        tick = seconds / (step * np.round((column.raw[rows[-1]] - column.raw[rows[0]]) / step) or 1)
        if tick > 0:
            near = (u for u in _TIME_UNITS if abs(tick / (units.factor("time", u) or 0) - 1) < 0.05)
            unit = next(near, f"{tick:.6g} s")
            notes.assume(name, f"{column.label} counts in {unit}, as {other.label} shows.")
            return unit, False
    if abs(step - 1) < 1e-9:  # milliseconds at 1 kHz, or just row numbers
        return "", False
    rates = {unit: 1 / (step * (units.factor("time", unit) or 0)) for unit in _TIME_UNITS}
    unit = next((unit for unit in rates if 4 < rates[unit] < 4000), "s" * (step < 0.25))
    if unit and rate and abs(rate / rates[unit] - 1) > 0.02 and unit != "s":
        notes.warn(
            name,
            f"{column.label} has no unit, and in {unit} would give {rates[unit]:.4g} Hz; "
            f"took its rows to be sampled at {rate:g} Hz.",
        )
        return "", False
    if not unit:
        return "", False
    notes.assume(name, f"{column.label} is in {unit}, the only unit that gives an IMU's rate.")
    low, high = _USUAL_RATES
    is_usual = low < rates[unit] and (rates[unit] < high or unit == "s")
    return unit, not (is_usual or (rate and abs(rate / rates[unit] - 1) <= 0.02))

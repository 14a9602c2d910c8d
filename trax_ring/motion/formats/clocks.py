"""When each row of a table was sampled: from time stamps, a packet counter, or a stated rate."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trax_ring.motion.formats import counters, stamps, units, vendors
from trax_ring.motion.formats.recording import Notes, seconds_after
from trax_ring.motion.formats.store import DATE
from trax_ring.motion.formats.table import Table
from trax_ring.storage.times import DAY
from trax_ring.support import pieces

_TICKS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}  # the usual units, in seconds
_YEARS_2000_TO_2050 = (0.95e9, 2.53e9)  # in seconds since 1970
_UNIX_EPOCH = pd.Timestamp(0, tz="UTC")
_HEAD = 50_000  # rows that show what kind of column it is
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
      has_guessed_unit: Whether the unit is one that only the motion can confirm.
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
    has_guessed_unit: bool = False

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
    is_labelled: bool = True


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
    labelled = [i for i in positions if not table.columns[i].rank]
    if labelled and _runs(-table.values(labelled[0])[0][rows[:_HEAD]]):  # the newest row is on top
        rows = rows[::-1]
    head = rows[:_HEAD]
    positions = [i for i in positions if _runs(table.values(i)[0][head])]
    counts = _counts(table, positions, samples, rows, notes)
    columns = _time_columns(table, positions, head, counts is not None, given)
    if columns:
        clock = _stamped(table, columns, counts, samples, rows, given, notes)
    else:
        rate = _known_rate(table, given, "no readable time stamps", "", notes)
        clock = _counted(table, counts, samples, rows, 1 / rate, notes)
    if not 1 <= 1 / clock.period <= 100_000:
        raise ValueError(
            f"{table.place} comes to {1 / clock.period:.3g} Hz, which no IMU records at; give the "
            "true unit of its time stamps with --time-unit (time_unit= in Python), or its --rate."
        )
    return _with_start(table, clock, columns, counts)


def _time_columns(
    table: Table,
    positions: Sequence[int],
    head: np.ndarray,
    has_counter: bool,
    given: vendors.Vendor,
) -> list[_Stamps]:
    """Those that are labelled as times, the best first; or else one whose values show it to be."""
    timed = [i for i in positions if table.columns[i].role == "time"]
    if labelled := [_stamps(table, i) for i in timed if not table.columns[i].rank]:
        # A sensor's own clock is steadier than the host's. A date is the same in all files.
        return sorted(labelled, key=lambda c: stamps.unsteadiness(c.raw[head]) - 0.06 * c.is_dated)
    rate = vendors.stated_rate(table.preamble) or table.vendor.rate or given.rate
    for column in (_stamps(table, i) for i in timed):
        if column.is_dated:
            return [column]
        steps = np.diff(column.raw[head])
        is_steady = np.mean(steps <= 0) < 0.02 and stamps.unsteadiness(column.raw[head]) < 0.3
        has_unit = column.tick or "time" in given.units or "time" in table.vendor.units
        # Bare numbers that go up by one number the rows. Others must fit a rate that is known.
        step = np.nanmedian(steps)
        fits = np.isclose(step * rate, [1, 1e3, 1e6, 1e9], 0.02).any() if rate else not has_counter
        if is_steady and (has_unit or (fits and step != 1)):
            return [dataclasses.replace(column, is_labelled=False)]
    return []


def _counts(
    table: Table, positions: Sequence[int], samples: np.ndarray, rows: np.ndarray, notes: Notes
) -> np.ndarray | None:
    """The first counter, unless the motion shows that it counts more than these samples."""
    for i in positions:
        if table.columns[i].role == "counter":
            [counts] = table.values(i)
            if not counters.counts_other_packets(counts, samples, rows):
                return counts
            notes.assume(
                table.place.name, "its counter skips where the motion does not, so no row is lost."
            )
    return None


def _counted(
    table: Table,
    counts: np.ndarray | None,
    samples: np.ndarray,
    rows: np.ndarray,
    period: float,
    notes: Notes,
) -> Clock:
    """The clock of a table without time stamps."""
    if counts is None:
        kind, wrap, step = "rows", None, 1.0
        ticks = pieces.joined(lambda part: np.r_[part], rows)
    else:
        kind, wrap = "packet counter", counters.wrap_of_counter(counts)
        rows, ticks = stamps.put_in_order(table, kind, counts, None, samples, rows, wrap, notes)
        step = counters.unit_step(ticks)
    times = pieces.mapped(lambda part: part * (period / step), ticks)
    return Clock(kind, f"the {kind}", rows, times, period, wrap and wrap * period / step)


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
    is_of_day = column.unit == DATE and pieces.extremes(column.raw)[1] <= DAY
    wrap = DAY if is_of_day else counters.wrap_of_stamps(column.raw)
    rows, ticks = stamps.put_in_order(table, kind, column.raw, counts, samples, rows, wrap, notes)
    places = None if counts is None else counters.places(counts, rows)
    if places is not None and counters.shows_more_loss(places, ticks, samples, rows):
        notes.warn(
            table.place.name, "its time stamps run on where packets are lost; followed the counter."
        )
        start, usual = ticks[0], stamps.usual_step(ticks)
        ticks = pieces.mapped(lambda part: start + usual * part, places)
    else:
        ticks = stamps.evened(table, ticks, places, samples[rows[:_HEAD]], notes)
    step = stamps.usual_step(ticks)

    stated = vendors.stated_rate(table.preamble)
    others = [other for other in columns[1:] if other.tick]
    rate = stated or table.vendor.rate or given.rate
    unit, has_guessed_unit = _unit(table, column, others, rows, step, rate, given, notes)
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
    times, wrap = pieces.mapped(lambda part: part * tick, ticks), wrap and wrap * tick
    clock = Clock(kind, basis, rows, times, step * tick, wrap, column.is_dated)
    return dataclasses.replace(clock, has_guessed_unit=has_guessed_unit)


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
    known = values[np.isfinite(values)]
    steps = np.diff(known)
    return len(known) > len(values) / 2 and (steps > 0).sum() > 3 * (steps < 0).sum()


def _stamps(table: Table, at: int) -> _Stamps:
    column, raw = table.columns[at], table.values(at)[0]
    if column.unit == DATE:
        is_dated = bool(column.epoch) or np.nanmin(raw[:100], initial=DAY) > 60
        return _Stamps(column.label, raw, column.unit, 1.0, is_dated, column.epoch)
    unit, after = column.unit, table.columns.get(at + 1)
    if units.factor("time", unit) == 1 and after and after.role == "time" and not after.rank:
        size = (units.factor("time", after.unit) or np.inf) if after.unit else np.nan
        fraction = table.values(at + 1)[0] * size
        if not np.any(raw % 1 > 0) and np.any(fraction > 0) and not np.any(fraction >= 1):
            raw = raw + fraction  # whole seconds, and the nanoseconds beside them
    typical = np.nanmedian(pieces.thinned(raw, len(raw) // 100 + 1))
    low, high = _YEARS_2000_TO_2050
    as_date = [name for name, size in _TICKS.items() if low < typical * size < high]
    # A counter of microseconds looks like a date in seconds for half an hour, but for its pace.
    pace = np.ptp(pieces.extremes(raw))
    if not unit and as_date and pace * _TICKS[as_date[0]] < len(raw) / 2:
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
    """A time column's unit, empty if only a rate can tell, and whether it is only a guess."""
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
            near = (unit for unit, size in _TICKS.items() if abs(tick / size - 1) < 0.05)
            unit = next(near, f"{tick:.6g} s")
            notes.assume(name, f"{column.label} counts in {unit}, as {other.label} shows.")
            return unit, False
    if abs(step - 1) < 1e-9:  # milliseconds at 1 kHz, or just row numbers
        return "", False
    rates = {unit: 1 / (step * size) for unit, size in _TICKS.items()}
    unit = next((unit for unit in rates if 4 < rates[unit] < 4000), "s" * (step < 0.25))
    if not unit:
        return "", False
    if rate and abs(rate / rates[unit] - 1) > 0.02 and unit != "s":
        notes.warn(
            name,
            f"{column.label} has no unit, and in {unit} would give {rates[unit]:.4g} Hz; "
            f"took its rows to be sampled at {rate:g} Hz.",
        )
        return "", False
    notes.assume(name, f"{column.label} is in {unit}, the only unit that gives an IMU's rate.")
    low, high = _USUAL_RATES
    # Without a label, steps of a few "ms" may as well number every few rows.
    is_usual = low < rates[unit] and (rates[unit] < high or unit == "s")
    is_usual &= column.is_labelled or unit != "ms"
    return unit, not (is_usual or (rate and abs(rate / rates[unit] - 1) <= 0.02))

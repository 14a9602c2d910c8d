"""When each row of a table was sampled: from time stamps, a packet counter, or a stated rate."""

import dataclasses

import numpy as np
from scipy import ndimage

from trax_ring.motion.recordings import _units, _vendors
from trax_ring.motion.recordings._recording import Notes
from trax_ring.motion.recordings._table import Table

_DISORDER = 10  # samples by which a packet may arrive out of turn
_REGISTER_BITS = (8, 16, 24, 32)


@dataclasses.dataclass(frozen=True)
class Clock:
    """The times of one sensor's samples.

    Attributes:
      kind: What they rest on: "time stamps", "packet counter" or "rows".
      rows: The table's rows that have a time, in order of time.
      times: Theirs in seconds, strictly increasing.
      period: The usual step in seconds.
      wrap: After how many seconds the clock starts again from zero, if it may.
      started: The wall-clock time of the first sample, if the file states it.
    """

    kind: str
    rows: np.ndarray
    times: np.ndarray
    period: float
    wrap: float | None
    started: float | None


def read_clock(table: Table, sensor: str, rate: float | None, notes: Notes) -> Clock:
    """The clock of one sensor in a table. `rate` serves only if the table gives none."""
    name = table.path.name
    time_at, counter_at = (_find(table, kind, sensor) for kind in ("time", "counter"))
    stated = _vendors.stated_rate(table.preamble)
    counts = None if counter_at is None else table.values[:, counter_at]
    if time_at is not None:
        kind, raw = "time stamps", table.values[:, time_at]
    elif counts is not None:
        kind, raw = "packet counter", counts
    else:
        kind, raw = "rows", np.arange(len(table.values), dtype=float)

    rows, ticks, wrap = _put_in_order(table, kind, raw, counts, notes)
    step = usual_step(ticks)
    tick = None if time_at is None else _tick(table, time_at, step, stated or rate, notes)
    if tick is None:
        known = stated or rate
        if known is None:
            clue = "no readable time stamps" if time_at is None else "time stamps of unknown unit"
            raise ValueError(
                f"{table.path} states no sampling rate and has {clue}; "
                "give the rate it was recorded at with --rate HZ (rate= in Python)."
            )
        tick = 1 / (known * step)
        if not stated:
            notes.assume(name, f"no rate is stated; took the given {known:g} Hz.")
    elif stated and abs(stated * step * tick - 1) > 0.02:
        notes.warn(
            name,
            f"the header says {stated:g} Hz but the time stamps, which are used, "
            f"show {1 / (step * tick):.4g} Hz.",
        )

    started = _vendors.stated_start(table.preamble)
    vendor = _vendors.vendor_of(table.preamble)
    if started and vendor and vendor.first_count is not None and counts is not None:
        # Rows may have been cut off the top since the header was written.
        started += np.nan_to_num(counts[rows[0]] - vendor.first_count) * step * tick
    return Clock(kind, rows, ticks * tick, step * tick, wrap and wrap * tick, started)


def usual_step(ticks: np.ndarray) -> float:
    """The mean step between increasing times, not counting the steps over lost samples."""
    steps = np.diff(ticks)
    step = float(np.quantile(steps, 0.4, method="lower"))
    for _ in range(3):
        step = float(steps[np.abs(steps - step) <= 0.55 * step].mean())
    # Where nothing is lost, the ends give the step without any of the jitter.
    overall = float(ticks[-1] - ticks[0]) / len(steps)
    drift = np.abs(ticks - ticks[0] - overall * np.arange(len(ticks))).max()
    return overall if steps.max() < 1.9 * step and drift < overall else step


def _find(table: Table, quantity: str, sensor: str) -> int | None:
    """The sensor's own clock column, else the table's. An empty or constant one is no clock."""
    sensors = {column.sensor.casefold() for column in table.columns if column.axis}
    ranked = []
    for i, column in enumerate(table.columns):
        if column.quantity != quantity:
            continue
        owner, values = column.sensor.casefold(), table.values[:, i]
        steps = np.diff(values[np.isfinite(values)])
        if steps.any() and owner in (sensor.casefold(), ""):
            ranked.append((0 if owner else 1, i))
        elif owner not in sensors and quantity == "time" and (steps > 0).sum() > 0.9 * len(steps):
            ranked.append((2, i))  # such as "device time"
    return min(ranked)[1] if ranked else None


def _tick(table: Table, at: int, step: float, rate: float | None, notes: Notes) -> float | None:
    """Seconds per unit of a time column; None if only a rate can tell."""
    column, name = table.columns[at], table.path.name
    if tick := _units.factor("time", column.unit):
        return tick
    vendor = _vendors.vendor_of(table.preamble)
    if vendor and "fine" in column.label.casefold():
        unit = vendor.units["time"]
        notes.assume(name, f"{column.label} counts in {unit}, as {vendor.name} documents.")
        return _units.factor("time", unit)
    evident = _units.evident_time_unit(step)
    tick = _units.factor("time", evident or "")
    if tick is None:
        return None
    if rate and abs(rate * step * tick - 1) > 0.02 and evident != "s":
        notes.warn(
            name,
            f"{column.label} has no unit, and in {evident} would give {1 / (step * tick):.4g} Hz; "
            f"took its rows to be sampled at {rate:g} Hz.",
        )
        return None
    notes.assume(name, f"{column.label} is in {evident}, the only unit that gives an IMU's rate.")
    return tick


def _put_in_order(
    table: Table, kind: str, raw: np.ndarray, counts: np.ndarray | None, notes: Notes
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """The usable rows, their strictly increasing ticks, and the value at which the ticks wrap."""
    name = table.path.name
    rows = np.flatnonzero(np.isfinite(raw))
    measured = [bool(column.axis) for column in table.columns]
    untimed = table.lines[np.isnan(raw) & np.isfinite(table.values)[:, measured].all(axis=1)]
    if len(untimed):
        notes.warn(
            name, f"left out {len(untimed)} row(s) with no time, first on line {untimed[0]}."
        )
    ticks, wrap = _unwrap(raw[rows])
    steps = np.abs(np.diff(ticks))
    leeway = _DISORDER * float(np.quantile(steps[steps > 0], 0.9, method="lower"))

    stray = np.abs(ticks - ndimage.median_filter(ticks, 5, mode="mirror")) > leeway
    if stray.any() and len(rows) > 5:
        line = table.lines[rows[stray][0]]
        notes.warn(name, f"left out {stray.sum()} row(s) with a stray time, first on line {line}.")
        rows, ticks = rows[~stray], ticks[~stray]

    if counts is not None and np.isfinite(counts[rows]).all():
        steps = np.diff(ticks)
        jumps = (np.abs(steps) > leeway) & (np.diff(counts[rows]) == 1)
        if jumps.any():
            line = table.lines[rows[1:][jumps][0]]
            notes.warn(name, f"the clock jumps on line {line}; followed the packet counter there.")
            steps[jumps] = np.median(steps)
            ticks = np.cumsum([ticks[0], *steps])

    backwards = np.maximum.accumulate(ticks) - ticks > leeway
    if backwards.any():
        row = rows[backwards][0]
        raise ValueError(
            f"{table.path}, line {table.lines[row]}: time runs backwards in the {kind}, to "
            f"{raw[row]:.12g}; give each recording a file of its own, with its rows in order."
        )
    order = np.argsort(ticks, kind="stable")
    rows, ticks = rows[order], ticks[order]

    # A packet that was written twice has the same time and the same samples.
    same_time = np.flatnonzero(np.diff(ticks) == 0) + 1
    later, earlier = table.values[rows[same_time]], table.values[rows[same_time - 1]]
    repeated = same_time[((later == earlier) | np.isnan(later)).all(axis=1)]
    if len(repeated):
        notes.warn(name, f"left out {len(repeated)} row(s) that repeat the one before.")
        rows, ticks = np.delete(rows, repeated), np.delete(ticks, repeated)
    if len(rows) < 2 or ticks[0] == ticks[-1]:
        raise ValueError(f"{table.path} has fewer than two rows with usable {kind}.")
    if _comes_in_bursts(ticks):
        if kind == "packet counter" or len(np.unique(ticks)) < 3:
            raise ValueError(
                f"{table.path} has several rows for each time; give every sensor its own file "
                "or its own columns, and keep all digits of the time stamps."
            )
        notes.warn(name, "the time stamps come in bursts; spread the rows evenly between them.")
        return rows, _spread(ticks), wrap
    ticks, first = np.unique(ticks, return_index=True)
    return rows[first], ticks, wrap


def _unwrap(ticks: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Undoes the overflow of whole numbers in the smallest register that holds them."""
    size = next((2.0**bits for bits in _REGISTER_BITS if ticks.max() < 2**bits), None)
    if size is None or ticks.min() < 0 or (ticks % 1).any():
        return ticks, None
    if (np.diff(ticks) < -0.9 * size).any():
        return np.unwrap(ticks, period=size), size
    return ticks, size


def _comes_in_bursts(ticks: np.ndarray) -> bool:
    """Whether rows were stamped a batch at a time, on arrival, or by too coarse a clock."""
    steps = np.diff(ticks)
    span = min(20, len(steps) // 4 + 1)
    local_mean = np.median(ticks[span:] - ticks[:-span]) / span
    return bool(np.mean(steps <= 0.25 * local_mean) > 0.2)


def _spread(ticks: np.ndarray) -> np.ndarray:
    """Evenly spaced ticks from the first row of each burst to the first of the next."""
    steps = np.diff(ticks)
    starts = np.concatenate([[0], np.flatnonzero(steps > 0.5 * steps.mean()) + 1])
    step = (ticks[starts[-1]] - ticks[0]) / starts[-1]
    rows = np.arange(len(ticks))
    return np.interp(rows, starts, ticks[starts]) + step * np.maximum(rows - starts[-1], 0)

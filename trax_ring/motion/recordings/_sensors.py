"""From tables to sensors: an accelerometer and a gyroscope each, from one file or from two."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trax_ring.motion.recordings import _vendors
from trax_ring.motion.recordings._clocks import Clock, read_clock
from trax_ring.motion.recordings._columns import INSTRUMENTS, split_file_name
from trax_ring.motion.recordings._recording import Notes
from trax_ring.motion.recordings._table import Table

_LARGEST_READING = 1e7  # in any unit; beyond it lie loggers' marks for "no value", such as 3.4e38


@dataclasses.dataclass(frozen=True)
class Stream:
    """What one instrument measured: [n, 3] `values` in the file's unit, at `clock.times`."""

    path: Path
    vendor: _vendors.Vendor | None
    unit: str
    clock: Clock
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Sensor:
    """One IMU. `streams` has "acc" and "gyr", or neither if its columns are empty."""

    name: str
    streams: dict[str, Stream]


@dataclasses.dataclass
class _Columns:
    """Where in the tables one sensor's instruments stand: a table and three positions each."""

    name: str
    label: str
    found: dict[str, tuple[Table, list[int]]]


def find_sensors(
    tables: Sequence[Table | None], rate: float | None, notes: Notes
) -> list[Sensor | None]:
    """The sensors in the order of their files and columns. A None stays in its place."""
    groups: list[_Columns | None] = []
    for table in tables:
        groups += [None] if table is None else _group_columns(table)
    _pair_halves(groups)
    groups = [group for group in groups if group is None or group.found]
    _tell_apart([group for group in groups if group])
    return [_sensor(group, rate, notes) if group else None for group in groups]


def _group_columns(table: Table) -> list[_Columns]:
    positions: dict[str, dict[str, dict[str, int]]] = collections.defaultdict(dict)
    labels: dict[str, str] = {}
    for i, column in enumerate(table.columns):
        if not column.axis:
            continue
        labels.setdefault(column.sensor.casefold(), column.sensor)
        axes = positions[column.sensor.casefold()].setdefault(column.quantity, {})
        if axes.setdefault(column.axis, i) != i:
            raise ValueError(
                f"{table.path} has both {table.columns[axes[column.axis]].label} and "
                f"{column.label}; keep one, or put a sensor's name in each label."
            )
    groups = []
    for key, instruments in positions.items():
        found = {}
        for quantity, axes in instruments.items():
            if missing := [axis for axis in "xyz" if axis not in axes]:
                present = table.columns[min(axes.values())].label
                raise ValueError(
                    f"{table.path} has {present} but no {INSTRUMENTS[quantity]} column for "
                    f"{' or '.join(missing)}; all three axes are needed."
                )
            found[quantity] = (table, [axes[axis] for axis in "xyz"])
        groups.append(_Columns(labels[key] or table.path.stem, labels[key], found))
    return groups


def _pair_halves(groups: Sequence[_Columns | None]) -> None:
    """Moves each lone gyroscope to its accelerometer, as phyphox writes a file for each."""
    halves = [group for group in groups if group and len(group.found) == 1]
    waiting: dict[tuple[object, ...], _Columns] = {}
    for half in halves:
        [(table, _)] = half.found.values()
        folder, rest = table.path.resolve().parent, split_file_name(table.path.stem)[1]
        key = () if len(halves) == 2 else (folder, rest.casefold(), half.label.casefold())
        first = waiting.setdefault(key, half)
        if first.found.keys() != half.found.keys() and first.label == half.label:
            first.found, half.found = first.found | half.found, {}
            first.name = half.label or rest or folder.name
            del waiting[key]
    for half in halves:
        if len(half.found) == 1:
            [(quantity, (table, _))] = half.found.items()
            missing = "gyr" if quantity == "acc" else "acc"
            whose = f" for {half.label}" if half.label else ""
            hint = " (with gravity: free or linear acceleration will not do)" * (missing == "acc")
            raise ValueError(
                f"{table.path} has no {INSTRUMENTS[missing]} columns{whose}, such as "
                f"{missing.title()}_X, {missing.title()}_Y, {missing.title()}_Z{hint}; "
                f"export them too, or add the {INSTRUMENTS[missing]}'s own file."
            )


def _tell_apart(groups: Sequence[_Columns]) -> None:
    """Names sensors after their folders where their files are named alike."""
    counts = collections.Counter(group.name for group in groups)
    for group in groups:
        if counts[group.name] > 1:
            path = group.found["acc"][0].path.resolve()
            group.name = f"{path.stem if group.label else path.parent.name}_{group.name}"


def _sensor(group: _Columns, rate: float | None, notes: Notes) -> Sensor:
    streams, clocks = {}, {}
    for quantity, (table, positions) in sorted(group.found.items()):
        units = {table.columns[i].unit for i in positions} - {""}
        if len({unit.casefold() for unit in units}) > 1:
            raise ValueError(f"{table.path} mixes the units {sorted(units)} in one instrument.")
        if table.path not in clocks:
            clocks[table.path] = read_clock(table, group.label, rate, notes)
        clock = clocks[table.path]
        values = table.values[clock.rows[:, None], positions]
        values[np.abs(values) > _LARGEST_READING] = np.nan
        if quantity == "acc":  # loggers write zeros until the first sample arrives
            values[(values == 0).all(axis=1)] = np.nan
        if np.isfinite(values).all(axis=1).sum() >= 2:
            vendor = _vendors.vendor_of(table.preamble)
            streams[quantity] = Stream(table.path, vendor, min(units, default=""), clock, values)
    if len(streams) == 1:
        [empty] = INSTRUMENTS.keys() - streams.keys()
        raise ValueError(
            f"{group.found[empty][0].path}: the {INSTRUMENTS[empty]} columns of {group.name} "
            "have no rows with all three axes."
        )
    return Sensor(group.name, streams)

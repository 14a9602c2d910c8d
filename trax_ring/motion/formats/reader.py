"""`read_recording`: the steps from files to a recording, in their order."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from trax_ring.motion.formats import alignment, calibration, faults, resampling, units, vendors
from trax_ring.motion.formats.archive import read_archive
from trax_ring.motion.formats.files import Unpacker
from trax_ring.motion.formats.labels import INSTRUMENTS
from trax_ring.motion.formats.recording import (
    Notes,
    Recording,
    Source,
    chosen,
    distinct,
    seconds_after,
)
from trax_ring.motion.formats.sensors import Channel, channels_in, find_sensors
from trax_ring.motion.formats.streams import Sensor, Stream, StreamReader
from trax_ring.motion.formats.table import NoSamplesError, read_tables
from trax_ring.storage.files import PathLike
from trax_ring.support import pieces, threads

Bodies = Sequence[str | int | None]


def read_recording(
    paths: PathLike | Iterable[PathLike | None],
    rate: float | None = None,
    *,
    bodies: Bodies | None = None,
    start: float | None = None,
    end: float | None = None,
    acc_unit: str | None = None,
    gyr_unit: str | None = None,
    time_unit: str | None = None,
    acc_axes: str | None = None,
    gyr_axes: str | None = None,
    mag_axes: str | None = None,
    format: PathLike | None = None,
    align: Literal["auto", "clock", "rows"] = "auto",
    delays: Sequence[float] | None = None,
    check: bool = True,
    encoding: str | None = None,
) -> Recording:
    """Reads what inertial sensors export: text, Excel or Parquet files, folders, zip files, .npz.

    Args:
      paths: A file or folder, or several in the order of the bodies. A file holds one sensor,
        several, or one instrument of a sensor whose other files are given too. `None` places a
        body without an IMU.
      rate: The sampling rate in Hz of files that state none and have no time stamps. Files that
        do give their rate are resampled to this one.
      bodies: The sensors to keep and their order, as in `Recording.select`. The others are
        neither checked nor aligned.
      start: The second of the recording from which to keep the samples.
      end: The second up to which to keep them.
      acc_unit: Such as "m/s^2", "g" or "1/16384 g". It overrules the files.
      gyr_unit: Such as "rad/s", "deg/s" or "0.061 deg/s", likewise.
      time_unit: Such as "ms" or "1/32768 s", likewise.
      acc_axes: The accelerometer's columns that are the sensor's x, y and z, such as "y,-x,z".
      gyr_axes: The gyroscope's, likewise.
      mag_axes: The magnetometer's, likewise.
      format: A TOML file that declares what the files leave unsaid.
      align: How sensors in different files are lined up: by their "clock", by their first
        "rows", or ("auto") by whichever of those the motion bears out, and else by the motion.
      delays: Instead, by how many seconds each sensor after the first started later than that.
      check: Whether samples that physics rules out are refused. If not, they bring a warning.
      encoding: That of text files, such as "cp1250", if it is neither Unicode nor Western.

    Returns:
      The time that all sensors cover, in m/s² and rad/s. Read its `assumptions` and `warnings`.

    Raises:
      ValueError: If a file is ambiguous, lacks something, or is past 16 GiB or 64 million samples.
    """
    if align not in ("auto", "clock", "rows"):
        raise ValueError(f"align is 'auto', 'clock' or 'rows', not {align!r}.")
    if delays is not None and (align != "auto" or not np.isfinite(delays).all()):
        raise ValueError("The delays are numbers of seconds, and take the place of align.")
    given = vendors.Vendor(
        units=_given(acc=acc_unit, gyr=gyr_unit, time=time_unit),
        axes=_given(acc=acc_axes, gyr=gyr_axes, mag=mag_axes),
        rate=rate,
    )
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    places = [None if path is None else Path(path).expanduser() for path in listed]
    if not any(places):
        raise ValueError("Give at least one file of samples.")
    notes = Notes(is_strict=check)

    if archive := next((path for path in places if path and path.suffix.lower() == ".npz"), None):
        if len(places) > 1:
            raise ValueError(f"{archive} holds a whole recording; give it alone.")
        unused = _given(
            align=align.replace("auto", "") or None,
            delays=delays,
            format=format,
            encoding=encoding,
            time_unit=time_unit,
        )
        if unused:
            flag = min(unused).replace("_", "-")
            raise ValueError(
                f"--{flag} would be ignored: an .npz holds arrays that share their rows."
            )
        recording = _read_arrays(archive, bodies, given, notes)
    else:
        declaration = [] if format is None else [Path(format).expanduser()]
        declared = [vendor for path in declaration for vendor in vendors.declared_in(path)]
        declared += vendors.built_in()
        with tempfile.TemporaryDirectory() as scratch:
            tables = list(_channels(places, Unpacker(Path(scratch)), declared, encoding, notes))
        files = dict.fromkeys(channels[0].table.file.source for channels in tables if channels)
        names, sensors = _sensors(tables, bodies, given, notes)
        del tables
        by = align if delays is None else list(delays)
        recording = _on_one_grid(names, sensors, by, rate, notes)
        recording = dataclasses.replace(recording, sources=(*files, *declaration))

    if start is not None or end is not None:
        recording = recording.between(start, end)
    _warn_of_gaps(recording, notes)
    return notes.added_to(recording)


def _given(**options: object) -> dict[str, str]:
    return {key: str(value) for key, value in options.items() if value is not None}


def _channels(
    paths: Sequence[Path | None],
    unpacker: Unpacker,
    declared: Sequence[vendors.Vendor],
    encoding: str | None,
    notes: Notes,
) -> Iterator[list[Channel] | None]:
    """The channels of each table. A folder may hold other files too."""
    seen = set()
    for path in paths:
        if path is None:
            yield None
            continue
        read, refusals = [], {}
        for file in unpacker.files_of(path):
            if (place := file.shown.resolve()) in seen:
                raise ValueError(f"{file.shown} is given twice; each sensor has a file of its own.")
            seen.add(place)
            try:
                yield from channels_in(read_tables(file, declared, encoding, notes))
                read.append(file.shown.name)
            except NoSamplesError as refusal:
                refusals[file] = refusal
        if not read:
            raise refusals[max(refusals, key=lambda file: file.path.stat().st_size)]
        if refusals:
            names = ", ".join(file.shown.name for file in refusals)
            notes.assume(path.resolve().name, f"passed over {names}, with no columns of an IMU.")


def _sensors(
    tables: Sequence[list[Channel] | None],
    bodies: Bodies | None,
    given: vendors.Vendor,
    notes: Notes,
) -> tuple[tuple[str, ...], list[Sensor | None]]:
    """The chosen bodies' names and sensors, each on its own clock."""
    layouts = find_sensors(tables, notes)
    names = distinct([layout.name if layout else f"body{i}" for i, layout in enumerate(layouts)])
    if bodies is not None:
        places, names = chosen(names, bodies)
        layouts = [None if i is None else layouts[i] for i in places]
    layouts = [
        w and dataclasses.replace(w, name=name) for w, name in zip(layouts, names, strict=True)
    ]
    reader = StreamReader([channel for table in tables for channel in table or ()], given, notes)
    sensors = calibration.calibrated(layouts, reader, given, notes)
    if not any(sensors):
        place = next(filter(None, tables))[0].table.place
        raise ValueError(f"{place} has empty columns in place of samples.")
    return names, sensors


def _on_one_grid(
    names: tuple[str, ...],
    bodies: Sequence[Sensor | None],
    by: str | list[float],
    rate: float | None,
    notes: Notes,
) -> Recording:
    places = [i for i, body in enumerate(bodies) if body]
    sensors = [
        dataclasses.replace(body, streams=faults.without_impossible(body.name, body.streams, notes))
        for body in filter(None, bodies)
    ]
    if isinstance(by, list) and len(by) != len(sensors) - 1:
        later = ", ".join(sensor.name for sensor in sensors[1:]) or "there is none"
        raise ValueError(
            f"Give one delay for each sensor after the first ({later}), not {len(by)}."
        )
    timings = alignment.align(sensors, by, notes)
    grid = resampling.common_grid(sensors, timings, rate, notes)

    keys = [key for key in INSTRUMENTS if any(key in sensor.streams for sensor in sensors)]
    samples = {key: pieces.empty((grid.length, len(bodies), 3)) for key in keys}
    for key, values in samples.items():
        for rows in pieces.slices(values):
            values[rows, [not (body and key in body.streams) for body in bodies]] = np.nan

    def fill(i: int) -> np.ndarray:
        out = {key: values[:, places[i]] for key, values in samples.items()}
        return resampling.fill_in(sensors[i].streams, timings[i], grid, out)

    accounts: list[Source | None] = [None] * len(bodies)
    missing = threads.in_order(fill, range(len(sensors)))
    for place, sensor, timing, is_missing in zip(places, sensors, timings, missing, strict=True):
        if is_missing.all():
            raise ValueError(f"{sensor.name} has no samples in the time that all files cover.")
        clipped = {}
        for key, clock in (("acc", sensor.acc_clock), ("gyr", sensor.clock)):
            stream = sensor.streams[key]
            resampling.account_for(
                sensor.name, stream, clock.times, timing, grid, is_missing, notes
            )
            # Interpolation rounds off a flat top, so clipping is sought in the file's samples.
            times = timing(faults.clipped(sensor.name, key, stream, notes))
            clipped[key] = (times - grid.start) / (grid.step * grid.rate)
        delay = float(timing(sensor.clock.times[0]) - sensors[0].clock.times[0])
        accounts[place] = Source(
            sensor.columns,
            clipped,
            sensor.clock.basis,
            1 / sensor.clock.period,
            delay,
            1 / timing.pace - 1,
            timing.basis,
        )
    start_times = (
        seconds_after(sensor.clock.start_time, grid.start - timing(sensor.clock.times[0]))
        for sensor, timing in zip(sensors, timings, strict=True)
    )
    return Recording(
        samples["acc"],
        samples["gyr"],
        grid.rate,
        names,
        mag=samples.get("mag"),
        sensors=tuple(accounts),
        start_time=next(filter(None, start_times), None),
    )


def _read_arrays(
    path: Path, bodies: Bodies | None, given: vendors.Vendor, notes: Notes
) -> Recording:
    recording = read_archive(path, given.rate, notes)
    if bodies is not None:
        recording = recording.select(bodies)
    arrays = {key: a for key in INSTRUMENTS if (a := getattr(recording, key)) is not None}
    for key, values in arrays.items():
        size = units.factor(key, given.units.get(key, "")) or 1
        matrix = size * units.axes_matrix(given.axes.get(key, "x,y,z"))
        for rows in () if np.array_equal(matrix, np.eye(3)) else pieces.slices(values):
            values[rows] = values[rows] @ matrix.T
    period, timing = 1 / recording.rate, alignment.Timing()
    times = pieces.joined(lambda rows: np.r_[rows] / recording.rate, recording.acc)
    grid = resampling.Grid(0, period, len(times), recording.rate)
    accounts: list[Source | None] = []
    for i, name in enumerate(recording.names):
        if np.count_nonzero(~(is_missing := recording.is_missing(i))) < 2:
            accounts.append(None)
            continue
        out = {key: arrays[key][:, i] for key in ("acc", "gyr")}
        streams = {key: Stream(times, out[key], period).without(is_missing) for key in out}
        calibration.check_samples_in_si(name, streams["acc"], streams["gyr"], notes)
        streams = faults.without_impossible(name, streams, notes)
        is_missing = resampling.fill_in(streams, timing, grid, out)
        for stream in streams.values():
            resampling.account_for(name, stream, times, timing, grid, is_missing, notes)
        clipped = {key: faults.clipped(name, key, stream, notes) for key, stream in streams.items()}
        columns = {key: f"the array {key} of {path.name}" for key in arrays}
        accounts.append(Source(columns, clipped, "the rows", recording.rate))
    return dataclasses.replace(recording, sensors=tuple(accounts))


def _warn_of_gaps(recording: Recording, notes: Notes) -> None:
    for i, name in enumerate(recording.names):
        if (is_missing := recording.is_missing(i)).all():
            notes.assume(name, "has no samples, so it is a body without an IMU.")
        elif is_missing.any():
            gaps = recording.gaps(i)
            start, end = gaps[np.argmax(gaps[:, 1] - gaps[:, 0])]
            notes.warn(
                name,
                f"no samples in {len(gaps)} gap(s), the longest from {start:.2f} to {end:.2f} s; "
                "the motion there is unknown.",
            )

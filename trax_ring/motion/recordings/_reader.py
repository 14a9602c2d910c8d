"""`read_recording`: the steps from files to a recording, in their order."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from trax_ring._files import PathLike
from trax_ring.motion.recordings import _alignment, _checks, _resampling, _units
from trax_ring.motion.recordings._archive import read_archive
from trax_ring.motion.recordings._columns import INSTRUMENTS, split_file_name
from trax_ring.motion.recordings._recording import Notes, Recording, distinct
from trax_ring.motion.recordings._sensors import find_sensors
from trax_ring.motion.recordings._table import read_table

_TEXT = {".csv", ".tsv", ".txt"}
_NOT_TEXT = {
    ".zip": "unpack it and give its folder",
    ".xlsx": "save it as CSV",
    ".xls": "save it as CSV",
    ".mtb": "export it from MT Manager as ASCII",
}


def read_recording(
    paths: PathLike | Iterable[PathLike | None],
    rate: float | None = None,
    *,
    acc_unit: str | None = None,
    gyr_unit: str | None = None,
    align: Literal["auto", "clock", "rows"] = "auto",
) -> Recording:
    """Reads Movella DOT, Xsens MT Manager, x-io or phyphox exports, plain CSV, or one .npz.

    Args:
      paths: A file or folder, or several in the order of the bodies. A file holds one sensor,
        several side by side, or one instrument of a sensor whose other file is given too.
        `None` places a body without an IMU.
      rate: The sampling rate in Hz of files that state none and have no time stamps. Files that
        do give their rate are resampled to this one.
      acc_unit: "m/s^2" or "g". It overrules the files; needed only if they leave it in doubt.
      gyr_unit: "rad/s" or "deg/s", likewise.
      align: How sensors in different files are lined up: by their "clock", by their first
        "rows", or ("auto") by their clocks unless those prove wrong.

    Returns:
      The time that all sensors cover, in m/s² and rad/s. Read its `assumptions` and `warnings`.

    Raises:
      ValueError: If a file is ambiguous, lacks something, or is past 1 GiB or 20 million samples.
    """
    if rate is not None and not 0 < rate < math.inf:
        raise ValueError(f"The rate must be a positive number of Hz, not {rate}.")
    if align not in ("auto", "clock", "rows"):
        raise ValueError(f"align is 'auto', 'clock' or 'rows', not {align!r}.")
    units = {"acc": acc_unit, "gyr": gyr_unit}
    factors = {key: _checks.given_factor(key, unit) or 1.0 for key, unit in units.items()}
    notes = Notes()
    files = _list_files([paths] if isinstance(paths, str | os.PathLike) else paths, notes)

    if archive := next((file for file in files if file and file.suffix.lower() == ".npz"), None):
        if len(files) > 1:
            raise ValueError(f"{archive} holds a whole recording; give it alone.")
        stored = read_archive(archive, rate, notes)
        recording = dataclasses.replace(
            stored, acc=stored.acc * factors["acc"], gyr=stored.gyr * factors["gyr"]
        )
    else:
        recording = _read_tables(files, rate, units, align, notes)

    for i, name in enumerate(recording.names):
        acc, gyr = recording.acc[:, i], recording.gyr[:, i]
        if np.isnan(acc + gyr).any(axis=1).all():
            notes.assume(name, "has no samples, so it is a body without an IMU.")
            continue
        _checks.check_physics(name, acc, gyr, recording.rate, acc_unit is not None, notes)
        _checks.warn_of_gaps(name, acc, gyr, recording.rate, notes)
        if archive:
            _checks.warn_of_clipping(name, {"acc": acc, "gyr": gyr}, notes)
    return notes.added_to(recording)


def _list_files(paths: Iterable[PathLike | None], notes: Notes) -> list[Path | None]:
    files: list[Path | None] = []
    for given in paths:
        path = None if given is None else Path(given).expanduser()
        files += _files_in(path, notes) if path and path.is_dir() else [path]
    seen = set()
    for file in filter(None, files):
        if not file.is_file():
            raise FileNotFoundError(f"There is no file {file}.")
        if cure := _NOT_TEXT.get(file.suffix.lower()):
            raise ValueError(f"{file} is not a text file; {cure}.")
        if file.resolve() in seen:
            raise ValueError(f"{file} is given twice; each sensor has a file of its own.")
        seen.add(file.resolve())
    if not seen:
        raise ValueError("Give at least one file of samples.")
    return files


def _files_in(folder: Path, notes: Notes) -> list[Path]:
    """A phone's accelerometer and gyroscope files if the folder has them, else all its tables."""
    tables = sorted(
        (f for f in folder.iterdir() if f.suffix.lower() in _TEXT and not f.name.startswith(".")),
        key=lambda file: file.name.casefold(),
    )
    if not tables:
        raise ValueError(f"The folder {folder} holds no .csv, .tsv or .txt files.")
    named = {file: split_file_name(file.stem) for file in tables}
    rests = [{rest for kind, rest in named.values() if kind == wanted} for wanted in INSTRUMENTS]
    paired = {rest for rest in rests[0] & rests[1] if "uncalibrated" not in rest.casefold()}
    files = [file for file, (kind, rest) in named.items() if kind and rest in paired] or tables
    notes.assume(folder.resolve().name, f"read {', '.join(f.name for f in files)}, in this order.")
    return files


def _read_tables(
    files: Sequence[Path | None],
    rate: float | None,
    units: Mapping[str, str | None],
    align: str,
    notes: Notes,
) -> Recording:
    tables = [read_table(file, notes) if file else None for file in files]
    bodies = find_sensors(tables, rate, notes)
    del tables
    places = [i for i, body in enumerate(bodies) if body and body.streams]
    if not places:
        raise ValueError(f"{next(filter(None, files))} has empty columns in place of samples.")
    sensors = _alignment.align([body for body in bodies if body and body.streams], align, notes)
    grid = _resampling.common_grid(sensors, rate, notes)

    samples = {key: np.full((grid.length, len(bodies), 3), np.nan) for key in INSTRUMENTS}
    for place, sensor in zip(places, sensors, strict=True):
        for key, stream in sensor.streams.items():
            samples[key][:, place] = _resampling.resample(stream, grid, sensor.name, notes)
        if np.isnan(samples["acc"][:, place] + samples["gyr"][:, place]).all():
            raise ValueError(f"{sensor.name} has no samples in the time that all files cover.")

    acc, gyr = samples["acc"], samples["gyr"]
    evident = {
        "acc": [_units.evident_acc_unit(acc[:, i]) for i in places],
        "gyr": [_units.evident_gyr_unit(acc[:, i], gyr[:, i], grid.rate) for i in places],
    }
    for key in INSTRUMENTS:
        streams = [sensor.streams[key] for sensor in sensors]
        factors = _checks.unit_factors(key, streams, evident[key], units[key], notes)
        for place, sensor, factor in zip(places, sensors, factors, strict=True):
            samples[key][:, place] *= factor
            # Interpolation rounds off a flat top, so clipping is sought in the file's own samples.
            _checks.warn_of_clipping(sensor.name, {key: sensor.streams[key].values * factor}, notes)
    names = distinct([body.name if body else f"body{i}" for i, body in enumerate(bodies)])
    return Recording(acc, gyr, grid.rate, names, sources=tuple(filter(None, files)))

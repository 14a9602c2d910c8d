"""The HDF5 log in TVO's layout: whole at every moment, and as cheap at epoch 1000 as at epoch 1.

HDF5 cannot be changed in place safely, and rewriting it costs more with each row. So two copies
take turns: the hidden one is brought up to date, then renamed over the visible one, which in turn
becomes the hidden one.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

_CHUNK_BYTES = 2**12


class Entry(NamedTuple):
    """What one step adds to the log."""

    rows: range
    """The rows that it fills; later ones are dropped."""
    series: Mapping[str, np.ndarray]
    """Values that have one row per step."""
    latest: Mapping[str, np.ndarray]
    """Values that replace the ones before."""


class Log:
    """Writes `path`, with `settings` as its constant part, continuing after `n_rows_kept` rows."""

    def __init__(self, path: Path, settings: Mapping[str, Any], n_rows_kept: int = 0) -> None:
        self._path, self._settings = path, settings
        self._spare = path.with_name(f".spare.{path.name}")
        self._parked = path.with_name(f".parked.{path.name}")
        self._continues = n_rows_kept > 0
        self._previous: Entry | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self.close()
        if self._continues and _n_rows(path) < n_rows_kept:
            raise ValueError(
                f"The checkpoint needs the first {n_rows_kept} rows of the log {path}, which is "
                "missing or shorter. Put it back, or start afresh in another checkpoint_dir."
            )

    def write(self, entry: Entry) -> None:
        """Makes the file show `entry`, in one rename."""
        with self._opened_spare() as file:
            _fill(file, entry)
        with self._spare.open("rb+") as written:
            os.fsync(written.fileno())
        if self._previous is not None:
            with contextlib.suppress(OSError):  # without hard links, the next write copies
                self._parked.hardlink_to(self._path)
        self._spare.replace(self._path)
        if self._parked.exists():
            self._parked.replace(self._spare)
        self._continues, self._previous = True, entry._replace(latest={})

    def close(self) -> None:
        """Removes the hidden copy."""
        self._spare.unlink(missing_ok=True)
        self._parked.unlink(missing_ok=True)

    def _opened_spare(self) -> h5py.File:
        """A file with all that the visible one has in its series."""
        if self._previous is not None:
            try:
                file = h5py.File(self._spare, "r+")
            except OSError:  # there is none yet, or a reader still holds it
                self._spare.unlink(missing_ok=True)
            else:
                _fill(file, self._previous)
                return file
        if self._continues:
            return h5py.File(shutil.copyfile(self._path, self._spare), "r+")
        file = h5py.File(self._spare, "w")
        for name, value in self._settings.items():
            file[name] = _storable(value)
        return file


def _fill(file: h5py.File, entry: Entry) -> None:
    for name, row in entry.series.items():
        if name not in file:
            chunk = (max(_CHUNK_BYTES // max(row.nbytes, 1), 1), *row.shape)
            file.create_dataset(
                name, (0, *row.shape), row.dtype, maxshape=(None, *row.shape), chunks=chunk
            )
        history = file[name]
        history.resize(entry.rows.stop, axis=0)
        history[entry.rows.start :] = row
    for name, value in entry.latest.items():
        file.require_dataset(name, value.shape, value.dtype)[...] = value


def _n_rows(path: Path) -> float:
    """The length of the series; infinite if the log has been told to keep none."""
    if not h5py.is_hdf5(path):
        return 0
    with h5py.File(path, "r") as file:
        items = (*file.values(), *file.get("theta", {}).values())
        lengths = [len(item) for item in items if getattr(item, "maxshape", ())[:1] == (None,)]
    return min(lengths, default=np.inf)


def _storable(value: Any) -> Any:
    """Numbers and lists as themselves, anything else as its text."""
    if isinstance(value, list | tuple | range | np.ndarray):
        array = np.asarray(value)
        return array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array
    return value if isinstance(value, int | float | np.number | np.bool_) else str(value)

"""Recordings stored as NumPy arrays in an .npz file."""

from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion.formats.recording import MAX_BYTES, Notes, Recording, check_samples, distinct
from trax_ring.storage.archives import read_arrays
from trax_ring.support import pieces

_KEYS = ("acc", "gyr", "rate", "names", "parents", "joint_axes", "quat", "valid", "mag")


def read_archive(path: Path, rate: float | None, notes: Notes) -> Recording:
    """The arrays of an archive, with their shapes checked and their units as stored."""
    arrays = read_arrays(path, (*_KEYS, "start_time"), MAX_BYTES)
    if missing := [key for key in ("acc", "gyr") if key not in arrays]:
        raise ValueError(f"{path} has no array named {' or '.join(missing)}.")
    if arrays["acc"].ndim == 2:
        arrays |= {key: arrays[key][:, None] for key in ("acc", "gyr") if arrays[key].ndim}
    if arrays["acc"].ndim != 3 or len(arrays["acc"]) < 2:
        raise ValueError(f"{path}: acc has shape {arrays['acc'].shape}, not [T, N, 3] with T > 1.")
    length, n = arrays["acc"].shape[:2]
    check_samples(str(path), length * n)
    shapes = dict.fromkeys(("acc", "gyr", "mag"), (length, n, 3)) | {
        "rate": (),
        "names": (n,),
        "parents": (n,),
        "joint_axes": (n, 3),
        "quat": (length, n, 4),
        "valid": (length, n),
    }
    for key, shape in shapes.items():
        if key not in arrays:
            continue
        if np.squeeze(arrays[key]).shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{path}: {key} has shape {arrays[key].shape}, not {shape}.")
        if key != "names" and arrays[key].dtype.kind not in "biuf":
            raise ValueError(f"{path}: {key} holds {arrays[key].dtype}, not numbers.")
        arrays[key] = arrays[key].reshape(shape)

    for key in arrays.keys() & {"acc", "gyr", "mag"}:
        arrays[key] = pieces.mapped(_whole_or_nan, arrays[key])
    truth = arrays.get("quat")
    if truth is not None and "valid" in arrays:
        truth = np.where(arrays["valid"][..., None], truth, np.nan)
    names = arrays["names"].astype(str).tolist() if "names" in arrays else range(n)
    return Recording(
        arrays["acc"],
        arrays["gyr"],
        _rate(path, arrays.get("rate"), rate, notes),
        distinct([name if isinstance(name, str) else f"body{name}" for name in names]),
        sources=(path,),
        parents=tuple(map(int, arrays["parents"])) if "parents" in arrays else None,
        joint_axes=arrays.get("joint_axes"),
        truth=truth,
        mag=arrays.get("mag"),
        start_time=_start_time(path, arrays["start_time"]) if "start_time" in arrays else None,
    )


def _whole_or_nan(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(float, order="F")
    return np.where(np.isfinite(vectors).all(axis=2, keepdims=True), vectors, np.nan)


def _start_time(path: Path, stored: np.ndarray) -> pd.Timestamp:
    start = pd.to_datetime(str(stored.squeeze()), format="ISO8601", errors="coerce")
    if pd.isna(start):
        raise ValueError(f"{path}: start_time is {stored}, not a date such as 2025-03-01T08:30:00.")
    return start


def _rate(path: Path, stored: np.ndarray | None, given: float | None, notes: Notes) -> float:
    if stored is None:
        if given is None:
            raise ValueError(f"{path} has no array named rate; give --rate HZ (rate= in Python).")
        notes.assume(path.name, f"no rate is stated; took the given {given:g} Hz.")
        return given
    if not 0 < stored < np.inf:
        raise ValueError(f"{path}: rate is {stored}, not a positive number of Hz.")
    if given and not np.isclose(given, stored, rtol=1e-3):
        raise ValueError(
            f"{path} was recorded at {stored:g} Hz, not {given:g}; leave out the rate."
        )
    return float(stored)

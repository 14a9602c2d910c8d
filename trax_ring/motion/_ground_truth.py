"""Recordings with ground truth, as `.npz` files, and random windows of them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring.models.ring import check_parents
from trax_ring.motion.formats.archive import read_archive
from trax_ring.motion.formats.recording import Notes
from trax_ring.storage.files import PathLike


class Labelled(NamedTuple):
    """Sensors `[T, N, 3]`, true orientations `[T, N, 4]` and where those are `valid` `[T, N]`."""

    acc: Any
    gyr: Any
    quaternions: Any
    valid: Any
    rate: Any
    joint_axes: Any

    def cut(self, samples: Any) -> "Labelled":
        """Only these samples."""
        return self._replace(**{name: getattr(self, name)[samples] for name in self._fields[:4]})


def read_all(
    files: PathLike | Sequence[PathLike], parents: Sequence[int], bodies: Sequence[int] | None
) -> list[Labelled]:
    """The chosen `bodies` of one file or of several."""
    paths = [files] if isinstance(files, str | os.PathLike) else files
    if not paths:
        raise ValueError("There are no recordings: name .npz files in recorded_inputs.files.")
    return [_read(Path(path).expanduser(), parents, bodies) for path in paths]


def hold_out(recordings: list[Labelled], n_samples: int) -> tuple[list[Labelled], list[Labelled]]:
    """Each recording's start, and its last fifth or last `n_samples`, whichever is longer."""
    starts, ends = [], []
    for recording in recordings:
        n_held = max(n_samples, len(recording.acc) // 5)
        starts.append(recording.cut(slice(None, -n_held)))
        ends.append(recording.cut(slice(-n_held, None)))
    return starts, ends


def windows(
    recordings: list[Labelled], n_samples: int, imu_dropout: Any, axis_dropout: Any
) -> Callable[..., tuple[Labelled, Array]]:
    """A function from a key to a window and its `valid`. Every window is equally likely.

    Given a `number` too, it takes that window, and the key decides only the dropout.
    """
    lengths = np.array([len(recording.acc) for recording in recordings])
    if not 1 <= n_samples <= lengths.min():
        raise ValueError(
            f"A window of n_samples={n_samples} does not fit a recording that has "
            f"{lengths.min()} samples besides any that are held out. Lower n_samples."
        )
    fields = list(zip(*recordings, strict=True))
    joined = Labelled(*map(np.concatenate, fields[:4]), *map(np.stack, fields[4:]))
    n_bodies = joined.acc.shape[1]
    if not {np.size(imu_dropout), np.size(axis_dropout)} <= {1, n_bodies}:
        raise ValueError(f"Give each dropout once, or for each of the {n_bodies} bodies.")
    if not all(0 <= chance <= 1 for chance in np.append(imu_dropout, axis_dropout)):
        raise ValueError("Each dropout is a chance, from 0 to 1.")
    n_windows = np.cumsum(lengths - n_samples + 1)

    def draw(key: Array, number: Array | None = None) -> tuple[Labelled, Array]:
        start_key, dropout_key = jax.random.split(key)
        if number is None:
            number = jax.random.randint(start_key, (), 0, n_windows[-1])
        file = jnp.sum(number >= n_windows)
        samples = number + file * (n_samples - 1) + jnp.arange(n_samples)
        window = jax.tree.map(jnp.asarray, joined).cut(samples)
        luck = jax.random.uniform(dropout_key, (2, n_bodies))
        has_imu = (luck[0] >= np.asarray(imu_dropout))[:, None]
        has_axis = (luck[1] >= np.asarray(axis_dropout))[:, None]
        window = window._replace(
            acc=jnp.where(has_imu, window.acc, jnp.nan),
            gyr=jnp.where(has_imu, window.gyr, jnp.nan),
            rate=window.rate[file],
            joint_axes=window.joint_axes[file] * has_axis,
        )
        return window, window.valid

    return draw


def covering(recordings: list[Labelled], n_samples: int) -> np.ndarray:
    """Windows that cover the recordings, as rows of their number and their first new sample."""
    rows, first = [], 0
    for recording in recordings:
        last = len(recording.acc) - n_samples
        starts = range(0, len(recording.acc), n_samples)
        rows += [(first + min(start, last), max(start - last, 0)) for start in starts]
        first += last + 1
    return np.array(rows)


def _read(path: Path, parents: Sequence[int], bodies: Sequence[int] | None) -> Labelled:
    recording = read_archive(path, None, Notes())
    if recording.truth is None:
        raise ValueError(f"{path} has no quat, the true orientations that training needs.")
    n_bodies = len(recording.names)
    chosen = list(range(n_bodies) if bodies is None else bodies)
    if not set(chosen) <= set(range(n_bodies)):
        raise ValueError(f"bodies={chosen} must be among the {n_bodies} of {path}, counted from 0.")
    check_parents(parents, len(chosen))

    acc, gyr, truth = (
        field[:, chosen].astype(np.float32)
        for field in (recording.acc, recording.gyr, recording.truth)
    )
    length = np.linalg.norm(truth, axis=-1, keepdims=True)
    usable = np.isfinite(length) & (length > 0)
    truth = np.where(usable, truth / np.where(usable, length, 1), np.eye(4, dtype=np.float32)[0])
    axes = np.zeros((len(chosen), 3), np.float32)
    if recording.joint_axes is not None:
        axes[:] = np.nan_to_num(recording.joint_axes[chosen]) * (np.array(parents) >= 0)[:, None]
    return Labelled(acc, gyr, truth, usable[..., 0], np.float32(recording.rate), axes)

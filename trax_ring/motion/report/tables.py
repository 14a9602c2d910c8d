"""Motion as CSV and as OpenSim's quaternion storage file."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from trax_ring.motion.report.curves import body_names
from trax_ring.motion.tracking import Motion
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.progress import progress_bar

_BLOCK = 10_000  # rows written at once


def write_csv(
    path: PathLike, motion: Motion, names: Sequence[str] | None = None, *, start: float = 0.0
) -> None:
    """Writes one row per sample: `time_s`, the joints' angles, then the quaternions.

    Each joint, under its child's name, has `_angle_deg` and `_uncertainty_deg`, and each root
    `_tilt_uncertainty_deg`. Each body has `_qw` to `_qz` (body→world), and each joint
    `_relative_qw` to `_relative_qz` (child→parent). The time of the first sample is `start`.
    Where the motion is unknown, as in a gap, the cells are empty.
    """
    bodies = [_columns_of(motion, body) for body in range(len(motion.parents))]
    labels = _labels(motion, names, "time_s", bodies)
    angles: dict[str, np.ndarray] = {}
    quaternions: dict[str, np.ndarray] = {}
    for label, columns in zip(labels, bodies, strict=True):
        for ending, column in columns.items():
            (angles if ending.endswith("_deg") else quaternions)[label + ending] = column
    _write(
        path,
        header=",".join(["time_s", *angles, *quaternions]),
        row="%.6f" + ",%.3f" * len(angles) + ",%.7f" * len(quaternions),
        columns=[start + motion.time, *angles.values(), *quaternions.values()],
    )


def write_sto(
    path: PathLike, motion: Motion, names: Sequence[str] | None = None, *, start: float = 0.0
) -> None:
    """Writes the orientations (wxyz, sensor→world, z up) as OpenSim's OpenSense reads them.

    OpenSense finds a body by its column, so name each like `femur_r_imu`. OpenSim has no empty
    cells, so a row in which any orientation is unknown is left out.
    """
    labels = _labels(motion, names, "time", [[""]] * len(motion.parents))
    lines = [
        f"DataRate={motion.rate:.6f}",
        "DataType=Quaternion",
        "version=3",
        "OpenSimVersion=4.1",
        "endheader",
        "\t".join(["time", *labels]),
    ]
    quaternions = motion.quaternions.reshape(len(motion.quaternions), -1)
    is_known = np.isfinite(quaternions).all(axis=1)
    _write(
        path,
        header="\n".join(lines),
        row="%.6f" + "\t%.8f,%.8f,%.8f,%.8f" * len(labels),
        columns=[start + motion.time[is_known], quaternions[is_known]],
    )


def _columns_of(motion: Motion, body: int) -> dict[str, np.ndarray]:
    """A body's columns in the CSV, by what follows its name."""
    columns = {f"_q{c}": motion.quaternions[:, body, i] for i, c in enumerate("wxyz")}
    uncertainty = np.degrees(motion.uncertainty[:, body])
    if motion.parents[body] < 0:
        return columns | {"_tilt_uncertainty_deg": uncertainty}
    return columns | {
        "_angle_deg": np.degrees(motion.joint_angles[:, body]),
        "_uncertainty_deg": uncertainty,
        **{f"_relative_q{c}": motion.relative[:, body, i] for i, c in enumerate("wxyz")},
    }


def _labels(
    motion: Motion, names: Sequence[str] | None, time: str, endings: Sequence[Collection[str]]
) -> list[str]:
    """The names, numbered where a column, which is a name and an ending, would repeat another.

    They lose what would split a cell or make a spreadsheet take it for a formula.
    """
    labels, taken = [], {time}
    for name, own in zip(body_names(motion, names), endings, strict=True):
        label = plain = re.sub(r'^-|[\s,;"=+@\ud800-\udfff]', "_", name)
        numbers = itertools.count(2)
        while taken & (columns := {(label + ending).casefold() for ending in own}):
            label = f"{plain}_{next(numbers)}"
        taken |= columns
        labels.append(label)
    return labels


def _write(path: PathLike, header: str, row: str, columns: Sequence[np.ndarray]) -> None:
    length = len(columns[0])
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        print(header, file=file)
        for start in progress_bar("Writing", range(0, length, _BLOCK)):
            block = np.column_stack([column[start : start + _BLOCK] for column in columns])
            file.write((f"{row}\n" * len(block) % tuple(block.ravel().tolist())).replace("nan", ""))

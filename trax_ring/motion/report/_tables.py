"""Motion as CSV and as OpenSim's quaternion storage file."""

import re
from collections.abc import Sequence

import numpy as np

from trax_ring._files import PathLike, atomic_path
from trax_ring._progress import progress_bar
from trax_ring.motion.recordings._recording import distinct
from trax_ring.motion.report._curves import body_names
from trax_ring.motion.tracking import Motion

_BLOCK = 10_000  # rows written at once


def write_csv(path: PathLike, motion: Motion, names: Sequence[str] | None = None) -> None:
    """Writes one row per sample: `time_s`, the joints' angles, then the quaternions.

    Each joint, under its child's name, has `_angle_deg` and `_uncertainty_deg`, and each root
    `_tilt_uncertainty_deg`. Each body has `_qw` to `_qz` (body→world), and each joint
    `_relative_qw` to `_relative_qz` (child→parent).
    """
    angles: dict[str, np.ndarray] = {}
    quaternions: dict[str, np.ndarray] = {}
    for body, name in enumerate(_labels(motion, names)):
        quaternions |= {
            f"{name}_q{c}": motion.quaternions[:, body, i] for i, c in enumerate("wxyz")
        }
        uncertainty = np.degrees(motion.uncertainty[:, body])
        if motion.parents[body] < 0:
            angles[f"{name}_tilt_uncertainty_deg"] = uncertainty
            continue
        angles[f"{name}_angle_deg"] = np.degrees(motion.joint_angles[:, body])
        angles[f"{name}_uncertainty_deg"] = uncertainty
        relative = motion.relative[:, body]
        quaternions |= {f"{name}_relative_q{c}": relative[:, i] for i, c in enumerate("wxyz")}
    _write(
        path,
        header=",".join(["time_s", *angles, *quaternions]),
        row="%.6f" + ",%.3f" * len(angles) + ",%.7f" * len(quaternions),
        columns=[motion.time, *angles.values(), *quaternions.values()],
    )


def write_sto(path: PathLike, motion: Motion, names: Sequence[str] | None = None) -> None:
    """Writes the orientations (wxyz, sensor→world, z up) as OpenSim's OpenSense reads them.

    OpenSense finds a body by its column, so name each like `femur_r_imu`.
    """
    labels = _labels(motion, names)
    lines = [
        f"DataRate={motion.rate:.6f}",
        "DataType=Quaternion",
        "version=3",
        "OpenSimVersion=4.1",
        "endheader",
        "\t".join(["time", *labels]),
    ]
    _write(
        path,
        header="\n".join(lines),
        row="%.6f" + "\t%.8f,%.8f,%.8f,%.8f" * len(labels),
        columns=[motion.time, motion.quaternions.reshape(len(motion.quaternions), -1)],
    )


def _labels(motion: Motion, names: Sequence[str] | None) -> tuple[str, ...]:
    """The names without what would split a cell or make a spreadsheet take it for a formula."""
    return distinct([re.sub(r'^-|[\s,;"=+@]', "_", name) for name in body_names(motion, names)])


def _write(path: PathLike, header: str, row: str, columns: Sequence[np.ndarray]) -> None:
    length = len(columns[0])
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="\n") as file,
    ):
        print(header, file=file)
        for start in progress_bar("Writing", range(0, length, _BLOCK)):
            block = np.column_stack([column[start : start + _BLOCK] for column in columns])
            np.savetxt(file, block, fmt=row)

"""Results as CSV and as OpenSim's motion file. Angles are in degrees there."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.result import Result
from trax_ring.storage.files import PathLike, atomic_path

# OpenSim's coordinate in the Rajagopal model → our angle, its sign, and its value when standing.
_TRUNK = {
    "pelvis_tilt": ("pelvis_tilt", -1, 0),
    "pelvis_list": ("pelvis_obliquity", 1, 0),
    "lumbar_extension": ("trunk_flexion", -1, 0),
    "lumbar_bending": ("trunk_bending", 1, 0),
    "lumbar_rotation": ("trunk_rotation", 1, 0),
}
_LIMBS = {
    "hip_flexion": ("hip_flexion", 1, 0),
    "hip_adduction": ("hip_adduction", 1, 0),
    "hip_rotation": ("hip_rotation", 1, 0),
    "knee_angle": ("knee_flexion", 1, 0),
    "ankle_angle": ("ankle_dorsiflexion", 1, 0),
    "subtalar_angle": ("ankle_inversion", 1, 0),
    "arm_flex": ("shoulder_flexion", 1, 0),
    "arm_add": ("shoulder_adduction", 1, 0),
    "arm_rot": ("shoulder_rotation", 1, 0),
    "elbow_flex": ("elbow_flexion", 1, 0),
    "pro_sup": ("elbow_pronation", 1, 90),
    "wrist_flex": ("wrist_flexion", 1, 0),
}
_COORDINATES = _TRUNK | {
    f"{coordinate}_{side}": (f"{angle}_{side}", sign, zero)
    for side in anatomy.SIDES
    for coordinate, (angle, sign, zero) in _LIMBS.items()
}


def write_angles(path: PathLike, result: Result) -> None:
    """Writes a CSV with `time_s` and a column such as `knee_flexion_l_deg` for each angle.

    An inferred angle also has a column such as `knee_flexion_l_inferred_bound_deg`.
    """
    columns = {f"{name}_rad": angle for name, angle in result.angles.items()}
    columns |= {f"{name}_inferred_bound_rad": bound for name, bound in result.inferred.items()}
    write_table(path, pd.DataFrame({"time_s": result.time, **columns}))


def write_table(path: PathLike, table: pd.DataFrame) -> None:
    """Writes a table such as `Result.strides` as CSV. Columns in `_rad` become `_deg`."""
    columns = {}
    for name, column in table.items():
        if name.endswith(("_rad", "_rad_s")):
            columns["_deg".join(name.rsplit("_rad", 1))] = np.degrees(column).round(3)
        elif pd.api.types.is_numeric_dtype(column):
            columns[name] = column.round(6 if name == "time_s" else 4)
        else:  # A spreadsheet would take such text for a formula.
            columns[name] = column.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    with atomic_path(path) as partial:
        pd.DataFrame(columns).to_csv(partial, index=False, errors="replace")


def write_mot(path: PathLike, result: Result) -> None:
    """Writes the angles as coordinates of OpenSim's Rajagopal model, which OpenSense uses too.

    Angles that are unknown throughout are left out, and so are the rows in a gap.
    """
    table = pd.DataFrame({"time": result.time, **_coordinates(result.angles)})
    table = table.dropna(axis="columns", how="all").dropna()
    sizes = f"nRows={len(table)}\nnColumns={len(table.columns)}"
    inferred = [name for name in _coordinates(result.inferred) if name in table]
    note = f"inferred={','.join(inferred)}\n" if inferred else ""
    with atomic_path(path) as partial, partial.open("w", encoding="ascii", newline="\n") as file:
        file.write(f"Coordinates\nversion=1\n{sizes}\ninDegrees=yes\n{note}endheader\n")
        table.round(6).to_csv(file, sep="\t", index=False, lineterminator="\n")


def _coordinates(angles: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        coordinate: (zero + sign * np.degrees(angles[name])).round(3)
        for coordinate, (name, sign, zero) in _COORDINATES.items()
        if name in angles
    }


def overview(result: Result) -> dict[str, float]:
    """A trial's figures for one row of a table: its gait and tests, and each angle's range.

    That range is the mean over the strides, or else the repetitions, or else that of the trial.
    """
    figures = {"seconds": result.seconds, **result.gait}
    figures["steps"] = result.bouts.steps.sum()
    totals = result.tests[result.tests.phase == "total"]
    figures |= totals.groupby("test").duration_s.mean().add_suffix("_s").to_dict()
    figures["repetitions"] = len(result.repetitions)
    for name, angle in result.angles.items():
        key = f"{name}_range_rad"
        if len(cycles := result.cycles(name)):
            figures[key] = np.ptp(cycles, axis=1).mean()
        elif len(result.repetitions):
            figures[key] = result.repetitions[key].mean()
        else:
            figures[key] = pd.Series(angle).max() - pd.Series(angle).min()
    return figures

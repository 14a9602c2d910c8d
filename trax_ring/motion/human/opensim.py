"""Results as a motion file for OpenSim's Rajagopal model. Angles are in degrees here.

The model's x points forward, y up and z to the right. Its pelvis, back, hips and shoulders turn
about z, then x and then y. That is the order of our joints' angles, but not of our pelvis's.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.result import Result
from trax_ring.storage.files import PathLike, atomic_path


class _Coordinate(NamedTuple):
    angle: str  # Our name for it.
    low: float  # The model's range.
    high: float
    sign: int = 1
    standing: float = 0.0


_TRUNK = {
    "pelvis_tilt": _Coordinate("pelvis_tilt", -90, 90, sign=-1),
    "pelvis_list": _Coordinate("pelvis_obliquity", -90, 90),
    "lumbar_extension": _Coordinate("trunk_flexion", -90, 90, sign=-1),
    "lumbar_bending": _Coordinate("trunk_bending", -90, 90),
    "lumbar_rotation": _Coordinate("trunk_rotation", -90, 90),
}
_LIMBS = {
    "hip_flexion": _Coordinate("hip_flexion", -30, 120),
    "hip_adduction": _Coordinate("hip_adduction", -50, 30),
    "hip_rotation": _Coordinate("hip_rotation", -40, 40),
    "knee_angle": _Coordinate("knee_flexion", 0, 120),
    "ankle_angle": _Coordinate("ankle_dorsiflexion", -40, 30),
    "subtalar_angle": _Coordinate("ankle_inversion", -20, 20),
    "arm_flex": _Coordinate("shoulder_flexion", -90, 90),
    "arm_add": _Coordinate("shoulder_adduction", -120, 90),
    "arm_rot": _Coordinate("shoulder_rotation", -90, 90),
    "elbow_flex": _Coordinate("elbow_flexion", 0, 150),
    "pro_sup": _Coordinate("elbow_pronation", 0, 90, standing=90),
    "wrist_flex": _Coordinate("wrist_flexion", -70, 70),
}
_COORDINATES = _TRUNK | {
    f"{name}_{side}": coordinate._replace(angle=f"{coordinate.angle}_{side}")
    for side in anatomy.SIDES
    for name, coordinate in _LIMBS.items()
}
_ARM = ("arm_flex", "arm_add", "arm_rot")

_NOTABLE = 1.0  # Degrees past a range, from which on the header says that it was clamped.
_ROWS_AT_ONCE = 10_000


def write_mot(path: PathLike, result: Result) -> None:
    """Writes the angles as coordinates of OpenSim's Rajagopal model, which OpenSense uses too.

    A value past the model's range is written as its limit, and the header names the coordinate
    under `clamped`. Angles that are unknown throughout are left out, and so are the rows in a gap.
    """
    values = {name: x for name, x in _coordinates(result.angles).items() if np.isfinite(x).any()}
    table = np.column_stack([result.time, *(_clamped(name, x) for name, x in values.items())])
    table = table[np.isfinite(table).all(1)]
    notes = {
        "inferred": [name for name in values if _COORDINATES[name].angle in result.inferred],
        "clamped": [name for name, x in values.items() if (_excess(name, x) > _NOTABLE).any()],
    }
    header = ["Coordinates", "version=1", f"nRows={len(table)}", f"nColumns={table.shape[1]}"]
    header += ["inDegrees=yes", *(f"{key}={','.join(own)}" for key, own in notes.items() if own)]
    header += ["endheader", "\t".join(["time", *values])]
    row = "%.6f" + "\t%.3f" * len(values) + "\n"
    with atomic_path(path) as partial, partial.open("w", encoding="ascii", newline="\n") as file:
        file.write("\n".join(header) + "\n")
        for start in range(0, len(table), _ROWS_AT_ONCE):  # Many times as fast as pandas.
            rows = table[start : start + _ROWS_AT_ONCE]
            file.write(row * len(rows) % tuple(rows.ravel().tolist()))


def _coordinates(angles: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The coordinates [T] that give the model our segments' orientations, whatever its ranges."""
    if "pelvis_tilt" in angles:
        angles = {**angles, **_tilt_first(angles["pelvis_tilt"], angles["pelvis_obliquity"])}
    values = {
        name: coordinate.standing + coordinate.sign * np.degrees(angles[coordinate.angle])
        for name, coordinate in _COORDINATES.items()
        if coordinate.angle in angles
    }
    for side in anatomy.SIDES:
        if arm := {name: values[name] for part in _ARM if (name := f"{part}_{side}") in values}:
            values |= _nearest_to_range(arm)
    return values


def _tilt_first(tilt: np.ndarray, obliquity: np.ndarray) -> dict[str, np.ndarray]:
    """The angles that give the pelvis the same vertical if it tilts before it lists."""
    backward, left = np.cos(obliquity) * np.sin(tilt), np.sin(obliquity)
    up = np.cos(obliquity) * np.cos(tilt)
    side = np.copysign(1, up)  # Past the horizontal it tilts on, and does not flip over.
    return {
        "pelvis_tilt": np.arctan2(backward, side * np.hypot(left, up)),
        "pelvis_obliquity": np.arctan2(side * left, side * up),
    }


def _nearest_to_range(first: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of the two sets of three angles that make one rotation, that which the model comes nearer."""
    second = {
        name: (sign * x) % 360 - 180
        for (name, x), sign in zip(first.items(), (1, -1, 1), strict=True)
    }
    before, after = (sum(_excess(*item) for item in split.items()) for split in (first, second))
    return {name: np.where(after < before, second[name], first[name]) for name in first}


def _clamped(name: str, values: np.ndarray) -> np.ndarray:
    return values.clip(_COORDINATES[name].low, _COORDINATES[name].high)


def _excess(name: str, values: np.ndarray) -> np.ndarray:
    return np.abs(values - _clamped(name, values))

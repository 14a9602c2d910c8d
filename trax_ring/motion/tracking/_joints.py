"""Axes and signed angles from a joint's relative rotations."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import _rotations as rot

# A hinge swings at least this far in rad (standard deviation), and strays from its axis by no more
# than a share of its swing, counted up to a limit.
_LEAST_SWING, _STRAY_SHARE, _SWING_LIMIT = 0.02, 0.25, 0.6
_GIVEN_WEIGHT = 1e-4  # In rad²: a given axis decides only if the joint hardly moves.


class Joint(NamedTuple):
    """As in `Motion`."""

    axis: np.ndarray  # [3]
    is_hinge: bool
    angles: np.ndarray  # [T]


def describe(
    relative: np.ndarray, uncertainty: np.ndarray, given: np.ndarray, zero: slice | None
) -> Joint:
    """Finds the dominant axis of child-to-parent rotations [T, 4], and the angles about it.

    Args:
      relative: The rotations.
      uncertainty: [T] in rad; doubtful samples have less say in the axis.
      given: [3], the user's axis or zeros.
      zero: The samples of the zero pose, if there is one.
    """
    weights = 1 / (uncertainty**2 + np.median(uncertainty) ** 2)
    mean = np.average(rot.matrix(relative), 0, weights)
    in_parent, axis = rot.steadiest_axes(mean + _GIVEN_WEIGHT * np.outer(mean @ given, given))

    # Measured from the pose that lines the axis up, the angle is well defined however the sensors
    # are mounted.
    turns = rot.between(rot.shortest_arc(axis, in_parent), relative)
    angles = np.unwrap(rot.twist(turns, axis))
    if zero is None:
        angles -= 2 * np.pi * np.round(np.median(angles[: len(angles) // 10 + 1]) / (2 * np.pi))
    else:
        angles -= angles[zero].mean()

    stray = np.average(rot.length(rot.rotate(relative, axis) - in_parent)[:, 0], weights=weights)
    swing = min(angles.std(), _SWING_LIMIT)
    sign = _sign(axis, angles, given)
    return Joint(
        sign * axis, bool(swing > _LEAST_SWING and stray < _STRAY_SHARE * swing), sign * angles
    )


def _sign(axis: np.ndarray, angles: np.ndarray, given: np.ndarray) -> float:
    if given.any():
        return np.copysign(1, axis @ given)
    low, high = np.quantile(angles, [0.02, 0.98])
    if max(high, -low) > 3 * min(high, -low):  # It bends to one side, as a knee does.
        return np.copysign(1, high + low)
    return np.copysign(1, axis[np.abs(axis).argmax()])

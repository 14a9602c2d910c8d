"""A stick figure for bodies whose shapes nobody gave."""

import numpy as np

from trax_ring.motion.report._curves import axis_in_parent
from trax_ring.motion.tracking import Motion

_SHORTEST = 0.01  # m: a shorter lever arm gives no direction


def bones(motion: Motion) -> list[dict[str, object]]:
    """Sticks of unit length: each has its `body`, its `direction` in that body's frame, and
    the `child` whose joint is at its end, or -1.

    Every stick of a body starts at the joint to its parent. Directions follow the estimated
    places of the joints, and the sensor's x axis where those are unknown.
    """
    to_joint_from_parent, to_joint = motion.lever_arms[:, 0], motion.lever_arms[:, 1]
    sticks: list[dict[str, object]] = []
    for body, parent in enumerate(motion.parents):
        start = to_joint[body] if parent >= 0 else np.zeros(3)
        children = [child for child, its in enumerate(motion.parents) if its == body]
        for child in children or [-1]:
            direction = (to_joint_from_parent[child] if child >= 0 else 0) - start
            # Any point on a hinge's axis serves as its centre, so sticks are drawn across it.
            axis = np.zeros(3)
            if child >= 0 and motion.is_hinge[child]:
                axis = axis_in_parent(motion, child).mean(axis=0)
            elif parent >= 0 and motion.is_hinge[body]:
                axis = motion.hinge_axes[body]
            between_joints = parent >= 0 and child >= 0 and np.isfinite(direction).all()
            unit = _across(direction, np.zeros(3) if between_joints else axis)
            sticks.append({"body": body, "child": child, "direction": unit.round(4).tolist()})
    return sticks


def _across(direction: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The unit vector across `axis` that is nearest to `direction`, or else to x or y."""
    rest = direction - axis * (axis @ direction)
    if not np.linalg.norm(rest) > _SHORTEST:
        rest = next(v - axis * (axis @ v) for v in np.eye(3) if abs(axis @ v) < 0.9)
    return rest / np.linalg.norm(rest)

"""What tracking a recording yields."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion of N bodies over T samples.

    Quaternions are wxyz. A body's frame is that of its sensor, and the world's z points up. Row i
    of each joint quantity describes the joint between body i and its parent.

    Attributes:
      quaternions: [T, N, 4], body to world. Without a magnetometer the heading of a whole tree
        is arbitrary and drifts slowly; the headings within a tree belong together.
      relative: [T, N, 4], child to parent. A root's is its own orientation.
      hinge_axes: [N, 3], each joint's dominant axis of rotation as a unit vector in the child's
        frame; zeros for roots. It points the way of the axis that was given. Otherwise a
        joint that bends mostly to one side of zero, as a knee does, has positive angles there,
        and any other joint's axis has its largest component positive.
      is_hinge: [N], whether the joint turns about that axis and hardly any other.
      joint_angles: [T, N] in rad, the child's right-handed turn about `hinge_axes`, continuous
        past half a turn; NaN for roots. Zero is the zero pose if one was named, and otherwise
        the pose in which the two sensors are most nearly parallel.
      uncertainty: [T, N] in rad, the expected angle between `relative` and the truth; for a
        root, between its vertical and the true one.
      lever_arms: [N, 2, 3] in m, from the parent's sensor to the joint's centre in the parent's
        frame, and from the child's sensor to it in the child's frame. NaN for roots and
        where either body has no sensor.
      rate: Samples per second.
      parents: Each body's parent, -1 for a root.
      warnings: What may make this result less accurate than usual, one sentence each.
    """

    quaternions: np.ndarray
    relative: np.ndarray
    hinge_axes: np.ndarray
    is_hinge: np.ndarray
    joint_angles: np.ndarray
    uncertainty: np.ndarray
    lever_arms: np.ndarray
    rate: float
    parents: tuple[int, ...]
    warnings: tuple[str, ...] = ()

    @property
    def time(self) -> np.ndarray:
        """[T], seconds since the first sample."""
        return np.arange(len(self.quaternions)) / self.rate

"""What tracking a recording yields."""

from dataclasses import dataclass

import numpy as np

from trax_ring.motion.tracking.calibration import Calibration
from trax_ring.motion.tracking.findings import WORDING, Finding


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion of N bodies over T samples.

    Quaternions are wxyz. A body's frame is that of its sensor, and the world's z points up. Row i
    of each joint quantity describes the joint between body i and its parent. Where a sensor's
    sample is missing, whatever depends on it is NaN.

    Attributes:
      quaternions: [T, N, 4], body to world. With a magnetometer y is north. Without one the
        heading of a whole tree is arbitrary and drifts; the headings within it belong together.
      relative: [T, N, 4], child to parent. A root's is its own orientation.
      hinge_axes: [N, 3], each joint's dominant axis of rotation as a unit vector in the child's
        frame; zeros for roots. It points the way of the axis that was given. Otherwise its
        largest component is positive, so the same mounting gives the same sign.
      is_hinge: [N], whether the joint turns about that axis and hardly any other.
      joint_angles: [T, N] in rad, the child's right-handed turn about `hinge_axes`, continuous
        past half a turn; NaN for roots and around a gyroscope's jump. Zero is the zero
        pose if one was named, or else the calibration's, or else the pose in which the two
        sensors are most nearly parallel.
      uncertainty: [T, N] in rad, the typical angle between `relative` and the truth; for a root,
        between its vertical and the true one. 95% of errors are below twice this.
      lever_arms: [N, 2, 3] in m, from the parent's sensor to the joint's centre in the parent's
        frame, and from the child's sensor to it in the child's frame. NaN for roots and
        where either body has no sensor.
      rate: Samples per second.
      parents: Each body's parent, -1 for a root.
      findings: What may make this result less accurate than usual. `warnings` words them.
      heading_uncertainty: [T, N] in rad, the typical error of each body's turn from north, if a
        magnetometer was given.
      calibration: What was learned about sensors and joints, for other recordings to start from.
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
    findings: tuple[Finding[int], ...] = ()
    heading_uncertainty: np.ndarray | None = None
    calibration: Calibration | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """One sentence for each finding."""
        return tuple(WORDING[f.kind].format(*f.subjects, **f.numbers) for f in self.findings)

    @property
    def time(self) -> np.ndarray:
        """[T], seconds since the first sample."""
        return np.arange(len(self.quaternions)) / self.rate

import numpy as np
import pytest

from tests.motion.formats import exports
from trax_ring.motion.tracking import Finding, Motion


@pytest.fixture(scope="session")
def knee():
    """Builds the exact motion of the made-up knee, with an uncertainty of 2°."""

    def knee(length=300, rate=50.0):
        t = np.arange(length) / rate
        thigh, shank = (exports.orientation(t, body) for body in (0, 1))

        def stack(*rotations):
            return np.stack([each.as_quat(scalar_first=True) for each in rotations], axis=1)

        return Motion(
            quaternions=stack(thigh, shank),
            relative=stack(thigh, thigh.inv() * shank),
            hinge_axes=np.array([[0.0, 0, 0], [0, 1, 0]]),
            is_hinge=np.array([False, True]),
            joint_angles=np.column_stack([np.full(length, np.nan), exports.knee_angle(t)]),
            uncertainty=np.full((length, 2), np.radians(2)),
            lever_arms=np.array([np.full((2, 3), np.nan), [[0.15, 0.3, 0], [-0.15, 0.3, 0]]]),
            rate=rate,
            parents=(-1, 0),
            findings=(Finding("gap", (1,), {"seconds": 2.0}),),
        )

    return knee

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.motion.tracking import rigs
from trax_ring.motion.tracking import align_heading, orientation_errors


def turned(quaternions, heading):
    turn = Rotation.from_rotvec(heading * rigs.Z) * rigs.rotation(quaternions.reshape(-1, 4))
    return turn.as_quat(scalar_first=True).reshape(quaternions.shape)


@pytest.fixture
def truth():
    return Rotation.random(30, 0).as_quat(scalar_first=True).reshape(10, 3, 4)


def test_errors_are_scipys_whatever_the_heading(truth):
    found = truth[::-1]
    errors = np.degrees(orientation_errors(turned(found, 2.0), truth))
    np.testing.assert_allclose(errors[:, 1:], rigs.errors(found, truth), atol=1e-6)
    np.testing.assert_allclose(errors[:, 0], rigs.tilt_errors(found, truth), atol=1e-6)


def test_each_tree_gets_its_own_heading_and_nan_is_skipped(truth):
    found = np.concatenate([turned(truth[:, :2], 3.0), -turned(truth[:, 2:], -1.0)], 1)
    holed = truth.copy()
    holed[4] = np.nan
    aligned = align_heading(found, holed, [1, -1, -1])
    np.testing.assert_allclose(np.abs((aligned * truth).sum(-1)), 1)
    assert np.isnan(orientation_errors(found, holed)).any(1).tolist() == [i == 4 for i in range(10)]


def test_different_shapes_are_refused(truth):
    with pytest.raises(ValueError, match="one shape"):
        orientation_errors(truth, truth[:5])

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from trax_ring.motion import features, quaternions

PARENTS = [3, -1, 0, 1, 2, -1]
WORLD = Rotation.random(6, 0)


def test_the_networks_view_of_orientations_and_back():
    raw = features.from_world(quaternions.from_scipy(WORLD), PARENTS)
    as_scipy = quaternions.to_scipy(raw)
    for body, parent in enumerate(PARENTS):
        if parent >= 0:
            assert as_scipy[body].approx_equal(WORLD[parent].inv() * WORLD[body], atol=1e-5)
    up = [0, 0, 1]
    assert_allclose(as_scipy[1].apply(up), WORLD[1].inv().apply(up), atol=1e-5)

    # Only one turn about the vertical is lost for each tree.
    lost = (WORLD * quaternions.to_scipy(features.to_world(raw, PARENTS)).inv()).as_rotvec()
    assert_allclose(lost[:, :2], 0, atol=1e-5)
    assert_allclose(lost[:5, 2], lost[0, 2], atol=1e-5)


def test_missing_imus_become_zeros_and_axes_get_unit_length():
    acc = np.array([[0, 0, 9.81], [np.nan] * 3])
    x = features.network_input(acc, acc * 2.2 / 9.81, [[0, 0, 0], [0, 5, 0]], rate=50)
    expected = [[0, 0, 1, 0.2, 0, 0, 1, 0, 0, 0], [0, 0, 0, 0.2, 0, 0, 0, 0, 1 / 0.57, 0]]
    assert_allclose(x, expected, atol=1e-6)

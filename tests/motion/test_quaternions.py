import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation, Slerp

from trax_ring.motion import quaternions as quat

P, Q = Rotation.random(50, 0), Rotation.random(50, 1)
p, q = quat.from_scipy(P), quat.from_scipy(Q)
VECTORS = np.random.default_rng(0).normal(size=(50, 3))


def assert_same_rotation(found, expected):
    assert_allclose(np.linalg.norm(found, axis=-1), 1, atol=1e-5)
    assert np.max((quat.to_scipy(found).inv() * expected).magnitude()) < 1e-5


def test_products_match_scipy():
    assert_same_rotation(quat.multiply(p, q), P * Q)
    assert_same_rotation(quat.relative(p, q), P.inv() * Q)
    assert_allclose(quat.rotate(p, VECTORS), P.apply(VECTORS), atol=1e-5)
    assert_allclose(quat.to_matrix(p), P.as_matrix(), atol=1e-5)


def test_angles_match_scipy_for_either_sign():
    assert_allclose(quat.angle(-p), P.magnitude(), atol=1e-5)
    assert_allclose(quat.angle_between(p, -q), (P.inv() * Q).magnitude(), atol=1e-5)
    assert_allclose(quat.to_rotvec(-p), P.as_rotvec(), atol=1e-5)
    assert_same_rotation(quat.from_rotvec(VECTORS), Rotation.from_rotvec(VECTORS))
    about_y = quat.from_axis_angle(np.array([0, 1, 0]), VECTORS[:, 0])
    assert_same_rotation(about_y, Rotation.from_euler("y", VECTORS[:, :1]))


@given(st.floats(0, 1))
def test_slerp_matches_scipy(fraction):
    assert_same_rotation(quat.slerp(p[0], -p[1], fraction), Slerp([0, 1], P[:2])(fraction))


def test_heading_and_tilt_split_an_orientation():
    assert_same_rotation(quat.multiply(quat.heading(p), quat.tilt(p)), P)
    assert_allclose(quat.heading(p)[:, 1:3], 0)
    assert_allclose(quat.tilt(p)[:, 3], 0, atol=1e-6)
    upside_down = np.array([0.0, 1, 0, 0])
    assert_allclose(quat.tilt(upside_down), upside_down)


def test_tilt_between_is_the_angle_of_the_verticals():
    cosine = np.sum(P.inv().apply([0, 0, 1]) * Q.inv().apply([0, 0, 1]), axis=1)
    assert_allclose(quat.tilt_between(p, q), np.arccos(cosine), atol=1e-4)


def test_random_rotations_are_uniform():
    angles = quat.angle(quat.random(jax.random.key(0), (5000,)))
    assert angles.mean() == pytest.approx(np.pi / 2 + 2 / np.pi, abs=0.03)


def test_wrap_to_pi():
    assert_allclose(
        quat.wrap_to_pi(np.array([0.5, 4, -7])), [0.5, 4 - 2 * np.pi, 2 * np.pi - 7], 1e-5
    )


@pytest.mark.parametrize("at", [[1.0, 0, 0, 0], [0.0, 0, 0, 0], [0.0, 1, 0, 0]])
def test_gradients_are_finite_at_singular_points(at):
    def everything(x):
        parts = [quat.normalize(x), quat.angle(x), quat.tilt(x), quat.from_rotvec(x[1:])]
        return sum(part.sum() for part in parts) + quat.tilt_between(x, quat.identity())

    assert np.isfinite(jax.jit(jax.grad(everything))(jnp.array(at))).all()


def test_rotvec_round_trip_has_unit_slope_at_zero():
    slope = jax.jit(jax.jacobian(lambda v: quat.to_rotvec(quat.from_rotvec(v))))(jnp.zeros(3))
    assert_allclose(slope, np.eye(3))
